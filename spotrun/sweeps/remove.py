"""The command `rm`, which deletes a sweep's files and keeps its records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from botocore.exceptions import ClientError

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import DENIED_CODES, as_cloud_errors
from spotrun.cost.bill import storage_usd
from spotrun.errors import CloudError, InputError
from spotrun.ledger import keys
from spotrun.ledger.data_lock import DataLock
from spotrun.ledger.data_users import UnusedData, unused_data
from spotrun.ledger.index import sweeps_named
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Stop
from spotrun.ledger.removal import Removal, finish_removal, read_removal, write_removal
from spotrun.ledger.s3 import error_code
from spotrun.ledger.store import Entry
from spotrun.ledger.sweep import Ledger
from spotrun.models.spending import Deletion
from spotrun.models.sweep import Sweep, ranked
from spotrun.planning.stored import open_ledger, read_sweep, stored_sweeps
from spotrun.report.wording import account_flags, counted, first_few
from spotrun.sweeps.tally import drop_tally, keep_tally
from spotrun.timings import timings

_CODE = (keys.CODE, keys.LATER_CODE)
_FILES = (keys.TRIALS, keys.INSTANCES, keys.PARENTS, *_CODE)  # Everything else is a record.
_PIECES_AT_ONCE = 1000


@dataclass(frozen=True)
class _Choice:
    """The sweep's stored files, divided into those that go and those that stay."""

    sweep: Sweep
    kept: list[str]
    going: list[Entry]
    staying: list[Entry]


@as_cloud_errors()
def rm(
    sweep: str,
    *,
    keep_best: int | None = None,
    confirm: Callable[[Deletion], bool] = lambda _: True,
) -> Deletion:
    """Delete an ended sweep's logs, outputs, checkpoints and code, and the data that only it uses.

    Its results and its cost stay, but it can no longer be resumed. This cannot be undone, and
    without `confirm` it does not ask. If it is interrupted, call it again.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name.
        keep_best: Keep the code, and the files of this many of the best trials. With `repeat`, it
            counts combinations.
        confirm: Receives what would be deleted, and returns whether to go ahead.

    Returns:
        What was deleted, or with `removed` false what would have been.

    Raises:
        InputError: There is no such sweep, it is running, or `keep_best` cannot rank its trials.
        CloudError: AWS cannot be reached, or refuses to delete.
    """
    if not sweep:
        raise InputError("Name the sweep to remove. `spotrun list` shows them.")
    if keep_best is not None and keep_best < 1:
        raise InputError(f"`keep_best` must be at least 1, not {keep_best}. Leave it out for none.")
    cloud = chosen_cloud()
    _require_one_sweep(cloud, sweep)
    ledger = open_ledger(cloud, sweep)
    shown = _choose(cloud, ledger, keep_best)
    _check_may_delete(ledger)
    data = unused_data(ledger.bucket, shown.sweep.id)
    planned = _deletion(shown, data, keep_best)
    if not confirm(planned):
        return planned
    ledger = Ledger(ledger.bucket, shown.sweep.id)
    chosen = _record_removal(cloud, ledger, shown, keep_best)
    ledger.store.delete([each.key for each in chosen.going])
    freed, notes = _free_data(ledger, data.pieces)
    drop_tally(ledger)
    finish_removal(ledger.store, chosen.kept, _size(chosen.staying))
    keep_tally(ledger, read_sweep(cloud, ledger))
    done = _deletion(chosen, replace(data, pieces=freed), keep_best)
    return replace(done, notes=[*done.notes, *notes], removed=True)


def _require_one_sweep(cloud: Cloud | None, wanted: str) -> None:
    """Other commands take the newest sweep of a name, but here a wrong guess cannot be undone."""
    ids = list(stored_sweeps(cloud))
    if wanted not in ids and len(named := sweeps_named(ids, wanted)) > 1:
        raise InputError(
            f"`{wanted}` could be {first_few(named)}, newest first. Give the id of the one to "
            "remove. `spotrun list` shows their dates and results."
        )


def _choose(cloud: Cloud | None, ledger: Ledger, keep_best: int | None) -> _Choice:
    sweep, history = read_sweep(cloud, ledger), ledger.history
    # If the record of a launch is damaged, only its trials show that the instance is alive.
    recently = ledger.store.now() - timings.stale_s
    has_live_trial = any(history.last_sign_of(each) > recently for each in history.open_claims())
    if sweep.state == "running" or has_live_trial:
        raise InputError(
            f"{sweep.id} is running, so nothing was deleted. Wait for it to end, or stop it with "
            f"`spotrun cancel {sweep.id}{account_flags(sweep)}`."
        )
    kept = _best_trials(ledger, sweep, keep_best) if keep_best else []
    needed = [keys.trial_folder(trial) for trial in kept]
    for trial in sweep.trials:
        if trial.id in kept and trial.parent:  # The model that it scored may be nowhere else.
            parent = trial.parent.trial
            needed += [keys.parent_manifest(parent), keys.parent_file(keys.trial_folder(parent))]
    staying_prefixes = (*needed, *_CODE) if kept else ()
    going: list[Entry] = []
    staying: list[Entry] = []
    for entry in ledger.store.entries(""):
        if entry.key.startswith(_FILES):
            (staying if entry.key.startswith(staying_prefixes) else going).append(entry)
    return _Choice(sweep, kept, going, staying)


