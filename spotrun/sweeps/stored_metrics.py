"""Reads a trial's metric again, from the logs and the rows that its attempts stored."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.files import LogReader
from spotrun.ledger.records import Claim, End, Job, Metrics
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.values import as_number
from spotrun.metrics.jsonl import parse_row
from spotrun.metrics.printed.source import PrintedMetric
from spotrun.metrics.readings import Readings
from spotrun.metrics.sources import allowed_sources


@dataclass
class StoredValues:
    """The values of one metric over all of a trial's attempts, and where they came from."""

    source: str
    origin: str = ""
    values: list[float | None] = field(default_factory=list)
    doubt: str | None = None


def stored_values(ledger: Ledger, trial: str, job: Job) -> StoredValues:
    """Return the values from the first source that has `job`'s metric.

    Raises:
        InputError: `metric.pattern` is too slow for a line of the log.
    """
    found = StoredValues("")
    for source in allowed_sources(job):
        found = from_source(ledger, trial, job, source, found.doubt)
        if found.values:
            break
    return found


def from_source(
    ledger: Ledger, trial: str, job: Job, source: str, doubt: str | None = None
) -> StoredValues:
    found = StoredValues(source, doubt=doubt)
    name = job.metric_name or ""
    own: list[float | None] = []

    def on_row(row: Metrics) -> None:
        if name in row:
            own.append(as_number(row[name]))

    attempts = ledger.history.attempts(trial)
    for attempt in attempts:
        own.clear()
        readings = Readings(job, on_row, own.clear)
        if source == "log":
            _read_log(ledger, attempt, job, readings)
        else:
            _read_rows(ledger, attempt, name, source, readings.add)
        found.doubt = readings.doubt or found.doubt
        found.origin = found.origin or readings.summary(source).origin
        was_repeated = attempt is not attempts[-1] and not ledger.history.last_save_of(attempt)
        kept = _values_kept(attempt, name, source) if own else None
        if kept is not None:
            found.values = found.values[:kept] + own
        elif not was_repeated:
            found.values += own
    return found


def _values_kept(attempt: Claim | End, name: str, source: str) -> int | None:
    """Return how many earlier values an attempt's own come after, if that is known.

    A checkpoint always brings back the metrics file, and it may bring back other tools' files.
    """
    summary = attempt.summary if isinstance(attempt, End) else None
    if source == "file":
        return 0
    if not summary or summary.source != source:
        return None
    has_all_rows = source != "log" and not summary.skipped
    return summary.skipped if has_all_rows or summary.name == name else None


def _read_log(ledger: Ledger, attempt: Claim | End, job: Job, readings: Readings) -> None:
    printed = PrintedMetric(job.metric_name, job.metric_pattern, readings)
    log = LogReader(ledger.store, keys.trial_log(attempt.trial, attempt.attempt))
    for chunk in log.read_new():
        printed.feed(chunk)
    printed.finish()
    if printed.warning:
        raise InputError(
            f"--set: `metric.pattern` takes too long on a line in the log of {attempt.trial}. "
            "Remove its nested repeats."
        )


def _read_rows(
    ledger: Ledger,
    attempt: Claim | End,
    name: str,
    source: str,
    add: Callable[[Metrics, str], None],
) -> None:
    key = keys.attempt_folder(attempt.trial, attempt.attempt) + keys.rows_file(source)
    stored, url = ledger.store.read(key) or b"", ledger.store.url(key)
    # Lightning logs `loss_step` and `loss_epoch`, and itself means the second by `loss`.
    for column in [name] if source == "file" else [name, f"{name}_epoch"]:
        rows = (parse_row(line, column) or {} for line in io.BytesIO(stored))
        values = [row[column] for row in rows if column in row]
        for value in values:
            add({name: value}, url if column == name else f"{url}, as {column}")
        if values:
            return
