"""Each attempt's own folders: a copy of the code, with links to what `setup` made."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from spotrun.agent.assignment import SHELL_FILE
from spotrun.agent.checkpoint_paths import CheckpointPaths
from spotrun.ledger import keys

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
        self._shipped = {Path(entry) for _, entry in walk(folder)}

    def copy_to(self, target: Path, checkpoint: CheckpointPaths) -> None:
        withheld = checkpoint.withheld(self._shipped_files_in(checkpoint))
        self._mirror(target, checkpoint, withheld)
        for folder in sorted(checkpoint.run_folders(withheld), reverse=True):  # inner ones first
            with suppress(OSError):  # It stays unless it is empty.
                (target / folder).rmdir()

    def _shipped_files_in(self, checkpoint: CheckpointPaths) -> Iterator[str]:
        """Also those that a link leads to, as when `out` is a link to `runs/old`."""
        top = os.path.realpath(self.folder)
        for name, file in _under_paths(self.folder, checkpoint).items():
            real = self.folder / os.path.relpath(os.path.realpath(file), top)
            if (file in self._shipped or real in self._shipped) and not os.path.isdir(file):
                yield name

    def _mirror(self, target: Path, checkpoint: CheckpointPaths, withheld: set[str]) -> None:
        folders, mirrored = deque([(self.folder, target)]), 0
        while folders:
            source, copy = folders.popleft()
            entries = sorted(source.iterdir())
            is_private = source == self.folder or self._touches(source, checkpoint)
            if not is_private and source not in self._shipped:
                if _is_shared(source, entries) or mirrored + len(entries) > _MOST_MIRRORED:
                    copy.symlink_to(source)
                    continue
                mirrored += len(entries)
            copy.mkdir()
            for entry in entries:
                # A link on the way to a checkpoint would make the trials share it.
                may_enter = not entry.is_symlink() or checkpoint.lead_through(self._name(entry))
                if entry.is_dir() and may_enter and os.access(entry, os.R_OK):
                    folders.append((entry, copy / entry.name))
                elif self._touches(entry, checkpoint):
                    self._copy_into_checkpoint(entry, copy / entry.name, withheld)
                elif entry in self._shipped:
                    shutil.copy2(entry, copy / entry.name, follow_symlinks=False)
                else:
                    (copy / entry.name).symlink_to(entry)

    def _copy_into_checkpoint(self, entry: Path, copy: Path, withheld: set[str]) -> None:
        """The trial may write to the copy, so even a file that `setup` made is not linked."""
        if self._name(entry) in withheld:
            return
        if os.path.isfile(entry):
            shutil.copy2(entry, copy)
        elif os.path.exists(entry):
            copy.symlink_to(entry)

    def _touches(self, entry: Path, checkpoint: CheckpointPaths) -> bool:
        if not checkpoint.paths:
            return False
        name = self._name(entry)
        return checkpoint.hold(name) or checkpoint.lead_through(name)

    def _name(self, entry: Path) -> str:
        return entry.relative_to(self.folder).as_posix()


class Workspace:
    def __init__(
        self, code: Code, scratch: Path, name: str, checkpoint_paths: Sequence[str] = ()
    ) -> None:
        self.checkpoint_paths = CheckpointPaths(checkpoint_paths)
        self._code = code
        self._own = scratch / name
        self.work = code.folder.with_name(name)  # beside the code, so `../data` is shared
        # Frameworks write these folders' paths into checkpoints, so all attempts get the same.
        self._of_trial = scratch / name.rpartition("-")[0]
        self._saved = self._own
        self.metrics = self._own / "metrics.jsonl"
        self.params = self._own / "params.json"
        self.parent = self._own / "parent"
        self.shell = self._own / SHELL_FILE
        self.staging = self._own / "staging"
        self.log = scratch / f"{name}.log"

    @property
    def output(self) -> Path:
        return self._saved / "output"

    @property
    def checkpoint(self) -> Path:
        return self._saved / "checkpoint"

    def rows_of(self, source: str) -> Path:
        return self._own / keys.rows_file(source)

    def original(self, file: Path) -> Path | None:
        if not file.is_relative_to(self.work):
            return None
        original = self._code.folder / file.relative_to(self.work)
        return original if os.path.isfile(original) else None

    def create(self) -> None:
        self._code.copy_to(self.work, self.checkpoint_paths)
        self._own.mkdir(parents=True)
        with suppress(FileExistsError):  # an earlier attempt is still here
            self._of_trial.mkdir()
            self._saved = self._of_trial
        self.output.mkdir()
        self.checkpoint.mkdir()
        self.metrics.touch()
        self.log.touch()

    def empty(self) -> None:
        for folder in (self.work, self.output, self.checkpoint):
            remove_tree(folder)
            folder.mkdir(exist_ok=True)

    def remove(self) -> None:
        for folder in (self._saved, self.work, self._own):
            remove_tree(folder)
        self._saved = self._own
        with suppress(OSError):
            self.log.unlink()

    def disk_bytes(self) -> int:
        total = 0
        for place in {self._saved, self.work, self._own}:
            for _, entry in walk(place):
                with suppress(OSError):
                    total += 512 * entry.stat(follow_symlinks=False).st_blocks
        with suppress(OSError):
            total += self.log.stat().st_size
        return total

    def all_in_checkpoint_paths(self) -> dict[str, Path]:
        return _under_paths(self.work, self.checkpoint_paths)

    def files_in_checkpoint_paths(self) -> dict[str, Path]:
        """Those that the trial wrote, without the links among them."""
        links = self.links_in_checkpoint_paths()
        return {
            name: file
            for name, file in self.all_in_checkpoint_paths().items()
            if name not in links and storable(file, name) and self.has_written(name)
        }

    def links_in_checkpoint_paths(self) -> dict[str, str]:
        return {
            f"{top}/{name}": f"{top}/{target}"
            for top, place in self.checkpoint_paths.places_in(self.work).items()
            for name, target in links_in(place).items()
        }

    def left_behind(self) -> list[str]:
        """What cannot be stored of the output folder, the checkpoint folder and the metrics."""
        left = _unstorable(self.output, self.output.name)
        links = {f"{self.checkpoint.name}/{name}" for name in links_in(self.checkpoint)}
        left += sorted(set(_unstorable(self.checkpoint, self.checkpoint.name)) - links)
        if os.path.lexists(self.metrics) and not storable(self.metrics, ""):
            left.append(self.metrics.name)
        return left

    def last_activity(self) -> float:
        """When the trial last wrote to any of its folders."""
        return max(map(last_change_in, [self.metrics, self.work, self.output, self.checkpoint]))

    def has_written(self, name: str) -> bool:
        """Whether something in the working folder differs from what it started with."""
        original, file = self._code.folder / name, self.work / name
        if not os.path.lexists(original):
            return True
        return os.path.isfile(file) and not _is_same(original, file)


def _under_paths(folder: Path, checkpoint: CheckpointPaths) -> dict[str, Path]:
    """What the paths name in `folder`, and all that is inside that."""
    found = {}
    for top, place in checkpoint.places_in(folder).items():
        found[top] = place
        found |= {f"{top}/{name}": Path(entry) for name, entry in walk(place)}
    return found


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:  # a trial can nest folders deeper than Python can follow
        subprocess.run(["rm", "-rf", "--", folder])


def files_in(folder: Path) -> dict[str, Path]:
    """A trial may have put a file in the folder's place, which then counts as being in it."""
    if storable(folder, folder.name):
        return {folder.name: folder}
    return {name: Path(entry) for name, entry in walk(folder) if storable(entry, name)}


