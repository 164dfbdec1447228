"""Every value that a sweep's trials reported."""

from __future__ import annotations

import marshal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger.removal import read_removal
from spotrun.ledger.sweep import Ledger
from spotrun.models.columns import param_names, unique_headings, varying_params
from spotrun.models.sweep import Sweep, Trial
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.sweeps.read import print_warning
from spotrun.sweeps.stored_rows import Row, stored_rows

if TYPE_CHECKING:
    import sqlite3

_OWN_COLUMNS = ["trial", "step"]
_PARALLEL_READS = 4
_ROWS_IN_BATCH = 1000


def history(
    sweep: str | None = None, *, on_message: Callable[[str], None] = print_warning
) -> list[dict[str, Any]]:
    """Read every value that a sweep's trials reported. It changes nothing.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        on_message: Receives a warning where values are missing. By default it goes to stderr.

    Returns:
        A dict for each trial and step, in that order, ready for `pandas.DataFrame`. Each has
        `trial`, `step`, every parameter and every metric. A value that was not reported at that
        step, or is NaN or infinite, is None. A name that is taken starts with `params.` or
        `metrics.`.

    Raises:
        InputError: There is no such sweep, or `rm` has deleted all its files.
        CloudError: The sweep cannot be read from AWS.
    """
    with open_history(sweep, on_message) as (headings, rows):
        return [dict(zip(headings, row, strict=True)) for row in rows]


@contextmanager
def open_history(
    sweep: str | None, on_message: Callable[[str], None], *, only_varying: bool = False
) -> Iterator[tuple[list[str], Iterator[list[Any]]]]:
    """Give the headings and the rows. `only_varying` leaves out the parameters that are constant.

    The headings are known only once every row has been read, so the rows wait on disk meanwhile.
    """
    import sqlite3  # Some builds of Python lack it, and no other command needs it.

    # With no name, SQLite makes a temporary file that is gone even if the process is killed.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        try:
            spool = _Spool(database)
            found, metrics = _read_into(spool, sweep, on_message)
            params = (varying_params if only_varying else param_names)(found.trials)
            headings = [*_OWN_COLUMNS, *unique_headings(_OWN_COLUMNS, params, metrics)]
            yield headings, _table(spool, found.trials, params, metrics)
        except sqlite3.OperationalError as error:
            raise InputError(
                f"The history cannot be sorted in a temporary file: {error}. Free some space, or "
                "set TMPDIR to a folder that has room."
            ) from error


class _Spool:
    """Takes trials' rows from several threads, and gives each trial's back in order of step."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._lock = threading.Lock()
        database.execute("CREATE TABLE reports (trial TEXT, step REAL, row BLOB)")
        database.execute("CREATE INDEX by_step ON reports (trial, step)")

    def add(self, trial: str, rows: list[Row]) -> None:
        packed = [(trial, float(row.step), marshal.dumps(tuple(row))) for row in rows]
        with self._lock:
            self._database.executemany("INSERT INTO reports VALUES (?, ?, ?)", packed)

    def rows_of(self, trial: str) -> Iterator[Row]:
        query = "SELECT row FROM reports WHERE trial = ? ORDER BY step, rowid"
        return (Row(*marshal.loads(row)) for (row,) in self._database.execute(query, [trial]))


@as_cloud_errors()
def _read_into(
    spool: _Spool, sweep: str | None, on_message: Callable[[str], None]
) -> tuple[Sweep, list[str]]:
    """Return the sweep and the names of its metrics, with the ranking one first."""
    cloud = chosen_cloud()
    ledger = open_ledger(cloud, sweep)
    found = read_sweep(cloud, ledger)
    trials = [trial.id for trial in found.trials if trial.attempts]
    if removal := read_removal(ledger.store):
        if not removal.kept:
            raise InputError(
                f"{removal.describe(found.id)} Its history went with them, and `spotrun results "
                f"{found.id} --csv` still has the last values."
            )
        on_message(f"{removal.describe(found.id)} The other trials have no history.")
        trials = [trial for trial in trials if trial in removal.kept]
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        read = pool.map(partial(_read_trial, ledger, spool, on_message), trials)
        names = dict.fromkeys(name for each in read for name in each)
    if not names:
        on_message(
            f"No trial of {found.id} has stored a value. `spotrun results {found.id}` shows their "
            "states, and only the spec's `metric` is read from what they print."
        )
    return found, sorted(names, key=lambda name: name != found.metric)


def _read_trial(
    ledger: Ledger, spool: _Spool, on_message: Callable[[str], None], trial: str
) -> list[str]:
    names: dict[str, object] = {}
    rows = stored_rows(ledger, trial, on_message)
    while batch := list(islice(rows, _ROWS_IN_BATCH)):
        spool.add(trial, batch)
        for row in batch:
            names.update(row.values)
    return list(names)


def _table(
    spool: _Spool, trials: list[Trial], params: list[str], metrics: list[str]
) -> Iterator[list[Any]]:
    for trial in trials:
        settings = [trial.params.get(name) for name in params]
        for step, values in _joined(spool.rows_of(trial.id)):
            yield [trial.id, step, *settings, *map(values.get, metrics)]


def _joined(rows: Iterable[Row]) -> Iterator[Row]:
    """Join the rows of each step. A second value of a metric at that step starts another row."""
    held = None
    for row in rows:
        if held and held.step == row.step and _agree(held, row):
            held.values.update(row.values)
            continue
        if held:
            yield held
        held = row
    if held:
        yield held


def _agree(one: Row, other: Row) -> bool:
    return all(one.values.get(name, value) == value for name, value in other.values.items())
