"""Works out how fast a trial advances, and when it will end, from the counts that it shows."""

import re
from dataclasses import dataclass

_BAR = re.compile(rb"\| {1,9}(\d{1,12})/(\d{1,12}) \[")
_NAMED_COUNT = re.compile(
    rb"\b(epoch|step|iter|iteration)s?[ :=\[(]{1,9}(\d{1,12}) ?(?:/|of) {0,9}(\d{1,12})(?=[^\d.])"
)
_EPOCH = re.compile(rb"epoch[ :=\[]{1,3}(\d{1,12})")
_LINE_END = re.compile(rb"[\r\n]")
_READ_BYTES = 2048  # of each piece of the log, so that a flood of output costs no more time
_MOST_COUNTERS = 20
_SILENT_STEPS = 10  # A count that has not moved for this many steps, and a minute, was given up.


@dataclass
class _Counter:
    total: int
    first: int
    first_at: float
    last: int
    last_at: float
    first_epoch: bytes | None
    has_restarted: bool = False  # so it counts a part of the trial, such as one epoch

    def ends_at(self, now: float) -> float | None:
        if self.has_restarted or not self.first < self.last < self.total:
            return None
        step_s = (self.last_at - self.first_at) / (self.last - self.first)
        if now > self.last_at + _SILENT_STEPS * step_s + 60:
            return None
        return self.last_at + (self.total - self.last) * step_s


class Progress:
    """Follows progress bars, lines such as `Epoch 3/50`, and the metric's reports.

    Attributes:
        advance: The steps of every kind so far, and the time of the last. Only its rate means
            anything, and only within one trial.
    """

    def __init__(self, max_iter: int | None) -> None:
        self.advance = (0, 0.0)
        self._max_iter = max_iter
        self._epoch: bytes | None = None  # the last that the log has named
        self._counters: dict[tuple[bytes, int], _Counter] = {}

    def feed(self, output: bytes, now: float) -> None:
        piece = output[-_READ_BYTES:].lower()
        if b"/" not in piece and b" of " not in piece and b"epoch" not in piece:
            return
        for line in _LINE_END.split(piece):
            if epoch := _EPOCH.search(line):
                self._epoch = epoch[1]
            for name, done, total in _NAMED_COUNT.findall(line + b"\n"):
                self._note(name, int(done), int(total), now)
            if bar := _BAR.search(line):
                self._note(b"bar", int(bar[1]), int(bar[2]), now)

    def note_reports(self, count: int, now: float) -> None:
        self._note(b"reports", count, self._max_iter or 0, now)

    def ends_at(self, now: float) -> float | None:
        """Returns the latest end that any count points to, if that is still to come."""
        ends = [
            counter.ends_at(now) or 0
            for (name, _), counter in list(self._counters.items())
            # Until a count has outlasted an epoch, it may be of that epoch's batches.
            if name == b"reports" or not self._epoch or counter.first_epoch != self._epoch
        ]
        return max(ends) if max(ends, default=0) > now else None

    def _note(self, name: bytes, done: int, total: int, now: float) -> None:
        counter = self._counters.get((name, total))
        if not counter:
            # Not from 0, since a trial that resumes jumps from there to its checkpoint.
            if done and len(self._counters) < _MOST_COUNTERS:
                self._counters[name, total] = _Counter(total, done, now, done, now, self._epoch)
        elif done != counter.last:
            steps = done - counter.last if done > counter.last else done
            if steps:
                self.advance = (self.advance[0] + steps, now)
            counter.has_restarted |= done < counter.last
            counter.last, counter.last_at = done, now
            if now == counter.first_at:
                counter.first = done
