"""What the trials so far say about their combinations."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spotrun.ledger.records import TrialDefinition, TrialState
from spotrun.ledger.replicates import combination_key, shared_params
from spotrun.metrics.halving import Goal, badness
from spotrun.search.experiments import Params
from spotrun.spec.model import Spec

_END = 2**53  # stands for a whole trial among the brackets
# The trials that went on were the better ones, so the others would gain less than they did.
_SHARE_OF_GAIN = 0.7


@dataclass(frozen=True)
class Outcome:
    definition: TrialDefinition
    state: TrialState
    value: float | None = None  # This is the value that ranks it.
    rungs: Mapping[int, float | None] = field(default_factory=dict)  # by bracket


class Result(NamedTuple):
    params: Params
    badness: float | None  # Lower is better. None is not known yet, and a failure is infinite.
    is_rough: bool = False  # It comes from the start of a curve, or from another sweep.


def by_combination(spec: Spec, outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    groups: dict[str, list[Outcome]] = {}
    for each in sorted(outcomes, key=lambda outcome: int(outcome.definition.id)):
        groups.setdefault(combination_key(each.definition.params, spec.repeat), []).append(each)
    return groups


def results_of(spec: Spec, groups: Sequence[list[Outcome]]) -> list[Result]:
    """Return each combination's mean, with an estimate for each trial that has not finished."""
    goal = spec.metric.goal if spec.metric else "minimize"
    curves = {each.definition.id: _curve(each, goal) for group in groups for each in group}
    to_gain = _gains_from(curves.values())
    results = []
    for group in groups:
        own = [curves[each.definition.id] for each in group]
        values = [curve[max(curve)] + to_gain[max(curve)] for curve in own if curve]
        is_known = len(values) == len(group) or math.inf in values
        mean = sum(each / len(values) for each in values) if is_known else None
        is_rough = any(len(curve) == 1 and _END not in curve for curve in own)
        results.append(
            Result(shared_params(group[0].definition.params, spec.repeat), mean, is_rough)
        )
    return results


def _curve(outcome: Outcome, goal: Goal) -> dict[int, float]:
    curve = {bracket: badness(value, goal) for bracket, value in outcome.rungs.items()}
    if outcome.state == "failed":
        curve[_END] = math.inf
    elif outcome.state == "succeeded" or (outcome.state == "stopped" and not curve):
        curve[_END] = badness(outcome.value, goal)
    return curve


def _gains_from(curves: Iterable[dict[int, float]]) -> dict[int, float]:
    """How much a trial's value is expected to change, from each bracket to its end."""
    curves = list(curves)
    gains = {_END: 0.0}
    brackets = sorted({_END}.union(*curves), reverse=True)
    for later, earlier in itertools.pairwise(brackets):
        changes = [
            each[later] - each[earlier] for each in curves if later in each and earlier in each
        ]
        usual = statistics.median_low([each for each in changes if math.isfinite(each)] or [0])
        gains[earlier] = gains[later] + _SHARE_OF_GAIN * usual
    return gains
