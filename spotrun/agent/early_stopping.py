"""Applies early stopping and `metric.target`. Agents do, so that neither needs a scheduler."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress

from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.history import History
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import End, Job, Rung, TrialDefinition
from spotrun.ledger.replicates import combination_key
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.values import mean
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

    def is_beaten(self, trial: TrialDefinition, rungs: dict[int, float | None]) -> bool:
        """Makes the rungs known, and judges the trial at its last one if that is new."""
        history, job = self._history, self._job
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
            if self._is_the_end(bracket := new[-1].bracket):
                return False
            values = history.rungs[bracket]
            groups = _combinations((each for each in history.trials if each.id in values), job)
        means = {key: _mean([values[each] for each in ids]) for key, ids in groups.items()}
        own = means[_combination(trial, job)]
        return should_stop(own, list(means.values()), job.eta, job.metric_goal)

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
        groups[_combination(trial, job)].append(trial.id)
    return groups


def _combination(trial: TrialDefinition, job: Job) -> str:
    return combination_key(trial.params, job.repeat) if job.repeat else trial.id


def _mean(values: list[float | None]) -> float | None:
    numbers = [each for each in values if each is not None]
    return mean(numbers) if len(numbers) == len(values) else None
