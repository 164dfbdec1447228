"""Downloading trials' files."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from botocore.exceptions import ClientError

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import CloudError, InputError
from spotrun.ledger import keys
from spotrun.ledger.archives import DamagedArchive
from spotrun.ledger.files import LogReader, inside
from spotrun.ledger.folder import MissingObject
from spotrun.ledger.parents import fetch_parent
from spotrun.ledger.removal import read_removal, require_files
from spotrun.ledger.s3 import error_code
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.trial_files import download_stored, stored_files
from spotrun.models.sweep import Sweep, Trial, ranked
from spotrun.planning.stored import find_trial, open_ledger, read_sweep
from spotrun.ship.selection import PULL_MARKER

_PARALLEL_TRIALS = 4
_TRIES = 3
_NOT_FOUND = ("404", "NoSuchKey")
_UNWRITABLE = (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError)


@as_cloud_errors()
def pull(
    sweep: str | None = None,
    *,
    to: str | os.PathLike[str],
    trial: str | None = None,
    best: int | None = None,
    checkpoints: bool = False,
) -> list[Path]:
    """Download the files of each trial that has run into `to/<trial>/`.

    A trial's folder gets `log.txt`, `params.json`, `output/` and any `metrics.jsonl`. For an
    unfinished trial, `output/` holds the files that were saved with its last checkpoint.
    What a trial saved to the spec's `checkpoint` paths is in `output/` too.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        to: The folder to write into. It is created if necessary.
        trial: Download only the trial with this id.
        best: Download only this many of the best trials. Give it instead of `trial`.
        checkpoints: Also download each trial's newest checkpoint, into `checkpoint/`, and with
            `from` its parent's files, into `parent/`.

    Returns:
        The trials' folders.

    Raises:
        InputError: There is no such sweep or trial, the trial has not run, no trial has a metric
            to rank by, or `to` cannot be written or holds another sweep's trials.
        CloudError: The sweep cannot be read from AWS, or a trial's stored files are damaged. In
            the second case, the other trials are still downloaded.
    """
    if trial is not None and best is not None:
        raise InputError("Choose trials by id or by rank: give --trial or --best, not both.")
    if best is not None and best < 1:
        raise InputError(f"`best` must be at least 1, not {best}.")
    if not os.fspath(to):
        raise InputError("--to is empty. Name a folder.")
    cloud = chosen_cloud()
    ledger = open_ledger(cloud, sweep)
    trials = _choose_trials(read_sweep(cloud, ledger), trial, best)
    if trial is None and best is None and (removal := read_removal(ledger.store)) and removal.kept:
        trials = [each for each in trials if each.id in removal.kept]
    advice = "`spotrun results` still shows its leaderboard."
    require_files(ledger.store, ledger.manifest.id, [each.id for each in trials], advice)
    root = Path(to).expanduser()
    problems = []

    def download(each: Trial) -> Path:
        folder = inside(root, each.id)
        try:
            _download(ledger, each, folder, checkpoints)
        except CloudError as damage:  # The other trials are still downloaded.
            problems.append(str(damage))
        return folder

    try:
        _mark_folder(root, ledger.manifest.id)
        with ThreadPoolExecutor(_PARALLEL_TRIALS) as pool:
            folders = list(pool.map(download, trials))
    except _UNWRITABLE as error:
        message = f"Cannot write {error.filename}: {error.strerror}. Choose another --to."
        raise InputError(message) from error
    if problems:
        raise CloudError("\n".join([*sorted(problems), f"The other trials are in {root}."]))
    return folders


def _choose_trials(sweep: Sweep, trial: str | None, best: int | None) -> list[Trial]:
    if trial is not None:
        found = find_trial(sweep, trial)
        if not found.attempts:
            raise InputError(f"{found.id} has not run yet, so it has no files. Choose another.")
        return [found]
    if best is None:
        return [each for each in sweep.trials if each.attempts]
    if leaders := [each for each in ranked(sweep) if each.score is not None][:best]:
        return leaders
    raise InputError(f"No trial of {sweep.id} has a metric to rank by. Leave out --best.")


def _mark_folder(root: Path, sweep: str) -> None:
    """Mark the folder as this sweep's. Sweeps share trial ids, so another would overwrite it."""
    root.mkdir(parents=True, exist_ok=True)
    marker = root / PULL_MARKER
    other = marker.read_text(errors="replace").strip() if marker.exists() else sweep
    if other != sweep and any(each.name.isdigit() for each in root.iterdir()):
        raise InputError(f"{root} holds the trials of {other}. Use `--to {root / sweep}`.")
    marker.write_text(f"{sweep}\n")


def _download(ledger: Ledger, trial: Trial, folder: Path, with_checkpoint: bool) -> None:
    store, attempts = ledger.store, ledger.history.attempts(trial.id)
    (folder / "output").mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(trial.params, indent=2) + "\n")
    with (folder / "log.txt").open("wb") as log:
        for attempt in attempts:
            log.writelines(LogReader(store, keys.trial_log(trial.id, attempt.attempt)).read_new())
    if with_checkpoint and trial.parent:
        fetch_parent(store, trial.parent.trial, folder / "parent")
    for tries_left in reversed(range(_TRIES)):
        stored = stored_files(ledger, trial.id, with_checkpoint=with_checkpoint)
        try:
            download_stored(store, stored, folder)
            return
        except (ClientError, DamagedArchive, MissingObject) as error:
            # A running trial may have replaced its checkpoint meanwhile. Part of a checkpoint is
            # of no use, so delete what has arrived before trying again.
            may_be_gone = not isinstance(error, ClientError) or error_code(error) in _NOT_FOUND
            if not may_be_gone or not tries_left:
                raise
            for name in stored.files:
                inside(folder, name).unlink(missing_ok=True)
