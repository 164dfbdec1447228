"""An order for a grid's combinations in which any first few spread over the whole space."""

import itertools
import math
from collections.abc import Iterator
from random import Random

from spotrun.search.space import Params, Space

_BALANCED_DRAWS = 2_000  # past these, a plain shuffle is even enough, and faster


def combination_at(space: Space, index: int) -> Params:
    """In the written order, where the last parameter varies fastest."""
    point = []
    for axis in reversed(space.axes):
        index, step = divmod(index, axis.size or 1)
        point.append(axis.at(step))
    return space.combination(point[::-1])


def spread_order(sizes: list[int], seed: int) -> Iterator[int]:
    """Every index of the grid once, without building it."""
    random, total = Random(f"grid {seed}"), math.prod(sizes)
    seen: set[int] = set()
    balanced = itertools.islice(_balanced(sizes, random), min(4 * total, _BALANCED_DRAWS))
    for index in itertools.chain(balanced, _shuffled(total, random)):
        if index not in seen:
            seen.add(index)
            yield index


def _balanced(sizes: list[int], random: Random) -> Iterator[int]:
    """A run of Latin hypercubes: each axis goes through all its values before it repeats one."""
    rounds = {axis: _rounds(size, random) for axis, size in enumerate(sizes) if size > 1}
    while True:
        index = 0
        for axis, steps in rounds.items():
            index = index * sizes[axis] + next(steps)
        yield index


def _rounds(size: int, random: Random) -> Iterator[int]:
    while True:
        yield from _scattered(0, size, random)


def _scattered(start: int, stop: int, random: Random) -> Iterator[int]:
    """Takes from each half in turn, and so within each half, as neighbours tell much the same."""
    if stop - start == 1:
        yield start
        return
    middle = (start + stop + (random.random() < 0.5)) // 2
    halves = [_scattered(start, middle, random), _scattered(middle, stop, random)]
    for _ in range((stop - start + 1) // 2):
        for half in halves if random.random() < 0.5 else halves[::-1]:
            yield from itertools.islice(half, 1)


def _shuffled(total: int, random: Random) -> Iterator[int]:
    """Fisher-Yates, storing only what has moved."""
    moved: dict[int, int] = {}
    for first in range(total):
        pick = random.randrange(first, total)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(first, first)
