"""The agent's life: run `setup`, keep every slot busy, report, and leave."""

import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import boto3

from spotrun.agent import data, image, own_machine
from spotrun.agent.assignment import (
    ATTEMPTS_FOLDER,
    CODE_FOLDER,
    DATA_FOLDER,
    SHELL_FILE,
    SPOOL_FOLDER,
    Assignment,
    attempt_name,
)
from spotrun.agent.attempt import Attempt
from spotrun.agent.attempt_context import AttemptContext
from spotrun.agent.disk import DISK_IS_FULL, Disk
from spotrun.agent.health import Broken, check_health
from spotrun.agent.keep_failed import KeptFailures
from spotrun.agent.monitor import Monitor
from spotrun.agent.notification import notify_if_last
from spotrun.agent.packer import Packer
from spotrun.agent.queue import Queue, Work
from spotrun.agent.redaction import WEBHOOK, Redactor, take_secrets
from spotrun.agent.retry import with_retries
from spotrun.agent.runtimes.base import SetupFailed, UnusableImage
from spotrun.agent.runtimes.choice import runtime_for
from spotrun.agent.runtimes.environment import write_shell_settings
from spotrun.agent.sampler import Sampler
from spotrun.agent.shutdown import Shutdown
from spotrun.agent.slots import Slot, make_slots
from spotrun.agent.spool import ResultSpool
from spotrun.agent.uploads import Uploader
from spotrun.agent.variables import with_sweep_variables
from spotrun.agent.workspace import Code, Workspace
from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.files import log_tail
from spotrun.ledger.records import AWAITS_IMAGE, FIRST_FORMAT_WITH_ARCHIVES, Ended, Phase, Stop
from spotrun.ledger.sweep import Ledger
from spotrun.timings import timings

_GPU_POLL_S = 0.1
_ATTEMPTS_A_SLOT = 2  # It starts its next trial while the last one uploads.


