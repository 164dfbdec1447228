"""A command that has lost its sweep leaves it alone, and never claims a success."""

import signal
import subprocess
from dataclasses import replace

import pytest
from accounts import client
from agents import new_sweep
from helpers import SPOTRUN, all_terminated, ends, make_rental, project, until_file, wait_for

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.events import news
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.ledger.lease import Lease, TakenOver
from spotrun.ledger.records import Ended, Job, Stop
from spotrun.ledger.sweep import Ledger
from spotrun.planning.stored import open_ledger
from spotrun.sandbox import control
from spotrun.scheduler.observer import Observation
from spotrun.sweeps import remote_watch
from spotrun.sweeps.context import Callbacks


@pytest.fixture
def submit(tmp_path, sandbox):
    """Starts a sweep whose trial waits for the file `finish`, and returns once that runs."""
    started = []

    def start(*options):
        spec = project(tmp_path / "code", f"name: {tmp_path.name[-30:]}\ncommand: {waiting}")
        argv = [*SPOTRUN, "submit", spec, *options]
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        started.append(process)
        line = next(line for line in process.stdout if line.startswith("Submitted"))
        name = line.split()[1].rstrip(".")
        wait_for(lambda: ends(spotrun.status(name)) == [[None]])
        return process, name

    waiting = until_file(tmp_path / "finish")
    yield start
    (tmp_path / "finish").touch()
    for process in started:
        process.kill()
        process.communicate()


def live(name):
    return [each for each in spotrun.status(name).instances if not each.ended_at]


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_frozen_submit_wakes_and_changes_nothing(submit, tmp_path, remote):
    frozen, name = submit("--remote" if remote else "--no-remote")
    frozen.send_signal(signal.SIGSTOP)
    [worker] = [each for each in live(name) if not each.is_scheduler]
    control.reclaim(worker.id, 0)
    spotrun.resume(name, detach=True)
    wait_for(lambda: ends(spotrun.status(name)) == [["lost", None]])
    successors = [each.id for each in live(name)]

    frozen.send_signal(signal.SIGCONT)
    assert f"A `resume` has taken over {name}" in frozen.communicate(timeout=90)[1]
    assert frozen.returncode == 1
    assert [each.id for each in live(name)] == successors
    (tmp_path / "finish").touch()
    wait_for(lambda: all_terminated(name))
    assert ends(spotrun.status(name)) == [["lost", "succeeded"]]


def test_submit_fails_with_the_cause_when_its_remote_scheduler_is_terminated(submit):
    process, name = submit("--remote")
    [scheduler] = [each for each in live(name) if each.is_scheduler]
    client("ec2").terminate_instances(InstanceIds=[scheduler.id])
    complaint = process.communicate(timeout=90)[1]
    assert process.returncode == 3
    assert "someone terminated its instance" in complaint
    assert f"`spotrun resume {name}`" in complaint


def test_no_decision_of_a_former_lease_holder_takes_effect(bundle, sandbox):
    ledger, _ = new_sweep(bundle, Job("true"))
    other = Ledger(ledger.bucket, ledger.manifest.id)
    with (lease := Lease(ledger)).held():
        standing = other.change_control(lambda old: replace(old, scheduler="successor"))
        lease.check()  # as it has not looked since, like a process frozen just after its look
        for decide in [
            lambda: lease.release(["a"]),
            lambda: lease.retire(["a"]),
            lambda: lease.request_stop(Stop(0, "paused", "")),
        ]:
            with pytest.raises(TakenOver):
                decide()
    assert other.read_control() == standing


def test_a_stale_instance_list_does_not_end_later_launches():
    later = make_rental(at=100, phase="done", heard_at=150)
    assert list(news([later], [], asked_at=50, now=5000, watching=False)) == []


@pytest.mark.parametrize("has_ended", [True, False])
def test_terminating_from_an_old_list_does_not_move_an_earlier_end(submit, has_ended):
    process, name = submit("--no-remote")
    process.kill()
    cloud = Cloud()
    ledger = open_ledger(cloud, name)
    ledger.read_journals()
    monitor = Ec2Monitor(cloud, ledger)
    monitor.poll()
    [rental] = ledger.history.rentals()
    bound = Ended(rental.name, rental.launched_at + 1, "", observed=False)
    ledger.history.apply([bound])
    if has_ended:
        control.reclaim(rental.started.instance_id, 0)
    now = ledger.store.now()
    monitor.observe(Observation(now, now, is_continuous=False))
    assert all_terminated(name)
    assert (ledger.history.rentals()[0].ended == bound) == has_ended


def test_a_watcher_that_was_frozen_in_its_last_step_says_that_it_was_taken_over(
    bundle, sandbox, monkeypatch
):
    ledger, _ = new_sweep(bundle, Job("true"))
    other = Ledger(ledger.bucket, ledger.manifest.id)

    def step_during_which_it_is_resumed(_):
        other.change_control(lambda old: replace(old, revisions=["later"]))
        return True

    monkeypatch.setattr(remote_watch._Watcher, "step", step_during_which_it_is_resumed)
    with pytest.raises(TakenOver):
        remote_watch.watch(Cloud(), ledger, "scheduler", Callbacks())
