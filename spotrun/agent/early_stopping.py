"""Applies early stopping and `metric.target`. Agents do, so that neither needs a scheduler."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress

from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.history import History
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import End, Job, Pace, Rung, TrialDefinition
from spotrun.ledger.replicates import combination_of
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.values import mean
from spotrun.metrics import pausing
from spotrun.metrics.halving import badness, should_stop

_FRESH_S = 2


class EarlyStopper:
    def __init__(
        self, ledger: Ledger, journal: Journal, job: Job, history_lock: AbstractContextManager[bool]
    ) -> None:
        self._ledger = ledger
        self._history = ledger.history
        self._journal = journal
        self._job = job
        self._lock = history_lock
        self._read_at = -math.inf

    def record(self, trial: TrialDefinition, rungs: dict[int, float | None]) -> bool:
        """Makes the rungs known, and catches up with the others' if any of them is new."""
        history = self._history
        new = [Rung(trial.id, at, rungs[at]) for at in rungs if trial.id not in history.rungs[at]]
        if not new:
            return False
        with self._lock:
            history.apply(new)
            for rung in new:
                self._journal.append(rung)
            if time.monotonic() > self._read_at + _FRESH_S:
                with suppress(*STORE_ERRORS):
                    self._ledger.read_journals()
                self._read_at = time.monotonic()
        return True

    def is_beaten(self, trial: TrialDefinition) -> bool:
        """Whether `type: hyperband` stops the trial at the last bracket that it has reached."""
        history, job = self._history, self._job
        with self._lock:
            bracket = max((at for at in job.brackets if trial.id in history.rungs[at]), default=0)
            if not bracket or self._is_the_end(bracket):
                return False
            values = history.rungs[bracket]
            groups = _combinations((each for each in history.trials if each.id in values), job)
        means = {key: _mean([values[each] for each in ids]) for key, ids in groups.items()}
        own = means[combination_of(trial, job)]
        return should_stop(own, list(means.values()), job.eta, job.metric_goal)

    def should_pause(self, trial: TrialDefinition, reports: int, pace: Pace | None) -> bool:
        with self._lock:
            return pausing.should_pause(self._history, self._job, trial.id, reports, pace)

    def is_left_out(self, trial: TrialDefinition) -> bool:
        """Whether the end phase has begun, and has no place for the trial."""
        return bool(self._history.control.end_phase) and not self.is_promoted(trial)

    def is_promoted(self, trial: TrialDefinition) -> bool:
        with self._lock:
            return self._history.promotions.may_go_on(trial.id)

    def whole_length(self) -> int:
        with self._lock:
            return pausing.whole_length(self._history, self._job)

    def has_fallen_back(self) -> bool:
        with self._lock:
            return pausing.has_fallen_back(self._history)

    def saves_on_signal(self) -> bool:
        with self._lock:
            return any(each.saves_on_signal for each in self._history.ends())

    def has_any_resumed(self) -> bool:
        """Whether a trial has got further after a pause."""
        with self._lock:
            trials = map(self._history.attempts, self._history.attempted_trials())
            return any(
                isinstance(paused, End)
                and isinstance(resumed, End)
                and paused.reason == "paused"
                and resumed.reason in ("paused", "succeeded")
                for attempts in trials
                for paused, resumed in itertools.pairwise(attempts)
            )

    def _is_the_end(self, bracket: int) -> bool:
        """Stopping a trial at its last value saves nothing, and may cost its outputs."""
        history = self._history
        lengths = [
            each.reports
            for trial in history.trials
            for each in history.attempts(trial.id)
            if isinstance(each, End) and each.reason == "succeeded"
        ]
        return max(lengths, default=math.inf) == bracket


def has_reached_target(history: History, job: Job) -> bool:
    """Whether a combination whose replicates have all succeeded is as good as the target."""
    if job.metric_target is None:
        return False
    target = badness(job.metric_target, job.metric_goal)
    for ids in _combinations(history.trials, job).values():
        if all(history.state(each) == "succeeded" for each in ids):
            value = _mean([history.value(each, job) for each in ids])
            if (own := badness(value, job.metric_goal)) <= target or math.isclose(own, target):
                return True
    return False


def _combinations(trials: Iterable[TrialDefinition], job: Job) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[combination_of(trial, job)].append(trial.id)
    return groups


def _mean(values: list[float | None]) -> float | None:
    numbers = [each for each in values if each is not None]
    return mean(numbers) if len(numbers) == len(values) else None
