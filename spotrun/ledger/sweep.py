"""One sweep's ledger: reading it incrementally, and the writes that settle races."""

import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from spotrun.errors import CloudError
from spotrun.ledger import keys, recovery
from spotrun.ledger.history import History, lost_end
from spotrun.ledger.journal import SEGMENT_EVENTS
from spotrun.ledger.parsing import Damaged, load, parse
from spotrun.ledger.records import (
    FORMAT,
    Claim,
    Code,
    Control,
    Correction,
    End,
    EndPhase,
    Learned,
    Manifest,
    Piece,
    Revision,
    Segment,
    Stop,
    TrialDefinition,
    dump,
    parse_event,
)
from spotrun.ledger.store import Entry, Store

_PARALLEL_READS = 8
_T = TypeVar("_T")


class Ledger:
    """Reads a sweep's records into `history`, and makes the writes that can race.

    A damaged record is noted in `history.damaged`, and the rest is read without it.
    """

    def __init__(self, bucket: Store, sweep: str) -> None:
        self.bucket = bucket
        self.store = bucket.under(keys.sweep_prefix(sweep))
        self.history = History([], retries=0)
        self.manifest = self._read_manifest(sweep)
        self.revisions: list[Revision] = []
        self.history.retries = self.manifest.job.retries
        self.history.first = self.manifest.first
        self.history.is_open_ended = self.manifest.job.is_open_ended
        self.history.job = self.manifest.job
        self._etags: dict[str, str] = {}
        self._full_segments: set[str] = set()
        self._control_lock = threading.Lock()
        self._has_read_control = False
        self._read_batches([1])
        self.read_control()

    @property
    def settings(self) -> Manifest | Revision:
        """The latest job, spec and budget."""
        stored = self.revisions[-1] if self.revisions else self.manifest
        correction = self.history.correction
        if not correction:
            return stored
        spec = stored.spec | {"metric": correction.metric}
        return replace(stored, job=correction.applied_to(stored.job), spec=spec)

    @property
    def code_versions(self) -> list[Code]:
        """Every version of the code, oldest first."""
        return [self.manifest.code, *(each.code for each in self.revisions if each.code)]

    @property
    def shipped_bytes(self) -> int:
        """The size of what is stored for all the trials: their code and their parents' files."""
        return sum(each.size for each in self.code_versions) + self.manifest.parents_bytes

    @property
    def mean_parent_bytes(self) -> int:
        parents = {trial.parent for trial in self.history.trials}
        return self.manifest.parents_bytes // max(1, len(parents))

    def require_whole(self) -> None:
        """Raises CloudError if any of the records that say what to run is damaged."""
        needed = keys.MANIFEST, keys.PIECES, keys.QUEUE, keys.REVISIONS, keys.CORRECTIONS
        for key in sorted(self.history.damaged):
            if key.startswith(needed):
                raise self.damage_error(key)

    def damage_error(self, key: str) -> CloudError:
        return CloudError(
            f"{self.store.url(key)} is damaged, so the sweep cannot go on. Put a good copy back, "
            "or submit it again."
        )

    def recover_trials(self) -> None:
        """Adds what is known of a damaged batch's trials. They are for showing, not running."""
        if self.history.may_lack_trials:
            self.history.add(recovery.recover_trials(self.store))
            self.history.add(
                [TrialDefinition(each, {}) for each in self.history.attempted_trials()]
            )

    def read_journals(self) -> None:
        """Catches up with the journals, which lag the claims by about a second."""
        segments = list(self.store.entries(keys.JOURNALS))
        changed = [each for each in segments if self._etags.get(each.key) != each.etag]
        for entry, body in zip(changed, self._read_all([e.key for e in changed]), strict=True):
            self._apply_segment(entry, body)
        for entry in segments:
            self.history.heard_at[keys.journal_writer(entry.key)] = entry.modified_at

    def follow_journals(self, writers: Sequence[str]) -> None:
        """Catches up with these journals only. It avoids a listing, which costs twelve reads."""
        lock = threading.Lock()

        def follow(writer: str) -> None:
            for number in itertools.count(1):
                key = keys.journal_segment(writer, number)
                if key in self._full_segments:
                    continue
                found = self.store.read_entry(key)
                if not found:
                    return
                entry, body = found
                with lock:
                    if self._etags.get(key) != entry.etag:
                        self._apply_segment(entry, body)
                    self.history.heard_at[writer] = entry.modified_at
                if key not in self._full_segments and key not in self.history.damaged:
                    return

        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            list(pool.map(follow, writers))

    def read_claims(self) -> list[Claim | End]:
        """Catches up with the claims and ends that no journal has shown yet, and returns them."""
        unread: dict[tuple[str, int], Entry] = {}
        for entry in self.store.entries(keys.CLAIMS):
            if (found := keys.claimed_attempt(entry.key)) is None:
                continue
            trial, number, is_end = found
            known = self.history.attempt(trial, number)
            if known is None or (is_end and isinstance(known, Claim)):
                unread[trial, number] = entry  # an end is listed after its claim
        attempts: list[Claim | End] = []
        bodies = self._read_all([entry.key for entry in unread.values()])
        for ((trial, number), entry), body in zip(unread.items(), bodies, strict=True):
            stand_in = Claim(trial, number, "", entry.modified_at)
            if entry.key == keys.end(trial, number):
                attempts.append(self._load(End, entry.key, body) or self._lost_end(stand_in))
            else:
                attempts.append(self._load(Claim, entry.key, body) or stand_in)
        self.history.apply(attempts)
        return attempts

    def read_pieces(self) -> list[Piece]:
        """Returns the pieces of the sweep's data sets."""
        pieces = self._load(list[Piece], keys.PIECES, self.store.read(keys.PIECES))
        self.require_whole()
        return pieces or []

    def read_learned(self) -> list[Learned]:
        """Returns the results that `learn_from` gave the search."""
        if not self.manifest.spec.get("learn_from"):
            return []
        return self._load(list[Learned], keys.LEARNED, self.store.read(keys.LEARNED)) or []

    def read_control(self) -> Control:
        return self.change_control(lambda control: control)

    def change_control(self, change: Callable[[Control], Control]) -> Control:
        """Applies `change` to the newest control record, and returns the resulting record."""
        control = self.history.control

        def swap(body: bytes | None) -> bytes | None:
            nonlocal control
            stored, old = self._load_control(body)
            control = change(old)
            # The stored fields are kept, as a later release may have added some.
            return None if control == old else dump(stored | asdict(control))

        with self._control_lock:
            known = self.history.control
            self.store.swap(keys.CONTROL, swap)
            self._read_revisions(
                [each for each in control.revisions if each not in known.revisions]
            )
            if control.correction and control.correction != known.correction:
                key = keys.correction(control.correction)
                if correction := self._load(Correction, key, self.store.read(key)):
                    self.history.correct(correction)
            self._read_batches(range(known.batches + 1, control.batches + 1))
            self.history.control = control
            self._has_read_control = True
            return control

    def request_stop(self, stop: Stop) -> None:
        """Tells the sweep to stop. An earlier stop is kept, unless this one is a cancellation."""
        overrules = stop.state == "cancelled"
        self.change_control(lambda old: replace(old, stop=stop if overrules else old.stop or stop))

    def release(self, rental: str) -> None:
        """Tells the rental's agent to save its trials and leave."""
        self.change_control(lambda old: replace(old, released=sorted({*old.released, rental})))

    def cancel_trials(self, trials: Collection[str]) -> None:
        self.change_control(lambda old: replace(old, cancelled=sorted({*old.cancelled, *trials})))

    def mark_target_reached(self) -> None:
        self.change_control(lambda old: replace(old, target_reached=True))

    def begin_end_phase(self, phase: EndPhase) -> None:
        """The first choice stands, and none is made for a sweep that has been resumed since."""
        revisions = self.history.control.revisions

        def begin(old: Control) -> Control:
            is_open = not old.end_phase and old.revisions == revisions
            return replace(old, end_phase=phase) if is_open else old

        self.change_control(begin)

    def claim(self, claim: Claim) -> Claim:
        """Tries to take an attempt, and returns the claim that holds it."""
        key = keys.claim(claim.trial, claim.attempt)
        return self._load(Claim, key, self.store.create(key, claim)) or replace(claim, rental="")

    def end(self, end: End) -> End:
        """Tries to end an attempt, and returns the end that was stored first."""
        key = keys.end(end.trial, end.attempt)
        return self._load(End, key, self.store.create(key, end)) or end

    def _read_manifest(self, sweep: str) -> Manifest:
        found = self.store.read_entry(keys.MANIFEST)
        if not found:
            raise CloudError(
                f"{sweep} is missing from {self.store.url()}. If you deleted it, delete its entry "
                f"under {self.bucket.url(keys.INDEX)} too."
            )
        entry, body = found
        version = self._load(_Version, keys.MANIFEST, body)
        if version and version.format > FORMAT:
            raise CloudError(
                f"{sweep} was written by spotrun {version.spotrun_version}, in a newer format. "
                "Upgrade spotrun to read it."
            )
        manifest = self._load(Manifest, keys.MANIFEST, body)
        return manifest or recovery.recover_manifest(self.store, sweep, entry)

    def _read_batches(self, numbers: Sequence[int]) -> None:
        wanted = [keys.batch(number) for number in numbers]
        for key, body in zip(wanted, self._read_all(wanted), strict=True):
            self.history.add(self._load(list[TrialDefinition], key, body) or [])

    def _read_revisions(self, names: Sequence[str]) -> None:
        wanted = [keys.revision(name) for name in names]
        for key, body in zip(wanted, self._read_all(wanted), strict=True):
            if revision := self._load(Revision, key, body):
                self.revisions.append(revision)
                self.history.revise(revision)

    def _load_control(self, body: bytes | None) -> tuple[dict[str, Any], Control]:
        """Returns the stored fields and the control record that they make.

        The last record read stands in for a damaged one, which the next change then overwrites.
        """
        if body is None:
            return {}, self.history.control
        with suppress(Damaged):
            stored = load(dict[str, Any], body)
            if "scheduler" in stored:  # every field has a default, so any object would parse
                control = parse(Control, stored)
                self.history.damaged.discard(keys.CONTROL)
                return stored, control
        self.history.damaged.add(keys.CONTROL)
        if self._has_read_control:
            return {}, self.history.control
        return {}, recovery.recover_control(self.store)

    def _apply_segment(self, entry: Entry, body: bytes | None) -> None:
        writer = keys.journal_writer(entry.key)
        self._etags[entry.key] = entry.etag
        try:
            segment = load(Segment, body)
            events = [parse_event(each) for each in segment.events]
        except Damaged:
            self.history.damaged.add(entry.key)
            return
        self.history.damaged.discard(entry.key)  # a live writer rewrites its last segment
        self.history.apply(filter(None, events))
        self.history.progress[writer] = segment.progress
        self.history.saved_at[writer] = segment.saved_at
        self.history.summaries[writer] = segment.summaries
        self.history.running[writer] = segment.running
        if segment.usage and not self.manifest.is_local:  # A folder charges for no request.
            self.history.usage[writer] = segment.usage
        if len(events) >= SEGMENT_EVENTS:
            self._full_segments.add(entry.key)

    def _lost_end(self, stand_in: Claim) -> End:
        """Replaces a damaged end. `stand_in` has the time at which that end was written."""
        claim = self.history.attempt(stand_in.trial, stand_in.attempt) or stand_in
        return lost_end(claim, max(claim.started_at, stand_in.started_at))

    def _load(self, kind: type[_T], key: str, body: bytes | None) -> _T | None:
        try:
            return load(kind, body)
        except Damaged:
            self.history.damaged.add(key)
            return None

    def _read_all(self, wanted: list[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(self.store.read, wanted))


@dataclass(frozen=True)
class _Version:
    """The part of a manifest that every format has."""

    format: int
    spotrun_version: str
