"""Carrying on: `resume`, `--first` and `--detach`."""

import shutil
from dataclasses import replace

import pytest
from helpers import all_terminated, cli, cli_json, ends, live_instance, log_of, project, wait_for

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.ledger.lease import Lease
from spotrun.planning.stored import open_ledger
from spotrun.sandbox import control


def waiting_spec(tmp_path):
    text = f"""
        command: touch {tmp_path}/began; until [ -e {tmp_path}/finish ]; do sleep 0.1; done
        parameters: {{n: [1, 2]}}
        fleet: {{max_instances: 1}}
    """
    return project(tmp_path / "code", text)


@pytest.mark.slow
def test_a_sweep_paused_by_first_resumes_from_the_bucket_alone(tmp_path, sandbox, monkeypatch):
    text = """
        command: python train.py ${n}
        parameters: {n: [1, 2, 3], kind: [a]}
        trial: {gpus: 0.5}
    """
    train = """
        import os, sys
        print("stored code")
        sys.exit((sys.argv[1], os.environ["SPOTRUN_ATTEMPT"]) == ("2", "1"))
    """
    spec = project(tmp_path / "code", text, train=train)
    shown = cli("submit", spec, "--first", 2, status=1).stdout
    paused = spotrun.status()
    assert (paused.state, ends(paused)) == ("paused", [["succeeded"], ["failed"], []])
    assert paused.estimated_remaining_usd == pytest.approx(paused.instances[0].cost_usd)  # a minute
    assert f"spotrun resume {paused.id} --retry-failed" in shown
    assert "as measured so far" in shown

    shutil.rmtree(spec.parent)
    monkeypatch.setenv("SPOTRUN_HOME", str(tmp_path / "another-machine"))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    plans = []
    more = ["parameters.n=[3, 4]", "trial.timeout=1h"]
    sweep = spotrun.resume(overrides=more, budget=3, confirm=lambda plan: not plans.append(plan))
    assert [(trial.id, trial.params["n"]) for trial in plans[0].trials] == [
        ("0003", 3),
        ("0004", 4),
    ]
    assert ends(sweep) == [["succeeded"], ["failed"], ["succeeded"], ["succeeded"]]
    assert (sweep.state, sweep.budget_usd, log_of(sweep, "4")) == ("finished", 3, "stored code\n")
    assert all(each.zone.startswith("us-east-1") for each in sweep.instances)

    assert "no trial left" in cli("resume", status=1).stdout
    retried = cli_json("resume", "--retry-failed")
    assert [len(trial["attempts"]) for trial in retried["trials"]] == [1, 2, 1, 1]
    assert len(retried["instances"]) == 3

    for changes, complaint in [
        ({"overrides": ["command=echo"]}, "cannot change in a resumed sweep"),
        ({"overrides": ["parameters.kinds=[b]"]}, "Did you mean `kind`"),
        ({"overrides": ["trial.gpus=many"]}, "must be a number"),
        ({"budget": 0.001}, "below what is spent"),
        ({"budget": float("nan")}, "--budget"),
        ({"budget": float("inf")}, "--budget"),
        ({"budget": 0.02, "overrides": ["parameters.n=9"]}, "Raise it with --budget to at least"),
    ]:
        with pytest.raises(spotrun.InputError, match=complaint):
            spotrun.resume(**changes)
    assert spotrun.status().to_json() == retried


def test_a_second_scheduler_is_refused_and_a_dead_ones_instance_is_adopted(tmp_path, start_submit):
    submit, sweep_id = start_submit(waiting_spec(tmp_path))
    wait_for((tmp_path / "began").exists)
    assert "Another `submit` or `resume`" in cli("resume", sweep_id, status=2).stderr
    submit.kill()
    sweep = spotrun.resume(sweep_id, on_update=lambda _: (tmp_path / "finish").touch())
    assert (ends(sweep), len(sweep.instances)) == ([["succeeded"]] * 2, 1)
    assert all_terminated(sweep_id)


def test_a_scheduler_that_lost_its_lease_stops(tmp_path, start_submit):
    submit, sweep_id = start_submit(waiting_spec(tmp_path))
    wait_for((tmp_path / "began").exists)
    ledger = open_ledger(Cloud(), sweep_id)
    ledger.change_control(lambda control: replace(control, scheduler=None))  # as if it had slept
    with Lease(ledger).held():
        assert submit.wait(90) == 1
    assert spotrun.status(sweep_id).trials[0].state == "running"
    assert spotrun.cancel(sweep_id).state == "cancelled"
    (tmp_path / "finish").touch()
    assert ends(spotrun.resume(sweep_id)) == [["interrupted", "succeeded"], ["succeeded"]]


def test_a_detached_sweep_pauses_when_reclaimed_and_keeps_its_bill(tmp_path, own_sandbox):
    shown = cli("submit", waiting_spec(tmp_path), "--detach", "--sandbox").stdout
    assert "the sweep pauses until `spotrun resume`" in shown
    wait_for((tmp_path / "began").exists)
    assert "Reclaiming i-" in cli("sandbox", "reclaim", "--notice", 0).stdout
    assert cli_json("status", "--sandbox")["state"] == "paused"

    (tmp_path / "finish").touch()
    cli_json("resume", "--detach", "--sandbox")
    wait_for(lambda: all(each["ended_at"] for each in control.meter()))
    charged = sum(each["usd"] for each in control.meter())
    cli("sandbox", "stop")  # so EC2 forgets the instances
    sweep = cli_json("status", "--sandbox")
    assert [trial["state"] for trial in sweep["trials"]] == ["succeeded"] * 2
    assert sweep["cost_usd"] >= charged * 0.999 > 0


def test_a_larger_budget_moves_a_live_instances_stop_time(tmp_path, sandbox):
    sweep = spotrun.submit(waiting_spec(tmp_path), overrides=["budget=0.1"], detach=True)
    spotrun.resume(sweep.id, budget=1, detach=True)
    stop_file = (
        control.folder() / "instances" / live_instance(sweep.id) / "home/ubuntu/.spotrun/stop-at"
    )
    ledger = open_ledger(Cloud(), sweep.id)
    ledger.read_journals()
    [rental] = ledger.history.rentals()
    assert rental.stop_at > rental.launch.stop_at + 3600
    # Less the second or two that its first requests to S3 cost.
    wait_for(lambda: stop_file.exists() and 0 <= rental.stop_at - int(stop_file.read_text()) < 9)
    assert rental.reserved_usd == pytest.approx(1, abs=0.001)
    (tmp_path / "finish").touch()
    wait_for(lambda: all_terminated(sweep.id))


def test_a_cancel_during_resumes_confirmation_is_not_undone(tmp_path, sandbox):
    spec = project(tmp_path, "command: echo ${n}\nparameters: {n: [1, 2]}")
    paused = spotrun.submit(spec, first=1)
    sweep = spotrun.resume(paused.id, confirm=lambda _: bool(spotrun.cancel(paused.id)))
    assert (sweep.state, len(sweep.instances)) == ("cancelled", 1)
