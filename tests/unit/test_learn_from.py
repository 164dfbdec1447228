"""`bayes` starting from an earlier sweep's results."""

from statistics import median

import pytest

from spotrun.ledger.records import Learned
from spotrun.search.learning import near_the_ranges
from spotrun.search.outcomes import Outcome
from spotrun.search.trials import next_trials
from spotrun.spec.model import Spec


def bayes(parameters, goal="minimize"):
    metric = {"name": "m", "goal": goal}
    return Spec.model_validate(
        {"command": "x", "method": "bayes", "metric": metric, "parameters": parameters}
    )


def earlier(best, sign=1, offset=0, **others):
    return [Learned("a", {"x": x, **others}, offset + sign * abs(x - best)) for x in range(101)]


def proposed(spec, learned, outcomes=()):
    """Of the next trials, those that go by the earlier results."""
    return [each.params for each in next_trials(spec, list(outcomes), 16, learned)][::2]


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
@pytest.mark.parametrize(
    ("written", "best", "expected"),
    [
        ({"min": 0.0, "max": 100.0}, 80, 80),
        ({"min": 0.0, "max": 50.0}, 80, 50),
        ({"distribution": "log_uniform_values", "min": 1, "max": 100}, 20, 20),
        ({"values": list(range(1, 100, 2))}, 20, 20),
    ],
    ids=["same", "narrower", "log", "list"],
)
def test_the_first_trials_are_near_the_earlier_best(written, best, expected, goal, sign):
    trials = proposed(bayes({"x": written}, goal), earlier(best, sign))
    assert median(abs(each["x"] - expected) for each in trials) < 10


def test_a_wider_range_is_explored_beside_the_earlier_best_and_not_where_it_was_poor():
    values = [each["x"] for each in proposed(bayes({"x": {"min": 0.0, "max": 300.0}}), earlier(80))]
    assert any(abs(x - 80) < 10 for x in values) and max(values) > 100 and min(values) > 50


def test_results_from_far_outside_a_range_are_left_out():
    def used(written):
        values = [each.params["x"] for each in near_the_ranges(bayes({"x": written}), earlier(0))]
        return min(values), max(values)

    assert used({"min": 40.0, "max": 60.0}) == (35, 65)
    assert used({"distribution": "log_uniform_values", "min": 2, "max": 31}) == (2, 61)
    assert used({"values": [1, 2]}) == (0, 100)


def test_a_search_finds_its_own_best_although_the_earlier_results_mislead():
    spec, outcomes = bayes({"x": {"min": 0.0, "max": 100.0}}), []
    while len(outcomes) < 40:
        trials = next_trials(spec, outcomes, 4, earlier(90))
        outcomes += [Outcome(each, "succeeded", abs(each.params["x"] - 10)) for each in trials]
    assert sum(each.value < 5 for each in outcomes) >= 5


def test_parameters_and_categories_that_only_one_sweep_has_are_passed_over():
    spec = bayes({"x": {"min": 0.0, "max": 100.0}, "new": [1, 2], "kind": ["b", "c"]})
    trials = proposed(spec, earlier(80, old=3, kind="a"))
    assert all(each.keys() == {"x", "new", "kind"} and each["kind"] != "a" for each in trials)
    assert median(abs(each["x"] - 80) for each in trials) < 10


def test_earlier_values_on_another_scale_lead_to_the_same_trials():
    spec = bayes({"x": {"min": 0.0, "max": 100.0}})
    own = [Outcome(each, "succeeded", each.params["x"]) for each in next_trials(spec, [], 4)]
    assert proposed(spec, earlier(80, offset=1000), own) == proposed(spec, earlier(80), own)
