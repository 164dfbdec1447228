"""The files beside the records: logs in chunks, and the names of stored files."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from spotrun.ledger import keys
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import Checkpoint, Claim, End
from spotrun.ledger.store import Store

_CHUNK_BYTES = 8 * 2**20
_TAIL_BYTES = 2**16


class LogWriter:
    """Uploads a growing file in chunks, since an S3 object cannot be appended to."""

    def __init__(self, store: Store, log: str, file: Path) -> None:
        self._store = store
        self._log = log
        self._file = file
        self._offset = 0
        self._unsent = b""

    def upload_new(self) -> None:
        size = self._file.stat().st_size  # read once, so the loop ends however fast the log grows
        with self._file.open("rb") as stream:
            while self._offset < size:
                stream.seek(self._offset)
                # A write that seemed to fail may have been read, so resend the same bytes.
                self._unsent = self._unsent or stream.read(_CHUNK_BYTES)
                if not self._unsent:
                    return
                self._store.write(keys.log_chunk(self._log, self._offset), self._unsent)
                self._offset += len(self._unsent)
                self._unsent = b""

    def upload_rest(self, ending: bytes) -> int:
        """Finishes the log and returns its size. `ending` is output that the file did not take."""
        if self._file.is_file():
            self.upload_new()
        if ending:
            self._store.write(keys.log_chunk(self._log, self._offset), ending)
        return self._offset + len(ending)


class LogReader:
    def __init__(self, store: Store, log: str) -> None:
        self._store = store
        self._log = log
        self._last_key = ""
        self._unread = b""  # the end of the chunk at `_last_key`

    def skip_to_last(self, lines: int) -> int:
        """Passes over all but the last lines, and returns how many of them the log lacks."""
        is_at_end = True
        for entry in reversed(list(self._store.entries(self._log))):
            chunk = (self._store.read(entry.key) or b"") if lines else b""
            text = chunk.removesuffix(b"\n") if is_at_end else chunk
            earlier, *last = text.rsplit(b"\n", lines)
            if len(last) == lines:
                self._last_key, self._unread = entry.key, chunk[len(earlier) + 1 :]
                return 0
            lines -= len(last)
            is_at_end = is_at_end and not chunk
        return lines if is_at_end else lines - 1  # No line feed comes before the first line.

    def read_new(self) -> Iterator[bytes]:
        if unread := self._unread:
            self._unread = b""
            yield unread
        for entry in self._store.entries(self._log, after=self._last_key):
            yield self._store.read(entry.key) or b""
            self._last_key = entry.key


def log_tail(store: Store, log: str, lines: int) -> str:
    last_chunks = list(store.entries(log))[-2:]
    ending = b"".join((store.read(entry.key) or b"")[-_TAIL_BYTES:] for entry in last_chunks)
    text = ending[-_TAIL_BYTES:].decode(errors="replace")
    return "\n".join(line[-300:] for line in text.splitlines()[-lines:])


def published_checkpoints(store: Store, trial: str) -> dict[str, Checkpoint | None]:
    """Returns a trial's checkpoints by key, oldest first. None stands for a damaged one."""
    found: dict[str, Checkpoint | None] = {}
    for entry in store.entries(keys.checkpoints(trial)):
        body = store.read(entry.key)
        if body is None:
            continue  # a newer one has just replaced it
        try:
            found[entry.key] = load(Checkpoint, body)
        except Damaged:
            found[entry.key] = None
    return found


def bad_checkpoints(attempts: list[Claim | End]) -> set[str]:
    return {
        each.bad_checkpoint for each in attempts if isinstance(each, End) and each.bad_checkpoint
    }


def make_link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


def inside(folder: Path, name: str) -> Path:
    """Turns a stored name into a path that cannot leave `folder`.

    Trials can write to the bucket, so names are not trusted.
    """
    parts = PurePosixPath(name.replace("\\", "/") if folder.drive else name).parts
    return folder.joinpath(*(part for part in parts if part.strip("/") not in ("", "..")))
