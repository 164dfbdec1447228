"""That a sweep never waits for ever on a host or a cluster, which a stand-in plays here."""

import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from helpers import wait_for

from spotrun.backends.ssh import backend, supervisor
from spotrun.backends.ssh.replies import read_agents
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.backends.ssh.target import ControllerSilent
from spotrun.errors import CloudError
from spotrun.ledger.history import History
from spotrun.ledger.lease import TakenOver
from spotrun.ledger.records import AgentPhase, End, Job, Joined, TrialDefinition
from spotrun.policy.snapshot import Limits
from spotrun.scheduler.backend import Demand
from spotrun.ship.openssh import LoginRefused, ScriptFailed
from spotrun.timings import timings

SILENT = ControllerSilent("Socket timed out")
HELD = SimpleNamespace(confirm=lambda: None)


class Cluster:
    """`jobs` are squeue's lines. Each start raises the next of `errors`, or adds `new_job`."""

    name, most_agents, slurm = "box", 2, True
    settings = SimpleNamespace(aws_profile=None)

    def __init__(self, jobs=(), new_job=None, errors=(), renew_error=None, credentials_error=None):
        self.jobs, self.new_job, self.errors = list(jobs), new_job, list(errors)
        self.renew_error, self.credentials_error = renew_error, credentials_error
        self.looks = self.starts = 0

    def credentials(self):
        if self.credentials_error:
            raise self.credentials_error
        return b"{}"

    def renew(self, *_):
        self.looks += 1
        if self.renew_error:
            raise self.renew_error
        return read_agents("\n".join(f"spotrun agent {n} {j}" for n, j in enumerate(self.jobs)))

    def start(self, count, *_):
        self.starts += 1
        if self.errors:
            time.sleep(0.01)  # the shipping, in which the scheduler takes a step
            raise self.errors.pop(0)
        if self.new_job:
            self.jobs += [self.new_job] * count


@pytest.fixture
def follow(monkeypatch):
    """Steps a fleet as the scheduler does, until `is_done` or it gives up. Returns why it did."""
    monkeypatch.setattr(supervisor, "_SHORTEST_PAUSE_S", 0.005)
    for name, seconds in [("heartbeat_s", 0.005), ("boot_s", 0.05), ("silence_s", 0.3)]:
        monkeypatch.setattr(timings, name, seconds)
    fleets = []

    def run(cluster, is_done=lambda: False, events=(), lease=HELD):
        monkeypatch.setattr(backend, "CredentialIssuer", lambda *_: cluster)
        history = History([TrialDefinition("1", {})], 0)
        ledger = SimpleNamespace(
            history=history,
            store=SimpleNamespace(now=time.time, bucket="b", region="r"),
            manifest=SimpleNamespace(id="s", is_local=False),
            settings=SimpleNamespace(job=Job("true")),
        )
        messages, failures = [], []
        context = SimpleNamespace(
            ledger=ledger,
            fence=lease,
            limits=Limits(1, 1),
            now=time.time,
            fail=failures.append,
            say=print,
            say_once=messages.append,
        )
        target = CheckedTarget(cluster, "python3", {}, [[]], "")
        fleet = backend.SshBackend(context, SimpleNamespace(), [target], None)
        fleets.append(fleet)
        history.apply(events)

        def has_ended():
            fleet.scale(Demand(2, others_can_go_on=False))
            return is_done() or failures

        wait_for(has_ended, 20)
        return fleet.trouble, messages

    yield run
    monkeypatch.setattr(backend, "clean_up_targets", lambda *_: None)
    for fleet in fleets:
        fleet.close()


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        ({"new_job": "PENDING a PartitionTimeLimit"}, "will not start its jobs (PartitionTime"),
        ({"new_job": "PENDING a QOSMaxWallDurationPerJobLimit"}, "will not start"),
        ({"new_job": "PENDING a launch failed requeued held"}, "will not start"),
        ({"new_job": "PENDING a JobHeldAdmin"}, "will not start"),
        ({"new_job": "PENDING a PartitionDown"}, "holds its jobs (PartitionDown)"),
        ({"new_job": "PENDING a AssocGrpCPUMinutesLimit"}, "holds its jobs"),
        ({"new_job": "RUNNING a None"}, "does not write to the ledger"),
        ({"jobs": ["PENDING a Priority"]}, "ended before its agent began"),
        ({"errors": [SILENT] * 10_000}, "Socket timed out"),
        ({"errors": [ScriptFailed("Invalid account")] * 10_000}, "Invalid account"),
        ({"renew_error": ScriptFailed("squeue: not found")}, "squeue: not found"),
        ({"renew_error": LoginRefused("Permission denied")}, "refuses the login"),
        ({"credentials_error": CloudError("No credentials can be lent.")}, "can be lent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cluster_that_will_run_nothing_ends_the_wait_with_its_cause(follow, cluster, cause):
    trouble, _ = follow(Cluster(**cluster))
    assert cause in trouble


@pytest.mark.parametrize(
    ("jobs", "warning"),
    [
        (["PENDING a Priority", "PENDING a Resources"], None),
        (["PENDING a,b PartitionTimeLimit"] * 2, None),
        (["PENDING a AssocGrpCPURunMinutesLimit"] * 2, "AssocGrpCPURunMinutesLimit"),
        (["PENDING a QOSMaxGRESPerUser"] * 2, "QOSMaxGRESPerUser"),
        (["PENDING a ReqNodeNotAvail, Reserved for maintenance"] * 2, "(ReqNodeNotAvail)"),
        (["PENDING a Priority", "PENDING a JobHeldAdmin"], "JobHeldAdmin"),
    ],
)
def test_a_queue_that_can_move_is_waited_for(follow, jobs, warning):
    cluster = Cluster(jobs)
    trouble, messages = follow(cluster, lambda: cluster.looks > 40)
    assert (trouble, cluster.starts) == (None, 0)
    assert warning in messages[0] if warning else not messages


def test_a_silent_controller_counts_as_no_failure(follow, monkeypatch):
    monkeypatch.setattr(timings, "silence_s", 600)
    cluster = Cluster(new_job="PENDING a Priority", errors=[SILENT] * 5)
    trouble, _ = follow(cluster, lambda: cluster.looks > 7)
    assert (trouble, cluster.starts, len(cluster.jobs)) == (None, 6, 2)


def test_vanished_agents_are_failures_unless_they_ended_a_trial_or_were_reclaimed(
    follow, monkeypatch
):
    monkeypatch.setattr(timings, "silence_s", 600)

    def joined(*names):
        return [Joined(name, 0, "box", name, "", 0, 1, None) for name in names]

    cluster = Cluster(["PENDING a Priority"] * 2)
    trouble, _ = follow(cluster, events=joined("a", "b", "c"))
    assert "vanished" in trouble
    progress = [End("1", 1, "a", 0, 0, "failed"), AgentPhase("b", 0, "reclaimed")]
    trouble, messages = follow(cluster, lambda: True, [*joined("a", "b", "c"), *progress])
    assert (trouble, len(messages)) == (None, 1)


def test_a_scheduler_that_has_lost_its_lease_leaves_the_machines_alone(follow):
    cluster, lease = Cluster(new_job="RUNNING"), Mock()
    lease.confirm.side_effect = TakenOver
    follow(cluster, lambda: lease.confirm.call_count > 3, lease=lease)
    assert (cluster.looks, cluster.starts) == (0, 0)