def _best_trials(ledger: Ledger, sweep: Sweep, count: int) -> list[str]:
    # The claims make up for a damaged journal, but nothing does for the other records.
    if damaged := [key for key in ledger.history.damaged if not key.startswith(keys.JOURNALS)]:
        raise InputError(
            f"{ledger.store.url(min(damaged))} is damaged, so the best trials are not certain. "
            "Download what you need with `spotrun pull`, and leave out --keep-best."
        )
    if sweep.repeat:
        groups = [each.trials for each in sweep.combinations if each.mean is not None]
    else:
        groups = [[each.id] for each in ranked(sweep) if each.score is not None]
    if not groups:
        raise InputError(f"No trial of {sweep.id} has a metric to rank by. Leave out --keep-best.")
    if earlier := read_removal(ledger.store):
        left = set(earlier.kept)
        groups = [each for each in groups if left.issuperset(each)]
        if not groups:
            raise InputError(f"{earlier.describe(sweep.id)} Leave out --keep-best.")
    return [trial for group in groups[:count] for trial in group]


def _check_may_delete(ledger: Ledger) -> None:
    """Delete a key that does not exist, so that a missing permission leaves the sweep whole."""
    try:
        ledger.store.delete([keys.trial_folder("none") + "none"])
    except ClientError as error:
        if error_code(error) not in DENIED_CODES:
            raise
        raise CloudError(
            f"These credentials may not delete from {ledger.store.url()}, so nothing was deleted. "
            "Add the statement RemoveSweepFiles that `spotrun policy user` prints."
        ) from error


def _record_removal(
    cloud: Cloud | None, ledger: Ledger, shown: _Choice, keep_best: int | None
) -> _Choice:
    """Put the removal on record while no `resume` can start. Return what there is to delete."""
    lease = Lease(ledger)
    with lease.held():
        chosen = _choose(cloud, ledger, keep_best)
        if chosen.kept != shown.kept or not {each.key for each in shown.going}.issuperset(
            each.key for each in chosen.going
        ):
            raise InputError(
                f"{shown.sweep.id} has changed since `rm` looked at it, so nothing was deleted. "
                "Run `rm` again."
            )
        now = ledger.store.now()
        if chosen.sweep.state == "paused":  # A job in Slurm's queue would carry it on.
            lease.request_stop(Stop(now, "paused", "It was not finished."))
        lease.confirm()
        size = _size(chosen.going + chosen.staying)
        write_removal(ledger.store, Removal(now, chosen.kept, stored_bytes=size))
    return chosen


def _free_data(ledger: Ledger, shown: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Delete those of the shown pieces that are still unused. Return them, and any notes."""
    if not shown:
        return [], []
    bucket, freed = ledger.bucket, list[Entry]()
    lock = DataLock(bucket, "rm")
    later = ["A `submit` is storing data, so the data sets stay. To free them, run `rm` again."]
    if not lock.take():
        return freed, later
    with lock.kept():
        unused = {each.key for each in unused_data(bucket, ledger.manifest.id).pieces}
        going = [each for each in shown if each.key in unused]
        for start in range(0, len(going), _PIECES_AT_ONCE):
            if not lock.renew():
                return freed, later
            batch = going[start : start + _PIECES_AT_ONCE]
            bucket.delete([each.key for each in batch])
            freed += batch
    return freed, ["Data that a new sweep has begun to use stays."] if going != shown else []


def _deletion(choice: _Choice, data: UnusedData, keep_best: int | None) -> Deletion:
    sweep, file_bytes, data_bytes = choice.sweep, _size(choice.going), _size(data.pieces)
    return Deletion(
        sweep=sweep.id,
        location=sweep.location,
        kept=choice.kept,
        files=len(choice.going),
        file_bytes=file_bytes,
        data_bytes=data_bytes,
        kept_bytes=_size(choice.staying),
        saved_usd_month=0.0 if sweep.local else storage_usd(file_bytes + data_bytes),
        notes=list(_notes(choice, data, keep_best)),
    )


def _notes(choice: _Choice, data: UnusedData, keep_best: int | None) -> Iterator[str]:
    sweep, kept = choice.sweep, set(choice.kept)
    if unfinished := sum(each.state in ("pending", "running", "paused") for each in sweep.trials):
        yield f"It has {counted(unfinished, 'unfinished trial')}, which can then never run."
    count = sum(each.trials[0] in kept for each in sweep.combinations) or len(kept)
    if keep_best and count < keep_best:
        what = counted(count, "combination" if sweep.repeat else "trial")
        yield f"It has only {what} with both files and a metric to rank by, not {keep_best}."
    if keep_best:
        yield from _doubts_about_the_ranking(sweep, kept)
    parents = [each.parent.sweep for each in sweep.trials if each.parent]
    if parents and any(each.key.startswith(keys.PARENTS) for each in choice.going):
        yield (
            f"This deletes copies of files from {parents[0]} too. If `rm` has taken those there, "
            "first download them with `spotrun pull --checkpoints`."
        )
    if data.sharers:
        yield f"The data that it shares with {first_few(data.sharers)} stays."
    if data.unreadable:
        yield (
            f"All stored data stays, because the records of {first_few(data.unreadable)} do "
            "not show what is needed. To free it, repair or remove those first, and run `rm` again."
        )


def _doubts_about_the_ranking(sweep: Sweep, kept: set[str]) -> Iterator[str]:
    yield from sweep.warnings
    values = {each.id: each.score for each in sweep.trials if each.state == "succeeded"}
    values |= {trial: each.mean for each in sweep.combinations for trial in each.trials}
    kept_values = {values.get(trial) for trial in kept} - {None}
    tied = [trial for trial in values if trial not in kept and values[trial] in kept_values]
    if tied and not sweep.removed:
        yield f"These are as good as a trial that is kept, but are deleted: {first_few(tied)}."


def _size(entries: list[Entry]) -> int:
    return sum(each.size for each in entries)
