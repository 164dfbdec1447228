"""Puts data sets into the bucket as pieces that are named by their content, so each goes once."""

import hashlib
import io
import json
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spotrun import resources
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.records import Piece
from spotrun.ledger.store import Entry, Store
from spotrun.ship.archives import add_bytes

PIECE_BYTES = 2**23
_HEADER_BYTES = 1024
_PARALLEL = 8

Task = Callable[[], Piece]


@dataclass(frozen=True)
class LocalData:
    name: str
    root: Path
    sizes: dict[str, int]  # by path, relative to the root
    file: str | None = None  # its name, if the data set is one file and not the whole root

    @classmethod
    def find(cls, name: str, source: Path) -> "LocalData":
        if source.is_file():
            return cls(name, source.parent, {source.name: source.stat().st_size}, source.name)
        return cls(name, source, dict(_files(source, "", {source.resolve()})))


@dataclass(frozen=True)
class StoredData:
    name: str
    bucket: str
    objects: dict[str, Entry]  # by the path that each gets

    @classmethod
    def find(cls, name: str, bucket: Store, prefix: str) -> "StoredData":
        folder = f"{prefix.rstrip('/')}/" if prefix else ""
        objects = {each.key.removeprefix(folder): each for each in bucket.entries(folder)}
        if not objects:  # the prefix may be the key of a single object
            first = next(bucket.entries(prefix), None)
            if first and first.key == prefix:
                objects = {prefix.rpartition("/")[2]: first}
        # The S3 console marks a folder with an empty object.
        files = {path: each for path, each in objects.items() if not each.key.endswith("/")}
        return cls(name, bucket.bucket, files)

    @property
    def sizes(self) -> dict[str, int]:
        return {path: each.size for path, each in self.objects.items()}


class Uploader:
    def __init__(self, bucket: Store) -> None:
        self._bucket = bucket
        self._stored = {entry.key for entry in bucket.entries(keys.DATA)}
        self._cache_file = resources.home() / "data-keys.json"
        # Keys are cached by their files' sizes and times, so unchanged files are not read again.
        self._keys: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._keys = json.loads(self._cache_file.read_bytes())

    def upload(self, datasets: Sequence[LocalData | StoredData]) -> Iterator[Piece]:
        tasks = [task for each in datasets for task in self._tasks(each)]
        pool = ThreadPoolExecutor(_PARALLEL)
        try:
            yield from pool.map(lambda task: task(), tasks)
        except self._bucket.errors:  # some of these are OSErrors too
            raise
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        finally:
            pool.shutdown(cancel_futures=True)
            with suppress(OSError):
                self._cache_file.write_text(json.dumps(self._keys))

    def _tasks(self, data: LocalData | StoredData) -> Iterator[Task]:
        if isinstance(data, StoredData):
            yield from (partial(self._copy, data, path) for path in data.objects)
            return
        small: list[str] = []
        for path, size in sorted(data.sizes.items()):
            if size >= PIECE_BYTES:
                for offset in range(0, size, PIECE_BYTES):
                    piece = Piece(data.name, "", min(PIECE_BYTES, size - offset), path, offset)
                    read = partial(_read_piece, data.root / path, offset)
                    yield partial(self._put, piece, [data.root / path], read)
                continue
            small.append(path)
            # The names decide where an archive ends, so a new file changes only its own.
            if zlib.crc32(os.fsencode(path)) / 2**32 < (size + _HEADER_BYTES) / PIECE_BYTES:
                yield self._archive(data, small)
                small = []
        if small:
            yield self._archive(data, small)

    def _archive(self, data: LocalData, paths: list[str]) -> Task:
        def pack() -> bytes:
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w") as tar:
                for path in paths:
                    add_bytes(tar, path, (data.root / path).read_bytes())
            return packed.getvalue()

        piece = Piece(data.name, "", sum(data.sizes[path] for path in paths))
        return partial(self._put, piece, [data.root / path for path in paths], pack, paths)

    def _put(
        self, piece: Piece, files: list[Path], read: Callable[[], bytes], names: Sequence[str] = ()
    ) -> Piece:
        states = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        state = _digest(repr((files, names, piece.offset, states)).encode())
        if self._keys.get(state) not in self._stored:
            body = read()
            self._keys[state] = key = keys.DATA + _digest(body)
            if key not in self._stored:
                self._bucket.write(key, body)
        return replace(piece, key=self._keys[state])

    def _copy(self, data: StoredData, path: str) -> Piece:
        source = data.objects[path]
        key = keys.DATA + _digest(f"{source.etag} {source.size}".encode())
        if key not in self._stored:
            self._bucket.copy(key, data.bucket, source)
        return Piece(data.name, key, source.size, path)


def _files(folder: Path, prefix: str, ancestors: set[Path]) -> Iterator[tuple[str, int]]:
    """Yields each file's path and size. It follows links, common in data sets, but not loops."""
    for entry in os.scandir(folder):
        if entry.is_file():
            yield prefix + entry.name, entry.stat().st_size
        elif entry.is_dir():
            real = Path(entry.path).resolve()
            if real not in ancestors:
                yield from _files(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})


def _read_piece(file: Path, offset: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(PIECE_BYTES)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
