"""Nothing is left billing, whatever fails and whenever."""

import base64
import signal
import subprocess
import threading

import pytest
from accounts import client
from fast_sandbox import agent_of, fast_sandbox, live_instances, wait_for_agent
from helpers import (
    SPOTRUN,
    all_terminated,
    cli,
    cli_json,
    ec2_instances,
    ends,
    exported,
    live_instance,
    project,
    wait_for,
)

import spotrun
from spotrun.agent import procfs
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2 import launcher, monitor
from spotrun.planning.stored import open_ledger
from spotrun.sandbox import control

LOST_LAUNCH = {"service": "ec2", "request": "RunInstances"}


def unrelated_instance():
    image = client("ec2").describe_images()["Images"][0]["ImageId"]
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "spotrun"}]}]
    made = client("ec2").run_instances(
        ImageId=image, MinCount=1, MaxCount=1, TagSpecifications=tags
    )
    return made["Instances"][0]["InstanceId"]


def kill_submit_in_its_launch(spec, *options):
    """The instance exists, and the ledger does not know its id."""
    before = set(live_instances())
    control.inject([LOST_LAUNCH], [])
    submit = subprocess.Popen([*SPOTRUN, "submit", spec, *options], stdout=subprocess.DEVNULL)
    [orphan] = wait_for(lambda: set(live_instances()) - before)
    submit.kill()
    submit.wait()
    control.inject([], [])
    return orphan


def test_a_cancel_during_a_launch_still_terminates_the_instance(tmp_path, sandbox, monkeypatch):
    run_instance, cancels = launcher.run_instance, []

    def cancel_first(cloud, sweep, *rest):
        cancels.append(threading.Thread(target=spotrun.cancel, args=[sweep]))
        cancels[-1].start()
        wait_for(lambda: open_ledger(Cloud(), sweep).history.stop)
        return run_instance(cloud, sweep, *rest)

    monkeypatch.setattr(launcher, "run_instance", cancel_first)
    sweep = spotrun.submit(project(tmp_path, "command: sleep 99"))
    cancels[0].join()
    assert (sweep.state, len(cancels)) == ("cancelled", 1)
    assert all_terminated(sweep.id)
    stored = client("ec2").describe_instance_attribute(
        InstanceId=sweep.instances[0].id, Attribute="userData"
    )
    assert b"spotrun-watchdog.timer" in base64.b64decode(stored["UserData"]["Value"])


def test_resume_ends_an_unrecorded_instance_and_not_an_unrelated_one(tmp_path, inject):
    unrelated = unrelated_instance()
    orphan = kill_submit_in_its_launch(project(tmp_path, "command: echo"))
    sweep = spotrun.resume()
    assert sweep.succeeded
    assert (sweep.instances[0].id, len(sweep.instances)) == (orphan, 2)
    assert all_terminated(sweep.id)
    assert unrelated in live_instances()
    client("ec2").terminate_instances(InstanceIds=[unrelated])


def test_an_instance_that_is_invisible_at_first_is_not_launched_twice(
    tmp_path, sandbox, monkeypatch
):
    describe, calls = monitor.describe_sweep_instances, []

    def empty_at_first(*arguments):
        calls.append(arguments)
        return describe(*arguments) if len(calls) > 6 else []

    monkeypatch.setattr(monitor, "describe_sweep_instances", empty_at_first)
    sweep = spotrun.submit(project(tmp_path, "command: echo"))
    assert sweep.succeeded
    assert len(ec2_instances(sweep.id)) == 1


def test_an_instance_that_ec2_will_not_terminate_stays_on_the_bill(tmp_path, inject):
    refusal = {
        "service": "ec2",
        "request": "Terminate",
        "status": 403,
        "code": "UnauthorizedOperation",
    }
    inject(refusal, defects=["unreachable"])
    seen, messages = [], []

    def watch(sweep):
        if not seen:
            seen.append(None)
            raise ValueError("a bug in the caller")
        seen.append(sweep.instances[0].state)
        if seen.count("ending") == 3:
            assert live_instance(sweep.id)
            inject()

    with pytest.raises(ValueError, match="a bug in the caller"):
        spotrun.submit(
            project(tmp_path, "command: echo"), on_update=watch, on_message=messages.append
        )
    assert seen.count("ending") >= 3
    assert sum("bills until EC2" in message for message in messages) == 1
    assert (spotrun.status().state, all_terminated(spotrun.status().id)) == ("paused", True)