def links_in(folder: Path) -> dict[str, str]:
    """The links that stay inside a folder, such as `latest`, with the names that they lead to."""
    top = Path(os.path.realpath(folder))
    targets = {name: Path(os.path.realpath(e)) for name, e in walk(folder) if e.is_symlink()}
    return {
        name: target.relative_to(top).as_posix()
        for name, target in targets.items()
        if top in target.parents
    }


def last_change_in(place: Path) -> float:
    """Counts folders too, which is how a deletion or a rename shows."""
    times = [0.0]
    for path in [str(place), *(entry.path for _, entry in walk(place))]:
        with suppress(OSError):
            times.append(os.lstat(path).st_mtime)
    return max(times)


def signature(file: Path) -> tuple[int, int]:
    """Changes when the file does."""
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _is_same(original: Path, file: Path) -> bool:
    try:
        return signature(original) == signature(file)
    except OSError:
        return False


def storable(file: os.PathLike[str], name: str) -> bool:
    fits_a_key = not _NOT_IN_A_KEY.search(name) and len(name.encode()) <= _LONGEST_NAME_BYTES
    return fits_a_key and os.path.isfile(file) and os.access(file, os.R_OK)


def _unstorable(place: Path, name: str) -> list[str]:
    """Of a file or of all that a folder holds, with `name` for its own."""
    if not can_list(place):
        return [name] if os.path.lexists(place) and not storable(place, name) else []
    return [
        f"{name}/{inner}"
        for inner, entry in walk(place)
        if not storable(entry, inner)
        and not (entry.is_dir(follow_symlinks=False) and can_list(entry.path))
    ]


def can_list(folder: str | Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)


def walk(
    folder: Path, skip: Callable[["os.DirEntry[str]"], bool] = lambda _: False
) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Everything in it, with its name relative to it. os.walk fails on very deep folders."""
    unvisited = [("", str(folder))]
    while unvisited:
        prefix, path = unvisited.pop()
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=False) and not skip(entry):
                    unvisited.append((f"{prefix}{entry.name}/", entry.path))


def _is_shared(folder: Path, entries: list[Path]) -> bool:
    return len(entries) > _CROWDED or folder.name == ".git" or folder / "pyvenv.cfg" in entries
