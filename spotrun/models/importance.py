"""Which parameters set a sweep's best results apart, by Optuna's PED-ANOVA."""

import math
import random
import warnings
from collections import Counter
from typing import Any, NamedTuple

from spotrun.models.columns import flat_params

_FEWEST_RESULTS = 10
_RESULTS_A_PARAMETER = 4
_MOST_RESULTS = 1000  # A sample of this size gives the same shares, in a fraction of the time.
_BEST_SHARES = (0.15, 0.3, 0.5)  # Any one line between the best and the rest is much noisier.


class Result(NamedTuple):
    params: dict[str, Any]
    order: tuple[float, ...]  # The best result has the lowest.


def results_needed(parameters: int) -> int:
    return max(_FEWEST_RESULTS, _RESULTS_A_PARAMETER * parameters)


def parameter_importance(results: list[Result]) -> dict[str, float] | None:
    if len(results) > _MOST_RESULTS:
        results = random.Random(0).sample(results, _MOST_RESULTS)
    params = [flat_params(each.params) for each in results]
    names = dict.fromkeys(name for each in params for name in each)
    # A parameter that only some trials have is judged among those.
    columns = {n: {row: each[n] for row, each in enumerate(params) if n in each} for n in names}
    varying = {name: column for name, column in columns.items() if _can_tell([*column.values()])}
    orders = sorted({each.order for each in results})
    if not varying or len(results) < results_needed(len(varying)) or len(orders) < 2:
        return None
    rank_of = {order: rank for rank, order in enumerate(orders)}
    found = _ped_anova(varying, [rank_of[each.order] for each in results])
    total = math.fsum(found.values())
    return {name: share / total for name, share in found.items()} if total > 0 else None


def _can_tell(values: list[Any]) -> bool:
    """A label that each trial has to itself, such as a run's name, would explain anything."""
    different = len(set(map(repr, values)))
    return different > 1 and (_is_numeric(values) or different <= len(values) / 2)


def _ped_anova(columns: dict[str, dict[int, Any]], ranks: list[int]) -> dict[str, float]:
    import optuna  # It is slow to import, and agents, which never ask for this, do not have it.
    from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

    positions: dict[str, dict[int, int]] = {}
    distributions: dict[str, BaseDistribution] = {}
    for name, column in columns.items():
        own = _positions(values := list(column.values()))
        positions[name] = dict(zip(column, own, strict=True))
        if _is_numeric(values):
            distributions[name] = IntDistribution(0, max(own))
        else:
            distributions[name] = CategoricalDistribution(range(max(own) + 1))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    optuna.logging.set_verbosity(verbosity)
    for row, rank in enumerate(ranks):
        params = {name: own[row] for name, own in positions.items() if row in own}
        used = {name: distributions[name] for name in params}
        study.add_trial(optuna.create_trial(params=params, distributions=used, value=rank))
    # If most results tie for the worst, the best are only those that do better.
    above_worst = 1 - ranks.count(max(ranks)) / len(ranks)
    found: Counter[str] = Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Optuna calls this evaluator experimental.
        for best in {min(each, above_worst) for each in _BEST_SHARES}:
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best)
            found.update(evaluator.evaluate(study))
    return {name: float(share) for name, share in found.most_common()}


def _positions(values: list[Any]) -> list[int]:
    """Numbers go by their order, so that it does not matter on which scale they were drawn."""
    if not _is_numeric(values):
        labels = {label: n for n, label in enumerate(dict.fromkeys(map(repr, values)))}
        return [labels[repr(each)] for each in values]
    numbers = [-math.inf if each is None else each for each in values]
    ordered = sorted(set(numbers))
    # With more positions than this, chance alone would give a number a share.
    step = math.ceil(len(ordered) / math.sqrt(len(values)))
    position_of = {number: n // step for n, number in enumerate(ordered)}
    return [position_of[each] for each in numbers]


def _is_numeric(values: list[Any]) -> bool:
    """Whether they have an order, and so many values that neighbours should inform each other."""
    numbers = [each for each in values if each is not None]
    return all(type(each) in (int, float) for each in numbers) and len(set(numbers)) > 5
