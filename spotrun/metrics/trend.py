"""A few evenly spaced values of a metric, kept in constant room as the values arrive."""

_MOST_VALUES = 24


class Trend:
    def __init__(self) -> None:
        self._kept: list[float | None] = []
        self._newest: list[float | None] = []  # the last value, if it is not among those kept
        self._stride = 1
        self._count = 0

    @property
    def values(self) -> list[float | None]:
        """They include the first and the last, and have only the digits that a chart can show."""
        return [each and float(f"{each:.5g}") for each in self._kept + self._newest]

    def add(self, value: float | None) -> None:
        if len(self._kept) == _MOST_VALUES and not self._count % self._stride:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        if self._count % self._stride:
            self._newest = [value]
        else:
            self._kept, self._newest = [*self._kept, value], []
        self._count += 1
