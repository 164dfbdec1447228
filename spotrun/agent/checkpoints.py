"""Saves an attempt's checkpoint, with its outputs and metrics, and restores it for the next."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from spotrun.agent.workspace import Workspace, files_in, signature
from spotrun.ledger import keys
from spotrun.ledger.files import inside, newest_checkpoint
from spotrun.ledger.records import Checkpoint, Claim, dump
from spotrun.ledger.store import Store

_SETTLE_S = 1.0
_KEPT = 2


class Checkpoints:
    def __init__(self, store: Store, claim: Claim, space: Workspace, patterns: list[str]) -> None:
        self._store = store
        self._claim = claim
        self._space = space
        self._patterns = patterns
        self._serial = 0
        self._published: list[tuple[str, Checkpoint]] = []
        self._saved: dict[str, tuple[str, tuple[int, int]]] = {}  # name: key and signature

    def restore(self) -> None:
        newest = self._claim.attempt > 1 and newest_checkpoint(self._store, self._claim.trial)
        if not newest:
            return
        space = self._space
        places = {
            "checkpoint": space.checkpoint,
            "output": space.output,
            "work": space.work,
            "metrics.jsonl": space.metrics,
        }
        for name, key in newest[1].files.items():
            place, _, rest = name.partition("/")
            file = inside(places[place], rest)
            self._store.download(key, file)
            self._saved[name] = (key, signature(file))
        self._published = [newest]

    def save_running(self, open_for_writing: Callable[[], set[Path]]) -> bool:
        """Saves a changed checkpoint. False if it is being written, so try again soon."""
        try:
            before = self._checkpoint_signatures()
            if not before or before == self._saved_checkpoint_signatures():
                return True
            if time.time() - max(mtime for mtime, _ in before.values()) / 1e9 < _SETTLE_S:
                return False
            staged = self._stage(open_for_writing())
            if before != self._checkpoint_signatures() or not before.keys() <= staged.keys():
                return False
            self._publish(staged, {})
            return True
        except FileNotFoundError:
            return False
        finally:
            shutil.rmtree(self._space.staging, ignore_errors=True)

    def save_final(self, uploaded: dict[Path, str], keep_older: bool) -> None:
        """Saves what an attempt left. `uploaded` gives the keys of files already in S3."""
        if self._checkpoint_signatures():
            files = {name: (file, signature(file)) for name, file in self._files().items()}
            self._publish(files, uploaded, _KEPT if keep_older else 1)

    def _files(self) -> dict[str, Path]:
        space = self._space
        places = {
            "checkpoint": files_in(space.checkpoint),
            "output": files_in(space.output),
            "work": space.matching(self._patterns),
        }
        files = {
            f"{place}/{name}": file for place in places for name, file in places[place].items()
        }
        return files | ({"metrics.jsonl": space.metrics} if space.metrics.is_file() else {})

    def _checkpoint_signatures(self) -> dict[str, tuple[int, int]]:
        files = files_in(self._space.checkpoint)
        return {f"checkpoint/{name}": signature(file) for name, file in files.items()}

    def _saved_checkpoint_signatures(self) -> dict[str, tuple[int, int]]:
        return {name: seen for name, (_, seen) in self._saved.items() if _is_checkpoint(name)}

    def _is_saved(self, name: str, seen: tuple[int, int]) -> bool:
        return name in self._saved and self._saved[name][1] == seen

    def _stage(self, being_written: set[Path]) -> dict[str, tuple[Path, tuple[int, int]]]:
        """Copies changed files aside, since an upload may outlast the trial's next write."""
        staged = {}
        for name, file in self._files().items():
            seen, copy = signature(file), self._space.staging / name
            # Metrics are whole lines however the file is cut, and scripts keep it open.
            any_cut_will_do = file == self._space.metrics
            whole = any_cut_will_do or file.resolve() not in being_written
            if whole and not self._is_saved(name, seen):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                if any_cut_will_do:
                    copy.write_bytes(b"".join(copy.read_bytes().rpartition(b"\n")[:2]))
                whole = any_cut_will_do or signature(file) == seen
            if whole:
                staged[name] = (copy, seen)
            elif name in self._saved and not _is_checkpoint(name):
                staged[name] = (copy, self._saved[name][1])  # an output keeps its last whole copy
        return staged

    def _publish(
        self,
        files: dict[str, tuple[Path, tuple[int, int]]],
        uploaded: dict[Path, str],
        kept: int = _KEPT,
    ) -> None:
        self._serial += 1
        trial, attempt = self._claim.trial, self._claim.attempt
        saved = {}
        for name, (file, seen) in files.items():
            if file in uploaded:
                key = uploaded[file]
            elif self._is_saved(name, seen):
                key = self._saved[name][0]
            else:
                key = keys.checkpoint_file(trial, attempt, self._serial, name)
                self._store.upload(key, file)
            saved[name] = (key, seen)
        # The manifest goes last, so a checkpoint that can be found is whole.
        checkpoint = Checkpoint({name: key for name, (key, _) in saved.items()})
        manifest = keys.checkpoint(trial, attempt, self._serial)
        self._store.write(manifest, dump(checkpoint))
        self._saved = saved
        self._published.append((manifest, checkpoint))
        self._forget_all_but(kept)

    def _forget_all_but(self, kept: int) -> None:
        dropped, self._published = self._published[:-kept], self._published[-kept:]
        needed = {key for _, each in self._published for key in each.files.values()}
        unneeded = {key for _, each in dropped for key in each.files.values()} - needed
        own = keys.checkpoint_files(self._claim.trial)  # and not an earlier attempt's outputs
        self._store.delete([manifest for manifest, _ in dropped])
        self._store.delete([key for key in unneeded if key.startswith(own)])


def _is_checkpoint(name: str) -> bool:
    return name.startswith("checkpoint/")
