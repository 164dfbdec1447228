"""What ranks trials, and what stops the poor ones early."""

import re
from typing import Literal

from pydantic import field_validator, model_validator

from spotrun.metrics.sources import SOURCES
from spotrun.spec.fields import Count, Mistake, Number, Section, Text

_MAX_BRACKETS = 100
_LAST_BRACKET = 10**7  # No trial logs more values than this.
_MOST_SHORTENING = 32  # By default, `pause` judges no trial before this fraction of `max_iter`.


class Metric(Section):
    service_keys = ("impute", "impute_while_running")

    name: Text
    """The metric that ranks trials."""
    goal: Literal["minimize", "maximize"] = "minimize"
    """Which way is better."""
    pattern: Text | None = None
    """A regular expression with one group, which finds the value in a line of the log."""
    target: Number | None = None
    """No new trial starts once a combination has reached this."""
    summary: Literal["last", "best"] = "last"
    """Which of a trial's values ranks it."""
    source: Literal[("auto", *SOURCES)] = "auto"  # type: ignore[valid-type]
    """Where the metric is read from. `auto` takes the first of the others that has it."""

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except (re.error, ValueError) as error:
            raise Mistake(f"is not a regular expression: {error}. Correct it.") from error
        except (OverflowError, RuntimeError) as error:  # This includes RecursionError.
            raise Mistake("repeats or nests more than Python allows. Simplify it.") from error
        if groups != 1:
            raise Mistake(r"needs exactly one group, around the number, as in `acc ([\d.]+)`.")
        return pattern


class EarlyTerminate(Section):
    type: Literal["hyperband", "pause"] = "hyperband"
    """`hyperband` stops the trials that fall behind. `pause` pauses them, and resumes the best."""
    min_iter: Count | None = None
    """The first bracket, in logged values of the metric. Each next one is `eta` times later."""
    max_iter: Count | None = None
    """The values that a whole trial logs. Each bracket before it is `eta` times earlier."""
    s: Count | None = None
    """How many brackets lie before `max_iter`."""
    eta: Number = 3
    """About one trial in this many passes a bracket."""
    strict: bool = False
    """Judge a trial by its value at the bracket, not by its best until then."""

    @property
    def brackets(self) -> list[int]:
        steps = [1.0]
        while len(steps) <= _MAX_BRACKETS and steps[-1] < _LAST_BRACKET:
            steps.append(steps[-1] * self.eta)
        if self.max_iter and self.s:
            return sorted({int(self.max_iter / step) for step in steps[1 : self.s + 1]} - {0})
        if self.type == "pause" and self.max_iter and not self.min_iter:
            early = [step for step in steps[1:] if step <= max(self.eta, _MOST_SHORTENING)]
            return sorted({round(self.max_iter / step) or 1 for step in early} - {self.max_iter})
        rising = {int((self.min_iter or 0) * step) for step in steps}
        return sorted(each for each in rising if 0 < each < (self.max_iter or _LAST_BRACKET))

    @model_validator(mode="after")
    def _has_brackets(self) -> "EarlyTerminate":
        if not 1 < self.eta <= _LAST_BRACKET:
            raise Mistake("must be above 1, such as 2 or 3.", "eta")
        if max(self.min_iter or 0, self.max_iter or 0) >= 2**53:
            raise Mistake("counts more values than a trial can log. Lower it.")
        if self.type == "pause" and not self.max_iter:
            raise Mistake(
                "needs `max_iter`, the number of times that a whole trial reports the metric, as "
                "in {type: pause, max_iter: 27}."
            )
        if self.type == "hyperband" and not self.min_iter and not (self.max_iter and self.s):
            raise Mistake("needs `min_iter`, or `max_iter` and `s`, as in {min_iter: 3}.")
        if not self.brackets:
            raise Mistake("has no bracket. Lower `min_iter`, or raise `max_iter`.")
        return self
