"""Saves an attempt's checkpoint, with its outputs and metrics, and restores it for the next."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from spotrun.agent.judging import Reports
from spotrun.agent.workspace import Workspace, files_in, last_change_in, links_in, signature
from spotrun.ledger import keys
from spotrun.ledger.files import inside, make_link, published_checkpoints
from spotrun.ledger.records import Checkpoint, Claim, Metrics, dump
from spotrun.ledger.store import Store

_Signature = tuple[int, int]
_Files = dict[str, tuple[Path, _Signature]]

_SETTLE_S = 1.0
_SHORTEST_SETTLE_S = 0.03
_LOOKS_A_HALVING = 10
_KEPT = 2
_ROW_BYTES = 2**20


class Checkpoints:
    def __init__(
        self, store: Store, claim: Claim, space: Workspace, patterns: list[str], reports: Reports
    ) -> None:
        self._store = store
        self._claim = claim
        self._space = space
        self._patterns = patterns
        self._reports = reports  # of the printed metric
        self._serial = 0
        self._known: dict[str, Checkpoint] = {}  # every manifest in S3, by key
        self._good: list[str] = []  # those to resume from, oldest first
        self._saved: dict[str, tuple[str, _Signature]] = {}  # by name: its key, and its state then
        self._leftovers: set[str] = set()  # earlier attempts' files, perhaps of no checkpoint
        self._sizes: dict[str, int] = {}  # of the files in S3, by key
        self._restless_looks = 0
        self._being_saved: dict[str, _Signature] = {}
        self._outdated = False
        self.restored: str | None = None
        self.saved_at: float | None = None  # when the last one of this attempt was written

    @property
    def can_fall_back(self) -> bool:
        """Whether the attempt got no further than what it restored, and an older one exists."""
        return len(self._good) > 1 and self._good[-1] == self.restored and not self._has_changed()

    @property
    def newest_bytes(self) -> int:
        return sum(size for _, (_, size) in list(self._saved.values()))

    @property
    def stored_bytes(self) -> int:
        own = {key for good in self._good for key in self._own_keys(self._known[good])}
        return sum(self._sizes[key] for key in own)

    def restore(self, bad: set[str]) -> Metrics:
        """Restores the newest checkpoint that is not `bad`, and returns its printed metric."""
        if self._claim.attempt == 1:
            return {}
        store, trial = self._store, self._claim.trial
        self._known = published_checkpoints(store, trial)
        self._sizes = {each.key: each.size for each in store.entries(keys.checkpoint_files(trial))}
        self._leftovers = stored = set(self._sizes)
        self._good = [
            key
            for key, each in self._known.items()
            if key not in bad and self._own_keys(each) <= stored
        ]
        if not self._good:
            return {}
        newest = self._known[self._good[-1]]
        for name, key in newest.files.items():
            file = self.place_of(name)
            if file.is_symlink():  # to something of `setup`'s, which trials share
                file.unlink()
            store.download(key, file)
            self._saved[name] = (key, signature(file))
        for name, target in newest.links.items():
            make_link(self.place_of(name), self.place_of(target))
        self.restored = self._good[-1]
        self._reports.count, self._reports.standing = newest.reports, newest.standing
        return newest.printed

    def save_running(self, open_for_writing: Callable[[], set[Path]], printed: Metrics) -> bool:
        """Saves a changed checkpoint. False if it is being written, so try again soon."""
        try:
            before = self._being_saved = self._checkpoint_signatures()
            if not before or not self._has_changed():
                return True
            being_written = open_for_writing()
            if not self._has_settled(being_written):
                return False
            staged = self._stage(being_written)
            if before != self._checkpoint_signatures() or not before.keys() <= staged.keys():
                return False
            self._publish(staged, {}, printed, _KEPT)
            self._note_save(before)
            self._restless_looks = 0
            return True
        except FileNotFoundError:
            return False
        finally:
            shutil.rmtree(self._space.staging, ignore_errors=True)

    def save_final(self, uploaded: dict[Path, str], printed: Metrics, keep_older: bool) -> bool:
        """Saves the checkpoint, if an attempt left one. `uploaded` has the keys of files in S3."""
        self._outdated = False
        if not (signatures := self._checkpoint_signatures()):
            return False
        is_new = self._has_changed()
        files = {name: (file, signature(file)) for name, file in self.files().items()}
        self._publish(files, uploaded, printed, _KEPT if keep_older else 1)
        self._note_save(signatures, is_new)
        return True

    def drop_if_outdated(self) -> None:
        """Cuts short a periodic save that the final one is about to replace."""
        self._outdated = self._being_saved != self._checkpoint_signatures()

    def _note_save(self, signatures: dict[str, _Signature], is_new: bool = True) -> None:
        if is_new and not self._outdated:
            self.saved_at = max(written_ns for written_ns, _ in signatures.values()) / 1e9

    def place_of(self, name: str) -> Path:
        space = self._space
        places = {"checkpoint": space.checkpoint, "output": space.output, "work": space.work}
        place, _, rest = name.partition("/")
        return inside(places[place], rest) if rest else space.metrics

    def files(self) -> dict[str, Path]:
        space = self._space
        places = {"output": files_in(space.output), "work": space.matching(self._patterns)}
        files = {
            f"{place}/{name}": file for place in places for name, file in places[place].items()
        }
        metrics = {"metrics.jsonl": space.metrics} if space.metrics.is_file() else {}
        return self._checkpoint_files() | files | metrics

    def _checkpoint_files(self) -> dict[str, Path]:
        files, links = files_in(self._space.checkpoint), links_in(self._space.checkpoint)
        return {f"checkpoint/{name}": file for name, file in files.items() if name not in links}

    def _checkpoint_signatures(self) -> dict[str, _Signature]:
        return {name: signature(file) for name, file in self._checkpoint_files().items()}

    def _has_changed(self) -> bool:
        saved = {name: seen for name, (_, seen) in self._saved.items() if _is_checkpoint(name)}
        return self._checkpoint_signatures() != saved

    def _has_settled(self, being_written: set[Path]) -> bool:
        """A script that saves every moment is never still for long, so less will do for it."""
        folder = self._space.checkpoint
        if any(folder.resolve() in file.parents for file in being_written):
            self._restless_looks = max(0, self._restless_looks - _LOOKS_A_HALVING // 2)
            return False
        enough_s = max(
            _SHORTEST_SETTLE_S, _SETTLE_S / 2 ** (self._restless_looks // _LOOKS_A_HALVING)
        )
        self._restless_looks += enough_s > _SHORTEST_SETTLE_S
        return abs(time.time() - last_change_in(folder)) >= enough_s

    def _is_saved(self, name: str, seen: _Signature) -> bool:
        return name in self._saved and self._saved[name][1] == seen

    def _stage(self, being_written: set[Path]) -> _Files:
        """Copies changed files aside, since an upload may outlast the trial's next write."""
        staged = {}
        for name, file in self.files().items():
            seen, copy = signature(file), self._space.staging / name
            # Metrics are whole lines however the file is cut, and scripts keep it open.
            any_cut_will_do = file == self._space.metrics
            whole = any_cut_will_do or file.resolve() not in being_written
            if whole and not self._is_saved(name, seen):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                if any_cut_will_do:
                    _cut_to_whole_lines(copy)
                whole = any_cut_will_do or signature(file) == seen
            if whole:
                staged[name] = (copy, seen)
            elif name in self._saved and not _is_checkpoint(name):
                staged[name] = (copy, self._saved[name][1])  # an output keeps its last whole copy
        return staged

    def _publish(
        self, files: _Files, uploaded: dict[Path, str], printed: Metrics, kept: int
    ) -> None:
        self._serial += 1
        trial, attempt = self._claim.trial, self._claim.attempt
        links = links_in(self._space.checkpoint)
        reports = self._reports.count, self._reports.standing
        saved = {}
        for name, (file, seen) in files.items():
            if self._outdated:
                return
            if file in uploaded:
                key = uploaded[file]
            elif self._is_saved(name, seen):
                key = self._saved[name][0]
            else:
                key = keys.checkpoint_file(trial, attempt, self._serial, name)
                self._leftovers.add(key)
                self._sizes[key] = seen[1]
                self._store.upload(key, file)
            saved[name] = (key, seen)
        checkpoint = Checkpoint(
            {name: key for name, (key, _) in saved.items()},
            {f"checkpoint/{name}": f"checkpoint/{target}" for name, target in links.items()},
            printed,
            *reports,
        )
        manifest = keys.checkpoint(trial, attempt, self._serial)
        self._known[manifest] = checkpoint
        # The manifest goes last, so a checkpoint that can be found is whole.
        self._store.write(manifest, dump(checkpoint))
        self._saved = saved
        # One with only newer outputs is nothing to fall back from.
        older = [key for key in self._good if _state(self._known[key]) != _state(checkpoint)]
        self._good = [*older, manifest][-kept:]
        self._delete_unneeded()

    def _delete_unneeded(self) -> None:
        dropped = [key for key in self._known if key not in self._good]
        needed = {key for good in self._good for key in self._known[good].files.values()}
        self._leftovers.update(*(self._own_keys(self._known[key]) for key in dropped))
        if not dropped and self._leftovers <= needed:
            return
        # If this attempt was given up for lost, the next one may be using these files.
        if self._store.read(keys.end(self._claim.trial, self._claim.attempt)):
            return
        self._store.delete(dropped)
        self._store.delete(sorted(self._leftovers - needed))
        self._known, self._leftovers = {key: self._known[key] for key in self._good}, set()

    def _own_keys(self, checkpoint: Checkpoint) -> set[str]:
        """Its files, but for those that are an attempt's outputs."""
        own = keys.checkpoint_files(self._claim.trial)
        return {key for key in checkpoint.files.values() if key.startswith(own)}


def _is_checkpoint(name: str) -> bool:
    return name.startswith("checkpoint/")


def _state(checkpoint: Checkpoint) -> dict[str, str]:
    return {name: key for name, key in checkpoint.files.items() if _is_checkpoint(name)}


def _cut_to_whole_lines(file: Path) -> None:
    with file.open("r+b") as stream:
        start = stream.seek(max(0, stream.seek(0, os.SEEK_END) - _ROW_BYTES))
        stream.truncate(start + stream.read().rfind(b"\n") + 1)
