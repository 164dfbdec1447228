"""Getting logs and files out of the bucket."""

import codecs
import json
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spotrun.api.reading import open_ledger, read_sweep
from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.files import LogReader, inside, newest_checkpoint
from spotrun.ledger.records import End
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.report.sweep import Sweep, Trial, ranked, score

_FOLLOW_S = 2
_PARALLEL_TRIALS = 8


def logs(
    sweep: str | None = None, *, trial: str | None = None, follow: bool = False
) -> Iterator[str]:
    """One trial's log in pieces; or every log, `setup`'s too, with its source on each line."""
    with as_cloud_errors():
        cloud = Cloud()
        ledger = open_ledger(cloud, sweep)
        streams: dict[str, _LogStream] = {}
        while True:
            found = read_sweep(cloud, ledger)
            chosen = _find_trial(found, trial) if trial else None
            for log, label, complete in _log_sources(ledger, chosen):
                if log not in streams:
                    streams[log] = _LogStream(ledger.store, log, "" if chosen else f"[{label}] ")
                yield from streams[log].read(last=complete or not follow)
            settled = chosen and chosen.state in ("succeeded", "failed")
            if not follow or settled or found.state != "running":
                return
            time.sleep(_FOLLOW_S)


@as_cloud_errors()
def pull(
    sweep: str | None = None,
    *,
    to: str | os.PathLike[str],
    trial: str | None = None,
    best: int | None = None,
    checkpoints: bool = False,
) -> list[Path]:
    """Downloads each trial that has run into `to/<trial>/`, and returns those folders."""
    if trial and best is not None:
        raise InputError("Choose trials by id or by rank: give --trial or --best, not both.")
    cloud = Cloud()
    ledger = open_ledger(cloud, sweep)
    found = read_sweep(cloud, ledger)
    trials = [_find_trial(found, trial)] if trial else found.trials
    if best is not None:
        trials = [each for each in ranked(found) if score(found, each) is not None][: max(0, best)]
        if not trials:
            raise InputError(f"No trial of {found.id} has a metric to rank by. Leave out --best.")

    def download(each: Trial) -> Path:
        folder = inside(Path(to).expanduser(), each.id)
        try:
            _download(ledger, each, folder, checkpoints)
        except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
            message = f"Cannot write {error.filename}: {error.strerror}. Choose another --to."
            raise InputError(message) from error
        return folder

    with ThreadPoolExecutor(_PARALLEL_TRIALS) as pool:
        return list(pool.map(download, [each for each in trials if each.attempts]))


class _LogStream:
    def __init__(self, store: Store, log: str, prefix: str) -> None:
        self._reader = LogReader(store, log)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._prefix = prefix
        self._partial = ""
        self._exhausted = False

    def read(self, *, last: bool) -> Iterator[str]:
        if self._exhausted:
            return
        self._exhausted = last
        for chunk in self._reader.read_new():
            text = self._decoder.decode(chunk)
            if self._prefix:
                *lines, self._partial = (self._partial + text).split("\n")
                text = "".join(f"{self._prefix}{line}\n" for line in lines)
            yield text
        if last and self._partial:
            yield f"{self._prefix}{self._partial}\n"


def _log_sources(ledger: Ledger, only: Trial | None) -> Iterator[tuple[str, str, bool]]:
    """Each log's key, its label, and whether it is complete."""
    history = ledger.history
    for rental in [] if only else history.rentals():
        if rental.started:
            yield keys.instance_log(rental.name), rental.started.instance_id, bool(rental.ended)
    for trial_id in [only.id] if only else [each.id for each in history.trials]:
        for attempt in history.attempts(trial_id):
            yield keys.trial_log(trial_id, attempt.attempt), trial_id, isinstance(attempt, End)


def _find_trial(sweep: Sweep, wanted: str) -> Trial:
    for trial in sweep.trials:
        if trial.id.lstrip("0") == wanted.lstrip("0"):
            return trial
    first, last = sweep.trials[0].id, sweep.trials[-1].id
    raise InputError(f"{sweep.id} has no trial `{wanted}`. Choose from {first} to {last}.")


def _download(ledger: Ledger, trial: Trial, folder: Path, checkpoints: bool) -> None:
    store, attempts = ledger.store, ledger.history.attempts(trial.id)
    (folder / "output").mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(trial.params, indent=2) + "\n")
    with (folder / "log.txt").open("wb") as log:
        for attempt in attempts:
            log.writelines(LogReader(store, keys.trial_log(trial.id, attempt.attempt)).read_new())
    wanted: dict[str, str] = {}  # keys, by the name to give them
    if uploaded := [a.attempt for a in attempts if isinstance(a, End) and a.reason != "lost"]:
        outputs, metrics = (
            keys.outputs(trial.id, uploaded[-1]),
            keys.metrics(trial.id, uploaded[-1]),
        )
        wanted |= {f"output/{e.key.removeprefix(outputs)}": e.key for e in store.entries(outputs)}
        if any(store.entries(metrics)):
            wanted["metrics.jsonl"] = metrics
    if checkpoints and (newest := newest_checkpoint(store, trial.id)):
        wanted |= {
            name: key for name, key in newest[1].files.items() if name.startswith("checkpoint/")
        }
    for name, key in wanted.items():
        store.download(key, inside(folder, name))
