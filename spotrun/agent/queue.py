"""Takes trials from the ledger, in an order that seldom collides with other agents."""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from spotrun.agent.assignment import Assignment
from spotrun.agent.early_stopping import EarlyStopper, has_reached_target
from spotrun.agent.end_watch import EndWatch
from spotrun.agent.fail_fast import failures_that_stop_the_sweep, shows_that_the_code_works
from spotrun.agent.retry import with_retries
from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import OWN_FAILURES, Claim, End, Stop, TrialDefinition
from spotrun.ledger.reported import blind_reason
from spotrun.ledger.sweep import Ledger
from spotrun.timings import timings

_JOURNAL_LAG_S = 1
_BLIND_AFTER = 3  # A search stops once this many trials have succeeded and none has a value.


@dataclass(frozen=True)
class Work:
    trial: TrialDefinition
    claim: Claim
    earlier: list[Claim | End]


class Queue:
    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        assignment: Assignment,
        may_judge: Callable[[], bool],
        may_claim: Callable[[], bool],
        preferred: Collection[str],
    ) -> None:
        """`may_judge` says whether others' silence can be theirs, and not S3's."""
        self._ledger = ledger
        self._history = ledger.history
        self._journal = journal
        self._assignment = assignment
        self._may_judge = may_judge
        self._may_claim = may_claim
        self._preferred = preferred
        self._lock = threading.Lock()
        self.judge = EarlyStopper(ledger, journal, assignment.job, self._lock)
        self.end_watch = EndWatch(ledger, assignment.job, self._lock)
        self._candidates: deque[TrialDefinition] = deque()
        self._looked_at = -math.inf
        self._looked_at_revision = 0.0
        self._known_trials = 0
        self._any_succeeded = False

    @property
    def is_open(self) -> bool:
        history, assignment = self._history, self._assignment
        # A job that waited in Slurm's queue was not there to be retired.
        has_old_code = assignment.job.code_version < history.code_version
        is_retired = has_old_code or history.is_retired(assignment.rental)
        return not (history.stop or is_retired) and self._may_claim()

    @property
    def expects_more(self) -> bool:
        return self.is_open and self._history.may_grow and bool(self._history.control.scheduler)

    @property
    def has_pending(self) -> bool:
        with self._lock:
            return self.is_open and bool(self._candidates or self._history.pending())

    def take(self, last_chance: bool) -> Work | None:
        """Claims a trial. With `last_chance`, None means that the ledger has none to give."""
        history = self._history
        if not self._may_claim():
            return None
        with self._lock:
            revised = history.revised_at != self._looked_at_revision
            look_due = last_chance or time.monotonic() >= self._looked_at + timings.heartbeat_s
            has_grown = len(history.trials) > self._known_trials
            if revised or ((look_due or has_grown) and not self._candidates):
                self._look()
            while self.is_open and (trial := self._next_candidate()):
                if history.state(trial.id) != "pending":
                    continue
                earlier = history.attempts(trial.id)
                rental, version = self._assignment.rental, self._assignment.job.code_version
                claim = history.next_claim(trial.id, rental, time.time(), version)
                holder = with_retries(partial(self._ledger.claim, claim))
                history.apply([holder])
                if holder == claim:
                    self._journal.append(claim)
                    return Work(trial, claim, earlier)
                if time.monotonic() > self._looked_at + _JOURNAL_LAG_S:
                    self._look()
            return None

    def finish(self, trial: TrialDefinition, end: End) -> bool:
        """Returns whether the trial has failed for good."""
        standing = with_retries(partial(self._ledger.end, end))
        with self._lock:
            self._record(standing)
            self._any_succeeded |= shows_that_the_code_works(standing, self._history)
            if standing.reason == "succeeded":
                self._check_target()
                self._stop_if_blind(standing)
            state = self._history.state(trial.id)
            if state == "pending":
                self._candidates.appendleft(trial)
            elif standing.reason in OWN_FAILURES and not self._any_succeeded:
                self._stop_if_all_fail()
            return state == "failed"

    def doubts_others(self, since: float) -> bool:
        """Whether a trial is running on an instance that has not been heard of since then."""
        with self._lock:
            claims = self._history.open_claims()
            return self.is_open and any(self._history.last_sign_of(c) < since for c in claims)

    def is_running_on(self, rental: str | None) -> bool:
        with self._lock:
            return any(claim.rental == rental for claim in self._history.open_claims())

    def _next_candidate(self) -> TrialDefinition | None:
        """A paused trial that is due goes before a new one."""
        history = self._history
        if self._assignment.job.pauses and (due := history.promotions.due):
            return next(trial for trial in history.trials if trial.id == due[0])
        return self._candidates.popleft() if self._candidates else None

    def _record(self, end: End) -> None:
        self._history.apply([end])
        self._journal.append(end)

    def _look(self) -> None:
        history, lane, lanes = self._history, self._assignment.lane, self._assignment.lanes
        with_retries(self._ledger.read_control)
        self._looked_at_revision = history.revised_at
        self._known_trials = len(history.trials)
        # Taken before the reading, in case this process is frozen in between.
        silent_since = self._ledger.store.now() - timings.stale_s if self._may_judge() else 0
        # Not the claims, which are a long list. One that no journal tells of shows in a collision.
        with_retries(self._ledger.read_journals)
        for lost in history.lost_attempts(silent_since):
            if lost.rental != self._assignment.rental:
                self._record(with_retries(partial(self._ledger.end, lost)))
        in_lane = {trial.id for trial in history.trials[lane::lanes]}
        pending = history.pending()
        others = [trial for trial in pending if trial.id not in in_lane]
        random.Random(self._assignment.rental).shuffle(others)
        ordered = [trial for trial in pending if trial.id in in_lane] + others
        self._candidates = deque(sorted(ordered, key=lambda each: each.id not in self._preferred))
        self._looked_at = time.monotonic()

    def _check_target(self) -> None:
        job = self._assignment.job
        if job.metric_target is None or self._history.control.target_reached:
            return
        if job.repeat:
            with_retries(self._ledger.read_claims)  # the other replicates may have ended elsewhere
        if has_reached_target(self._history, job):
            with_retries(self._ledger.mark_target_reached)

    def _stop_if_blind(self, end: End) -> None:
        history, job = self._history, self._assignment.job
        if job.metric_name in end.metrics or not history.is_blind(job):
            return
        with_retries(self._ledger.read_journals)
        with_retries(self._ledger.read_claims)
        succeeded = sum(history.state(each) == "succeeded" for each in history.attempted_trials())
        if succeeded >= _BLIND_AFTER and history.is_blind(job):
            stop = Stop(time.time(), "failed", blind_reason(job))
            with_retries(partial(self._ledger.request_stop, stop))

    def _stop_if_all_fail(self) -> None:
        history, store = self._history, self._ledger.store
        with_retries(self._ledger.read_journals)
        with_retries(self._ledger.read_claims)
        attempts = (each for trial in history.trials for each in history.attempts(trial.id))
        self._any_succeeded = any(shows_that_the_code_works(each, history) for each in attempts)
        if self._any_succeeded or not (
            failures := failures_that_stop_the_sweep(history, time.time())
        ):
            return
        last = failures[-1]
        tail = with_retries(lambda: log_tail(store, keys.trial_log(last.trial, last.attempt), 20))
        trials = "trials" if history.code_version == 1 else "new trials of the updated code"
        reason = (
            f"The first {len(failures)} {trials} all failed. The log of {last.trial} ends:\n{tail}"
        )
        with_retries(lambda: self._ledger.request_stop(Stop(time.time(), "failed", reason)))
