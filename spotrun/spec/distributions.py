"""The values that one parameter can take, as Weights & Biases defines them."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from random import Random
from statistics import NormalDist
from typing import Any

_RANGED = ("uniform", "log_uniform", "log_uniform_values")
_PLAIN = {
    **dict.fromkeys(_RANGED, ("min", "max")),
    **dict.fromkeys(("normal", "log_normal"), ("mu", "sigma")),
    "beta": ("a", "b"),
}
KEYS: dict[str, tuple[str, ...]] = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), ("min", "max")),
    **_PLAIN,
    **{f"q_{name}": (*keys, "q") for name, keys in _PLAIN.items()},
}


def identity(value: Any) -> str:
    """Return a hashable key for any value, even a list or a map. 1, 1.0 and True all differ."""
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class Choice:
    values: list[Any]
    probabilities: list[float] | None = None

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, index: int) -> Any:
        return self.values[index]

    def sample(self, random: Random) -> Any:
        return random.choices(self.values, cum_weights=self._cumulative)[0]

    def holds(self, value: Any) -> bool:
        return identity(value) in self.possible

    @cached_property
    def possible(self) -> dict[str, Any]:
        """The values that can be drawn, each once, by their identity."""
        shares = zip(self.values, self.probabilities or [1] * self.size, strict=True)
        return {identity(value): value for value, share in shares if share}

    @cached_property
    def _cumulative(self) -> list[float] | None:
        return self.probabilities and list(accumulate(self.probabilities))


@dataclass(frozen=True)
class Range:
    """A numeric distribution. A position is drawn, perhaps on a log scale, and made a value."""

    distribution: str
    min: float = 0
    max: float = 1
    mu: float = 0
    sigma: float = 1
    a: float = 1
    b: float = 1
    q: float = 1

    @property
    def size(self) -> int | None:
        """How many values a grid steps through. None if it cannot."""
        if self.distribution == "int_uniform":
            return int(self.max - self.min) + 1
        if self.distribution == "q_uniform":
            return math.ceil(_round_off_error((self.max - self.min) / self.q))
        return None

    def at(self, index: int) -> float:
        return _round_off_error(self.min + index * self.q)

    @property
    def span(self) -> tuple[float, float]:
        """The ends of the scale, or three deviations from the mean."""
        if self.distribution.endswith("normal"):
            return self.mu - 3 * self.sigma, self.mu + 3 * self.sigma
        if self.distribution.endswith("beta"):
            mean = self.a / (self.a + self.b)
            spread = 3 * math.sqrt(mean * (1 - mean) / (self.a + self.b + 1))
            return max(0, mean - spread), min(1, mean + spread)
        if self.distribution.endswith("_values"):  # ln(1/X) is uniform exactly when ln(X) is.
            return math.log(self.min), math.log(self.max)
        if self.distribution == "inv_log_uniform":
            return -self.max, -self.min
        margin = 0.5 if self.distribution == "int_uniform" else 0.0
        return self.min - margin, self.max + margin

    def sample(self, random: Random) -> float:
        if self.distribution.endswith("normal"):
            return self.value(NormalDist(self.mu, self.sigma).inv_cdf(random.random() or 0.5))
        if self.distribution.endswith("beta"):
            return self.value(random.betavariate(self.a, self.b))
        return self.value(random.uniform(*self.span))

    def value(self, position: float) -> float:
        number = math.exp(position) if "log" in self.distribution else position
        if self.distribution == "int_uniform":
            return min(max(round(number), self.min), self.max)
        if self.distribution.endswith("_values"):
            number = min(max(number, float(self.min)), float(self.max))
        if self.distribution.startswith("q_"):
            return _round_off_error(round(number / self.q) * self.q)
        return number

    def holds(self, value: Any) -> bool:
        if type(value) not in (int, float):
            return False
        low, high = map(self.value, self.span)
        return "uniform" not in self.distribution or bool(low <= value <= high)

    def position(self, value: float) -> float:
        """Return where in `span` a value lies. This is the inverse of `value`."""
        low, high = self.span
        return min(max(self.on_scale(value), low), high)

    def is_near(self, value: float) -> bool:
        """Whether a value is in `span`, or outside by at most a quarter of its width."""
        low, high = self.span
        return abs(self.on_scale(value) - self.position(value)) <= (high - low) / 4

    def on_scale(self, value: float) -> float:
        if "log" not in self.distribution:
            return value
        return math.log(value) if value > 0 else -math.inf


Axis = Choice | Range


def _round_off_error(number: float) -> float:
    """Turn 0.30000000000000004 into 0.3."""
    return number if isinstance(number, int) else float(f"{number:.14g}")
