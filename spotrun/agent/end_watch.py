"""Begins the end phase of `type: pause` when no scheduler is there to."""

import math
import time
from contextlib import AbstractContextManager, suppress

from spotrun.cost.bill import overdraft_usd
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import EndPhase, Job
from spotrun.ledger.sweep import Ledger
from spotrun.metrics.end_phase import Remaining, end_phase
from spotrun.timings import timings

_LOOKS_A_HEARTBEAT = 10


class EndWatch:
    def __init__(
        self, ledger: Ledger, job: Job, history_lock: AbstractContextManager[bool]
    ) -> None:
        self._ledger = ledger
        self._history = ledger.history
        self._job = job
        self._lock = history_lock
        self._look_at = -math.inf

    def look(self, overdrawn_s: float) -> None:
        """`overdrawn_s` is the prepaid time that has gone on S3."""
        control = self._history.control
        is_settled = control.end_phase or control.stop
        if not self._job.pauses or is_settled or time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + timings.heartbeat_s / _LOOKS_A_HEARTBEAT
        with self._lock, suppress(*STORE_ERRORS):
            if self._due(overdrawn_s):  # Only then is it worth paying to catch up.
                self._ledger.read_journals()
                if phase := self._due(overdrawn_s):
                    self._ledger.begin_end_phase(phase)

    def _due(self, overdrawn_s: float) -> EndPhase | None:
        history, now = self._history, self._ledger.store.now()
        if history.has_scheduler(now):
            return None
        rentals = [e for e in history.rentals() if e.launch.slots and not (e.ended or e.is_leaving)]
        hosts = [each for each in history.host_runs() if not each.has_left]
        slots = sum(each.launch.slots for each in rentals) + sum(e.joined.slots for e in hosts)
        left = Remaining(
            max(1, slots),
            deadline_s=(self._ledger.settings.deadline_at or math.inf) - now,
            paid_s=math.inf if hosts else self._paid_s(rentals, now, overdrawn_s),
            look_s=timings.heartbeat_s / 3,
        )
        return end_phase(history, self._job, left)

    def _paid_s(self, rentals: list[Rental], now: float, overdrawn_s: float) -> float:
        """With no scheduler, nobody moves money from an instance that has ended to another."""
        if not rentals:
            return math.inf
        for each in rentals:  # A finalist may run on any of them.
            overdrawn_s = max(overdrawn_s, 3600 * overdraft_usd(each, now) / each.launch.bid_usd_h)
        stop_at = max(each.stop_at for each in rentals)
        left_s = timings.winding_down_at(stop_at - overdrawn_s, self._job.grace_s) - now
        ran_s = max(1, now - min(each.launched_at for each in rentals))
        return left_s * ran_s / (ran_s + overdrawn_s)  # S3 will go on taking its part.
