"""Sweeps with `early_terminate: {type: pause}`, on this machine and in the sandbox."""

import json

import pytest
from fast_sandbox import fast_sandbox, live_instances
from helpers import cli_json, ends, project, wait_for
from local import this_machine

import spotrun
from spotrun.planning.stored import open_ledger
from spotrun.sandbox import control

# Its loss is x + 1 / epoch. It has no handler for SIGTERM, and saves in place.
TRAIN = """
    import json, os, signal, sys, time
    from pathlib import Path

    x, epochs, step_s, *quirks = *map(float, sys.argv[1:4]), *sys.argv[4:]
    state = Path(os.environ["SPOTRUN_CHECKPOINT"], "epoch")
    if state.exists() and "crashes" in quirks:
        sys.exit("The folder is not empty.")
    done = int(state.read_text()) if state.exists() and "forgets" not in quirks else 0

    def save():
        state.write_text(str(done))

    def report():
        if "prints" in quirks:
            print(f"loss={x + 1 / done}", flush=True)
            return
        with open(os.environ["SPOTRUN_METRICS"], "a") as rows:
            print(json.dumps({"step": done, "loss": x + 1 / done}), file=rows)

    def write_best():
        with Path(os.environ["SPOTRUN_OUTPUT"], "best").open("w") as file:
            for digit in range(8):
                print(digit, end="", file=file, flush=True)
                time.sleep(0.1)

    steps = [save, report] if "saves_first" in quirks else [report, save]
    if "on_signal" in quirks:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(save()))
    if "on_signal" in quirks or "never_saves" in quirks:
        steps = [report]
    if "saves_once" in quirks:
        steps = [report, lambda: done > 1 or save()]
    if "validates_slowly" in quirks:
        steps = [save, lambda: time.sleep(step_s * 0.8), report]
    if "keeps_a_history" in quirks:
        history = state.with_name("history.json")
        steps = [report, lambda: history.write_text(str(done)), lambda: done % 4 == 1 and save()]
    if "writes_its_best_slowly" in quirks:
        steps = [report, save, lambda: done > 2 or write_best()]
    while done < epochs:
        time.sleep(step_s)
        done += 1
        for step in steps:
            step()
    Path(os.environ["SPOTRUN_OUTPUT"], "model").write_text(str(done))
"""
EPOCHS = 16


def pausing_sweep(folder, quirks="", step_s=0.3, epochs=EPOCHS, eta=8, **changes):
    """By default it has one bracket, far enough from the end to be worth a slow start."""
    spec = {
        "command": f"python3 -S train.py ${{x}} {epochs} {step_s} {quirks}",
        "parameters": {"x": [1, 2, 3, 4]},
        "metric": {"name": "loss"},
        "early_terminate": {"type": "pause", "max_iter": epochs, "min_iter": 2, "eta": eta},
        "trial": {"gpus": 0.5},
    }
    return project(folder / "code", json.dumps(spec | changes), train=TRAIN)


def curve(sweep, trial):
    rows = [row for row in spotrun.history(sweep.id) if row["trial"] == trial.id]
    return [row["loss"] for row in rows]


def whole_curve(x, epochs=EPOCHS):
    return pytest.approx([x + 1 / epoch for epoch in range(1, epochs + 1)])


@pytest.fixture
def here(tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch):
        yield


