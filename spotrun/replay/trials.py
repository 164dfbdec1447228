"""Simulated trials and their attempts, with the estimates of their length that an agent gives."""

import math
import random
from dataclasses import dataclass, field

from spotrun.policy.snapshot import Estimate, StartedTrial
from spotrun.timings import timings

_FIRST_REPORT_S = 120  # An attempt shows no pace until it has run this long.
# These are standard deviations of the logarithm of the time left. They are assumed, not measured.
_LASTING_ERROR = 0.02  # It is the same in all of a trial's attempts, so it never averages out.
_FIRST_MINUTES_ERROR = 0.2  # It falls with the square root of the time that the attempt has run.


@dataclass
class Trial:
    length_s: float
    saved_s: float = 0
    error: float | None = None  # The lasting error of its estimates. None if it shows no progress.
    estimates: list[Estimate] = field(default_factory=list)  # Those of its ended attempts.

    @classmethod
    def showing_progress(cls, length_s: float, generator: random.Random) -> "Trial":
        return cls(length_s, error=generator.gauss(0, _LASTING_ERROR))

    def as_waiting(self) -> StartedTrial:
        return StartedTrial(self.saved_s, self.estimates)


class Attempt:
    def __init__(self, trial: Trial, gpu: str, now: float, generator: random.Random) -> None:
        self.trial = trial
        self.started_at = now
        self.ends_at = now - trial.saved_s + trial.length_s
        self._gpu = gpu
        self._early_error = generator.gauss(0, _FIRST_MINUTES_ERROR)

    def done_s(self, now: float) -> float:
        return self.trial.saved_s + now - self.started_at

    def as_running(self, now: float) -> StartedTrial:
        return StartedTrial(self.done_s(now), self._estimates(now))

    def stop(self, now: float, lost_s: float) -> Trial:
        """Return the trial as it waits for its next attempt."""
        trial = self.trial
        trial.estimates = self._estimates(now)
        trial.saved_s = max(trial.saved_s, self.done_s(now) - lost_s)
        return trial

    def _estimates(self, now: float) -> list[Estimate]:
        """The trial's estimates, with this attempt's as of one heartbeat ago."""
        trial, heard_at = self.trial, now - timings.heartbeat_s
        ran_s = heard_at - self.started_at
        if trial.error is None or ran_s < _FIRST_REPORT_S:
            return trial.estimates
        error = trial.error + self._early_error * math.sqrt(60 / ran_s)
        length_s = self.done_s(heard_at) + (self.ends_at - heard_at) * math.exp(error)
        return [*trial.estimates, Estimate(length_s, ran_s, self._gpu)]