class Worker:
    def __init__(
        self,
        folder: Path,
        assignment: Assignment,
        ledger: Ledger,
        may_claim: Callable[[], bool],
        aws: boto3.Session | None = None,
    ) -> None:
        self._folder = folder
        self._assignment = assignment
        self._job = with_sweep_variables(assignment.job, ledger.manifest, ledger.code_versions[1:])
        self._secrets = take_secrets(folder)
        self._to_redact = list(self._secrets.values())
        self._webhook = self._secrets.pop(WEBHOOK, None)
        self.shutdown = Shutdown(assignment.stop_at, self._job.grace_s)
        self._ledger = ledger
        self._active: dict[Future[None], Attempt] = {}
        self._monitor = Monitor(
            folder,
            self._ledger,
            assignment,
            self.shutdown,
            lambda: list(self._active.values()),
        )
        self._spool = ResultSpool(folder / SPOOL_FOLDER) if assignment.owned else None
        spooled = self._spool.trials if self._spool else set()
        monitor = self._monitor
        self._queue = Queue(
            ledger, monitor.journal, assignment, monitor.is_steady, may_claim, spooled
        )
        self._check_health = partial(check_health, folder, assignment.gpu_names)
        self._runtime = runtime_for(folder, assignment, ledger.manifest, aws, self._may_go_on)
        self._code = Code(folder / CODE_FOLDER)
        self._packer = Packer(assignment, monitor.journal)
        self._slots = make_slots(self._packer.possible_slots, assignment.devices)
        self._free_slots = deque(self._slots)
        self._gpus = own_machine.shared_gpus(assignment, folder)
        self._changed = threading.Event()
        self.has_progressed = False  # a trial has ended for good, or saved
        self._kept = KeptFailures(
            None if assignment.owned else self._job.keep_failed_s, self._may_stay
        )

    def report_in(self) -> None:
        """Before the stop is read: a stopping scheduler ends unheard-of instances at once."""
        if self._assignment.owned:
            self._ledger.read_journals()
            for event in own_machine.introduction(self._assignment, self._ledger.history):
                self._ledger.history.apply([event])
                self._monitor.journal.append(event)
        self._monitor.enter("setup", AWAITS_IMAGE if self._job.container else "")
        self._monitor.journal.flush()

    def run(self) -> None:
        monitor, fault, is_owned = self._monitor, "", bool(self._assignment.owned)
        monitor.start()
        try:
            image.wait_for_boot()
            self._check_health()
            if (shared := self._prepare()) and (env := self._set_up(shared)):
                write_shell_settings(self._folder / SHELL_FILE, env, self._code.folder)
                with_retries(monitor.upload_log)  # an idle instance is ended with no warning
                self._run_trials(self._packer.env | env)
            while self._kept.seconds_left():
                monitor.tick()
                monitor.enter("kept")
                time.sleep(0.5)
        except (Broken, CloudError) as error:
            fault = str(error)
        except Exception as error:
            logging.exception("The agent crashed.")
            fault = f"its agent crashed ({error}); `spotrun logs` shows more"
        self._runtime.close()
        if self.shutdown.signalled and not is_owned:  # where it is a notice
            fault = "its agent got SIGTERM, from a shutdown or from a command like `pkill python`"
        with suppress(own_machine.Expired):
            with_retries(
                monitor.upload_log
            )  # first, as the scheduler ends a finished instance at once
            monitor.enter("crashed" if fault else "done", fault)
            if is_owned:
                monitor.journal.append(Ended(self._assignment.rental, time.time(), "left", True))
            with_retries(monitor.journal.flush)
            if self._webhook and not self._is_to_be_requeued():
                notify_if_last(self._ledger, self._webhook, fault)
                with suppress(*STORE_ERRORS):
                    monitor.upload_log()

    def _is_to_be_requeued(self) -> bool:
        """On the user's own machines only Slurm reclaims, and it then runs the job again."""
        has_work = not self._ledger.history.stop and bool(self._ledger.history.pending())
        return bool(self._assignment.owned) and self.shutdown.reclaimed and has_work

    def _may_go_on(self) -> bool:
        self._monitor.tick()
        return not self.shutdown.begun

    def _may_stay(self) -> bool:
        history = self._ledger.history
        is_called_off = history.stop and history.stop.state != "failed"
        name = self._assignment.rental
        is_retired = history.is_retired(name) or name in history.control.released
        return not (self.shutdown.is_forced or is_called_off or is_retired)

    def _prepare(self) -> dict[str, str] | None:
        """Returns the environment for `setup`, unless the container's image stops the sweep."""
        data_variable = {"SPOTRUN_DATA": str(self._folder / DATA_FOLDER)}
        variables = self._job.env | self._secrets | data_variable
        try:
            env = self._runtime.prepare(variables)
        except UnusableImage as error:
            is_a_host = self._assignment.owned and not self._assignment.is_local
            if is_a_host:  # whose logins and processor may differ from every other machine's
                raise Broken(str(error)) from error
            stop = Stop(time.time(), "failed", f"`container` cannot be used: {error}.")
            logging.warning("%s", stop.reason)
            if self._has_instance_at_work():
                raise Broken(str(error)) from error
            with_retries(lambda: self._ledger.request_stop(stop))
            return None
        if self._job.container and not self.shutdown.begun:
            self._monitor.enter("setup")  # This lets the scheduler launch the other instances.
            with_retries(self._monitor.journal.flush)
        if self._job.notify and self._job.notify not in variables:
            env.pop(self._job.notify, None)  # The user's own shell may have set it.
        return env

    def _has_instance_at_work(self) -> bool:
        with_retries(self._ledger.read_journals)
        return any(r.phase == "working" and not r.ended for r in self._ledger.history.rentals())

    def _set_up(self, env: dict[str, str]) -> dict[str, str] | None:
        """Returns the trials' environment, if they are to run."""
        if with_retries(self._ledger.read_control).stop:
            return None
        (folder := self._folder / DATA_FOLDER).mkdir()
        if self._job.data and not data.fetch(self._ledger, folder, self._may_go_on):
            return None
        data.link_into(self._code.folder, folder, self._job.data)
        (self._folder / ATTEMPTS_FOLDER).mkdir()
        if self._job.setup:
            write_shell_settings(self._folder / SHELL_FILE, env, self._code.folder)
        if self._job.setup and not self._job.container:
            image.wait_for_apt(lambda: not self.shutdown.begun)
        redactor = Redactor(self._to_redact, _echo)
        try:
            return self._runtime.run_setup(
                self._job.setup, self._code.folder, env, redactor.feed, self._may_go_on
            )
        except SetupFailed as failure:
            redactor.finish()
            self._report_failed_setup(failure)
            return None

    def _report_failed_setup(self, failure: SetupFailed) -> None:
        self._check_health()
        with_retries(self._monitor.upload_log)
        log = keys.instance_log(self._assignment.rental)
        tail = with_retries(lambda: log_tail(self._ledger.store, log, lines=20))
        if not self.shutdown.may_have_ended(failure.exited_at):
            status = failure.exit_status
            what = f"exited with status {status}" if status else "removed its own folder"
            if self._assignment.owned:  # which may differ from every other machine
                raise Broken(f"`setup` {what} there. Its log ends:\n{tail}")
            with_retries(self._ledger.read_claims)
            if self._ledger.history.has_run(self._job.code_version):
                raise Broken(f"`setup`, which has worked before, {what}; `spotrun logs` shows why")
            stop = Stop(time.time(), "failed", f"`setup` {what}. Its log ends:\n{tail}")
            with_retries(lambda: self._ledger.request_stop(stop))
            self._kept.add()

    def _run_trials(self, env: dict[str, str]) -> None:
        may_pack = self._ledger.manifest.format >= FIRST_FORMAT_WITH_ARCHIVES
        around = AttemptContext(
            Uploader(self._ledger.store, may_pack, self._monitor.allowance.paying_for),
            Disk(self._folder / ATTEMPTS_FOLDER, lambda: list(self._active.values())),
            self._job,
            len(self._assignment.slots),
            self.shutdown,
            self._runtime,
            self._check_health,
            self._queue.judge,
            self._to_redact,
            self._assignment.is_local,
        )
        if (replaced := self._assignment.replaces) and not self.shutdown.begun:
            with_retries(partial(self._ledger.release, replaced))
        handed_over_by = time.time() + self._job.grace_s + timings.silence_s
        Sampler(around.slots, lambda: [a.samples for a in list(self._active.values())]).start()
        idle_since: float | None = None
        with ThreadPoolExecutor(_ATTEMPTS_A_SLOT * len(self._slots)) as pool:
            try:
                while True:
                    self._monitor.tick()
                    self._packer.observe()
                    self._queue.end_watch.look(self.shutdown.overdrawn_s)
                    self._fill_slots(pool, around, env)
                    self._release_idle_gpus()
                    idle_since = None if self._active else idle_since or time.time()
                    kept_s = self._kept.seconds_left()
                    if not idle_since:
                        self._rest("working", _GPU_POLL_S if self._gpus.is_waiting else 1)
                    elif self.shutdown.begun:
                        return
                    elif self._gpus.is_waiting:
                        self._rest("waiting", _GPU_POLL_S)
                    elif time.time() < handed_over_by and self._queue.is_running_on(replaced):
                        self._rest("idle", timings.heartbeat_s / 10)
                    elif (
                        self._queue.expects_more and time.time() < idle_since + timings.heartbeat_s
                    ):
                        self._rest("idle", timings.heartbeat_s / 15)
                    elif kept_s:
                        self._rest("kept", min(kept_s, timings.heartbeat_s))
                    elif self._queue.doubts_others(idle_since):
                        # The last agent alive waits to take over from one that has died unseen.
                        self._rest("idle", timings.heartbeat_s / 3)
                    else:
                        return
            finally:
                self.shutdown.request()

    def _rest(self, phase: Phase, seconds: float) -> None:
        self._monitor.enter(phase)
        self._changed.wait(seconds)
        self._changed.clear()

    def _fill_slots(
        self, pool: ThreadPoolExecutor, around: AttemptContext, env: dict[str, str]
    ) -> None:
        for future in [each for each in self._active if each.done()]:
            del self._active[future]
            future.result()
        if around.disk.is_full():  # the attempt that filled it may yet make room
            if not self._active:
                raise Broken(DISK_IS_FULL)
            return
        most_active = _ATTEMPTS_A_SLOT * self._packer.slot_count
        for slot in filter(self._packer.has_room, self._gpus.usable(list(self._free_slots))):
            if len(self._active) >= most_active or self.shutdown.begun:
                return
            if not (work := self._queue.take(last_chance=not self._active)):
                return
            name = attempt_name(work.claim.trial, work.claim.attempt)
            scratch = self._folder / ATTEMPTS_FOLDER
            space = Workspace(self._code, scratch, name, self._job.checkpoint_paths)
            attempt = Attempt(around, work, space, slot.gpus)
            self._packer.add(attempt, work, slot)
            self._free_slots.remove(slot)
            future = pool.submit(self._run_attempt, attempt, work, slot, env)
            self._active[future] = attempt
            future.add_done_callback(lambda _: self._changed.set())

    def _release_idle_gpus(self) -> None:
        free = list(self._free_slots)
        busy = {gpu for slot in self._slots if slot not in free for gpu in slot.gpus}
        wants_more = self._gpus.is_waiting and self._queue.has_pending
        self._gpus.release_all_but(busy, wants_more=wants_more)

    def _run_attempt(self, attempt: Attempt, work: Work, slot: Slot, env: dict[str, str]) -> None:
        if spooled := self._spool and self._spool.get(work.trial.id):
            attempt.take_over(spooled)
        else:
            while self._packer.must_wait(attempt) and not self.shutdown.begun:
                time.sleep(_GPU_POLL_S)
            attempt.run(env | slot.env)
        # This result may reach the target, and then the next trial must not start.
        if is_freed := self._job.metric_target is None:
            self._free(attempt, slot)
        has_failed = self._commit(attempt, work)
        if not is_freed:
            self._free(attempt, slot)
        if has_failed and not attempt.filled_disk:
            self._kept.add(attempt.discard)
        else:
            attempt.discard()
        if attempt.broken:
            raise attempt.broken

    def _commit(self, attempt: Attempt, work: Work) -> bool:
        """Returns whether the trial has failed for good."""
        try:
            has_failed = self._queue.finish(work.trial, end := attempt.save())
        except (*STORE_ERRORS, own_machine.Expired) as error:
            if self._spool and (result := attempt.result()):
                self._spool.put(result)
            if isinstance(error, own_machine.Expired):
                return False  # the other trials are left to finish
            raise
        self.has_progressed |= end.reason != "interrupted" or bool(end.saved_at)
        if self._spool:
            self._spool.drop(work.trial.id)
        return has_failed

    def _free(self, attempt: Attempt, slot: Slot) -> None:
        self._packer.remove(attempt)
        self._free_slots.append(slot)
        self._changed.set()


def _echo(chunk: bytes) -> None:
    """The agent's own output is the instance's log."""
    with suppress(OSError):  # on a full disk the pipe must still be drained
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
