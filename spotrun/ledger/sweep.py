"""One sweep's ledger: reading it incrementally, and the writes that settle races."""

import itertools
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.history import History
from spotrun.ledger.journal import SEGMENT_EVENTS
from spotrun.ledger.records import (
    FORMAT,
    Claim,
    Control,
    End,
    Manifest,
    Revision,
    Stop,
    TrialDefinition,
    parse,
    parse_event,
)
from spotrun.ledger.store import Entry, Store
from spotrun.ledger.usage import Usage

_PARALLEL_READS = 8


class Ledger:
    def __init__(self, bucket: Store, sweep: str) -> None:
        self.bucket = bucket
        self.store = bucket.under(keys.sweep_prefix(sweep))
        manifest, trials = self._read_all([keys.MANIFEST, keys.batch(1)])
        if manifest and manifest["format"] > FORMAT:
            raise CloudError(
                f"{sweep} was written by spotrun {manifest['spotrun_version']}, in a newer format. "
                "Upgrade spotrun to read it."
            )
        if manifest is None or trials is None:
            raise CloudError(
                f"{sweep} is missing from s3://{bucket.bucket}/{self.store.prefix}. If you deleted "
                f"it, delete its entry under s3://{bucket.bucket}/{keys.INDEX} too."
            )
        self.manifest = parse(Manifest, manifest)
        self.settings: Manifest | Revision = self.manifest  # the latest job, spec and budget
        definitions = [parse(TrialDefinition, trial) for trial in trials]
        self.history = History(definitions, self.manifest.job.retries, self.manifest.first)
        self.history.is_open_ended = self.manifest.job.is_open_ended
        self._etags: dict[str, str] = {}
        self._full_segments: set[str] = set()
        self._control_lock = threading.Lock()
        self.read_control()

    def read_journals(self) -> None:
        """Catches up with the journals, which lag the claims by about a second."""
        segments = list(self.store.entries(keys.JOURNALS))
        changed = [each for each in segments if self._etags.get(each.key) != each.etag]
        for entry, body in zip(changed, self._read_all([e.key for e in changed]), strict=True):
            self._take_segment(entry, body)
        for entry in segments:
            self.history.heard_at[keys.journal_writer(entry.key)] = entry.modified_at

    def follow_journals(self, writers: Sequence[str]) -> None:
        """The same for these alone, with no listing, which costs as much as twelve reads."""

        def unread(writer: str) -> list[tuple[Entry, Any]]:
            segments: list[tuple[Entry, Any]] = []
            for number in itertools.count(1):
                if (key := keys.journal_segment(writer, number)) in self._full_segments:
                    continue
                if found := self.store.read_entry(key):
                    segments.append((found[0], json.loads(found[1])))
                if not found or len(segments[-1][1]["events"]) < SEGMENT_EVENTS:
                    break
            return segments

        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            for entry, body in itertools.chain.from_iterable(pool.map(unread, writers)):
                if self._etags.get(entry.key) != entry.etag:
                    self._take_segment(entry, body)
                self.history.heard_at[keys.journal_writer(entry.key)] = entry.modified_at

    def read_claims(self) -> list[Claim | End]:
        """Catches up with the claims and ends that no journal has told of, and returns them."""
        unread: dict[tuple[str, int], str] = {}
        for entry in self.store.entries(keys.CLAIMS):
            if not (found := keys.claimed_attempt(entry.key)):
                continue
            trial, number, is_end = found
            known = self.history.attempt(trial, number)
            if known is None or (is_end and isinstance(known, Claim)):
                unread[trial, number] = entry.key  # an end is listed after its claim
        bodies = self._read_all(list(unread.values()))
        attempts = [parse(End, body) if "reason" in body else parse(Claim, body) for body in bodies]
        self.history.apply(attempts)
        return attempts

    def read_control(self) -> Control:
        return self.change_control(lambda control: control)

    def change_control(self, change: Callable[[Control], Control]) -> Control:
        """Applies `change` to the newest control record, and returns the one that stands."""

        def on_json(stored: dict[str, Any]) -> dict[str, Any]:
            old = parse(Control, stored)
            new = change(old)
            return stored if new == old else stored | asdict(new)  # keeps later releases' fields

        with self._control_lock:
            control = parse(Control, self.store.swap(keys.CONTROL, on_json))
            unread = control.revisions[len(self.history.control.revisions) :]
            for body in self._read_all([keys.revision(name) for name in unread]):
                self.settings = parse(Revision, body)
                self.history.revise(self.settings)
            numbers = range(self.history.control.batches + 1, control.batches + 1)
            for body in self._read_all([keys.batch(number) for number in numbers]):
                self.history.add([parse(TrialDefinition, trial) for trial in body])
            self.history.control = control
            return control

    def request_stop(self, stop: Stop) -> None:
        """The first reason to stop stands, unless this one is a cancellation."""
        overrules = stop.state == "cancelled"
        self.change_control(lambda old: replace(old, stop=stop if overrules else old.stop or stop))

    def release(self, rental: str) -> None:
        """Tells its agent to save its trials and leave."""
        self.change_control(lambda old: replace(old, released=sorted({*old.released, rental})))

    def retire(self, rentals: Sequence[str]) -> None:
        """Tells their agents to claim no more."""
        self.change_control(lambda old: replace(old, retired=sorted({*old.retired, *rentals})))

    def mark_target_reached(self) -> None:
        self.change_control(lambda old: replace(old, target_reached=True))

    def claim(self, claim: Claim) -> Claim:
        """Tries to take an attempt, and returns the claim that holds it."""
        return parse(Claim, self.store.create(keys.claim(claim.trial, claim.attempt), claim))

    def end(self, end: End) -> End:
        """Tries to end an attempt, and returns the end that stands."""
        return parse(End, self.store.create(keys.end(end.trial, end.attempt), end))

    def _take_segment(self, entry: Entry, body: Any) -> None:
        writer = keys.journal_writer(entry.key)
        self.history.apply(filter(None, map(parse_event, body["events"])))
        self.history.progress[writer] = body["progress"]
        self.history.saved_at[writer] = body.get("saved_at", {})
        if "usage" in body:
            self.history.usage[writer] = Usage.parse(body["usage"])
        self._etags[entry.key] = entry.etag
        if len(body["events"]) >= SEGMENT_EVENTS:
            self._full_segments.add(entry.key)

    def _read_all(self, wanted: list[str]) -> list[Any]:
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(self.store.read_json, wanted))
