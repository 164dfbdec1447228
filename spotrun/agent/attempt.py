"""One attempt at one trial, from its folders to its uploads."""

import json
import logging
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from spotrun import command
from spotrun.agent import own_machine, pausing, resume_args, save_watch
from spotrun.agent.attempt_context import AttemptContext
from spotrun.agent.backoff import Backoff
from spotrun.agent.checkpoints import Checkpoints
from spotrun.agent.diagnosis import Diagnosis, Ending
from spotrun.agent.health import Broken
from spotrun.agent.metric_files import MetricFiles
from spotrun.agent.metric_reader import MetricReader
from spotrun.agent.outputs import Outputs
from spotrun.agent.queue import Work
from spotrun.agent.retry import with_retries
from spotrun.agent.runtimes.base import TrialProcess
from spotrun.agent.runtimes.environment import write_shell_settings
from spotrun.agent.samples import Samples
from spotrun.agent.spool import SpooledResult
from spotrun.agent.trial_log import TrialLog
from spotrun.agent.workspace import Workspace
from spotrun.agent.written_files import rules_of
from spotrun.ledger import keys
from spotrun.ledger.archives import DamagedArchive, Location
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.files import bad_checkpoints
from spotrun.ledger.parents import DamagedParent, fetch_parent
from spotrun.ledger.records import GOOD_ENDS, OWN_FAILURES, End, EndReason, RunningTrial
from spotrun.metrics.progress import Progress
from spotrun.metrics.readings import MetricState

_LOG = "log"
_FIRST_LOG_UPLOAD_S = 3
_SLOWEST_LOG_UPLOAD_S = 30  # for each slot, so that an instance's requests do not grow with them
_FIRST_CHECKPOINT_S = 4
_SYNC_S = 0.5


