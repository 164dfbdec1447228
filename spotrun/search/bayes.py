"""Proposes combinations by expected improvement, under a Gaussian process on the results' ranks."""

from random import Random

import numpy as np
from scipy.special import ndtr, ndtri
from threadpoolctl import ThreadpoolController

from spotrun.search.encoding import Encoding
from spotrun.search.gaussian_process import Array, GaussianProcess
from spotrun.search.outcomes import Result
from spotrun.search.space import Params, Space
from spotrun.spec.distributions import identity

_MOST_RESULTS = 1000
_MOST_PENDING = 200
_CANDIDATES = 200
_LEADERS = 5
_LOCAL_SPREADS = 0.03, 0.1, 0.2  # as shares of a range
_REFINE_EVERY = 3
_ENOUGH_TO_REFINE = 30  # Where some results are rough, it waits for this many that are not.
# The other proposals must promise to beat the best by this many deviations. Otherwise a search
# stays in the first good region that it finds.
_EXPLORING_MARGIN = 0.7
_WORTH_EXPLORING = 1e-6  # With less improvement to expect anywhere, it refines instead.
_ROUGH_NOISE = 2.5  # times that of another result
_UNTRIED_QUANTILE = 0.75  # Most of a search space is poor, so that is expected far from any result.

_BLAS = ThreadpoolController()  # At these sizes, threads only slow it down.


class Proposer:
    def __init__(
        self, space: Space, results: list[Result], seed: int, earlier: list[Result]
    ) -> None:
        """`earlier` are other sweeps' results, whose parameters and ranges may differ."""
        self._encoding = encoding = Encoding(space)
        self._random = np.random.default_rng(Random(f"bayes {seed} {len(results)}").getrandbits(64))
        self._shape = _CANDIDATES, len(encoding.is_category)
        self._pending = [each.params for each in results if each.badness is None][-_MOST_PENDING:]
        known = [(encoding.row(each.params), each) for each in results if each.badness is not None]
        known = [(row, each) for row, each in known if row]
        if earlier:
            rows = np.array([encoding.nearest_row(each.params, self._random) for each in earlier])
            known += zip(encoding.snapped(rows).tolist(), earlier, strict=True)
        are_rough = [each.is_rough for each in results if each.badness is not None]
        self._may_refine = not any(are_rough) or are_rough.count(False) >= _ENOUGH_TO_REFINE
        self._model: GaussianProcess | None = None
        if not known:
            return
        scores = _normal_scores(np.array([each.badness for _, each in known]))
        used = _best_and_a_sample(scores)
        points = np.array([row for row, _ in known])[used]
        noisiness = np.array([_ROUGH_NOISE if each.is_rough else 1.0 for _, each in known])[used]
        values = scores[used] - np.quantile(scores, _UNTRIED_QUANTILE)
        self._leaders = points[:_LEADERS]
        with _BLAS.limit(limits=1):
            self._model = GaussianProcess(points, values, noisiness, encoding.is_category)

    def expect(self, combination: Params) -> None:
        """Notes a combination that has no result yet, so that the next ones differ from it."""
        self._pending.append(combination)

    def ask(self, seen: set[str]) -> Params | None:
        """Return a combination that is not in `seen`, or None if no candidate is."""
        if not (model := self._model):
            return None
        pending = list(filter(None, map(self._encoding.row, self._pending)))
        self._pending = []
        with _BLAS.limit(limits=1):
            if pending:
                model.expect(np.array(pending))
            candidates = self._encoding.snapped(self._random.random(self._shape))
            promise = _expected_improvement(model, candidates, _EXPLORING_MARGIN)
            is_its_turn = self._may_refine and len(seen) % _REFINE_EVERY == 0
            if is_its_turn or promise.max() < _WORTH_EXPLORING:
                candidates = np.vstack([candidates, self._near_the_leaders()])
                promise = _expected_improvement(model, candidates, 0)
        for index in np.argsort(-promise, kind="stable"):
            combination = self._encoding.combination(candidates[index])
            if identity(combination) not in seen:
                return combination
        return None

    def _near_the_leaders(self) -> Array:
        random, shape = self._random, self._shape
        near = random.choice(self._leaders, _CANDIDATES)
        spread = random.choice(_LOCAL_SPREADS, (_CANDIDATES, 1))
        step = np.where(self._encoding.is_category, 0, spread * random.normal(size=shape))
        # A category has no neighbour, and a list's may be far, so some values are drawn anew.
        rows = np.where(random.random(shape) < spread, random.random(shape), near + step)
        return self._encoding.snapped(rows.clip(0, 1))


def _normal_scores(values: Array) -> Array:
    """Ranks, spread like a standard normal. So no outlier or scale of the metric matters."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    scores: Array = ndtri(ranks / (2 * len(values)))
    return scores


def _best_and_a_sample(scores: Array) -> list[int]:
    """The indices of the results to model, from the best down."""
    order: list[int] = np.argsort(scores, kind="stable").tolist()
    half = _MOST_RESULTS // 2
    rest = order[half:]
    return order[:half] + rest[:: 1 + max(0, len(rest) - 1) // half]


def _expected_improvement(model: GaussianProcess, points: Array, margin: float) -> Array:
    mean, deviation = model.predict(points)
    gain = model.lowest_mean - margin - mean
    z = gain / deviation
    expected: Array = gain * ndtr(z) + deviation * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return expected
