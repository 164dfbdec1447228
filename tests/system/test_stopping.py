"""However a sweep stops, no instance and no process is left."""

import base64
import re
import signal
import time

import boto3
import pytest
from helpers import all_terminated, cli, cli_json, ec2_instances, is_running, project, wait_for

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.ledger.files import published_checkpoints
from spotrun.planning.stored import open_ledger

SPEC = """
    command: cd . && python train.py
    parameters: {n: [1, 2]}
    env: {MAILBOX: "%s"}
    trial: {checkpoint_every: 1s}
    fleet: {max_instances: 1}
    budget: 1
"""
TRAIN = """
    import os, signal, sys, time
    from pathlib import Path

    state, mailbox = Path(os.environ["SPOTRUN_CHECKPOINT"], "state"), Path(os.environ["MAILBOX"])
    print("found", state.exists() and state.read_text())
    state.write_text("started")
    Path(os.environ["SPOTRUN_OUTPUT"], "best").write_text("so far")
    signal.signal(signal.SIGTERM, lambda *_: (state.write_text("saved"), sys.exit(0)))
    (mailbox / f"pid-{os.getpid()}").touch()
    while not (mailbox / "finish").exists():
        time.sleep(0.05)
"""


@pytest.fixture
def running(tmp_path, start_submit):
    """A sweep whose first trial is running, and goes on until `finish` appears."""
    submit, sweep = start_submit(project(tmp_path / "code", SPEC % tmp_path, train=TRAIN))
    [mark] = wait_for(lambda: list(tmp_path.glob("pid-*")))
    yield submit, sweep, int(mark.name.removeprefix("pid-"))
    (tmp_path / "finish").touch()


def assert_stopped_and_saved(sweep_id, state, pid, tmp_path):
    sweep = spotrun.status(sweep_id)
    assert sweep.state == state
    assert [trial.state for trial in sweep.trials] == ["pending", "pending"]
    assert [attempt.end for attempt in sweep.trials[0].attempts] == ["interrupted"]
    [folder] = spotrun.pull(sweep_id, to=tmp_path / "pulled", checkpoints=True)
    assert (folder / "checkpoint/state").read_text() == "saved"
    assert (folder / "output/best").read_text() == "so far"
    assert all_terminated(sweep_id)
    assert not is_running(pid)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_trial_and_terminates_the_instance(running, tmp_path, number):
    submit, sweep, pid = running
    submit.send_signal(number)
    assert submit.wait(90) == 1
    assert_stopped_and_saved(sweep, "paused", pid, tmp_path)


@pytest.mark.parametrize("submit_is_alive", [True, False])
def test_cancel_saves_and_terminates_whether_or_not_submit_is_alive(
    running, tmp_path, submit_is_alive
):
    submit, sweep, pid = running
    if not submit_is_alive:
        submit.kill()
    assert cli_json("cancel", sweep)["state"] == "cancelled"
    assert_stopped_and_saved(sweep, "cancelled", pid, tmp_path)
    assert submit.wait(90) == (1 if submit_is_alive else -signal.SIGKILL)


def test_with_submit_killed_the_instance_drains_the_queue_and_ends_itself(running, tmp_path):
    submit, sweep_id, _ = running
    submit.kill()
    following = spotrun.logs(sweep_id, follow=True)
    assert next(following) == "[0001] found False\n"
    assert spotrun.status(sweep_id).state == "running"
    (tmp_path / "finish").touch()
    assert list(following) == ["[0002] found False\n"]
    [instance] = ec2_instances(sweep_id)
    assert instance["StateReason"]["Code"] == "Client.InstanceInitiatedShutdown"
    sweep = spotrun.status(sweep_id)
    assert (sweep.state, sweep.succeeded) == ("finished", True)
    assert sweep.instances[0].cost_is_upper_bound
    assert "at most $" in cli("cost", sweep_id).stdout


def test_a_lost_instance_is_replaced_and_its_trial_resumes(running, tmp_path):
    submit, sweep_id, pid = running
    store = open_ledger(Cloud(), sweep_id).store
    wait_for(lambda: published_checkpoints(store, "0001"))
    [instance] = ec2_instances(sweep_id)
    boto3.Session().client("ec2").terminate_instances(InstanceIds=[instance["InstanceId"]])
    wait_for(lambda: not is_running(pid))
    (tmp_path / "finish").touch()
    assert submit.wait(90) == 0
    sweep = spotrun.status(sweep_id)
    assert [attempt.end for attempt in sweep.trials[0].attempts] == ["lost", "succeeded"]
    assert "".join(spotrun.logs(sweep_id, trial="1")).endswith("found started\n")
    assert len(sweep.instances) == 2
    assert all_terminated(sweep_id)


def test_the_instance_carries_a_stop_time_that_the_budget_pays_for(running):
    _, sweep_id, _ = running
    [instance] = ec2_instances(sweep_id)
    stored = (
        boto3.Session()
        .client("ec2")
        .describe_instance_attribute(InstanceId=instance["InstanceId"], Attribute="userData")
    )
    stop_at = re.search(rb"/home/ubuntu (\d+)", base64.b64decode(stored["UserData"]["Value"]))[1]
    ledger = open_ledger(Cloud(), sweep_id)
    ledger.read_journals()
    launch = ledger.history.rentals()[0].launch
    worst_case = (launch.bid_usd_h + launch.extras_usd_h) * (int(stop_at) + 60 - time.time()) / 3600
    assert 0.9 < worst_case <= 1
