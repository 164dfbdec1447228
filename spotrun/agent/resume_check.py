"""Tells whether a script that was given its checkpoint back goes on from it."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from spotrun.ledger.records import Metrics
from spotrun.ledger.values import as_number

_MOST_FILES = 64
_EPOCH = "epoch"  # Not `step`, which some loggers count from 0 in every process.


class ResumeCheck:
    """Make it once the files are restored, and before the script starts."""

    def __init__(self, state: Collection[Path], restored: Metrics) -> None:
        self._epoch = as_number(restored.get(_EPOCH))
        self.went_forward = False  # its `epoch` shows that it resumed
        self._is_unread = False
        # They are held open, as the script may put new files in their place.
        self._held: list[int] = []
        try:
            files = [each for each in state if each.stat().st_size]
            for file in files if len(files) <= _MOST_FILES else []:
                self._held.append(os.open(file, os.O_RDONLY))
            if not all(map(_mark_unread, self._held)):
                self.close()
        except OSError:
            self.close()
        self._written_ns = self._times_of_writing()

    def look(self) -> None:
        """Call it often. Once the script overwrites a file, the agent itself will read that."""
        if self._held and self._times_of_writing() != self._written_ns:
            self._conclude()

    def fault(self, latest: Metrics) -> str | None:
        """Call it once, at the first new report. Returns what shows that the script began anew."""
        self._conclude()
        epoch = as_number(latest.get(_EPOCH))
        self.went_forward = epoch is not None and self._epoch is not None and epoch > self._epoch
        if epoch is not None and self._epoch is not None and epoch < self._epoch:
            return f"It went back from epoch {self._epoch:g} to {epoch:g} when it was resumed"
        return "It did not read its checkpoint when it was resumed" if self._is_unread else None

    def close(self) -> None:
        while self._held:
            with suppress(OSError):
                os.close(self._held.pop())

    def _conclude(self) -> None:
        self._is_unread |= bool(self._held) and not any(map(_is_read, self._held))
        self.close()

    def _times_of_writing(self) -> list[int]:
        return [os.fstat(each).st_mtime_ns for each in self._held]


def _mark_unread(descriptor: int) -> bool:
    """Sets the time of last access to 0. Returns whether this file system would show a read."""
    times = 0, os.fstat(descriptor).st_mtime_ns
    os.utime(descriptor, ns=times)
    os.pread(descriptor, 1, 0)
    shows_reads = _is_read(descriptor)
    os.utime(descriptor, ns=times)
    return shows_reads


def _is_read(descriptor: int) -> bool:
    return os.fstat(descriptor).st_atime_ns != 0
