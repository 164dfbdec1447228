"""The `Store` that keeps a ledger in a folder, which may be on a cluster's shared file system.

A writer prepares its file in a folder of its own, and renames that folder to the key's lock. That
fails while the lock holds another writer's file. Renaming the file into place then publishes it
and frees the lock in one step. Anyone may break a lock by deleting the file in it, since its
writer then has nothing to publish. So a killed or frozen writer blocks nobody, and no `flock` is
needed, which some clusters lack.
"""

from __future__ import annotations

import errno
import hashlib
import io
import os
import random
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from spotrun.ledger.records import dump
from spotrun.ledger.request_counter import RequestCounter
from spotrun.ledger.store import Entry

_STAGING = ".staging"
_BLOCK_BYTES = 8 * 2**20
_CONFLICT_TRIES = 40
_BREAK_LOCK_AFTER_S = 0.5
_FOLDER_MARK, _FILE_MARK = "%d", "%f"


class FolderError(Exception):
    """The ledger's folder cannot be read or written. It is not an OSError, as a trial's are."""


class MissingObject(FolderError):
    """There is no such object to download or copy."""


class FolderStore:
    """A `Store` whose objects are files. Its `bucket` is the folder's path."""

    errors: tuple[type[Exception], ...] = (FolderError,)
    region = "local"

    def __init__(
        self, folder: str | Path, prefix: str = "", request_counter: RequestCounter | None = None
    ) -> None:
        self._root = Path(folder)
        self.bucket = str(folder)
        self.prefix = prefix
        self.request_counter = request_counter or RequestCounter()

    def under(self, prefix: str) -> FolderStore:
        return FolderStore(self._root, self.prefix + prefix, self.request_counter)

    def now(self) -> float:
        return time.time()

    def read(self, key: str) -> bytes | None:
        found = self.read_entry(key)
        return found[1] if found else None

    def read_entry(self, key: str) -> tuple[Entry, bytes] | None:
        with self._as_folder_errors():
            if not (stream := self._open(key)):
                return None
            with stream:
                return _entry(key, os.fstat(stream.fileno())), stream.read()

    def write(self, key: str, body: bytes) -> None:
        self._put(key, io.BytesIO(body))

    def create(self, key: str, record: object) -> bytes:
        body = dump(record)
        while (winner := self.read(key)) is None:
            if self._put_if_still(key, None, body):
                return body
        return winner

    def swap(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        for tries in range(_CONFLICT_TRIES):
            old = self.read(key)
            new = change(old)
            if new is None or self._put_if_still(key, old, new):
                return
            time.sleep(random.uniform(0, 0.005 * tries))
        raise FolderError(f"Other processes keep changing {self.url(key)}.")

    def entries(self, prefix: str, after: str = "") -> Iterator[Entry]:
        whole = self.prefix + prefix
        top = whole[: whole.rfind("/") + 1]
        with self._as_folder_errors():
            found = [
                _entry(key.removeprefix(self.prefix), status)
                for key, status in _files_in(self._path(top).parent, top, whole)
            ]
        yield from sorted((each for each in found if each.key > after), key=lambda e: e.key)

    def upload(self, key: str, file: Path, on_progress: Callable[[], None] = lambda: None) -> None:
        with file.open("rb") as source:
            self._put(key, source, on_progress)

    def copy(self, key: str, bucket: str, source: Entry) -> None:
        with FolderStore(bucket)._open_existing(source.key) as stream:
            if _entry(source.key, os.fstat(stream.fileno())).etag != source.etag:
                raise FolderError(f"{bucket}/{source.key} has changed.")
            self._put(key, stream)

    def download(self, key: str, file: Path) -> None:
        with self._open_existing(key) as source:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)  # It may be a link to a file that must stay as it is.
            with file.open("wb") as target:
                shutil.copyfileobj(source, target, _BLOCK_BYTES)

    def delete(self, keys: list[str]) -> None:
        with self._as_folder_errors():
            for key in keys:
                path = self._path(self.prefix + key)
                path.unlink(missing_ok=True)
                with suppress(OSError):  # A folder stays unless it is empty.
                    for folder in path.relative_to(self._root).parents[:-1]:
                        (self._root / folder).rmdir()

    def url(self, key: str = "") -> str:
        return f"{self.bucket}/{self.prefix}{key}"

    def abandoned_writes(self, older_than_s: float) -> list[Path]:
        """Lists the folders of writers that were killed before they published their files."""
        found = []
        for folder in (self._root / _STAGING).glob("*"):
            with suppress(FileNotFoundError):
                written_at = max(each.stat().st_mtime for each in [folder, *folder.iterdir()])
                if written_at < time.time() - older_than_s:
                    found.append(folder)
        return found

    def _path(self, whole_key: str) -> Path:
        *folders, name = whole_key.split("/")
        return self._root.joinpath(*map(_folder_name, folders), _file_name(name))

    def _open(self, key: str) -> IO[bytes] | None:
        path = self._path(self.prefix + key)
        try:
            # Opening the folder makes an NFS client drop what it remembers of the names in it.
            os.close(os.open(path.parent, os.O_RDONLY))
            return path.open("rb")
        except FileNotFoundError:
            return None

    def _open_existing(self, key: str) -> IO[bytes]:
        with self._as_folder_errors():
            if stream := self._open(key):
                return stream
        raise MissingObject(f"{self.url(key)} is missing.")

    def _put_if_still(self, key: str, old: bytes | None, new: bytes) -> bool:
        return self._put(key, io.BytesIO(new), may_publish=lambda: self.read(key) == old)

    def _put(
        self,
        key: str,
        source: IO[bytes],
        on_progress: Callable[[], None] = lambda: None,
        may_publish: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Publishes the content, unless `may_publish` refuses while the key is locked."""
        name = secrets.token_hex(16)
        own = self._root / _STAGING / name
        lock = own.with_name(hashlib.sha256((self.prefix + key).encode()).hexdigest())
        while True:
            try:
                self._stage(own / name, source, on_progress)
                with self._as_folder_errors():
                    _take_lock(own, lock)
                    if not may_publish():
                        return False
                    if _publish(lock / name, self._path(self.prefix + key)):
                        return True
            finally:
                for folder in (own, lock):
                    with suppress(OSError):
                        (folder / name).unlink(missing_ok=True)
                        folder.rmdir()
            source.seek(0)

    def _stage(self, file: Path, source: IO[bytes], on_progress: Callable[[], None]) -> None:
        with self._as_folder_errors():
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            file.parent.mkdir(parents=True)
            target = file.open("wb")
        try:
            # Reading is outside the conversion, as a fault of the source is not the store's.
            while block := source.read(_BLOCK_BYTES):
                with self._as_folder_errors():
                    target.write(block)
                if len(block) == _BLOCK_BYTES:
                    on_progress()
            with self._as_folder_errors():
                target.flush()
                os.fsync(target.fileno())  # or a power cut could publish an empty file
                # The file system's own time is too coarse for an ETag, and may be a server's.
                os.utime(file, ns=(time.time_ns(), time.time_ns()))
        finally:
            with suppress(OSError):
                target.close()

    @contextmanager
    def _as_folder_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:  # Trying again would not help.
                raise
            raise FolderError(f"Cannot use {self.bucket}: {error.strerror}.") from error


def _take_lock(own: Path, lock: Path) -> None:
    waiting_since = time.monotonic()
    while True:
        try:
            own.rename(lock)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        if time.monotonic() > waiting_since + _BREAK_LOCK_AFTER_S:
            with suppress(FileNotFoundError):
                for file in lock.iterdir():
                    file.unlink()
            waiting_since = time.monotonic()
        else:
            time.sleep(0.001)


def _publish(staged: Path, path: Path) -> bool:
    """Returns False if the lock was broken, or if a deletion has just removed the folder."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(path)
    except FileNotFoundError:
        return False
    return True


def _entry(key: str, status: os.stat_result) -> Entry:
    etag = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"
    return Entry(key, etag, status.st_mtime, status.st_size)


def _files_in(folder: Path, above: str, wanted: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the keys that start with `wanted`. `above` is the start that `folder` stands for."""
    unvisited = [(str(folder), above)]
    while unvisited:
        path, above = unvisited.pop()
        with suppress(FileNotFoundError), os.scandir(path) as listing:
            for each in listing:
                name = each.name[:-2] if _is_marked(each.name) else each.name
                if not (above + name).startswith(wanted):
                    continue
                if each.is_dir():
                    if each.name == _folder_name(name):
                        unvisited.append((each.path, f"{above}{name}/"))
                elif each.name == _file_name(name):
                    with suppress(FileNotFoundError):
                        yield above + name, each.stat()


# Both `a` and `a/b` can be keys, so a file and a folder never get the same name. Usually only a
# file's has a dot. The others get a mark, which also makes `..` and the empty name harmless.


def _folder_name(name: str) -> str:
    is_usual = name and "." not in name and not _is_marked(name)
    return name if is_usual else name + _FOLDER_MARK


def _file_name(name: str) -> str:
    is_usual = "." in name and name not in (".", "..", _STAGING) and not _is_marked(name)
    return name if is_usual else name + _FILE_MARK


def _is_marked(name: str) -> bool:
    return name.endswith((_FOLDER_MARK, _FILE_MARK))
