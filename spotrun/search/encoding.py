"""Turns combinations into rows of numbers for the model, and back.

The first column says which entry of `experiments` a row has. Then come the shared parameters, and
then each entry's own, which hold a constant in the rows of other entries.
"""

from typing import Any

import numpy as np

from spotrun.search.experiments import NamePath, has_value, value_at
from spotrun.search.gaussian_process import Array
from spotrun.search.space import Params, Space
from spotrun.spec.distributions import Axis, Range, identity

_UNUSED = 0.5


class Encoding:
    def __init__(self, space: Space) -> None:
        self._space = space
        # An entry that is written twice counts once.
        self._entries = list({each.key: each for each in space.experiments.entries}.values())
        self._fixed = {each.key: i for i, each in enumerate(self._entries) if not each.axes}
        shared = zip(space.paths, space.shared_axes, strict=True)
        self._columns = [_Column(path, axis, None) for path, axis in shared]
        for index, entry in enumerate(self._entries):
            self._columns += [_Column(path, axis, index) for path, axis in entry.axes.items()]
        self.is_category = np.array([True, *(each.is_category for each in self._columns)])

    def row(self, combination: Params) -> list[float] | None:
        """Returns None if no entry holds it, as when a release passed `values` on as one map."""
        index = self._entry_of(self._space.experiment(combination))
        if index is None:
            return None
        positions = (
            each.position(value_at(combination, each.path)) if each.is_in(index) else _UNUSED
            for each in self._columns
        )
        return [_middle(index, len(self._entries)), *positions]

    def nearest_row(self, combination: Params, random: np.random.Generator) -> Array:
        """For another sweep's combination. What it lacks is drawn, so that it suggests nothing."""
        row = random.random(len(self.is_category))
        shared = [entry.count_shared(combination) for entry in self._entries]
        is_known = shared.count(max(shared)) == 1
        if is_known:
            row[0] = _middle(shared.index(max(shared)), len(shared))
        for at, column in enumerate(self._columns, start=1):
            if (is_known or column.entry is None) and has_value(combination, column.path):
                position = column.nearest(value_at(combination, column.path))
                row[at] = row[at] if position is None else position
        return row

    def snapped(self, rows: Array) -> Array:
        """Moves any rows of the unit cube to those of the combinations that they stand for."""
        entries = _cells(rows[:, 0], len(self._entries))
        columns = [(entries + 0.5) / len(self._entries)]
        for column, positions in zip(self._columns, rows.T[1:], strict=True):
            is_used = column.entry is None or entries == column.entry
            columns.append(np.where(is_used, column.snapped(positions), _UNUSED))
        return np.column_stack(columns)

    def combination(self, row: Array) -> Params:
        index = int(row[0] * len(self._entries))
        pairs = list(zip(self._columns, row[1:].tolist(), strict=True))
        shared = [column.value(at) for column, at in pairs if column.entry is None]
        own = {column.path: column.value(at) for column, at in pairs if column.entry == index}
        return self._space.combination([self._entries[index].params(own), *shared])

    def _entry_of(self, experiment: Params) -> int | None:
        if (key := identity(experiment)) in self._fixed:
            return self._fixed[key]
        return next((i for i, each in enumerate(self._entries) if each.holds(experiment)), None)


class _Column:
    """One parameter, on a scale from 0 to 1. Listed values each have an equal part of it."""

    def __init__(self, path: NamePath, axis: Axis, entry: int | None) -> None:
        self.path = path
        self.entry = entry
        self._range = axis if isinstance(axis, Range) else None
        self._low, self._high = self._range.span if self._range else (0.0, 1.0)
        self._values = [] if isinstance(axis, Range) else list(axis.possible.values())
        self.is_category = not all(map(_is_number, self._values))
        if not self.is_category:
            self._values.sort()  # In order, a result also says something about its neighbours.
        self._indices = {identity(value): index for index, value in enumerate(self._values)}

    def is_in(self, entry: int) -> bool:
        return self.entry is None or self.entry == entry

    def position(self, value: Any) -> float:
        if not self._range:
            return _middle(self._indices[identity(value)], len(self._values))
        on_scale = (self._range.on_scale(value) - self._low) / (self._high - self._low or 1)
        return min(max(on_scale, 0), 1)

    def value(self, position: float) -> Any:
        if not self._range:
            return self._values[int(position * len(self._values))]
        return self._range.value(self._low + position * (self._high - self._low))

    def snapped(self, positions: Array) -> Array:
        if not self._range:
            return (_cells(positions, len(self._values)) + 0.5) / len(self._values)
        if not self._range.distribution.startswith(("int_", "q_")):
            return positions
        return np.array([self.position(self.value(each)) for each in positions.tolist()])

    def nearest(self, value: Any) -> float | None:
        """Returns the position of the closest value that it has, if there is such a thing."""
        if self.is_category:
            return self.position(value) if identity(value) in self._indices else None
        if not _is_number(value):
            return None
        return self.position(min(self._values or [value], key=lambda each: abs(each - value)))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _middle(index: int, count: int) -> float:
    return (index + 0.5) / count


def _cells(positions: Array, count: int) -> Array:
    return np.minimum(np.floor(positions * count), count - 1)
