"""The rules of `type: pause`: who waits, who is resumed, and when the search ends."""

import itertools
import os
import random
from dataclasses import replace

import pytest
from helpers import project

import spotrun
from spotrun.agent.resume_check import ResumeCheck
from spotrun.ledger.history import History
from spotrun.ledger.records import (
    Claim,
    End,
    EndPhase,
    Job,
    Pace,
    Rung,
    TrialDefinition,
)
from spotrun.metrics.end_phase import Remaining, end_phase
from spotrun.metrics.pausing import has_fallen_back, should_pause, whole_length
from spotrun.spec.metric import EarlyTerminate

JOB = Job("train", metric_name="loss", brackets=[1, 3, 9], max_iter=27, pauses=True)
PACE = Pace(first_s=15, step_s=10)  # so a start takes 5 s


def history_of(*events, names="abcdef", job=JOB, grows=True, **control):
    trials = [TrialDefinition(name, {"x": name.lower(), "seed": name.isupper()}) for name in names]
    history = History(trials, retries=0)
    history.job, history.is_open_ended = job, grows
    history.control = replace(history.control, **control)
    history.apply(itertools.chain(*events))
    return history


def ran(trial, value, reports=1, reason="paused", attempt=1, pace=PACE):
    """The events of an attempt that had this value throughout."""
    rungs = [Rung(trial, at, value) for at in JOB.brackets if at <= reports]
    end = End(trial, attempt, "r", 0, 10 * reports, reason, 0, {"loss": value})
    return [*rungs, replace(end, reports=reports, pace=pace)]


def running(trial, value, reports=1):
    return [Claim(trial, 1, "r", 0), *ran(trial, value, reports)[:-1]]


def states(history):
    return {trial.id: history.state(trial.id) for trial in history.trials}


@pytest.mark.parametrize(
    ("written", "brackets"),
    [
        ({"max_iter": 27}, [1, 3, 9]),
        ({"max_iter": 50}, [2, 6, 17]),
        ({"max_iter": 2}, [1]),
        ({"max_iter": 64, "eta": 4}, [4, 16]),
        ({"max_iter": 1000, "eta": 100}, [10]),
        ({"max_iter": 50, "min_iter": 5}, [5, 15, 45]),
    ],
)
def test_the_brackets_follow_from_max_iter(written, brackets):
    assert EarlyTerminate(type="pause", **written).brackets == brackets


def test_a_plan_asks_for_max_iter_and_for_a_checkpoint(tmp_path):
    text = "program: a.py\nmetric: {name: m}\nearly_terminate: {type: pause, %s}"
    with pytest.raises(spotrun.InputError, match="needs `max_iter`"):
        spotrun.plan(project(tmp_path, text % "min_iter: 3", a=""), offline=True)
    notes = " ".join(spotrun.plan(project(tmp_path, text % "max_iter: 27"), offline=True).notes)
    assert "paused after 1, 3, 9 reports" in notes and "`type: pause` needs a checkpoint" in notes


@pytest.mark.parametrize(("goal", "due"), [("minimize", ["b"]), ("maximize", ["f"])])
def test_a_paused_trial_is_due_once_it_is_among_the_best(goal, due):
    events = [ran(name, value) for name, value in zip("abcdef", [3, 1, 4, None, 1, 9], strict=True)]
    job = replace(JOB, metric_goal=goal)
    assert history_of(*events[:5], job=job).promotions.due == []
    history = history_of(*events, job=job)
    assert [each.id for each in history.pending()] == history.promotions.due == due
    assert list(states(history).values()).count("paused") == 5


def test_the_order_of_events_does_not_matter_and_the_furthest_trial_goes_first():
    names = "abcdefghijklmnop"
    events = [e for n, name in enumerate(names) for e in ran(name, n, 3 if 0 < n < 7 else 1)]
    found = set()
    for seed in range(5):
        random.Random(seed).shuffle(events)
        found.add(tuple(history_of(events, names=names).promotions.due[:2]))
    assert found == {("b", "a")}


def test_when_no_trial_is_to_come_the_best_finishes_and_the_rest_are_stopped():
    closing = {"names": "ab", "grows": False}
    assert states(history_of(ran("a", 1), **closing)) == {"a": "paused", "b": "pending"}
    history = history_of(ran("a", 1), ran("b", 2), **closing)
    assert states(history) == {"a": "pending", "b": "paused"}
    history.apply([Claim("a", 2, "r", 0), Rung("a", 3, 1), Rung("a", 9, 1)])
    assert not should_pause(history, JOB, "a", 9, PACE)
    history.apply(ran("a", 1, 27, "succeeded", attempt=2))
    assert states(history) == {"a": "succeeded", "b": "stopped"}


@pytest.mark.parametrize("phase", [None, EndPhase("budget", ["a"])])
def test_the_next_best_finishes_if_the_leader_fails_or_is_cancelled(phase):
    closing = {"names": "abc", "grows": False, "end_phase": phase}
    others = ran("b", 2), ran("c", 3)
    assert history_of(ran("a", 1, 9, "failed"), *others, **closing).promotions.due == ["b"]
    assert history_of(ran("a", 1), *others, cancelled=["a"], **closing).promotions.due == ["b"]


