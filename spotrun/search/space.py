"""A spec's combinations, as points with one value on each axis."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from spotrun.search.experiments import Experiments, nested, value_at
from spotrun.search.experiments import Params as Params
from spotrun.spec.distributions import Axis, Choice, identity
from spotrun.spec.model import Spec

_MISSES_EACH = 20  # 20n draws miss one of n equally likely combinations with a chance of e^-20.


class Space:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.paths = list(spec.axes)
        self.experiments = Experiments(spec.experiments)
        self.shared_axes = list(spec.axes.values())
        self.axes: list[Experiments | Axis] = [self.experiments, *self.shared_axes]
        self._is_listed = all(isinstance(axis, Choice) for _, _, axis in spec.all_axes())

    @property
    def grid_sizes(self) -> list[int]:
        return [axis.size or 0 for axis in self.axes]

    @property
    def size(self) -> int | None:
        """How many combinations there are. None if any parameter is sampled from a range."""
        is_finite = self._is_listed or self._spec.method == "grid"
        return math.prod(self.grid_sizes) if is_finite else None

    def combination(self, point: Sequence[Any]) -> Params:
        experiment, *values = point
        return {**experiment, **nested(zip(self.paths, values, strict=True))}

    def experiment(self, combination: Params) -> Params:
        return {k: v for k, v in combination.items() if k not in self._spec.parameters}

    def point(self, combination: Params) -> list[Any]:
        return [self.experiment(combination), *(value_at(combination, path) for path in self.paths)]

    def samples(self) -> Iterator[Params]:
        """Yield independent draws without end. The same seed gives the same draws."""
        random = Random(f"samples {self._spec.seed}")
        # Axes are drawn in order of name, since tools that rewrite a file often sort its keys.
        order = sorted(range(len(self.axes)), key=[(), *self.paths].__getitem__)
        while True:
            drawn = {index: self.axes[index].sample(random) for index in order}
            yield self.combination([drawn[index] for index in range(len(order))])

    def new_samples(self, seen: set[str]) -> Iterator[Params]:
        """Yield draws that are not in `seen`, until none is found. The caller adds to `seen`."""
        misses, size = 0, self.size
        misses_each = _MISSES_EACH * self.experiments.unevenness
        for combination in self.samples():
            if len(seen) == size or misses > misses_each * max(len(seen), 100):
                return
            if identity(combination) in seen:
                misses += 1
            else:
                misses = 0
                yield combination
