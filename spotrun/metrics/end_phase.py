"""When a sweep of `type: pause` stops searching, and which leaders it then finishes."""

import math
from collections import defaultdict
from dataclasses import dataclass

from spotrun.ledger.history import History
from spotrun.ledger.records import EndPhase, Job
from spotrun.ledger.values import as_number, mean
from spotrun.metrics.halving import badness
from spotrun.metrics.pausing import UsualPace, has_fallen_back, usual_pace, whole_length

_MARGIN_TO_BEGIN = 1.2  # It begins while the leaders could be this much slower and still finish.
_MARGIN_TO_ADD = 1.1  # for each finalist but the first
_RUNNER_UP_SHARE = 0.25  # of the work so far; a runner-up that needs more is not saved up for


@dataclass(frozen=True)
class Remaining:
    """What a sweep has left, in seconds."""

    slots: int
    deadline_s: float = math.inf
    paid_s: float = math.inf  # how long the budget lets any one trial run
    paid_work_s: float = math.inf  # and how long all of them together
    look_s: float = 0  # until the next look at this rule

    def lacks(self, needs_s: list[float], margin: float = 1, later_s: float = 0) -> str | None:
        """Returns "deadline" or "budget" if that will not let these trials finish."""
        work_s = margin * sum(needs_s)
        span_s = max(margin * max(needs_s), work_s / self.slots) + later_s
        if span_s > self.deadline_s:
            return "deadline"
        if span_s > self.paid_s or work_s + later_s * self.slots > self.paid_work_s:
            return "budget"
        return None


@dataclass(frozen=True)
class _Leader:
    """An unfinished combination."""

    badness: float
    trials: list[str]
    needs_s: list[float]


def end_phase(history: History, job: Job, left: Remaining) -> EndPhase | None:
    """Returns the end phase if it must begin now, for the best trials to finish."""
    usual = usual_pace(history)
    if not usual or history.control.target_reached:
        return None
    leaders = [each for each in _leaders(history, job, usual) if not left.lacks(each.needs_s)]
    if not leaders:
        return _without_finalists(history, job, usual, left)
    needs_s = leaders[0].needs_s
    worked_s = sum(each.ended_at - each.started_at for each in history.ends())
    if len(leaders) > 1 and sum(leaders[1].needs_s) <= _RUNNER_UP_SHARE * worked_s:
        needs_s = needs_s + leaders[1].needs_s
    cause = left.lacks(needs_s, _MARGIN_TO_BEGIN, left.look_s)
    if not cause:
        return None
    finalists, needs_s = leaders[0].trials, leaders[0].needs_s
    for each in leaders[1:]:
        has_slots = len(finalists) + len(each.trials) <= left.slots
        if has_slots and not left.lacks(needs_s + each.needs_s, _MARGIN_TO_ADD):
            finalists, needs_s = finalists + each.trials, needs_s + each.needs_s
    return EndPhase(cause, finalists)


def _without_finalists(
    history: History, job: Job, usual: UsualPace, left: Remaining
) -> EndPhase | None:
    """Ends a sweep that has a finished trial, once it could not finish a new one either."""
    cause = left.lacks([usual.start_s + whole_length(history, job) * usual.step_s])
    has_winner = any(each.reason == "succeeded" for each in history.ends())
    has_work = history.may_grow or bool(history.pending() or history.open_claims())
    return EndPhase(cause, []) if cause and has_winner and has_work else None


def _leaders(history: History, job: Job, usual: UsualPace) -> list[_Leader]:
    """The combinations that have a value and could still finish, the best first."""
    replicates = defaultdict(list)
    for trial, combination in history.combinations(job).items():
        replicates[combination].append(trial)
    length, starts_over = whole_length(history, job), has_fallen_back(history)
    leaders = []
    for trials in replicates.values():
        states = {each: history.state(each) for each in trials}
        unfinished = [each for each in trials if states[each] != "succeeded"]
        values = [_best_so_far(history, job, each) for each in trials]
        known = [each for each in values if each < math.inf]
        if not known or not unfinished or {"failed", "stopped"} & set(states.values()):
            continue
        needs_s = []
        for each in unfinished:
            is_lost = starts_over and states[each] == "paused"
            reports, pace = history.progress_of(each)
            steps = max(1, length - (0 if is_lost else reports))
            needs_s.append(usual.start_s + steps * usual.step_s_of(pace))
        leaders.append(_Leader(mean(known), unfinished, needs_s))
    return sorted(leaders, key=lambda each: each.badness)


def _best_so_far(history: History, job: Job, trial: str) -> float:
    latest, summary = history.reported(trial)
    value = as_number(latest.get(job.metric_name or ""))
    has_diverged = value is None and job.metric_summary == "last"
    if summary and not job.strict and not has_diverged:
        value = summary.best(job.metric_goal)
    return badness(value, job.metric_goal)
