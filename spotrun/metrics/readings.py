"""Keeps what one source has read from one trial."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from spotrun.ledger.records import Job, Metrics, MetricSummary
from spotrun.ledger.values import as_number
from spotrun.metrics.halving import rung_value
from spotrun.metrics.printed.terminal import plain_text
from spotrun.metrics.trend import Trend

# Every reader of the sweep downloads the latest metrics, so they stay small.
_MAX_METRICS = 100
_MAX_TEXT_LENGTH = 200
_MAX_ORIGIN_LENGTH = 120


@dataclass(frozen=True)
class MetricState:
    """What a checkpoint keeps of a trial's metrics, for the attempt that restores it."""

    latest: Metrics
    count: int = 0
    standing: float | None = None
    summary: MetricSummary | None = None


class Readings:
    """A source adds each row that it reads, and this works out what is needed from the rows.

    Attributes:
        redact: Hides the sweep's secrets in a text.
        count: How many values the ranking metric has had.
        trend: A few of those values.
        rungs: The value that early stopping compares, at each bracket that has been reached.
        names: Metrics that the source has seen but not added. It may set this in `finish`.
        doubt: The source may set this to a sentence that says why it gives no value, and which
            setting would help. It is shown only if no other source has a value.
    """

    def __init__(
        self,
        job: Job,
        on_row: Callable[[Metrics], None] = lambda _: None,
        on_clear: Callable[[], None] = lambda: None,
        redact: Callable[[str], str] = lambda text: text,
    ) -> None:
        self._job = job
        self._on_row = on_row
        self._on_clear = on_clear
        self.redact = redact
        self._brackets = set(job.brackets)
        self._restored = MetricState({})
        self.names: list[str] = []
        self.doubt: str | None = None
        self._reset()

    @property
    def latest(self) -> Metrics:
        """The last value of each metric, with None for a number that is not finite."""
        return self._latest | self._previewed

    def _reset(self) -> None:
        self._latest: Metrics = {}
        self._previewed: Metrics = {}
        self._previewed_origin = ""
        self.count = 0
        self.trend = Trend()
        self.rungs: dict[int, float | None] = {}
        self._origin = ""
        self._skipped = 0
        self._standing: float | None = None
        self._lowest: float | None = None
        self._highest: float | None = None

    def add(self, row: Metrics, origin: str) -> None:
        """Records the values that the trial reported together. Add each row once, in order.

        Args:
            row: Numbers, booleans or texts by name. A `step` or an `epoch` may be among them.
            origin: Where the user can find the row: the line of the log, or the path of the file.
        """
        name = self._job.metric_name
        latest = dict(self._latest)  # Another thread may be reading the old one.
        for key, value in row.items():
            has_room = len(latest) < _MAX_METRICS and len(key) <= _MAX_TEXT_LENGTH
            if has_room or key in latest or key == name:
                latest[key] = self._as_stored(value)
        self._latest = latest
        if name in row and name is not None:
            self._count(as_number(row[name]), origin)
        self._on_row(row)

    def preview(self, row: Metrics, origin: str) -> None:
        """Shows values in `latest` until the next call, without counting them as reports."""
        self._previewed_origin = origin
        self._previewed = row

    def clear(self) -> None:
        """Forgets every row so far, for a source that finds that it has read the wrong ones."""
        skipped = self._skipped
        self._reset()
        self._on_clear()
        self._note_restored_extremes()
        if skipped:
            self.continue_from(replace(self._restored, count=skipped))

    def continue_from(self, saved: MetricState) -> None:
        """Counts the values from before a checkpoint, where its files did not bring them back."""
        self._restored = saved
        self._note_restored_extremes()
        if saved.count >= self.count:
            self._skipped = saved.count - self.count
            self.count, self._standing = saved.count, saved.standing
            self._latest = self._latest | saved.latest
        if saved.summary and not self._job.strict:  # The goal may have been corrected since.
            self._standing = saved.summary.best(self._job.metric_goal)

    def summary(self, source: str) -> MetricSummary:
        return MetricSummary(
            self._job.metric_name or "",
            self._job.metric_pattern,
            source,
            self._origin or self._shown(self._previewed_origin),
            self._lowest,
            self._highest,
            self._skipped,
        )

    def state(self, source: str) -> MetricState:
        return MetricState(self.latest, self.count, self._standing, self.summary(source))

    def _count(self, value: float | None, origin: str) -> None:
        job = self._job
        if not self._origin:
            self._origin = self._shown(origin)
        self._note_extremes(value)
        self.trend.add(value)
        if self._brackets:
            self._standing = rung_value([self._standing, value], 2, job.metric_goal, job.strict)
        self.count += 1
        if self.count in self._brackets:
            self.rungs = self.rungs | {self.count: self._standing}  # Another thread reads it.

    def _shown(self, origin: str) -> str:
        return _part_around(self._job.metric_name or "", self.redact(plain_text(origin)).strip())

    def _as_stored(self, value: object) -> object:
        if isinstance(value, bool):
            return value
        if isinstance(value, str):
            return self.redact(value)[:_MAX_TEXT_LENGTH]
        return as_number(value)

    def _note_restored_extremes(self) -> None:
        if summary := self._restored.summary:
            self._origin = summary.origin
            self._note_extremes(summary.lowest)
            self._note_extremes(summary.highest)

    def _note_extremes(self, value: float | None) -> None:
        if value is None:
            return
        if self._lowest is None or value < self._lowest:
            self._lowest = value
        if self._highest is None or value > self._highest:
            self._highest = value


def _part_around(name: str, line: str) -> str:
    if len(line) <= _MAX_ORIGIN_LENGTH:
        return line
    centred = max(0, line.rfind(name) - _MAX_ORIGIN_LENGTH // 2)
    start = min(centred, len(line) - _MAX_ORIGIN_LENGTH)
    end = start + _MAX_ORIGIN_LENGTH
    return f"{'...' if start else ''}{line[start:end]}{'...' if end < len(line) else ''}"
