"""A trial's latest metrics, from its metrics file and from what it prints."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spotrun.ledger.records import Metrics

OnValue = Callable[[float | None], None] | None  # gets every value of the metric, in order

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?"  # as in 1,234.5
_NUMBER = rf"[-+]?(?:{_GROUPED}|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf)\b)"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LONGEST_LINE = 2**16
_LONGEST_ROW = 2**22
# Every reader of the sweep downloads these, so they stay small. The file is stored whole.
_MOST_METRICS = 100
_LONGEST_TEXT = 200


def _finite(number: float) -> float | None:
    """JSON has no NaN or infinity."""
    return number if math.isfinite(number) else None


def _is_number(text: str) -> bool:
    return "," not in text and bool(re.fullmatch(_NUMBER, text))


class PrintedMetric:
    """Finds the last value of one metric in a log that arrives in pieces."""

    def __init__(self, name: str | None, pattern: str | None, on_value: OnValue = None) -> None:
        self._on_value = on_value
        self._name = name or ""
        self._must_hold = b"" if pattern else self._name.encode()
        self._pattern = re.compile(
            pattern
            or rf"""(?<![\w./-]){re.escape(self._name)}['"]?\s*[=:]\s*"""
            rf"""(?:['"]|tensor\(|np\.float\d+\()?({_NUMBER})"""
        )
        self._partial = b""
        self._in_line: list[float | None] = []  # the latest value of a line that is being redrawn
        self.found: Metrics = {}

    def feed(self, chunk: bytes) -> None:
        if not self._name:
            return
        text = self._partial + chunk
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._partial = text[cut:][-_LONGEST_LINE:]
        if self._must_hold not in text[:cut] and not self._in_line:
            return
        lines = _COLOUR.sub("", text[:cut].decode(errors="replace"))
        if not self._on_value:
            self._find_last(lines)
            return
        *ended, redrawn = lines.split("\n")
        for line in ended:
            for value in self._find_last(line) or self._in_line:
                self._on_value(value)
            self._in_line = []
        self._in_line = self._find_last(redrawn) or self._in_line

    def finish(self) -> None:
        self.feed(b"\n")

    def _find_last(self, lines: str) -> list[float | None]:
        """Notes it, and returns it in a list that is empty if there is none."""
        for line in reversed(lines.replace("\r", "\n").split("\n")):
            for text in reversed(self._pattern.findall(line)):
                with suppress(ValueError):
                    digits = text.replace(",", "") if re.fullmatch(_NUMBER, text) else text
                    self.found = {self._name: _finite(float(digits))}
                    return [self.found[self._name]]
        return []


class MetricsFile:
    def __init__(self, file: Path, ranked_by: str | None, on_value: OnValue = None) -> None:
        self._on_value = on_value
        self._counted_until = 0  # the offset of the first row that `on_value` has not had
        self._file = file
        self._ranked_by = ranked_by
        self._offset = 0
        self.found: Metrics = {}

    def read_new(self) -> None:
        with suppress(OSError), self._file.open("rb") as stream:
            stream.seek(self._offset)
            while line := stream.readline(_LONGEST_ROW):
                if self._take(line) and self._on_value and self._offset >= self._counted_until:
                    self._counted_until = self._offset + 1
                    value = self.found[self._ranked_by or ""]
                    self._on_value(value if isinstance(value, int | float) else None)
                if line.endswith(b"\n") or len(line) == _LONGEST_ROW:
                    self._offset += len(line)

    def read_again(self) -> None:
        """From the start, since a script may have rewritten the file and not appended."""
        self._offset = 0
        self.read_new()

    def _take(self, line: bytes) -> bool:
        """Returns whether the row has the metric."""
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            return False
        found = dict(self.found)  # replaced whole, as another thread reads it
        for name, value in row.items() if isinstance(row, dict) else []:
            if name not in found and name != self._ranked_by and len(found) >= _MOST_METRICS:
                continue
            if isinstance(value, float):
                found[name] = _finite(value)
            elif isinstance(value, int):
                found[name] = value
            elif isinstance(value, str) and name == self._ranked_by and _is_number(value):
                found[name] = _finite(float(value))
            elif isinstance(value, str):
                found[name] = value[:_LONGEST_TEXT]
        self.found = found
        return isinstance(row, dict) and isinstance(row.get(self._ranked_by), int | float | str)
