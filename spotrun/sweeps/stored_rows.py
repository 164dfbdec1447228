"""Reads all the rows that a trial reported, from every source and across its attempts."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.records import Claim, End, Metrics
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.values import as_number
from spotrun.metrics.jsonl import parse_row
from spotrun.metrics.sources import SOURCES, allowed_sources
from spotrun.sweeps.stored_metrics import from_source

EPOCH = "epoch"  # It says where a row's values belong, and is not a report by itself.


class Row(NamedTuple):
    step: float
    values: Metrics


def stored_rows(ledger: Ledger, trial: str, warn: Callable[[str], None]) -> Iterator[Row]:
    """Yield the rows source by source. Each metric comes from the first source that has it."""
    job = ledger.settings.job
    allowed, name = allowed_sources(job), job.metric_name
    taken: set[str] = set()
    for source in dict.fromkeys([*allowed, *SOURCES]):
        left_out = (taken if source in allowed else {*taken, name}) - {EPOCH}
        rows: Iterable[Row] = []
        if source != "log":
            rows = _from_files(ledger, trial, source)
        elif name and name not in left_out:
            rows = _from_log(ledger, trial, warn)
        for step, values in rows:
            kept = {key: value for key, value in values.items() if key not in left_out}
            if kept.keys() - {EPOCH}:
                taken.update(kept)
                yield Row(step, kept)


def _from_log(ledger: Ledger, trial: str, warn: Callable[[str], None]) -> Iterator[Row]:
    job = ledger.settings.job
    try:
        printed = from_source(ledger, trial, job, "log").values
    except InputError:
        warn(
            f"The values that trial {trial} printed are missing, because `metric.pattern` takes "
            f"too long. Save a simpler one with `spotrun results {ledger.manifest.id} --set "
            "metric.pattern=... --save`."
        )
        return
    ends = [each for each in ledger.history.attempts(trial) if isinstance(each, End)]
    inherited = next((each.summary.skipped for each in ends[:1] if each.summary), 0)
    for count, value in enumerate(printed, start=inherited + 1):
        yield Row(count, {job.metric_name or "": value})


def _from_files(ledger: Ledger, trial: str, source: str) -> Iterator[Row]:
    name, attempts = ledger.settings.job.metric_name, _since_last_start(ledger, trial)
    files: list[bytes] = []
    for attempt in reversed(attempts):
        key = keys.attempt_folder(trial, attempt.attempt) + keys.rows_file(source)
        if stored := ledger.store.read(key):
            files.insert(0, stored)
            if source == "file":  # A checkpoint brings this one back, so the last has every row.
                break
    setbacks = _setbacks(files, name, resumes=len(attempts) - 1) if len(attempts) > 1 else {}
    for file_number, file in enumerate(files):
        for row_number, (step, values) in enumerate(_rows_in(file, name)):
            for key in values.keys() & setbacks.keys():
                if any(at > (file_number, row_number) and to <= step for at, to in setbacks[key]):
                    del values[key]  # The trial went back, and did this step again.
            yield Row(step, values)


def _since_last_start(ledger: Ledger, trial: str) -> list[Claim | End]:
    """Return the last attempt that had no checkpoint to go on from, and those after it."""
    attempts: list[Claim | End] = []
    for attempt in ledger.history.attempts(trial):
        # An attempt that was lost may have saved a checkpoint that no journal mentions.
        has_resumed = isinstance(attempt, End) and attempt.summary and attempt.summary.skipped
        if not has_resumed and not any(map(ledger.history.last_save_of, attempts)):
            attempts = []
        attempts.append(attempt)
    return attempts


def _setbacks(
    files: list[bytes], ranked_by: str | None, resumes: int
) -> dict[str, list[tuple[tuple[int, int], float]]]:
    """Find where a resume took each metric back: the file and the row, and the step it went to.

    That is at the start of an attempt's file, and within a file that a checkpoint restored. A
    metric that goes back more often than the trial resumed does so by itself, as for each fold.
    """
    found = defaultdict(list)
    for file_number, file in enumerate(files):
        last_step: dict[str, float] = {}
        within: defaultdict[str, list[tuple[tuple[int, int], float]]] = defaultdict(list)
        for row_number, (step, values) in enumerate(_rows_in(file, ranked_by)):
            setback = (file_number, row_number), step
            for name in values.keys() - {EPOCH}:
                if name not in last_step:
                    found[name].append(setback)
                elif step <= last_step[name] and len(within[name]) <= resumes:
                    within[name].append(setback)
                last_step[name] = step
        for name, setbacks in within.items():
            if len(setbacks) <= resumes:
                found[name] += setbacks
    return found


def _rows_in(file: bytes, ranked_by: str | None) -> Iterator[Row]:
    """A row's step is the last `step` so far, or else the last `epoch`, or else the row's count."""
    step = epoch = None
    rows = filter(None, (parse_row(line, ranked_by) for line in io.BytesIO(file)))
    for count, row in enumerate(rows, start=1):
        if as_number(row.get("step")) is not None:
            step = row.pop("step")
        if as_number(row.get(EPOCH)) is not None:
            epoch = row[EPOCH]
        values = {k: v if isinstance(v, str | bool) else as_number(v) for k, v in row.items()}
        yield Row(step if step is not None else count if epoch is None else epoch, values)
