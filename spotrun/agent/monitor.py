"""The agent's background duties: heartbeats, the control record and EC2's notices."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spotrun.agent.allowance import Allowance
from spotrun.agent.assignment import ALIVE_FILE, LOG_FILE, RECLAIMED_FILE, STOP_AT_FILE, Assignment
from spotrun.agent.attempt import Attempt
from spotrun.agent.notices import Notices
from spotrun.agent.shutdown import Shutdown
from spotrun.ledger import keys
from spotrun.ledger.files import LogWriter
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import AgentPhase, Metrics, Phase
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.usage import Usage
from spotrun.timings import timings

_BEAT_S = 1
_POLL_S = 2
_LOG_UPLOAD_S = 15


class Monitor:
    def __init__(
        self,
        folder: Path,
        ledger: Ledger,
        assignment: Assignment,
        shutdown: Shutdown,
        attempts: Callable[[], list[Attempt]],
    ) -> None:
        self._assignment = assignment
        self._rental = rental = assignment.rental
        self.journal = Journal(ledger.store, rental)
        self.allowance = Allowance(assignment, shutdown, self.journal)
        self._watchdog_at = assignment.stop_at
        self._folder = folder
        self._ledger = ledger
        self._shutdown = shutdown
        self._attempts = attempts
        self._log = LogWriter(ledger.store, keys.instance_log(rental), folder / LOG_FILE)
        self._lock = threading.Lock()
        self._log_lock = threading.Lock()
        self._watchdog_lock = threading.Lock()
        self._notices = Notices(is_on_ec2=not assignment.owned)
        self._rebalance = ""
        self._phase: Phase | None = None
        self._detail = ""
        self._written: dict[str, Metrics] = {}
        self._beat_at = self._ticked_at = time.monotonic()
        self._back_at = -float("inf")

    def start(self) -> None:
        # A thread each, so that a hanging S3 delays no notice.
        for duty, every_s in [
            (self._beat, _BEAT_S),
            (self._obey, _POLL_S),
            (self._heed_notices, _BEAT_S),
            (self._pay_for_s3, _BEAT_S),
            (self.upload_log, _LOG_UPLOAD_S),
        ]:
            threading.Thread(target=_repeat, args=[duty, every_s], daemon=True).start()

    def tick(self) -> None:
        """Says that the main thread is not stuck. Without it, the heartbeats stop."""
        self._ticked_at = time.monotonic()

    def enter(self, phase: Phase, detail: str = "") -> None:
        with self._lock:
            if self._phase != "reclaimed" and (phase, detail) != (self._phase, self._detail):
                self._phase, self._detail = phase, detail
                self.journal.append(AgentPhase(self._rental, time.time(), phase, detail))

    def is_steady(self) -> bool:
        """Whether S3 has been within reach for so long that others have had their turn."""
        now, gap_s = time.monotonic(), 1.5 * timings.heartbeat_s
        return now - self._beat_at < gap_s < now - self._back_at

    def upload_log(self) -> None:
        with self._log_lock:
            self._log.upload_new()

    def _beat(self) -> None:
        attempts = self._attempts()
        latest = {each.claim.trial: each.metrics.latest for each in attempts}
        # A folder charges for no write, so there a new value need not wait for a heartbeat.
        is_due = self.journal.due or (self._assignment.is_local and latest != self._written)
        if not is_due or time.monotonic() - self._ticked_at > timings.silence_s:
            return
        summaries = {each.claim.trial: each.metrics.summary for each in attempts}
        self.journal.flush(
            latest,
            {each.claim.trial: each.saved_at for each in attempts if each.saved_at},
            {trial: summary for trial, summary in summaries.items() if summary},
            {each.claim.trial: each.as_running() for each in attempts},
        )
        self._written = latest
        # Only after a write, so the ledger's last heartbeat bounds the bill.
        (self._folder / ALIVE_FILE).touch()
        if time.monotonic() - self._beat_at > 1.5 * timings.heartbeat_s:
            self._back_at = time.monotonic()
        if time.monotonic() - self._back_at < timings.stale_s:  # a verdict may still be on its way
            for each in attempts:
                end = keys.end(each.claim.trial, each.claim.attempt)
                each.disowned = self._ledger.store.read(end) is not None
        self._beat_at = time.monotonic()

    def _obey(self) -> None:
        control = self._ledger.read_control()
        if control.stop or self._rental in control.released:
            self._shutdown.request()
        for each in self._attempts():
            each.is_cancelled = each.claim.trial in control.cancelled
        extension = control.extensions.get(self._rental)
        if extension and extension.stop_at != self._shutdown.stop_at:
            self._set_watchdog(extension.stop_at)
            self._shutdown.stop_at = extension.stop_at

    def _pay_for_s3(self) -> None:
        """Leaves earlier by what S3 has cost, and by what the trials' uploads will."""
        largest = max(self._ledger.history.largest_upload, self._assignment.upload_bytes)
        # Of the attempts under way, and of one that may start before the next look.
        to_come = largest + sum(max(each.saved_bytes, largest) for each in self._attempts())
        self._shutdown.overdrawn_s = self.allowance.overdrawn_s(Usage(moved_bytes=to_come))
        self._set_watchdog(self._shutdown.stop_at)

    def _set_watchdog(self, stop_at: float) -> None:
        """To the time that is still paid for, so that the cap holds even if this agent hangs."""
        with self._watchdog_lock:
            paid_until = stop_at - self.allowance.overdrawn_s()
            if paid_until != self._watchdog_at:
                unfinished = self._folder / f"{STOP_AT_FILE}.new"
                unfinished.write_text(str(int(paid_until)))
                unfinished.replace(self._folder / STOP_AT_FILE)
                self._watchdog_at = paid_until

    def _heed_notices(self) -> None:
        if self._shutdown.reclaimed:  # perhaps by a signal, from Slurm
            self.enter("reclaimed")
            return
        if reclaim_at := self._notices.reclaim_at():
            with suppress(OSError):
                (self._folder / RECLAIMED_FILE).touch()
            self.enter("reclaimed")
            self._shutdown.reclaim(reclaim_at)
            logging.warning("EC2 reclaims this instance in %d s.", reclaim_at - time.time())
        elif (rebalance := self._notices.rebalance()) not in ("", self._rebalance):
            self._rebalance = rebalance
            for each in self._attempts():
                each.sync_now()


def _repeat(duty: Callable[[], None], every_s: float) -> None:
    complaint = ""
    while True:
        time.sleep(every_s)
        try:
            duty()
            complaint = ""
        except Exception as error:
            if complaint != (complaint := str(error)):
                logging.warning("Will try again after: %s", error)
