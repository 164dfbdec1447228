"""A scheduler on an instance of its own."""

import signal

import boto3
import pytest
from accounts import make_group, make_vpc
from botocore.stub import Stubber
from fast_sandbox import processes_of
from helpers import all_terminated, ends, log_of, make_rental, project, until_file, wait_for

import spotrun
from spotrun.agent import procfs
from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import stop_bursting
from spotrun.ledger import keys
from spotrun.planning.stored import open_ledger
from spotrun.policy.decide import for_schedulers
from spotrun.policy.snapshot import Limits, Snapshot
from spotrun.sandbox import control
from spotrun.sweeps.doctor import policy

FLEET = "fleet: {max_instances: 2, instance_types: g4dn.xlarge}"


def workers(sweep):
    return [each for each in sweep.instances if not each.is_scheduler]


def until(sweep_id, condition):
    return wait_for(lambda: condition(sweep := spotrun.status(sweep_id)) and sweep)


def test_with_the_submitter_gone_reclaimed_workers_are_replaced_and_nothing_is_left(
    tmp_path, start_submit, conditions, monkeypatch
):
    text = f"""
        command: test $SPOTRUN_ATTEMPT = 2 || sleep 999; echo loss=${{x}} $TOKEN
        method: bayes
        parameters: {{x: [1, 2]}}
        metric: {{name: loss}}
        secrets: TOKEN
        {FLEET}
    """
    monkeypatch.setenv("TOKEN", "swordfish")
    conditions(policies=[policy(kind, None, []) for kind in ("user", "setup")])
    process, name = start_submit(project(tmp_path, text), "--remote")
    sweep = until(name, lambda s: [t.state for t in s.trials] == ["running"] * 2)
    process.kill()
    for each in workers(sweep):
        control.reclaim(each.id, 0)

    sweep = until(name, lambda s: s.state != "running")
    assert (sweep.state, ends(sweep)) == ("finished", [["lost", "succeeded"]] * 2)
    assert "***" in log_of(sweep, "1")
    assert all_terminated(name)
    [scheduler] = [each for each in sweep.instances if each.is_scheduler]
    assert (scheduler.market, scheduler.price_usd_h) == ("on-demand", 0.0084)
    assert 0 < scheduler.cost_usd < 0.001
    assert sum(trial.cost_usd for trial in sweep.trials) == pytest.approx(sweep.cost_usd)
    bucket, _, prefix = sweep.location.removeprefix("s3://").partition("/")
    stored = boto3.resource("s3").Object(bucket, f"{prefix}results.json").get()["Body"].read()
    assert b'"state":"finished"' in stored
    assert spotrun.compare(name).trial_count == 2


@pytest.mark.slow
def test_detach_with_a_deadline_starts_a_remote_scheduler_and_resume_and_cancel_work(
    tmp_path, sandbox
):
    text = f"command: {until_file('~/never')}\ndeadline: 5h\n{FLEET}"
    sweep = spotrun.submit(project(tmp_path, text), detach=True)
    assert [each.state for each in sweep.instances if each.is_scheduler] == ["scheduling"]
    until(sweep.id, lambda s: s.trials[0].state == "running")

    with pytest.raises(spotrun.SpotrunError, match="Nothing was rented"):
        spotrun.resume(sweep.id, confirm=lambda _: False)
    resumed = spotrun.resume(sweep.id, budget=12, detach=True)
    assert [each.state for each in resumed.instances] == ["ended", "working", "scheduling"]

    # EC2 ends an instance by shutting it down, which must not pause the sweep.
    procfs.send(processes_of(resumed.instances[-1].id), signal.SIGTERM)
    wait_for(lambda: not processes_of(resumed.instances[-1].id))
    assert open_ledger(Cloud(), sweep.id).history.stop is None

    cancelled = spotrun.cancel(sweep.id)
    assert (cancelled.state, ends(cancelled)) == ("cancelled", [["interrupted"]])
    assert all_terminated(sweep.id)


def test_a_group_that_blocks_the_remote_scheduler_is_reported_before_renting(tmp_path, sandbox):
    vpc, _, public = make_vpc("us-east-1")
    make_group("us-east-1", vpc, "laptop-only", "127.0.0.1/32")
    text = f"command: echo\nfleet: {{subnets: {public}, security_groups: laptop-only}}"
    with pytest.raises(spotrun.CloudError, match=r"own members(.|\n)*--source-group"):
        spotrun.submit(project(tmp_path, text), remote=True)


def test_the_remote_schedulers_role_cannot_change_iam_or_reach_beyond_sweeps():
    statements = policy("scheduler", None, [])["Statement"]
    actions = [
        a
        for each in statements
        for a in ([each["Action"]] if isinstance(each["Action"], str) else each["Action"])
    ]
    assert {each for each in actions if each.startswith("iam:")} == {"iam:PassRole"}
    assert [each for each in actions if "Delete" in each] == ["scheduler:DeleteSchedule"]
    assert "ec2:CreateSecurityGroup" not in actions
    assert "index/" not in str(statements)


def test_a_remote_scheduler_extends_its_time_only_with_unreserved_budget():
    own = make_rental("own", slots=0, stop_at=1000, reserved_usd=0.5)
    [more] = for_schedulers(Snapshot(Limits(1, 30), 1, rentals=[own]), "own", True, now=500)
    assert (more.extension.stop_at, more.extension.reserved_usd) == (1900, 0.5 + 0.255 / 4)
    assert not for_schedulers(Snapshot(Limits(0.5, 30), 1, rentals=[own]), "own", True, now=500)
    assert not for_schedulers(Snapshot(Limits(1, 30), 1, rentals=[own]), "own", True, now=0)


def test_a_failure_to_turn_off_cpu_bursting_is_an_error(sandbox):
    cloud, error = Cloud(), {"Code": "IncorrectInstanceState", "Message": "Not now"}
    reply = {"UnsuccessfulInstanceCreditSpecifications": [{"InstanceId": "i-1", "Error": error}]}
    with Stubber(cloud.ec2("us-east-1")) as ec2:
        ec2.add_response("modify_instance_credit_specification", reply)
        with pytest.raises(spotrun.CloudError, match="Not now"):
            stop_bursting(cloud, "us-east-1", "i-1")


@pytest.mark.slow
def test_the_requests_of_a_submit_that_only_watches_count_in_the_budget(tmp_path, start_submit):
    process, name = start_submit(project(tmp_path, f"command: {until_file('~/never')}"), "--remote")
    until(name, lambda s: s.trials[0].state == "running")
    ledger = open_ledger(Cloud(), name)

    def schedulers_journals():
        ledger.read_journals()
        return [each for each in ledger.history.usage if each.startswith(keys.SCHEDULER)]

    # Those of the handover, of the remote scheduler and of the watching.
    wait_for(lambda: len(schedulers_journals()) == 3)
    assert process.poll() is None
    assert spotrun.cancel(name).state == "cancelled"