def test_replicates_go_on_together_by_their_mean():
    job = replace(JOB, repeat=["seed"])
    values = {"a": 0, "A": 9, "b": 2, "B": 3, "c": 4, "C": 4}
    history = history_of(*map(ran, values, values.values()), names=values, job=job, grows=False)
    assert history.promotions.due == ["b", "B"]


def test_a_reached_target_resumes_nothing():
    events = ran("a", 5, 27, "succeeded"), ran("b", 1), ran("c", 2)
    history = history_of(*events, names="abcd", target_reached=True)
    assert list(states(history).values()) == ["succeeded", "stopped", "stopped", "stopped"]


@pytest.mark.parametrize(
    ("start_s", "pauses_at"), [(5, [1, 3, 9]), (30, [3, 9]), (100, [9]), (500, [])]
)
def test_a_trial_goes_on_if_the_next_bracket_is_nearer_than_a_start(start_s, pauses_at):
    pace = Pace(start_s + 10, 10)

    def pauses(at):
        return should_pause(history_of(running("a", 1, at)), JOB, "a", at, pace)

    assert list(filter(pauses, JOB.brackets)) == pauses_at


def test_no_trial_is_paused_before_a_start_has_been_measured_or_at_its_end():
    history = history_of(running("a", 1))
    assert not should_pause(history, JOB, "a", 1, Pace(first_s=15))
    assert not should_pause(history, JOB, "a", 27, PACE)


def test_new_code_gets_another_chance_to_resume():
    history = history_of([End("a", 1, "r", 0, 1, "unresumable", cannot_resume=True)])
    assert has_fallen_back(history)
    history.code_version = 2
    assert not has_fallen_back(history)


# The leader needs 185 s more, and the next 245 s.
FIELD = ran("a", 2, 3), ran("b", 1, 9), ran("c", 3), ran("d", None)


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        (Remaining(2, deadline_s=300), None),
        (Remaining(2, deadline_s=300, look_s=100), EndPhase("deadline", ["b", "a"])),
        (Remaining(2, deadline_s=200), EndPhase("deadline", ["b"])),
        (Remaining(2, paid_s=900, paid_work_s=200), EndPhase("budget", ["b"])),
        (Remaining(2, deadline_s=100), None),  # It is too late, and there is no winner yet.
    ],
)
def test_the_end_phase_begins_while_the_leader_can_still_finish(left, expected):
    assert end_phase(history_of(*FIELD), JOB, left) == expected


def test_a_sweep_with_a_winner_ends_once_nothing_else_could_finish():
    history = history_of(*FIELD, ran("e", 5, 27, "succeeded"))
    assert end_phase(history, JOB, Remaining(2, paid_s=100)) == EndPhase("budget", [])


def test_only_finalists_run_in_the_end_phase_and_a_resume_brings_the_others_back():
    history = history_of(*FIELD, end_phase=EndPhase("budget", ["b", "a"]))
    assert not history.may_grow
    assert list(states(history).values()) == [*["pending"] * 2, *["paused"] * 2, *["stopped"] * 2]
    history.apply(ran("a", 2, 20, "interrupted", attempt=2))
    assert history.state("a") == "pending"
    history.apply(ran("b", 1, 27, "succeeded", attempt=2))
    assert set(states(history).values()) == {"succeeded", "stopped"}
    history.control = replace(history.control, end_phase=None)
    assert [each.id for each in history.pending()] == ["a", "e", "f"]


def test_a_resume_is_doubted_if_the_epoch_goes_back_and_not_if_it_repeats(tmp_path):
    (state := tmp_path / "state").write_text("3")

    def fault(epoch):
        check = ResumeCheck([state], {"epoch": 3})
        (tmp_path / "new").write_text(state.read_text())
        (tmp_path / "new").replace(state)
        return check.fault({"epoch": epoch})

    assert (fault(4), fault(3)) == (None, None)
    assert "from epoch 3 to 1" in fault(1)


def test_a_leader_that_ends_with_no_score_gives_its_place_to_the_next():
    diverged = replace(ran("a", 1, 27, "succeeded")[-1], metrics={"loss": None})
    events = [*ran("a", 1, 27)[:-1], diverged], ran("b", 2), ran("c", 3)
    history = history_of(*events, names="abc", grows=False)
    assert states(history) == {"a": "succeeded", "b": "pending", "c": "paused"}


def test_a_trial_at_the_length_of_those_that_succeeded_is_left_to_write_its_model():
    history = history_of(ran("a", 1, 9, "succeeded"), running("b", 2, 9), running("c", 3, 3))
    assert not should_pause(history, JOB, "b", 9, PACE)
    assert should_pause(history, JOB, "c", 3, PACE)


def test_a_resumed_trial_shows_that_trials_are_longer_than_max_iter():
    history = history_of(ran("a", 1), ran("a", 1, 40, "succeeded", attempt=2))
    assert whole_length(history, JOB) == 40


def test_the_agents_own_copy_of_an_overwritten_checkpoint_is_no_sign_of_a_resume(tmp_path):
    (file := tmp_path / "model.pt").write_text("old")
    os.utime(file, (1, 1))
    probe = ResumeCheck([file], {})
    if not probe.fault({}):
        pytest.skip("this file system keeps no access times")
    check = ResumeCheck([file], {})
    file.write_text("new")
    check.look()
    file.read_text()
    assert "did not read its checkpoint" in check.fault({})