def test_with_expired_credentials_instances_finish_and_end_themselves(
    tmp_path, start_submit, inject
):
    text = f"""
        command: touch {tmp_path}/began; until [ -e {tmp_path}/finish ]; do sleep 0.1; done
        parameters: {{n: [1, 2]}}
        fleet: {{max_instances: 1}}
    """
    submit, sweep_id = start_submit(project(tmp_path / "code", text))
    wait_for((tmp_path / "began").exists)
    instance = live_instance(sweep_id)
    expired = {"caller": "user", "status": 400, "code": "ExpiredToken"}
    inject(expired | {"service": "s3"}, expired | {"service": "ec2"})
    assert any("Sign in again" in line for line in submit.stdout)
    (tmp_path / "finish").touch()
    wait_for(lambda: instance not in live_instances())
    inject()
    assert submit.wait(90) == 0
    assert ends(spotrun.status(sweep_id)) == [["succeeded"]] * 2


@pytest.mark.slow
def test_failed_submissions_leave_no_more_behind_than_one(tmp_path, inject):
    def inventory():
        return (
            len(client("s3").list_buckets()["Buckets"]),
            len(client("ec2").describe_security_groups()["SecurityGroups"]),
            len(client("ec2").describe_key_pairs()["KeyPairs"]),
            len(client("iam").list_roles()["Roles"]),
            len(control.meter()),
        )

    inject(LOST_LAUNCH | {"status": 403, "code": "UnauthorizedOperation"})
    inventories = []
    for number in range(1, 21):
        with pytest.raises(spotrun.CloudError):
            spotrun.submit(project(tmp_path, "command: echo\nfleet: {instance_types: g4dn.xlarge}"))
        if number in (1, 20):
            inventories.append(inventory())
    assert inventories[0] == inventories[1]


@pytest.mark.waits
def test_with_no_scheduler_watchdogs_end_a_hung_agent_and_an_instance_with_no_code(tmp_path):
    spec = project(tmp_path / "code", f"command: touch {tmp_path}/began; sleep 999")
    with fast_sandbox(tmp_path) as fast:
        submit = fast.start("submit", spec)
        wait_for((tmp_path / "began").exists)
        submit.kill()
        procfs.send(agent_of(wait_for_agent()), signal.SIGSTOP)
        kill_submit_in_its_launch(spec)
        assert len(live_instances()) == 2
        wait_for(lambda: not live_instances(), seconds=150)
        assert fast.status()["state"] == "paused"


def test_gc_removes_leftovers_in_every_region_and_nothing_else(tmp_path, own_sandbox, monkeypatch):
    for name, value in exported().items():
        monkeypatch.setenv(name, value)
    spec = project(tmp_path, "command: sleep 999")
    unrelated, working = unrelated_instance(), spotrun.submit(spec, detach=True)
    orphan = kill_submit_in_its_launch(spec, "--set", "fleet.regions=us-west-2")
    tags = [{"Key": "spotrun:bucket", "Value": working.location.split("/")[2]}]
    west = client("ec2", "us-west-2")
    theirs, ours = (
        west.create_volume(AvailabilityZone="us-west-2a", Size=1, **more)["VolumeId"]
        for more in [{}, {"TagSpecifications": [{"ResourceType": "volume", "Tags": tags}]}]
    )

    assert "--yes" in cli("gc", status=2).stderr
    assert orphan in live_instances()
    removed = {each["id"]: each["removed"] for each in cli_json("gc", "--yes")}
    assert removed == {orphan: True, ours: True}
    assert set(live_instances()) == {unrelated, working.instances[0].id}
    assert west.describe_volumes(VolumeIds=[theirs])["Volumes"]
    assert not spotrun.status().instances[0].cost_is_upper_bound

    spotrun.cancel(working.id)
    ledger = open_ledger(Cloud(), None)
    ledger.change_control(lambda old: type(old)())  # the killed `submit`'s lease has lapsed
    assert [each["removed"] for each in cli_json("gc", "--dry-run")] == [False, False]
    assert [(each.kind, each.removed) for each in spotrun.gc()] == [("security group", True)] * 2
    assert "Nothing is left behind" in cli("gc").stdout
