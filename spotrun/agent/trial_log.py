"""An attempt's log: what the trial prints, and what spotrun has to say of it."""

import re
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from spotrun.agent.error_line import error_line
from spotrun.agent.redaction import Redactor
from spotrun.ledger.files import LogWriter
from spotrun.ledger.records import OWN_FAILURES, EndReason, Job
from spotrun.ledger.store import Store

_MOST_UNWRITTEN_BYTES = 2**16
_MOST_WARNINGS = 10
_TAIL_BYTES = 2**16
# As PyTorch, JAX, TensorFlow and NVIDIA's own libraries say it.
_FULL_GPU = re.compile(
    rb"CUDA[^\n]{0,40}out.of.memory|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor"
    rb"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED",
    re.IGNORECASE,
)


class TrialLog:
    def __init__(self, store: Store, key: str, file: Path, secrets: Collection[str]) -> None:
        self.warnings: list[str] = []
        self._file = file
        self._secrets = secrets
        self._writer = LogWriter(store, key, file)
        self._mask = Redactor(secrets, self._write)
        self._lock = threading.Lock()
        self._unwritten = b""  # the end of what a full disk refused
        self._tail = b""

    @property
    def shows_full_gpu(self) -> bool:
        return bool(_FULL_GPU.search(self._tail))

    def feed(self, chunk: bytes) -> None:
        with self._lock:
            self._mask.feed(chunk)

    def say(self, message: str) -> None:
        self.feed(f"\n[spotrun] {message}\n".encode(errors="replace"))

    def say_how_it_ended(self, job: Job, reason: EndReason, exit_status: int | None) -> None:
        if message := _how_it_ended(job, reason, exit_status):
            self.say(message)

    def why_it_failed(self, job: Job, reason: EndReason, exit_status: int | None) -> str | None:
        """Returns the one line that best explains a failure, or None for any other end."""
        if reason not in OWN_FAILURES:
            return None
        if reason == "failed":
            return error_line(self._tail, self._secrets)
        return _how_it_ended(job, reason, exit_status)

    def warn(self, message: str) -> None:
        """Says it once, and keeps it for the sweep's warnings."""
        if message not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(message)
            self.say(message)

    def upload_new(self) -> None:
        self._writer.upload_new()

    def upload_rest(self) -> int:
        """Returns the size of the whole log."""
        with self._lock:
            self._mask.finish()
            ending = self._unwritten
        return self._writer.upload_rest(ending)

    def _write(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        # On a full disk the pipe must still be drained, or the trial would hang.
        unwritten = self._unwritten + chunk
        with suppress(OSError), self._file.open("ab", buffering=0) as log:
            unwritten = unwritten[log.write(unwritten) :]
        self._unwritten = unwritten[-_MOST_UNWRITTEN_BYTES:]


def _how_it_ended(job: Job, reason: EndReason, exit_status: int | None) -> str | None:
    match reason:
        case "timeout":
            return f"Stopped at trial.timeout, after {job.timeout_s:g} s."
        case "stalled":
            return f"Stopped at trial.stall, after {job.stall_s:g} s with no activity."
        case "stopped":
            return f"Stopped early, as its {job.metric_name} fell behind the others'."
        case "paused":
            return "Paused at its checkpoint. It is resumed if it comes to be among the best."
        case "interrupted":
            return "Interrupted."
        case "failed":
            return f"Exited with status {exit_status}."
    return None
