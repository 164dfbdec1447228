"""Each attempt's own folders: a copy of the code, with links to what `setup` made."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spotrun.agent.assignment import SHELL_FILE

# What `setup` made is mirrored folder by folder, so that trials do not write into each other's.
# A crowded folder, such as a data set's, is linked whole, as are the deepest of very many.
_CROWDED = 200
_MOST_MIRRORED = 2000
_LONGEST_NAME_BYTES = 850  # S3 allows 1,024 for the whole key
_NOT_IN_A_KEY = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Code:
    """The shipped folder. Make this before `setup` runs, to tell what `setup` adds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._shipped = set(_walk(folder))

    def copy_to(self, target: Path) -> None:
        folders, mirrored = deque([(self.folder, target)]), 0
        while folders:
            source, copy = folders.popleft()
            entries = sorted(source.iterdir())
            if source != self.folder and source not in self._shipped:
                if _is_shared(source, entries) or mirrored + len(entries) > _MOST_MIRRORED:
                    copy.symlink_to(source)
                    continue
                mirrored += len(entries)
            copy.mkdir()
            for entry in entries:
                if entry.is_dir() and not entry.is_symlink() and os.access(entry, os.R_OK):
                    folders.append((entry, copy / entry.name))
                elif entry in self._shipped:
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
                else:
                    (copy / entry.name).symlink_to(entry)


class Workspace:
    def __init__(self, code: Code, scratch: Path, name: str) -> None:
        self._code = code
        self._own = scratch / name
        self.work = code.folder.with_name(name)  # beside the code, so `../data` is shared
        # Frameworks write these folders' paths into checkpoints, so all attempts get the same.
        self._of_trial = scratch / name.rpartition("-")[0]
        self._saved = self._own
        self.metrics = self._own / "metrics.jsonl"
        self.params = self._own / "params.json"
        self.shell = self._own / SHELL_FILE
        self.staging = self._own / "staging"
        self.log = scratch / f"{name}.log"

    @property
    def output(self) -> Path:
        return self._saved / "output"

    @property
    def checkpoint(self) -> Path:
        return self._saved / "checkpoint"

    def create(self) -> None:
        self._code.copy_to(self.work)
        self._own.mkdir(parents=True)
        with suppress(FileExistsError):  # an earlier attempt is still here
            self._of_trial.mkdir()
            self._saved = self._of_trial
        self.output.mkdir()
        self.checkpoint.mkdir()
        self.metrics.touch()
        self.log.touch()

    def remove(self) -> None:
        for folder in (self._saved, self.work, self._own):
            shutil.rmtree(folder, ignore_errors=True)
        self._saved = self._own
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

    def left_behind(self) -> list[str]:
        """What is in the output and checkpoint folders and cannot be stored."""
        kept = {self.checkpoint / name for name in links_in(self.checkpoint)}
        kept |= {*files_in(self.output).values(), *files_in(self.checkpoint).values()}
        return [
            str(each.relative_to(self._saved))
            for each in [*_walk(self.output), *_walk(self.checkpoint)]
            if each not in kept and (each.is_symlink() or not each.is_dir())
        ]

    def last_activity(self) -> float:
        """When the trial last wrote to any of its folders."""
        return max(map(last_change_in, [self.metrics, self.work, self.output, self.checkpoint]))

    def _written_here(self, file: Path, name: str) -> bool:
        original = self._code.folder / name
        return not original.exists() or signature(original) != signature(file)


def files_in(folder: Path) -> dict[str, Path]:
    named = ((file.relative_to(folder).as_posix(), file) for file in _walk(folder))
    return {name: file for name, file in named if _storable(file, name)}


def links_in(folder: Path) -> dict[str, str]:
    """The links that stay inside a folder, such as `latest`, with the names that they lead to."""
    top = Path(os.path.realpath(folder))
    targets = {each: Path(os.path.realpath(each)) for each in _walk(folder) if each.is_symlink()}
    return {
        link.relative_to(folder).as_posix(): target.relative_to(top).as_posix()
        for link, target in targets.items()
        if top in target.parents
    }


def last_change_in(place: Path) -> float:
    """Counts folders too, which is how a deletion or a rename shows."""
    times = [0.0]
    for path in [place, *_walk(place)]:
        with suppress(OSError):
            times.append(path.lstat().st_mtime)
    return max(times)


def signature(file: Path) -> tuple[int, int]:
    """Changes when the file does."""
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _storable(file: Path, name: str) -> bool:
    fits_a_key = not _NOT_IN_A_KEY.search(name) and len(name.encode()) <= _LONGEST_NAME_BYTES
    return fits_a_key and os.path.isfile(file) and os.access(file, os.R_OK)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            yield Path(parent, name)


def _is_shared(folder: Path, entries: list[Path]) -> bool:
    return len(entries) > _CROWDED or folder.name == ".git" or folder / "pyvenv.cfg" in entries
