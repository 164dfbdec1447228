"""Importance, on sweeps whose answer is known."""

import math
import random

import pytest
from ledgers import JOB, sweep_of

from spotrun.ledger.records import End, Job, TrialDefinition
from spotrun.models.importance import Result, parameter_importance

LOSSES = {
    "lr": lambda p: (math.log10(p["lr"]) + 3) ** 2,
    "optimizer": lambda p: float(p["optimizer"] != "adam"),
    "batch": lambda p: math.log2(p["batch"]),
    "model.dropout": lambda p: 3 * p["model"]["dropout"],
}


def sweep(count, loss, seed=0, reason="succeeded", job=JOB):
    chance, trials, ends = random.Random(seed), [], []
    for number in range(count):
        params = {
            "lr": 10 ** chance.uniform(-5, -1),
            "optimizer": chance.choice(["sgd", "adam", "lion"]),
            "batch": chance.choice([16, 32, 64, 128]),
            "model": {"dropout": chance.random()},
            "epochs": 10,
        }
        trials.append(TrialDefinition(str(number), params))
        ends.append(End(str(number), 1, "a", 0, 1, reason, 0, {"loss": loss(params, chance)}))
    return sweep_of(*ends, trials=trials, job=job)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_parameter_that_matters(name, seed):
    shares = sweep(60, lambda p, chance: LOSSES[name](p) + chance.gauss(0, 0.1), seed).importance
    assert next(iter(shares)) == name
    assert shares.keys() == LOSSES.keys()
    assert sum(shares.values()) == pytest.approx(1)


def test_it_looks_at_the_best_results_whichever_way_that_is():
    def peaks(params, _):
        return params["lr"] if params["optimizer"] == "adam" else -params["model"]["dropout"]

    highest = Job("train", metric_name="loss", metric_goal="maximize")
    assert next(iter(sweep(200, peaks).importance)) == "model.dropout"
    assert next(iter(sweep(200, peaks, job=highest).importance)) == "optimizer"


def test_neither_a_conditional_parameter_nor_a_runs_name_takes_the_share_of_the_cause():
    chance, results = random.Random(0), []
    for number in range(60):
        is_sgd = number % 3 == 0
        params = {"name": f"run-{number}", "optimizer": "sgd" if is_sgd else "adam"}
        params |= {"momentum": chance.choice([0.5, 0.9])} if is_sgd else {}
        results.append(Result(params, (chance.gauss(0, 0.1) - is_sgd,)))
    shares = parameter_importance(results)
    assert shares.keys() == {"optimizer", "momentum"}
    assert shares["optimizer"] > 0.8


def test_a_parameter_that_makes_trials_diverge_matters():
    shares = sweep(80, lambda p, _: None if p["lr"] > 1e-4 else 1.0).importance
    assert next(iter(shares)) == "lr"


@pytest.mark.parametrize(
    ("count", "loss", "reason"),
    [
        (0, None, "succeeded"),
        (15, lambda p, _: p["lr"], "succeeded"),
        (60, lambda p, _: 1.0, "succeeded"),
        (60, lambda p, _: None, "succeeded"),
        (60, lambda p, _: p["lr"], "failed"),
    ],
)
def test_it_says_nothing_without_enough_results_that_differ(count, loss, reason):
    assert sweep(count, loss, reason=reason).to_json()["importance"] is None
