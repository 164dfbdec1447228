"""Works out the work that a sweep has left, as planned and at the pace that its trials show."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spotrun.policy.snapshot import Snapshot, StartedTrial

OVERRUN = 0.25  # A trial that is past its planned time needs this share of its time again.
_NOISE = 0.1  # A pace counts once it gives this much more time left than the plan does.
_PACE_MARGIN = 0.05  # It is added to the time left at a trial's pace, which may be too short.


@dataclass(frozen=True)
class Work:
    """The trials that have yet to finish.

    Attributes:
        started_s: The time that each started trial still needs.
        trials: How many trials are left, started or not.
        trial_s: The time of a trial that has not started.
    """

    started_s: Sequence[float]
    trials: int
    trial_s: float

    @property
    def total_s(self) -> float:
        return sum(self.started_s) + max(0, self.trials - len(self.started_s)) * self.trial_s

    def finish_s(self, slots: int) -> float:
        """Return the time until `slots` slots have finished every trial.

        Each slot finishes one trial that has already started. They then take the others in turn.
        """
        started_s = sorted(self.started_s)
        busy_s = started_s[:slots]
        free_in_s = [0.0] * (slots - len(busy_s)) + busy_s
        queued = self.trials - len(busy_s)
        if queued <= 0:
            return free_in_s[-1]
        last_ends_s = free_in_s[(queued - 1) % slots] + math.ceil(queued / slots) * self.trial_s
        excess_s = sum(max(0, each - self.trial_s) for each in started_s[slots:])
        return max(free_in_s[-1], last_ends_s) + excess_s


def left_s(done_s: float, trial_s: float) -> float:
    """Return the time that a trial is planned to need still, once it has done `done_s` of work."""
    return trial_s - done_s if done_s <= trial_s else done_s * OVERRUN


def planned(snapshot: Snapshot, trial_s: float) -> Work:
    """Return the work left if a trial takes `trial_s`."""
    done_s = snapshot.progress.work_done_s
    started_s = [left_s(each, trial_s) for each in done_s]
    if not snapshot.progress.measured_s:  # None has finished, so assume the longest time seen.
        trial_s = max([trial_s, *done_s])
    return Work(started_s, snapshot.trials_left, trial_s)


def at_pace(snapshot: Snapshot, trial_s: float, trial_s_on: Callable[[str], float]) -> Work | None:
    """Return the work left at the trials' pace, or None if none of them is slower than planned.

    A pace never shortens a trial, because a progress bar may cover only one phase of a script.

    Args:
        snapshot: The state of the sweep.
        trial_s: A trial's planned time on the GPU that will do the work.
        trial_s_on: Gives a trial's planned time on the GPU model that a pace was seen on.
    """
    started_s, lengths_s = [], []
    for trial in snapshot.progress.started:
        paced_s = _paced_left_s(trial, trial_s, trial_s_on)
        started_s.append(paced_s or left_s(trial.done_s, trial_s))
        if paced_s:
            lengths_s.append(trial.done_s + paced_s)
    if not lengths_s:
        return None
    if not snapshot.progress.measured_s:
        trial_s = max([trial_s, *lengths_s, *snapshot.progress.work_done_s])
    return Work(started_s, snapshot.trials_left, trial_s)


def _paced_left_s(
    trial: StartedTrial, trial_s: float, trial_s_on: Callable[[str], float]
) -> float | None:
    """Return the time that a trial still needs at its pace, if that is clearly more than planned.

    The last estimate is noisy early in an attempt, and the mean of all attempts' lags behind a
    change of pace. So both must exceed the plan, and then the longer counts.
    """
    if not trial.estimates:
        return None
    lengths_s = [each.length_s * trial_s / trial_s_on(each.gpu) for each in trial.estimates]
    weights = [max(1, each.ran_s) for each in trial.estimates]
    shorter_s, longer_s = sorted([lengths_s[-1], statistics.fmean(lengths_s, weights)])
    if shorter_s - trial.done_s <= (1 + _NOISE) * left_s(trial.done_s, trial_s):
        return None
    return (1 + _PACE_MARGIN) * (longer_s - trial.done_s)
