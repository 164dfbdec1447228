"""Each attempt's own folders: a copy of the code, with links to what `setup` made."""

import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# A folder from `setup` with more entries than this, such as a data set, is linked whole.
# A smaller one, such as an empty `logs/`, is made anew, so that trials do not share it.
_LARGEST_PRIVATE_FOLDER = 200
_LONGEST_NAME_BYTES = 850  # S3 allows 1,024 for the whole key


class Code:
    """The shipped folder. Make this before `setup` runs, to tell what `setup` adds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._shipped = set(_walk(folder))

    def copy_to(self, target: Path, source: Path | None = None) -> None:
        target.mkdir()
        for entry in (source or self.folder).iterdir():
            copy = target / entry.name
            shipped = entry in self._shipped
            if entry.is_dir() and not entry.is_symlink() and (shipped or _is_small(entry)):
                self.copy_to(copy, entry)
            elif shipped:
                shutil.copy2(entry, copy, follow_symlinks=False)
            else:
                copy.symlink_to(entry)


class Workspace:
    def __init__(self, code: Code, scratch: Path, name: str) -> None:
        self._code = code
        self._own = scratch / name
        self.work = code.folder.with_name(name)  # beside the code, so `../data` is shared
        self.output = self._own / "output"
        self.checkpoint = self._own / "checkpoint"
        self.metrics = self._own / "metrics.jsonl"
        self.params = self._own / "params.json"
        self.staging = self._own / "staging"
        self.log = scratch / f"{name}.log"

    def create(self) -> None:
        self._code.copy_to(self.work)
        self.output.mkdir(parents=True)
        self.checkpoint.mkdir()
        self.metrics.touch()
        self.log.touch()

    def remove(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.rmtree(self._own, ignore_errors=True)
        self.log.unlink(missing_ok=True)

    def matching(self, patterns: list[str]) -> dict[str, Path]:
        """The files that the trial wrote in its working folder and that match a pattern."""
        found = {}
        for pattern in patterns:
            for match in self.work.glob(pattern):
                is_folder = match.is_dir() and not match.is_symlink()
                for file in _walk(match) if is_folder else [match]:
                    name = file.relative_to(self.work).as_posix()
                    with suppress(OSError):
                        if self._written_here(file, name) and _storable(file, name):
                            found[name] = file
        return found

    def _written_here(self, file: Path, name: str) -> bool:
        original = self._code.folder / name
        return not original.exists() or signature(original) != signature(file)


def files_in(folder: Path) -> dict[str, Path]:
    named = ((file.relative_to(folder).as_posix(), file) for file in _walk(folder))
    return {name: file for name, file in named if _storable(file, name)}


def signature(file: Path) -> tuple[int, int]:
    """Changes when the file does."""
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _storable(file: Path, name: str) -> bool:
    if not os.path.isfile(file):
        return False
    fits_a_key = name.isprintable() and len(name.encode()) <= _LONGEST_NAME_BYTES
    if not (storable := fits_a_key and os.access(file, os.R_OK)):
        logging.warning("Not collecting %r: it is unreadable, or S3 cannot hold its name.", name)
    return storable


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            yield Path(parent, name)


def _is_small(folder: Path) -> bool:
    return next(itertools.islice(_walk(folder), _LARGEST_PRIVATE_FOLDER, None), None) is None