class Attempt:
    def __init__(
        self, around: AttemptContext, work: Work, space: Workspace, gpus: list[str]
    ) -> None:
        store, job, claim = around.uploader.store, around.job, work.claim
        self.claim = claim
        self.disowned = False  # someone else has ended it
        self.filled_disk = False
        self.is_cancelled = False
        self.most_on_gpu = 1  # of the trials that `trial.gpus: auto` put there, itself included
        self.samples = Samples(gpus)
        self.progress = Progress(job.max_iter)
        self._around = around
        self._job = job
        self._work = work
        self._space = space
        log_key = keys.trial_log(claim.trial, claim.attempt)
        self._log = TrialLog(store, log_key, space.log, around.secrets)
        self.metrics = MetricReader(job, space, around.secrets)
        row_files = [space.metrics, *(each.path for each in self.metrics.row_files.values())]
        self._metric_files = MetricFiles(
            store,
            keys.attempt_folder(claim.trial, claim.attempt),
            {file.name: file for file in row_files},
        )
        self._spooled: End | None = None
        self._is_beaten = self._is_resumed = False
        self._parents_reports: int | None = None  # how many values its parent's checkpoint had
        self._inherited_reports = 0  # the same, but also for a later attempt
        self._checkpoints = Checkpoints(
            around.uploader, claim, space, rules_of(job), self._log.warn
        )
        files = self._checkpoints.files
        saves = save_watch.SaveWatch(files, space)
        self._pauser = pausing.Pauser(
            job, work, around.judge, files, saves, self.metrics, self._log
        )
        self._metrics_at_pause: MetricState | None = None
        self._logs_due = Backoff(_FIRST_LOG_UPLOAD_S, _SLOWEST_LOG_UPLOAD_S * around.slots, 4)
        self._checkpoint_due = Backoff(_FIRST_CHECKPOINT_S, job.checkpoint_every_s, 2)
        self._outputs = Outputs(around.uploader, work, space, job, self._log)
        self._syncers: list[threading.Thread] = []
        self._started_at = self._ended_at = self._active_at = claim.started_at
        self._ending = Ending()
        self._diagnosis = Diagnosis(around, work, space, self._checkpoints, self._log, self._ending)
        if self._diagnosis.met_full_disk:
            self._checkpoints.room_factor = 2  # for the trial's own next save too
        self._log_bytes = 0

    @property
    def broken(self) -> Broken | None:
        return self._ending.broken

    @property
    def saved_at(self) -> float | None:
        return self._checkpoints.saved_at

    @property
    def saved_bytes(self) -> int:
        return self._checkpoints.newest_bytes

    @property
    def has_run_short(self) -> bool:
        return self._ending.has_run_short

    def as_running(self) -> RunningTrial:
        chosen, ends_at = self.metrics.chosen, self.progress.ends_at(time.time())
        trend, telemetry = chosen.trend.values, self.samples.telemetry
        pace = self._pauser.pace
        return RunningTrial(self.claim.attempt, chosen.count, trend, ends_at, telemetry, pace)

    def disk_bytes(self) -> int:
        self._ending.had_copy_aside |= self._space.staging.exists()
        return self._space.disk_bytes()

    def sync_now(self) -> None:
        self._logs_due.hurry()
        self._checkpoint_due.hurry()

    def run(self, env: dict[str, str]) -> None:
        """Returns once no process of the trial is left."""
        try:
            env = self._prepare(env)
        except OSError as error:
            self._ending.folder_error = error
        else:
            if self._restore():
                if self._is_resumed:
                    env["SPOTRUN_RESUMED"] = "1"
                if self._job.pauses:
                    self._pauser.note_restored()
                self._start(self._argv(env), env)
        self._judge()

    def _restore(self) -> bool:
        version = self.claim.code_version  # What one version could not load, the next may.
        bad = bad_checkpoints([e for e in self._work.earlier if e.code_version == version])
        restore = partial(self._checkpoints.restore, bad, starts_over=self._pauser.starts_over)
        try:
            saved = with_retries(restore)
            if saved:
                self._resume_from(saved)
            return with_retries(self._fetch_parent)
        except (*STORE_ERRORS, own_machine.Expired):  # some of which are OSErrors too
            raise
        except OSError as error:
            self._log.warn(f"Its checkpoint could not be restored: {error}.")
            return False

    def _fetch_parent(self) -> bool:
        if not (parent := self._work.trial.parent):
            return True
        try:
            checkpoint = fetch_parent(self._around.uploader.store, parent, self._space.parent)
            self._inherited_reports = checkpoint.reports
            if self._job.continues_parent and not self._is_resumed:
                self._resume_from(self._checkpoints.inherit(checkpoint))
                self._parents_reports = self.metrics.chosen.count
        except (DamagedArchive, DamagedParent) as error:
            self._log.warn(str(error))
            return False
        return True

    def _resume_from(self, saved: MetricState) -> None:
        self._is_resumed = True
        self.metrics.continue_from(saved)

    def _prepare(self, env: dict[str, str]) -> dict[str, str]:
        space, params = self._space, self._work.trial.params
        space.create()
        space.params.write_text(json.dumps(params))
        env = env | {
            "SPOTRUN_TRIAL": self.claim.trial,
            "SPOTRUN_ATTEMPT": str(self.claim.attempt),
            "SPOTRUN_PARAMS": str(space.params),
            "SPOTRUN_OUTPUT": str(space.output),
            "SPOTRUN_CHECKPOINT": str(space.checkpoint),
            "SPOTRUN_METRICS": str(space.metrics),
            "PWD": str(space.work),
        }
        if self._work.trial.parent:
            env["SPOTRUN_PARENT"] = str(space.parent)
        write_shell_settings(space.shell, env, space.work)
        return env

    def _argv(self, env: dict[str, str]) -> list[str]:
        job, params = self._job, self._work.trial.params
        if job.resume_args and self._is_resumed:
            self._log.say(f"It resumes from its checkpoint, with {job.resume_args}")
            return resume_args.argv(job.command, job.resume_args, params, env)
        return command.argv(resume_args.without(job.command, job.resume_args), params, env)

    def _start(self, argv: list[str], env: dict[str, str]) -> None:
        self._started_at = self._ended_at = self._active_at = time.time()
        if self._around.shutdown.begun:
            self._ending.reason, self._ending.exit_status = "interrupted", None
            return
        try:
            process = self._around.runtime.start(argv, self._space, env, self._take_output)
        except OSError as error:
            self._log.say(f"Cannot start {argv[0]}: {error.strerror}.")
            return
        except Broken as broken:
            self._ending.exit_status = None
            self._diagnosis.blame_instance(broken)
            return
        # Two threads, so that a long upload of one kind does not hold up the other.
        logs_s = save_watch.POLL_S if self._job.pauses else _SYNC_S
        for sync, every_s in [(self._sync_logs, logs_s), (self._sync_checkpoint, _SYNC_S)]:
            self._syncers.append(
                threading.Thread(target=self._repeat, args=[sync, every_s, process], daemon=True)
            )
            self._syncers[-1].start()
        self.samples.start(process.pids, self._started_at)
        self._supervise(process)
        self.samples.stop()

    def take_over(self, result: SpooledResult) -> None:
        """In place of `run`, with what an earlier attempt could not upload."""
        self._space.create()
        for name, file in result.files.items():
            place = self._space.log if name == _LOG else self._checkpoints.files.place_of(name)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)
        end = self._spooled = result.end
        self._ending.left_in_order = True
        self._log.warnings = end.warnings
        self._ending.reason, self._ending.exit_status = end.reason, end.exit_status
        self._started_at, self._ended_at = end.started_at, end.ended_at

    def result(self) -> SpooledResult | None:
        """What is worth keeping, if it cannot be saved now."""
        if self._ending.reason not in GOOD_ENDS or self._may_be_cut_short():
            return None
        return SpooledResult(self._end(), self._checkpoints.files.all() | {_LOG: self._space.log})

    def save(self) -> End:
        """Uploads what the attempt left, and returns the end to record."""
        try:
            self._save_files()
        except (*STORE_ERRORS, own_machine.Expired):  # some of which are OSErrors too
            raise
        except (OSError, RecursionError) as error:  # a trial can do anything to its folders
            self._log.warn(f"Not all of its files could be collected: {error}.")
        self._log_bytes = with_retries(self._log.upload_rest)
        if self._may_be_cut_short():
            self._ending.reason = "interrupted"
        return self._end()

    def _save_files(self) -> None:
        if self._ending.left_in_order:
            self._checkpoints.drop_if_outdated()
        for syncer in self._syncers:
            syncer.join()
        self._read_last_metrics()
        # Time may be short, and the checkpoint holds the outputs too.
        is_saved = self._ending.reason == "interrupted" and self._save_checkpoint({})
        self._outputs.look(self._ending.reason)
        with_retries(self._log.upload_new)
        uploaded = self._outputs.upload_metrics(self._metric_files.with_rows())
        if not is_saved:
            # State that was cut short may be half-written, and `pull` takes the last whole one.
            was_cut_short = self._ending.reason in ("interrupted", "unresumable")
            with_state = not (was_cut_short and self._checkpoints.count)
            uploaded |= self._outputs.upload(with_state=with_state)
            self._save_checkpoint(uploaded)
        if self._checkpoints.has_leftovers:
            self._log.warn("S3 would not delete its older checkpoints. See `spotrun doctor`.")

    def _read_last_metrics(self) -> None:
        if self._ending.reason == "paused":
            self._metrics_at_pause = self._pauser.drop_later_rows()
        self.metrics.finish(self._log.warn)
        self._record_rungs()  # Its last values are for later trials to beat.
        self._pauser.judge_resume(self._ending)
        has_only_parents_values = 0 < self.metrics.chosen.count == self._parents_reports
        if self._ending.reason == "succeeded" and has_only_parents_values:
            self._log.warn(
                f"It reported no `{self._job.metric_name}` of its own, so it is ranked by its "
                "parent's. Check that it was given more to do, such as more epochs."
            )

    def _record_rungs(self) -> bool:
        """Returns whether any is new."""
        reached = self.metrics.chosen.rungs
        rungs = {at: reached[at] for at in reached if at > self._inherited_reports}
        return self._around.judge.record(self._work.trial, rungs)

    def discard(self) -> None:
        self._space.remove()

    def _may_be_cut_short(self) -> bool:
        return self._around.shutdown.may_have_ended(self._ended_at)

    def _end(self) -> End:
        spooled, metrics = self._spooled, self.metrics
        was_cut_short = self._ending.reason not in ("succeeded", *OWN_FAILURES)
        return End(
            self.claim.trial,
            self.claim.attempt,
            self.claim.rental,
            self._started_at,
            self._ended_at,
            self._ending.reason,
            self._ending.exit_status,
            spooled.metrics if spooled else metrics.latest,
            self._checkpoints.restored if self._ending.reason == "unresumable" else None,
            self.saved_at,
            self._log_bytes + self._outputs.stored_bytes,
            self._checkpoints.stored_bytes,
            spooled.reports if spooled else metrics.chosen.count,
            self._log.warnings,
            self._ending.disk_was_full,
            spooled.summary if spooled else metrics.summary,
            spooled.names_seen if spooled else metrics.names_seen,
            self._log.why_it_failed(self._job, self._ending.reason, self._ending.exit_status),
            uncollected=(spooled or self._outputs).uncollected,
            doubt=spooled.doubt if spooled else metrics.doubt,
            code_version=(spooled or self.claim).code_version,
            telemetry=spooled.telemetry if spooled else self.samples.telemetry,
            ends_at=self.progress.ends_at(self._ended_at) if was_cut_short else None,
            needs_own_gpu=self._ending.needs_own_gpu,
            pace=self._pauser.pace,
            cannot_resume=self._pauser.cannot_resume,
            saves_on_signal=self._pauser.saves_on_signal,
        )

    def _supervise(self, process: TrialProcess) -> None:
        stopped_for: EndReason | None = None
        while not stopped_for and not process.exited.wait(0.1):
            stopped_for = self._reason_to_stop()
        was_saving = False
        if stopped_for and not self.disowned:
            goes_on_later = stopped_for in ("interrupted", "paused", "unresumable")
            was_saving = not goes_on_later and self._is_saving_to_paths(process)
            time_is_up = partial(self._around.shutdown.grace_is_over, time.time())
            self._ending.left_in_order = process.ask_to_stop(time_is_up)
        process.kill()
        # Most scripts save in place, so one that a signal cut down may leave half a file.
        self._ending.left_in_order |= not stopped_for and not process.seems_killed
        self._ended_at, self._ending.exit_status = process.exited_at, process.exit_status
        self._ending.reason = stopped_for or (
            "succeeded" if self._ending.exit_status == 0 else "failed"
        )
        if self._job.pauses:
            self._pauser.conclude(self._ending)
        if was_saving and not self._ending.left_in_order:
            self._log.warn(
                "It was ended while it was saving, so a file in its `checkpoint` paths may be "
                "incomplete. `spotrun pull --checkpoints` also fetches any earlier, whole save."
            )

    def _is_saving_to_paths(self, process: TrialProcess) -> bool:
        if not self._job.checkpoint_paths:
            return False
        return self._checkpoints.files.is_state_among(process.open_for_writing())

    def _reason_to_stop(self) -> EndReason | None:
        now, timeout_s, stall_s = time.time(), self._job.timeout_s, self._job.stall_s
        if self.disowned or self._around.shutdown.begun:
            return "interrupted"
        if self.filled_disk:
            return "failed"
        if self._is_beaten or self.is_cancelled:
            return "stopped"
        if reason := self._pauser.reason_to_stop():
            return reason
        if timeout_s and now - self._started_at >= timeout_s:
            return "timeout"
        if stall_s and now - self._active_at >= stall_s:
            self._active_at = max(self._active_at, min(now, self._space.last_activity()))
            return "stalled" if now - self._active_at >= stall_s else None
        return None

    def _judge(self) -> None:
        if self._ending.reason == "stopped" and self.is_cancelled:
            self._log.say("Stopped by `spotrun cancel --trial`.")
        else:
            self._log.say_how_it_ended(self._job, self._ending.reason, self._ending.exit_status)
        self._around.disk.is_full()  # This also finds which attempt has filled it.
        self._diagnosis.judge(self.filled_disk, was_packed=self.most_on_gpu > 1)

    def _repeat(
        self, sync: Callable[[TrialProcess], None], every_s: float, process: TrialProcess
    ) -> None:
        while not process.exited.wait(every_s):
            try:
                sync(process)
            except (*STORE_ERRORS, OSError) as error:
                logging.warning("Could not sync trial %s: %s", self.claim.trial, error)
                process.exited.wait(_FIRST_CHECKPOINT_S)

    def _sync_logs(self, process: TrialProcess) -> None:
        self.metrics.poll()
        self.progress.note_reports(self.metrics.chosen.count, time.time())
        has_new_rung = self._record_rungs()
        if self._job.pauses:
            self._pauser.observe(has_new_rung, process.open_for_writing)
        elif has_new_rung:
            self._is_beaten |= self._around.judge.is_beaten(self._work.trial)
        if not self._logs_due.due:
            return
        self._log.upload_new()
        self._metric_files.upload_changed()
        self._logs_due.done()

    def _sync_checkpoint(self, process: TrialProcess) -> None:
        if not self._checkpoint_due.due:
            return
        if self._checkpoints.save_running(process.open_for_writing, self.metrics.state):
            self._checkpoint_due.done()

    def _save_checkpoint(self, uploaded: dict[Path, Location]) -> bool:
        keep_older = self._ending.reason not in (*GOOD_ENDS, "paused")
        metrics = self._metrics_at_pause or self.metrics.state
        save = partial(self._checkpoints.save_final, uploaded, metrics, keep_older)
        return self._ending.left_in_order and with_retries(save)

    def _take_output(self, chunk: bytes) -> None:
        self._active_at = time.time()
        self._log.feed(chunk)
        self.metrics.feed(chunk)
        self.progress.feed(chunk, self._active_at)
