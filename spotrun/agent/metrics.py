"""A trial's latest metrics, from its metrics file and from what it prints."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path

from spotrun.ledger.records import Metrics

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

    def __init__(self, name: str | None, pattern: str | None) -> None:
        self._name = name or ""
        self._must_hold = b"" if pattern else self._name.encode()
        self._pattern = re.compile(
            pattern
            or rf"""(?<![\w./-]){re.escape(self._name)}['"]?\s*[=:]\s*"""
            rf"""(?:['"]|tensor\(|np\.float\d+\()?({_NUMBER})"""
        )
        self._partial = b""
        self.found: Metrics = {}

    def feed(self, chunk: bytes) -> None:
        if not self._name:
            return
        lines, _, partial = (self._partial + chunk).replace(b"\r", b"\n").rpartition(b"\n")
        self._partial = partial[-_LONGEST_LINE:]
        if self._must_hold not in lines:
            return
        for line in reversed(_COLOUR.sub("", lines.decode(errors="replace")).split("\n")):
            for text in reversed(self._pattern.findall(line)):
                with suppress(ValueError):
                    digits = text.replace(",", "") if re.fullmatch(_NUMBER, text) else text
                    self.found = {self._name: _finite(float(digits))}
                    return

    def finish(self) -> None:
        self.feed(b"\n")


class MetricsFile:
    def __init__(self, file: Path, ranked_by: str | None) -> None:
        self._file = file
        self._ranked_by = ranked_by
        self._offset = 0
        self.found: Metrics = {}

    def read_new(self) -> None:
        with suppress(OSError), self._file.open("rb") as stream:
            stream.seek(self._offset)
            while line := stream.readline(_LONGEST_ROW):
                self._take(line)
                if line.endswith(b"\n") or len(line) == _LONGEST_ROW:
                    self._offset += len(line)

    def read_again(self) -> None:
        """From the start, since a script may have rewritten the file and not appended."""
        self._offset = 0
        self.read_new()

    def _take(self, line: bytes) -> None:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            return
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
