"""When a trial of `type: pause` is paused, given the measured cost of starting it again."""

import statistics
from dataclasses import dataclass

from spotrun.ledger.history import History
from spotrun.ledger.records import Job, Pace


@dataclass(frozen=True)
class UsualPace:
    """The medians over a sweep's attempts, in seconds."""

    start_s: float
    step_s: float

    def step_s_of(self, pace: Pace | None) -> float:
        if pace is None:
            return self.step_s
        if pace.step_s is None:
            return max(self.step_s, pace.first_s - self.start_s)
        return pace.step_s


def usual_pace(history: History, own: Pace | None = None) -> UsualPace | None:
    """Returns None until an attempt has reported twice, which tells a start from a step."""
    attempts = (each for trial in history.attempted_trials() for each in history.attempts(trial))
    paces = [own, *map(history.pace_of, attempts)]
    timed = [(each.first_s, each.step_s) for each in paces if each and each.step_s is not None]
    if not timed:
        return None
    start_s = statistics.median(max(0, first_s - step_s) for first_s, step_s in timed)
    return UsualPace(start_s, statistics.median(step_s for _, step_s in timed))


def should_pause(history: History, job: Job, trial: str, reports: int, pace: Pace | None) -> bool:
    """Whether a running trial that has reached a bracket should wait there."""
    if history.promotions.may_go_on(trial) or not (usual := usual_pace(history, pace)):
        return False
    if reports == _longest_success(history):
        return False  # Whatever `max_iter` says, it has only its model left to write.
    length = whole_length(history, job)
    goal = min(each for each in [*job.brackets, length] if each > reports or each == length)
    # It learns more by going on, and if that is quicker than a start, a pause could be a loss.
    return (goal - reports) * usual.step_s_of(pace) > usual.start_s


def whole_length(history: History, job: Job) -> int:
    """How many values a whole trial reports. It is `max_iter`, unless one has shown more."""
    return max(job.max_iter or 0, _longest_success(history))


def _longest_success(history: History) -> int:
    """A script that does not resume has counted its first values twice."""
    whole = (e for e in history.ends() if e.reason == "succeeded" and not e.cannot_resume)
    return max((each.reports for each in whole), default=0)


def has_fallen_back(history: History) -> bool:
    """Whether the script has shown that it does not resume, so that trials are stopped instead."""
    return any(
        each.cannot_resume and each.code_version == history.code_version for each in history.ends()
    )
