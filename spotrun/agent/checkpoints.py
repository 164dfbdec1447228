"""Saves an attempt's checkpoint, with its outputs and metrics, and restores it for the next."""

import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from spotrun.agent.checkpoint_files import CheckpointFiles, Signature
from spotrun.agent.disk import has_room
from spotrun.agent.uploads import OVER_BUDGET, Uploader
from spotrun.agent.workspace import Workspace, signature
from spotrun.ledger import keys
from spotrun.ledger.archives import DamagedArchive, Location, download_files, locations_in
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.files import make_link, published_checkpoints
from spotrun.ledger.records import Checkpoint, Claim, OutputRule, dump
from spotrun.metrics.readings import MetricState

_Files = dict[str, tuple[Path, Signature]]

_SETTLE_S = 1.0
_SHORTEST_SETTLE_S = 0.03
_LOOKS_A_HALVING = 10
_KEPT = 2
_ROW_BYTES = 2**20
_FILES_OF_ROWS = (".jsonl", ".csv", ".tsv")


class _Outdated(Exception):
    """Cuts short a periodic save that the final one is about to replace."""


class Checkpoints:
    def __init__(
        self,
        uploader: Uploader,
        claim: Claim,
        space: Workspace,
        rules: list[OutputRule],
        warn: Callable[[str], None],
    ) -> None:
        self._uploader = uploader
        self._store = uploader.store
        self._warn = warn
        self._claim = claim
        self._space = space
        self.files = CheckpointFiles(space, rules)
        self._serial = 0
        self._known: dict[str, Checkpoint] = {}  # every manifest in S3, by key
        self._good: list[str] = []  # those to resume from, oldest first
        self._saved: dict[str, tuple[Location, Signature]] = {}  # by name, with its state then
        self._leftovers: set[str] = set()  # earlier attempts' files, perhaps of no checkpoint
        self._sizes: dict[str, int] = {}  # of the files in S3, by key
        self._member_counts: Counter[str] = Counter()  # the most files seen in each of those
        self._restless_looks = 0
        self._being_saved: dict[str, Signature] = {}
        self._outdated = False
        self.room_factor = 1  # how many times a copy's size must be free
        self.has_leftovers = False  # older checkpoints that S3 would not delete
        self.restored: str | None = None
        self.saved_at: float | None = None  # when the last one of this attempt was written

    @property
    def got_no_further(self) -> bool:
        """Whether the attempt restored a checkpoint, and has not changed it."""
        return self._good[-1:] == [self.restored] and not self._has_changed()

    @property
    def count(self) -> int:
        """How many checkpoints there are to resume from."""
        return len(self._good)

    @property
    def newest_bytes(self) -> int:
        return sum(size for _, (_, size) in list(self._saved.values()))

    @property
    def stored_bytes(self) -> int:
        own = {key for good in self._good for key in self._own_keys(self._known[good])}
        return sum(self._sizes[key] for key in own)

    def restore(self, bad: set[str], *, starts_over: bool = False) -> MetricState | None:
        """Restores the newest checkpoint that is not `bad`, if there is one."""
        if self._claim.attempt == 1:
            return None
        store, trial = self._store, self._claim.trial
        published = published_checkpoints(store, trial)
        self._known = {key: each for key, each in published.items() if each}
        for key in published.keys() - self._known.keys():
            self._warn(f"{store.url(key)} is damaged, so that checkpoint was passed over.")
        self._sizes = {each.key: each.size for each in store.entries(keys.checkpoint_files(trial))}
        self._leftovers = stored = set(self._sizes)
        self._good = [
            key
            for key, each in self._known.items()
            if key not in bad and not starts_over and self._own_keys(each) <= stored
        ]
        while self._good:
            newest = self._known[self._good[-1]]
            try:
                self._download(newest)
            except DamagedArchive as error:
                self._warn(f"{error} That checkpoint was passed over.")
                self._good.pop()
                continue
            self.restored = self._good[-1]
            return _metric_state(newest)
        return None

    def inherit(self, checkpoint: Checkpoint) -> MetricState:
        """Restores the checkpoint of the trial's parent."""
        self._download(checkpoint)
        self._saved = {}  # The trial's own checkpoints must not depend on the parent's files.
        return _metric_state(checkpoint)

    def _download(self, checkpoint: Checkpoint) -> None:
        locations = locations_in(checkpoint)
        places = {name: self.files.place_of(name) for name in locations}
        for file in places.values():
            if file.is_symlink():  # to something of `setup`'s, which trials share
                file.unlink()
        try:
            download_files(self._store, {places[name]: locations[name] for name in places})
        except DamagedArchive:
            for file in places.values():  # half of a checkpoint is of no use
                file.unlink(missing_ok=True)
            self._space.metrics.touch()
            raise
        self._saved = {name: (locations[name], signature(places[name])) for name in places}
        for name, target in checkpoint.links.items():
            make_link(self.files.place_of(name), self.files.place_of(target))

    def save_running(self, open_for_writing: Callable[[], set[Path]], metrics: MetricState) -> bool:
        """Saves a changed checkpoint. False if it is being written, so try again soon."""
        try:
            before = self._being_saved = self.files.state_signatures()
            if not before or not self._has_changed():
                return True
            being_written = open_for_writing()
            if not self._has_settled(being_written):
                return False
            files = self.files.all()
            reusable = self._reusable({name: signature(file) for name, file in files.items()})
            size = sum(file.stat().st_size for name, file in files.items() if name not in reusable)
            if not has_room(self._space.staging.parent, size * self.room_factor):
                self._warn(
                    "The disk had no room for a copy of its checkpoint, so that was not saved "
                    "while it ran. Raise `fleet.disk`."
                )
                return True
            staged = self._stage(files, reusable, being_written)
            if before != self.files.state_signatures() or not before.keys() <= staged.keys():
                return False
            if self._publish(staged, reusable, metrics, _KEPT):
                self._note_save(before)
            self._restless_looks = 0
            return True
        except (FileNotFoundError, _Outdated):
            return False
        finally:
            shutil.rmtree(self._space.staging, ignore_errors=True)

    def save_final(
        self, uploaded: dict[Path, Location], metrics: MetricState, keep_older: bool
    ) -> bool:
        """Saves the checkpoint, if an attempt left one. `uploaded` are files that are in S3."""
        self._outdated = False
        if not (signatures := self.files.state_signatures()):
            return False
        is_new = self._has_changed()
        files = {name: (file, signature(file)) for name, file in self.files.all().items()}
        stored = self._reusable({name: seen for name, (_, seen) in files.items()})
        for name, (file, _) in files.items():
            # With a new key, the same state would push out the checkpoint before it.
            keeps_its_key = keep_older and name in stored and self.files.is_state(name)
            if file in uploaded and not keeps_its_key:
                stored[name] = uploaded[file]
        is_saved = self._publish(files, stored, metrics, _KEPT if keep_older else 1)
        if is_saved and is_new:
            self._note_save(signatures)
        return is_saved

    def drop_if_outdated(self) -> None:
        self._outdated = self._being_saved != self.files.state_signatures()

    def _note_save(self, signatures: dict[str, Signature]) -> None:
        self.saved_at = max(written_ns for written_ns, _ in signatures.values()) / 1e9

    def _give_up_if_outdated(self) -> None:
        if self._outdated:
            raise _Outdated

    def _has_changed(self) -> bool:
        is_state = self.files.is_state
        saved = {name: seen for name, (_, seen) in self._saved.items() if is_state(name)}
        return self.files.state_signatures() != saved

    def _has_settled(self, being_written: set[Path]) -> bool:
        """A script that saves every moment is never still for long, so less will do for it."""
        if self.files.is_state_among(being_written):
            self._restless_looks = max(0, self._restless_looks - _LOOKS_A_HALVING // 2)
            return False
        enough_s = max(
            _SHORTEST_SETTLE_S, _SETTLE_S / 2 ** (self._restless_looks // _LOOKS_A_HALVING)
        )
        self._restless_looks += enough_s > _SHORTEST_SETTLE_S
        return abs(time.time() - self.files.state_changed_at()) >= enough_s

    def _reusable(self, signatures: dict[str, Signature]) -> dict[str, Location]:
        """The unchanged files. An archive is packed anew once most of it is out of date."""
        unchanged = {
            name: location
            for name, (location, seen) in self._saved.items()
            if signatures.get(name) == seen
        }
        in_use = Counter(location.key for location in unchanged.values())
        self._member_counts |= Counter(location.key for location, _ in self._saved.values())
        return {
            name: location
            for name, location in unchanged.items()
            if 2 * in_use[location.key] >= self._member_counts[location.key]
        }

    def _stage(
        self, files: dict[str, Path], stored: dict[str, Location], being_written: set[Path]
    ) -> _Files:
        """Copies changed files aside, since an upload may outlast the trial's next write.

        An output that is being written keeps its last whole copy, which is added to `stored`.
        """
        staged = {}
        for name, file in files.items():
            copy = self._space.staging / name
            if name not in stored and (seen := self._copy_if_whole(name, file, being_written)):
                staged[name] = (copy, seen)
            elif name in stored or (name in self._saved and not self.files.is_state(name)):
                stored[name], seen = self._saved[name]
                staged[name] = (copy, seen)
        return staged

    def _copy_if_whole(self, name: str, file: Path, being_written: set[Path]) -> Signature | None:
        copy, any_cut_will_do = self._space.staging / name, self.files.is_log(name)
        if being_written and file.resolve() in being_written and not any_cut_will_do:
            return None
        seen = signature(file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        if name.endswith(_FILES_OF_ROWS) and any_cut_will_do:
            _cut_to_whole_lines(copy)
        return seen if any_cut_will_do or signature(file) == seen else None

    def _upload(self, files: dict[str, Path]) -> dict[str, Location]:
        """The checkpoint's own files are packed apart, so that a new output changes no key."""
        prefix = keys.files_of_save(self._claim.trial, self._claim.attempt, self._serial)
        own = {name: file for name, file in files.items() if self.files.is_state(name)}
        others = {name: file for name, file in files.items() if name not in own}
        locations: dict[str, Location] = {}
        for kind, group in [("checkpoint", own), ("output", others)]:
            try:
                uploaded = self._uploader.upload(
                    group, prefix, f"{prefix}{kind}-", self._give_up_if_outdated
                )
            except (_Outdated, *STORE_ERRORS):
                self._leftovers.update(each.key for each in self._store.entries(prefix))
                raise
            self._leftovers.update(uploaded.sizes)
            self._sizes |= uploaded.sizes
            locations |= uploaded.locations
        return locations

    def _publish(
        self, files: _Files, stored: dict[str, Location], metrics: MetricState, kept: int
    ) -> bool:
        """`stored` are those of the files that are in S3. False if the budget is too small."""
        self._serial += 1
        trial, attempt = self._claim.trial, self._claim.attempt
        links = self.files.links()
        new = {name: file for name, (file, _) in files.items() if name not in stored}
        locations = stored | self._upload(new)
        if unpaid := files.keys() - locations.keys():
            if any(map(self.files.is_state, unpaid)):
                self._warn(f"A checkpoint was not saved. {OVER_BUDGET}")
                return False
            self._warn(f"A checkpoint was saved without some of the outputs. {OVER_BUDGET}")
            files = {name: each for name, each in files.items() if name not in unpaid}
        saved = {name: (locations[name], seen) for name, (_, seen) in files.items()}
        checkpoint = Checkpoint(
            {name: locations[name].key for name in files},
            links,
            metrics.latest,
            metrics.count,
            metrics.standing,
            {name: member for name in files if (member := locations[name].member)},
            metrics.summary,
        )
        manifest = keys.checkpoint(trial, attempt, self._serial)
        self._known[manifest] = checkpoint
        # The manifest goes last, so a checkpoint that can be found is whole.
        self._store.write(manifest, dump(checkpoint))
        self._saved = saved
        # One with only newer outputs is nothing to fall back from.
        state = self._state(checkpoint)
        older = [key for key in self._good if self._state(self._known[key]) != state]
        self._good = [*older, manifest][-kept:]
        try:
            self._delete_unneeded()
        except STORE_ERRORS as error:  # the checkpoint stands all the same
            logging.warning("Could not delete the old checkpoints of %s: %s", trial, error)
            self.has_leftovers = True
        else:
            self.has_leftovers = False
        return True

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

    def _state(self, checkpoint: Checkpoint) -> dict[str, str]:
        return {name: key for name, key in checkpoint.files.items() if self.files.is_state(name)}

    def _own_keys(self, checkpoint: Checkpoint) -> set[str]:
        """Its files, but for those that are an attempt's outputs."""
        own = keys.checkpoint_files(self._claim.trial)
        return {key for key in checkpoint.files.values() if key.startswith(own)}


def _metric_state(checkpoint: Checkpoint) -> MetricState:
    return MetricState(
        checkpoint.printed, checkpoint.reports, checkpoint.standing, checkpoint.summary
    )


def _cut_to_whole_lines(file: Path) -> None:
    with file.open("r+b") as stream:
        start = stream.seek(max(0, stream.seek(0, os.SEEK_END) - _ROW_BYTES))
        stream.truncate(start + stream.read().rfind(b"\n") + 1)
