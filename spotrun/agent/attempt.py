"""One attempt at one trial, from its folders to its uploads."""

import json
import logging
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from spotrun import command
from spotrun.agent.checkpoints import Checkpoints
from spotrun.agent.metrics import MetricsFile, PrintedMetric
from spotrun.agent.patience import patiently
from spotrun.agent.process import UserProcess
from spotrun.agent.shutdown import Shutdown
from spotrun.agent.workspace import Workspace, files_in
from spotrun.ledger import keys
from spotrun.ledger.files import LogWriter
from spotrun.ledger.records import Claim, End, EndReason, Job, Metrics
from spotrun.ledger.store import AWS_ERRORS, Store

_CANNOT_START = 127
_DEATH_BY_SIGNAL = range(129, 193)
_FIRST_LOG_UPLOAD_S = 2
_SLOWEST_LOG_UPLOAD_S = 30


class Attempt:
    def __init__(
        self, store: Store, job: Job, claim: Claim, space: Workspace, shutdown: Shutdown
    ) -> None:
        self.claim = claim
        self._store = store
        self._job = job
        self._space = space
        self._shutdown = shutdown
        self._log = LogWriter(store, keys.trial_log(claim.trial, claim.attempt), space.log)
        self._printed = PrintedMetric(job.metric_name, job.metric_pattern)
        self._written = MetricsFile(space.metrics, job.metric_name)
        self._checkpoints = Checkpoints(store, claim, space, job.outputs)
        self._syncer: threading.Thread | None = None
        self._started_at = self._ended_at = claim.started_at
        self._reason: EndReason = "failed"
        self._exit_status = _CANNOT_START
        self._left_in_order = False

    @property
    def metrics(self) -> Metrics:
        return self._printed.found | self._written.found

    def run(self, params: command.Params, env: dict[str, str]) -> None:
        """Returns once no process of the trial is left."""
        space = self._space
        space.create()
        space.params.write_text(json.dumps(params))
        patiently(self._checkpoints.restore)
        argv = command.argv(self._job.command, params)
        env = env | {
            "SPOTRUN_TRIAL": self.claim.trial,
            "SPOTRUN_ATTEMPT": str(self.claim.attempt),
            "SPOTRUN_PARAMS": str(space.params),
            "SPOTRUN_OUTPUT": str(space.output),
            "SPOTRUN_CHECKPOINT": str(space.checkpoint),
            "SPOTRUN_METRICS": str(space.metrics),
            "PWD": str(space.work),
        }
        self._started_at = self._ended_at = time.time()
        try:
            process = UserProcess(argv, space.work, env, self._take_output)
        except OSError as error:
            self._say(f"Cannot start {argv[0]}: {error.strerror}.")
            return
        self._syncer = threading.Thread(target=self._sync, args=[process], daemon=True)
        self._syncer.start()
        self._supervise(process)

    def save(self) -> End:
        """Uploads what the attempt left, and returns the end to record."""
        if self._syncer:
            self._syncer.join()
        self._printed.finish()
        self._written.read_again()
        patiently(self._log.upload_new)
        uploaded = self._upload_results()
        if self._left_in_order:
            keep_older = self._reason != "succeeded"
            patiently(lambda: self._checkpoints.save_final(uploaded, keep_older))
        self._space.remove()
        if self._shutdown.may_have_ended(self._ended_at):
            self._reason = "interrupted"
        return End(
            self.claim.trial,
            self.claim.attempt,
            self.claim.rental,
            self._started_at,
            self._ended_at,
            self._reason,
            self._exit_status,
            self.metrics,
        )

    def _supervise(self, process: UserProcess) -> None:
        timeout_s = self._job.timeout_s
        started = time.monotonic()
        stopped_for: EndReason | None = None
        while not stopped_for and not process.exited.wait(0.1):
            if timeout_s and time.monotonic() - started >= timeout_s:
                stopped_for = "timeout"
            elif self._shutdown.begun:
                stopped_for = "interrupted"
        in_time = not stopped_for or process.ask_to_stop(self._job.grace_s)
        process.kill()
        self._ended_at, self._exit_status = process.exited_at, process.exit_status
        self._reason = stopped_for or ("succeeded" if self._exit_status == 0 else "failed")
        # Most scripts save in place, so one that a signal cut down may leave half a file.
        self._left_in_order = in_time and self._exit_status not in _DEATH_BY_SIGNAL
        if self._reason == "timeout":
            self._say(f"Stopped at trial.timeout, after {timeout_s:g} s.")
        elif self._reason == "interrupted":
            self._say("Interrupted.")
        elif self._reason == "failed":
            self._say(f"Exited with status {self._exit_status}.")

    def _sync(self, process: UserProcess) -> None:
        """Uploads while the trial runs: its log less and less often, since each one costs."""
        log_gap = _FIRST_LOG_UPLOAD_S
        log_due = time.monotonic() + log_gap
        checkpoint_due = time.monotonic() + self._job.checkpoint_every_s
        while not process.exited.wait(0.5):
            self._written.read_new()
            try:
                if time.monotonic() >= log_due:
                    log_gap = min(log_gap * 2, _SLOWEST_LOG_UPLOAD_S)
                    log_due = time.monotonic() + log_gap
                    self._log.upload_new()
                if time.monotonic() >= checkpoint_due:
                    retry_at = time.monotonic()
                    checkpoint_due = retry_at + self._job.checkpoint_every_s
                    if not self._checkpoints.save_running(process.open_for_writing):
                        checkpoint_due = retry_at
            except (*AWS_ERRORS, OSError) as error:
                logging.warning("Could not sync trial %s: %s", self.claim.trial, error)

    def _upload_results(self) -> dict[Path, str]:
        trial, attempt, space = self.claim.trial, self.claim.attempt, self._space
        outputs = files_in(space.output)
        for name, file in space.matching(self._job.outputs).items():
            outputs[f"workdir/{name}" if name in outputs else name] = file
        destinations = {file: keys.outputs(trial, attempt) + name for name, file in outputs.items()}
        if space.metrics.is_file() and space.metrics.stat().st_size:
            destinations[space.metrics] = keys.metrics(trial, attempt)
        for file, key in destinations.items():
            patiently(partial(self._store.upload, key, file))
        return destinations

    def _take_output(self, chunk: bytes) -> None:
        self._printed.feed(chunk)
        # On a full disk the pipe must still be drained, or the trial would hang.
        with suppress(OSError), self._space.log.open("ab") as log:
            log.write(chunk)

    def _say(self, message: str) -> None:
        self._take_output(f"\n[spotrun] {message}\n".encode())
