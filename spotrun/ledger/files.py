"""The files beside the records: logs in chunks, and the names of stored files."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from spotrun.ledger import keys
from spotrun.ledger.records import Checkpoint, parse
from spotrun.ledger.store import Store

_CHUNK_BYTES = 8 * 2**20


class LogWriter:
    """Uploads a growing file, since an S3 object cannot be appended to."""

    def __init__(self, store: Store, log: str, file: Path) -> None:
        self._store = store
        self._log = log
        self._file = file
        self._offset = 0

    def upload_new(self) -> None:
        size = self._file.stat().st_size  # a fixed goal, however fast the log grows
        with self._file.open("rb") as stream:
            stream.seek(self._offset)
            while self._offset < size and (chunk := stream.read(_CHUNK_BYTES)):
                self._store.write(keys.log_chunk(self._log, self._offset), chunk)
                self._offset += len(chunk)


class LogReader:
    def __init__(self, store: Store, log: str) -> None:
        self._store = store
        self._log = log
        self._last_key = ""

    def read_new(self) -> Iterator[bytes]:
        for entry in self._store.entries(self._log, after=self._last_key):
            yield self._store.read(entry.key) or b""
            self._last_key = entry.key


def log_tail(store: Store, log: str, lines: int) -> str:
    last_chunks = list(store.entries(log))[-2:]
    text = b"".join(store.read(entry.key) or b"" for entry in last_chunks).decode(errors="replace")
    return "\n".join(line[-300:] for line in text.splitlines()[-lines:])


def newest_checkpoint(store: Store, trial: str) -> tuple[str, Checkpoint] | None:
    published = [entry.key for entry in store.entries(keys.checkpoints(trial))]
    body = store.read_json(published[-1]) if published else None
    return (published[-1], parse(Checkpoint, body)) if body else None


def inside(folder: Path, name: str) -> Path:
    """Where a stored name belongs. Trials can write to the bucket, so names are not trusted."""
    parts = PurePosixPath(name.replace("\\", "/") if folder.drive else name).parts
    return folder.joinpath(*(part for part in parts if part.strip("/") not in ("", "..")))
