"""One writer's events, stored as numbered segments.

The newest segment is rewritten until it is full. Each write also serves as a heartbeat.
"""

import threading
import time

from spotrun.ledger import keys
from spotrun.ledger.records import (
    Event,
    Metrics,
    MetricSummary,
    RunningTrial,
    Segment,
    dump,
    tag_event,
)
from spotrun.ledger.store import Store
from spotrun.ledger.usage import Usage
from spotrun.timings import timings

SEGMENT_EVENTS = 100


class Journal:
    def __init__(self, store: Store, writer: str, heartbeat_s: float | None = None) -> None:
        self.usage = Usage()  # this writer's use of S3, up to its last write
        self._heartbeat_s = timings.heartbeat_s if heartbeat_s is None else heartbeat_s
        self._store = store
        self._writer = writer
        self._lock = threading.Lock()
        self._segment = 1
        self._events: list[Event] = []  # those that are not in a full segment yet
        self._written = 0  # how many of them are stored
        self._written_at: float | None = None

    def append(self, event: Event) -> None:
        self._events.append(event)

    @property
    def usage_so_far(self) -> Usage:
        return self.usage + self._store.request_counter.pending

    @property
    def has_news(self) -> bool:
        return len(self._events) > self._written

    @property
    def due(self) -> bool:
        if self._written_at is None or self.has_news:
            return True
        return time.monotonic() - self._written_at >= self._heartbeat_s

    def flush(
        self,
        progress: dict[str, Metrics] | None = None,
        saved_at: dict[str, float] | None = None,
        summaries: dict[str, MetricSummary] | None = None,
        running: dict[str, RunningTrial] | None = None,
    ) -> None:
        """Writes the events so far, with the metrics and last saves of the running trials."""
        with self._lock:
            while True:
                batch = self._events[:SEGMENT_EVENTS]
                events = [tag_event(each) for each in batch]
                self.usage += self._store.request_counter.take()
                usage = self.usage + Usage(writes=1)  # includes the write below
                body = Segment(
                    events, progress or {}, saved_at or {}, usage, summaries or {}, running or {}
                )
                self._store.write(keys.journal_segment(self._writer, self._segment), dump(body))
                self._written = len(batch)
                self._written_at = time.monotonic()
                if len(batch) < SEGMENT_EVENTS:
                    return
                del self._events[:SEGMENT_EVENTS]
                self._segment += 1
                self._written = 0
