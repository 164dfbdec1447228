"""The agent's life: run `setup`, keep every slot busy, report, and leave."""

import logging
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from spotrun.agent.assignment import ALIVE_FILE, CODE_FOLDER, LOG_FILE, Assignment
from spotrun.agent.attempt import Attempt
from spotrun.agent.environment import shared_environment
from spotrun.agent.patience import patiently
from spotrun.agent.process import UserProcess
from spotrun.agent.queue import Queue
from spotrun.agent.shutdown import Shutdown
from spotrun.agent.slots import Slot, make_slots
from spotrun.agent.workspace import Code, Workspace
from spotrun.ledger import keys, timing
from spotrun.ledger.files import LogWriter, log_tail
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import AgentPhase, Phase, Stop, TrialDefinition
from spotrun.ledger.store import AWS_ERRORS, Store
from spotrun.ledger.sweep import Ledger

_PULSE_S = 1
_STOP_POLL_S = 2
_LOG_UPLOAD_S = 15


class Worker:
    def __init__(self, folder: Path, assignment: Assignment, bucket: Store) -> None:
        self._folder = folder
        self._assignment = assignment
        self._job = assignment.job
        self.shutdown = Shutdown(assignment.stop_at - self._job.grace_s - timing.SAVE_S)
        self._ledger = patiently(lambda: Ledger(bucket, assignment.sweep))
        self._store = self._ledger.store
        self._journal = Journal(self._store, assignment.rental)
        self._log = LogWriter(self._store, keys.instance_log(assignment.rental), folder / LOG_FILE)
        self._log_lock = threading.Lock()
        self._queue = Queue(self._ledger, self._journal, assignment)
        self._code = Code(folder / CODE_FOLDER)
        self._free_slots = deque(make_slots(assignment.slots))
        self._active: dict[Future[None], Attempt] = {}
        self._changed = threading.Event()

    def run(self) -> None:
        threading.Thread(target=self._pulse, daemon=True).start()
        outcome: Phase = "done"
        try:
            self._enter("setup")
            # Before the stop is read: a stopping scheduler ends unheard-of instances at once.
            patiently(self._journal.flush)
            env = shared_environment(self._folder, self._job.env)
            if self._set_up(env):
                self._enter("working")
                self._run_trials(env)
        except Exception:
            logging.exception("The agent crashed.")
            outcome = "crashed"
        patiently(self._upload_log)  # first, as the scheduler ends a finished instance at once
        self._enter(outcome)
        patiently(self._journal.flush)

    def _enter(self, phase: Phase) -> None:
        self._journal.append(AgentPhase(self._assignment.rental, time.time(), phase))

    def _set_up(self, env: dict[str, str]) -> bool:
        if patiently(self._ledger.read_stop):
            return False
        if not self._job.setup:
            return True
        argv = ["bash", "-e", "-c", self._job.setup]
        process = UserProcess(argv, self._code.folder, env, _echo)
        while not process.exited.wait(0.1):
            if self.shutdown.begun:
                process.kill()
                return False
        if process.exit_status == 0:
            return True
        process.kill()
        patiently(self._upload_log)
        log = keys.instance_log(self._assignment.rental)
        tail = patiently(lambda: log_tail(self._store, log, lines=20))
        if not self.shutdown.may_have_ended(process.exited_at):
            reason = f"`setup` exited with status {process.exit_status}. Its log ends:\n{tail}"
            patiently(lambda: self._ledger.request_stop(Stop(time.time(), "failed", reason)))
        return False

    def _run_trials(self, env: dict[str, str]) -> None:
        # A slot starts its next trial while the last one uploads, but gets no further ahead.
        most_active = 2 * len(self._free_slots)
        with ThreadPoolExecutor(most_active) as pool:
            try:
                while self._fill_slots(pool, env, most_active):
                    self._changed.wait(_PULSE_S)
                    self._changed.clear()
            finally:
                self.shutdown.request()

    def _fill_slots(self, pool: ThreadPoolExecutor, env: dict[str, str], most_active: int) -> bool:
        """Starts what can be started. Returns whether anything is still going."""
        for future in [each for each in self._active if each.done()]:
            del self._active[future]
            future.result()
        while self._free_slots and len(self._active) < most_active and not self.shutdown.begun:
            if not (taken := self._queue.take(last_chance=not self._active)):
                break
            claim, trial = taken
            name = f"trial-{claim.trial}-{claim.attempt}"
            space = Workspace(self._code, self._folder / "attempts", name)
            attempt = Attempt(self._store, self._job, claim, space, self.shutdown)
            future = pool.submit(self._run_attempt, attempt, trial, self._free_slots.popleft(), env)
            self._active[future] = attempt
            future.add_done_callback(lambda _: self._changed.set())
        return bool(self._active)

    def _run_attempt(
        self, attempt: Attempt, trial: TrialDefinition, slot: Slot, env: dict[str, str]
    ) -> None:
        attempt.run(trial.params, env | slot.env)
        self._free_slots.append(slot)
        self._changed.set()
        self._queue.finish(attempt.save())

    def _pulse(self) -> None:
        stop_due = log_due = time.monotonic() + _STOP_POLL_S
        while True:
            try:
                if self._journal.due:
                    running = list(self._active.values())
                    self._journal.flush({each.claim.trial: each.metrics for each in running})
                    # Only after a write, so the ledger's last heartbeat bounds the bill.
                    (self._folder / ALIVE_FILE).touch()
                if time.monotonic() >= stop_due:
                    stop_due = time.monotonic() + _STOP_POLL_S
                    if self._ledger.read_stop():
                        self.shutdown.request()
                if time.monotonic() >= log_due:
                    log_due = time.monotonic() + _LOG_UPLOAD_S
                    self._upload_log()
            except AWS_ERRORS as error:
                logging.warning("Could not reach the ledger: %s", error)
            time.sleep(_PULSE_S)

    def _upload_log(self) -> None:
        with self._log_lock:
            self._log.upload_new()


def _echo(chunk: bytes) -> None:
    """The agent's own output is the instance's log."""
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