QUIRKS = ["", "prints", "saves_first", "validates_slowly", "keeps_a_history"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("quirks", ["writes_its_best_slowly", *map(slow, QUIRKS)])
def test_the_best_trial_is_resumed_to_its_end_and_the_others_are_stopped(here, tmp_path, quirks):
    # The best starts first, and has too few rivals to go on until a second round has reported.
    spec = pausing_sweep(tmp_path, quirks, trial={"gpus": 1})
    sweep = spotrun.submit(spec)
    assert (sweep.state, sweep.succeeded, sweep.warnings) == ("finished", True, [])
    assert [trial.state for trial in sweep.trials] == ["succeeded", *["stopped"] * 3]
    assert ends(sweep)[0][0] == "paused" and ends(sweep)[1:] == [["paused"]] * 3
    assert curve(sweep, sweep.best) == whole_curve(1)
    assert len(curve(sweep, sweep.trials[3])) < EPOCHS / 2
    [folder] = spotrun.pull(sweep.id, to=tmp_path / "pulled", best=1)
    assert (folder / "output/model").read_text() == str(EPOCHS)
    if quirks == "writes_its_best_slowly":
        assert (folder / "output/best").read_text() == "01234567"
    assert open_ledger(None, sweep.id).manifest.format == 4


@pytest.mark.parametrize(
    ("quirk", "warning"),
    [
        ("forgets", "did not read its checkpoint"),
        slow("crashes", "failed when it was resumed"),
        slow("never_saves", "saved no checkpoint"),
    ],
)
def test_a_script_that_does_not_resume_falls_back_on_stopping(here, tmp_path, quirk, warning):
    sweep = spotrun.submit(pausing_sweep(tmp_path, quirk, trial={"gpus": 1}))
    assert any(warning in each and "now stopped" in each for each in sweep.warnings)
    assert (sweep.state, sweep.succeeded, sweep.best.params) == ("finished", True, {"x": 1})
    assert curve(sweep, sweep.best) == whole_curve(1)
    assert sweep.trials[3].state == "stopped"


@pytest.mark.slow
def test_a_script_that_saves_only_on_sigterm_is_paused_too(here, tmp_path):
    sweep = spotrun.submit(pausing_sweep(tmp_path, "on_signal", trial={"gpus": 1}))
    assert (sweep.warnings, ends(sweep)[3]) == ([], ["paused"])
    assert curve(sweep, sweep.best) == whole_curve(1)


@pytest.mark.slow
def test_a_trial_whose_checkpoint_is_out_of_date_is_stopped_with_a_warning(here, tmp_path):
    sweep = spotrun.submit(pausing_sweep(tmp_path, "saves_once", trial={"gpus": 1}))
    assert ends(sweep)[0] == ["succeeded"] and ends(sweep)[3] == ["stopped"]
    assert "stopped late" in sweep.warnings[0]


@pytest.mark.slow
def test_trials_that_are_quicker_than_their_start_are_not_paused(here, tmp_path):
    command = f"sleep 3; python3 -S train.py ${{x}} {EPOCHS} 0.12"
    assert ends(spotrun.submit(pausing_sweep(tmp_path, command=command))) == [["succeeded"]] * 4


@pytest.mark.slow
def test_a_higher_run_cap_a_cancelled_leader_and_a_new_goal_bring_paused_trials_back(
    here, tmp_path
):
    search = {"method": "bayes", "run_cap": 6, "parameters": {"x": {"min": 0.0, "max": 9.0}}}
    first = spotrun.submit(pausing_sweep(tmp_path, **search), first=4)
    assert first.state == "paused"
    assert {trial.state for trial in first.trials[:4]} == {"succeeded", "paused"}
    worst = max(first.trials[:4], key=lambda trial: trial.params["x"])
    spotrun.cancel(first.id, trials=[worst.id])
    sweep = spotrun.resume(first.id, overrides=["run_cap=14"])
    assert (sweep.state, len(sweep.trials)) == ("finished", 14)
    assert sweep.best.params["x"] == min(trial.params["x"] for trial in sweep.trials)
    assert spotrun.results(sweep.id, overrides=["metric.goal=maximize"]).state == "finished"
    spotrun.results(sweep.id, overrides=["metric.goal=maximize"], save=True)
    turned = spotrun.resume(sweep.id)
    others = [trial.params["x"] for trial in turned.trials if trial.id != worst.id]
    assert (turned.state, turned.best.params["x"]) == ("finished", max(others))


@pytest.mark.slow
def test_every_replicate_of_the_winner_finishes(here, tmp_path):
    sweep = spotrun.submit(pausing_sweep(tmp_path, repeat={"seed": [1, 2]}))
    best, *others = sweep.combinations
    assert (best.params, best.count, best.state) == ({"x": 1}, 2, "succeeded")
    assert others[-1].state == "stopped"


ENDLESS = {"method": "bayes", "parameters": {"x": {"min": 0.0, "max": 9.0}}}
MANY = {"parameters": {"x": list(range(400))}}
ONE_TYPE = {"max_instances": 2, "instance_types": "g4dn.xlarge", "market": "spot"}
SHORT = {"gpus": 0.5, "grace": "2s", "duration": "14s", "uploads": "0.1MB"}


def check_the_leader_finished(sweep, cause):
    assert (sweep["state"], cause in sweep["reason"]) == ("finished", True), sweep["reason"]
    assert {trial["state"] for trial in sweep["trials"]} == {"succeeded", "stopped"}
    scores = {"succeeded": [], "stopped": []}
    for trial in sweep["trials"]:
        scores[trial["state"]] += [trial["score"]] * (trial["score"] is not None)
    assert min(scores["succeeded"]) < min(scores["stopped"])


@pytest.mark.slow
def test_the_end_of_the_deadline_goes_to_the_leaders(here, tmp_path):
    sweep = spotrun.submit(pausing_sweep(tmp_path, epochs=27, eta=3, deadline="40s", **ENDLESS))
    check_the_leader_finished(sweep.to_json(), "time")
    assert max(each.ended_at for t in sweep.trials for each in t.attempts) <= sweep.deadline
    longer = spotrun.resume(sweep.id, overrides=["deadline=30s"])
    check_the_leader_finished(longer.to_json(), "time")
    assert len(longer.trials) > len(sweep.trials) and not longer.warnings


@pytest.mark.slow
@pytest.mark.waits
@pytest.mark.parametrize(
    ("search", "flags"),
    [(ENDLESS, []), (MANY, ["--detach"]), (ENDLESS, ["--remote"])],
    ids=["scheduler", "none", "remote"],
)
def test_the_end_of_the_budget_goes_to_the_leaders(tmp_path, search, flags):
    with fast_sandbox(tmp_path) as world:
        spec = pausing_sweep(
            tmp_path, step_s=0.5, epochs=27, eta=3, fleet=ONE_TYPE, trial=SHORT, **search
        )
        usd_h = cli_json("plan", spec)["pools"][0]["spot_usd_h"]
        budget = usd_h * 220 / 3600 + (0.004 if "--remote" in flags else 0.001)
        limits = ["--set", f"budget={budget:.9f}", "--set", f"fleet.max_price={usd_h}"]
        assert world.start("submit", spec, *limits, *flags).wait(400) == 0, world.said
        wait_for(lambda: not live_instances(), 300)
        check_the_leader_finished(world.status(), "budget")
        assert budget / 3 < sum(each["usd"] for each in control.meter()) <= budget
