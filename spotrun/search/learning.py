"""Makes earlier sweeps' results comparable with this sweep's, for `learn_from`."""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence

from spotrun.ledger.records import Learned
from spotrun.metrics.halving import badness
from spotrun.search.experiments import Params, has_value, value_at
from spotrun.search.outcomes import Result
from spotrun.spec.distributions import Range
from spotrun.spec.model import Spec

Results = list[Result]


def near_the_ranges(spec: Spec, learned: Sequence[Learned]) -> list[Learned]:
    """Leave out the results from far outside this sweep's ranges, which would mislead it."""
    ranges = {path: axis for path, axis in spec.axes.items() if isinstance(axis, Range)}

    def is_near(params: Params) -> bool:
        values = {path: value_at(params, path) for path in ranges if has_value(params, path)}
        numbers = {path: each for path, each in values.items() if type(each) in (int, float)}
        return all(ranges[path].is_near(each) for path, each in numbers.items())

    return [each for each in learned if is_near(each.params)]


def on_one_scale(spec: Spec, own: Results, learned: Sequence[Learned]) -> tuple[Results, Results]:
    """Return this sweep's results and the earlier ones, each as its rank within its sweep.

    The values themselves often differ between sweeps, as when the first one trained for less long.
    """
    if not learned or not spec.metric:
        return own, []
    by_sweep: defaultdict[str, Results] = defaultdict(list)
    for each in learned:
        by_sweep[each.sweep].append(
            Result(each.params, badness(each.value, spec.metric.goal), True)
        )
    return _ranks(own), [each for results in by_sweep.values() for each in _ranks(results)]


def _ranks(results: Results) -> Results:
    ordered = sorted(each.badness for each in results if each.badness is not None)

    def rank(value: float | None) -> float | None:
        if value is None or value == math.inf:
            return value
        return (bisect.bisect_left(ordered, value) + 0.5) / len(ordered)

    return [each._replace(badness=rank(each.badness)) for each in results]
