"""The entries of `experiments`, which together make one axis of the search space."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import getitem
from random import Random
from typing import Any

from spotrun.spec.distributions import Axis, Choice, identity
from spotrun.spec.parameters import Group, flattened

Params = dict[str, Any]
NamePath = tuple[str, ...]


def nested(values: Iterable[tuple[NamePath, Any]]) -> Params:
    """Return a trial's parameters, with each value at its path of names."""
    params: Params = {}
    for path, value in values:
        group = params
        for name in path[:-1]:
            group = group.setdefault(name, {})
        group[path[-1]] = value
    return params


def value_at(params: Params, path: NamePath) -> Any:
    return reduce(getitem, path, params)


def has_value(params: Params, path: NamePath) -> bool:
    try:
        value_at(params, path)
    except (KeyError, TypeError):
        return False
    return True


class Entry:
    """One entry. Its `axes` are the parameters that have more than one value."""

    def __init__(self, parameters: Mapping[str, Axis | Group]) -> None:
        self._all = flattened(parameters)
        self._fixed = {
            path: axis.values[0]
            for path, axis in self._all.items()
            if isinstance(axis, Choice) and axis.size == 1
        }
        self.axes = {path: axis for path, axis in self._all.items() if path not in self._fixed}
        self.size = math.prod(axis.size or 0 for axis in self.axes.values())

    @property
    def key(self) -> str:
        """A text that is the same for entries that are the same."""
        return identity(self.params({path: repr(axis) for path, axis in self.axes.items()}))

    def params(self, chosen: Mapping[NamePath, Any]) -> Params:
        """Return the entry's parameters, given a value for each of its axes."""
        values = {**self._fixed, **chosen}
        return nested((path, values[path]) for path in self._all)

    def at(self, index: int) -> Params:
        chosen = {}
        for path, axis in reversed(self.axes.items()):
            index, step = divmod(index, axis.size or 1)
            chosen[path] = axis.at(step)
        return self.params(chosen)

    def sample(self, random: Random) -> Params:
        return self.params({path: self.axes[path].sample(random) for path in sorted(self.axes)})

    def count_shared(self, params: Params) -> int:
        """Return how many of the entry's fixed values `params` has too."""
        return sum(
            has_value(params, path) and value_at(params, path) == value
            for path, value in self._fixed.items()
        )

    def holds(self, params: Params) -> bool:
        if not all(has_value(params, path) for path in self.axes):
            return False
        chosen = {path: value_at(params, path) for path in self.axes}
        in_range = all(axis.holds(chosen[path]) for path, axis in self.axes.items())
        return in_range and identity(self.params(chosen)) == identity(params)


class Experiments:
    """A grid goes through each entry's values in turn. A draw picks every entry equally often."""

    def __init__(self, written: Sequence[Mapping[str, Axis | Group]]) -> None:
        self.entries = [Entry(each) for each in written or [{}]]
        self._starts = [0, *itertools.accumulate(entry.size for entry in self.entries)]
        self.size = self._starts[-1]

    def at(self, index: int) -> Params:
        which = bisect.bisect_right(self._starts, index) - 1
        return self.entries[which].at(index - self._starts[which])

    def sample(self, random: Random) -> Params:
        return random.choices(self.entries)[0].sample(random)

    @property
    def unevenness(self) -> int:
        """How many times less often than the average the rarest listed combination is drawn."""
        sizes = [entry.size or 1 for entry in self.entries]
        return math.ceil(max(sizes) * len(sizes) / sum(sizes))
