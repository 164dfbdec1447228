"""The Gaussian process behind `bayes`, and what it makes of partial curves."""

import math
from statistics import fmean, median

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from spotrun.ledger.records import TrialDefinition
from spotrun.search.gaussian_process import GaussianProcess
from spotrun.search.outcomes import Outcome, results_of
from spotrun.search.trials import next_trials
from spotrun.spec.model import Spec

UNIT = {"min": 0.0, "max": 1.0}


def bayes(parameters, **more):
    written = {"command": "x", "method": "bayes", "metric": {"name": "m"}}
    return Spec.model_validate(written | {"parameters": parameters} | more)


def fitted():
    """The values depend on a category and on the first number, and not on the second."""
    points = np.random.default_rng(0).random((40, 3))
    points[:, 0] = points[:, 0].round()
    data = points, points[:, 0] + np.sin(6 * points[:, 1]), np.linspace(1, 2, 40)
    return GaussianProcess(*data, is_category=np.array([True, False, False])), data


def test_the_gradient_of_the_fit_matches_finite_differences():
    model, data = fitted()
    logs, prior = np.array([0.3, -1, 0.5, 0.2, -2]), np.zeros(5)
    numeric = approx_fprime(logs, lambda at: model._loss(at, prior, *data)[0], 1e-6)
    assert model._loss(logs, prior, *data)[1] == pytest.approx(numeric, abs=1e-3)


def test_a_pending_point_lowers_the_doubt_there_and_leaves_the_mean():
    model, _ = fitted()
    points = np.array([[1, 0.25, 0.5], [0, 1.4, 0.5]])
    mean, deviation = model.predict(points)
    assert mean[0] == pytest.approx(2, abs=0.1) and deviation[1] > 5 * deviation[0]
    model.expect(points[1:])
    assert model.predict(points)[0] == pytest.approx(mean)
    assert model.predict(points)[1][1] < deviation[1] / 5


def test_an_unfinished_trial_is_credited_with_most_of_what_others_gained_later():
    outcomes = [
        ("succeeded", 3, {1: 23, 3: 13}),
        ("paused", 14, {1: 24, 3: 14}),
        ("running", 25, {1: 25}),
        ("running", 1, {}),
        ("failed", 0, {1: 0}),
        ("paused", None, {1: None}),
    ]
    groups = [[Outcome(TrialDefinition(str(n), {}), *each)] for n, each in enumerate(outcomes)]
    results = results_of(bayes({"x": UNIT}), groups)
    assert [each.badness for each in results] == [3, 7, 11, None, math.inf, math.inf]
    assert [each.is_rough for each in results[:3]] == [False, False, True]


def test_it_learns_from_trials_that_are_all_paused():
    spec, outcomes = bayes({"x": UNIT}), []
    while len(outcomes) < 24:
        for trial in next_trials(spec, outcomes, 2):
            outcomes.append(Outcome(trial, "paused", rungs={1: abs(trial.params["x"] - 0.8)}))
    assert median(each.rungs[1] for each in outcomes[10:]) < 0.1


def test_it_beats_random_search_on_numbers_integers_and_categories():
    kinds = ["a", "b", "c", "d"]
    parameters = {"x": UNIT, "n": {"min": 1, "max": 20}, "kind": kinds, "unused": UNIT}

    def best(method, seed):
        spec, outcomes = bayes(parameters, method=method, seed=seed), []
        while len(outcomes) < 32:
            for trial in next_trials(spec, outcomes, 4):
                x, n, kind = (trial.params[name] for name in ("x", "n", "kind"))
                loss = abs(x - 0.3) + abs(n - 14) / 20 + 0.3 * (kind != "c")
                outcomes.append(Outcome(trial, "succeeded", loss))
        return min(each.value for each in outcomes)

    found = {
        method: fmean(best(method, seed) for seed in range(4)) for method in ("bayes", "random")
    }
    assert found["bayes"] < found["random"] / 2


@pytest.mark.parametrize("values", [[7.0], [1e308, -1e308], [1, None, math.nan]], ids=str)
def test_equal_huge_or_missing_values_still_give_new_trials(values):
    spec = bayes({"x": UNIT})
    trials = enumerate(next_trials(spec, [], 12))
    outcomes = [Outcome(each, "succeeded", values[n % len(values)]) for n, each in trials]
    proposed = {each.params["x"] for each in next_trials(spec, outcomes, 6)}
    assert len(proposed) == 6 and all(0 <= x <= 1 for x in proposed)
