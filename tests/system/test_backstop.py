"""AWS ends an instance that cannot end itself."""

import json
import time
from dataclasses import replace

import pytest
from accounts import client, run_fix
from agents import new_sweep
from botocore.exceptions import ClientError
from fast_sandbox import fast_sandbox, live_instances
from helpers import ROOT, all_terminated, make_rental, project, until_file, wait_for

import spotrun
from spotrun.aws import roles
from spotrun.aws.cloud import Cloud
from spotrun.aws.policies import policy
from spotrun.aws.schedules import put_backstop
from spotrun.backends.ec2.backstops import Backstops
from spotrun.ledger.lease import Lease, TakenOver
from spotrun.ledger.records import Control, Extension, Job
from spotrun.ledger.sweep import Ledger
from spotrun.planning.stored import open_ledger
from spotrun.sandbox import control
from spotrun.timings import timings

RELEASED = json.loads((ROOT / "tests/fixtures/policies-1.json").read_text())


def schedule_of(instance):
    return client("scheduler").get_schedule(Name=f"spotrun-{instance}")


def only_rental(sweep):
    ledger = open_ledger(Cloud(), sweep.id)
    ledger.read_journals()
    [rental] = ledger.history.rentals()
    return rental


def expression(at):
    return time.strftime("at(%Y-%m-%dT%H:%M:%S)", time.gmtime(at))


@pytest.mark.waits
def test_an_instance_that_never_boots_is_ended_with_no_scheduler(tmp_path):
    text = "command: echo\nbudget: 0.0035\ntrial: {grace: 1s}\nfleet: {gpu: T4, max_price: 0.23}"
    with fast_sandbox(tmp_path) as fast:
        control.inject([], ["no boot"])
        submit = fast.start("submit", project(tmp_path / "code", text))
        wait_for(lambda: client("scheduler").list_schedules()["Schedules"])
        submit.kill()
        wait_for(lambda: not live_instances(), 120)
        [reading] = control.meter()
        assert reading["terminated_by"] == "scheduler.amazonaws.com"
        assert client("scheduler").list_schedules()["Schedules"] == []


def test_the_backstop_follows_the_stop_time_and_is_deleted_with_its_instance(tmp_path, inject):
    spec = project(tmp_path, f"command: {until_file('~/never')}\nbudget: 0.1")
    sweep = spotrun.submit(spec, detach=True)
    first, instance = only_rental(sweep), sweep.instances[0].id
    assert schedule_of(instance)["ScheduleExpression"] == expression(first.stop_at + 120)

    inject({"service": "scheduler", "code": "AccessDeniedException"})
    messages = []
    spotrun.resume(sweep.id, budget=1, detach=True, on_message=messages.append)
    assert only_rental(sweep).stop_at == first.stop_at  # or AWS would end it in the midst of work
    assert "no more time until its backstop can be moved" in messages[0]

    inject()
    spotrun.resume(sweep.id, detach=True)
    later, schedule = only_rental(sweep), schedule_of(instance)
    assert later.stop_at > first.stop_at + 3600
    assert schedule["ScheduleExpression"] == expression(later.stop_at + timings.backstop_s)
    assert schedule["ActionAfterCompletion"] == "DELETE"

    spotrun.cancel(sweep.id)
    with pytest.raises(ClientError, match="ResourceNotFound"):
        schedule_of(instance)


def test_an_account_with_the_first_policies_runs_and_is_told_what_to_add(tmp_path, conditions):
    conditions(policies=RELEASED)
    spec = project(tmp_path, "command: echo\nfleet: {market: on-demand}")
    messages = []
    sweep = spotrun.submit(spec, on_message=messages.append)
    assert sweep.succeeded and all_terminated(sweep.id)
    assert ["have no backstop" in each for each in messages] == [True]

    warnings = [each for each in spotrun.doctor(spec) if each.status != "ok"]
    assert [(each.name, each.status) for each in warnings] == [
        ("backstop", "warning"),
        ("on-demand prices", "warning"),
    ]
    lines = [line.rstrip(",") for each in warnings for line in each.detail.splitlines()[2:]]
    conditions(policies=[*RELEASED, {"Statement": list(map(json.loads, lines))}])
    assert {each.status for each in spotrun.doctor(spec)} == {"ok"}
    conditions()
    client("iam").create_user(UserName="sandbox")
    run_fix(warnings[0])
    client("iam").delete_user_policy(UserName="sandbox", PolicyName="spotrun-ScheduleBackstops")
    client("iam").delete_user(UserName="sandbox")


def test_the_backstops_role_ends_only_spotruns_instances(sandbox):
    cloud, ec2 = Cloud(), client("ec2")
    roles.take_steps(cloud, roles.steps_to_create_backstop(cloud.account))
    image = ec2.describe_images()["Images"][0]["ImageId"]
    stranger = ec2.run_instances(ImageId=image, MinCount=1, MaxCount=1)["Instances"][0][
        "InstanceId"
    ]
    put_backstop(cloud, "us-east-1", stranger, time.time(), exists=False)
    schedules = client("scheduler").list_schedules
    wait_for(lambda: stranger not in str(schedules()))
    assert stranger in live_instances()
    ec2.terminate_instances(InstanceIds=[stranger])
    assert [each["Action"] for each in policy("backstop")["Statement"]] == [
        "ec2:TerminateInstances"
    ]


def test_a_replaced_scheduler_restores_its_successors_later_backstop_time(bundle, sandbox):
    cloud, (ledger, _) = Cloud(), new_sweep(bundle, Job("true"))
    roles.take_steps(cloud, roles.steps_to_create_backstop(cloud.account))
    soon, later = time.time() + 3600, time.time() + 36_000
    rental = replace(make_rental("woken", stop_at=soon - 900), backstop_at=soon - 780)
    with (lease := Lease(ledger)).held():
        successors = Control(scheduler="successor", extensions={"woken": Extension(9, later)})
        Ledger(ledger.bucket, ledger.manifest.id).change_control(lambda _: successors)
        with pytest.raises(TakenOver):
            Backstops(cloud, ledger, lambda _: None, fence=lease).move(rental, soon)
    assert schedule_of("i-woken")["ScheduleExpression"] == expression(later + timings.backstop_s)


def test_iam_is_asked_about_a_schedule_in_the_sweeps_own_region_and_account(conditions):
    user = json.dumps(policy("user")).replace("scheduler:*:*:", "scheduler:us-east-1:123456789012:")
    conditions(policies=[json.loads(user), policy("setup")])
    assert {each.status for each in spotrun.doctor() if each.name == "backstop"} == {"ok"}
