"""Finds a trial's outputs and checkpoint in the ledger, and names them as `pull` does."""

from pathlib import Path
from typing import NamedTuple

from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.archives import Location, download_archive, download_files, locations_in
from spotrun.ledger.files import bad_checkpoints, inside, make_link, published_checkpoints
from spotrun.ledger.records import Checkpoint, End
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger


class StoredFiles(NamedTuple):
    files: dict[str, Location]  # by their names in the trial's folder
    archives: list[str]  # the keys of those that hold more of `output/`
    links: dict[str, str]


def stored_files(ledger: Ledger, trial: str, *, with_checkpoint: bool) -> StoredFiles:
    archives = _output_archives(ledger, trial)
    store, attempts = ledger.store, ledger.history.attempts(trial)
    last, end = attempts[-1], _last_end(ledger, trial)
    outputs = keys.outputs(trial, last.attempt)
    stored = store.entries(outputs) if end else []
    wanted = {f"output/{each.key.removeprefix(outputs)}": Location(each.key) for each in stored}
    is_unfinished = not end or end.reason in ("interrupted", "unresumable")
    only_in_checkpoint = is_unfinished and not wanted and not archives
    # It was perhaps killed as it saved, or it started over and failed before it saved.
    may_lack_state = bool(end and end.reason != "succeeded")
    has_paths = bool(ledger.settings.job.checkpoint_paths)
    needs_checkpoint = with_checkpoint or only_in_checkpoint or has_paths
    saved = newest_checkpoint(ledger, trial) if needs_checkpoint else Checkpoint({})
    from_checkpoint = {
        "checkpoint": with_checkpoint,
        "work": only_in_checkpoint or (has_paths and is_unfinished),
    }
    for name, location in locations_in(saved).items():
        if from_checkpoint.get(name.partition("/")[0], only_in_checkpoint):
            wanted.setdefault(_local_name(name), location)
        elif with_checkpoint and has_paths and may_lack_state and name.startswith("work/"):
            wanted[f"checkpoint/workdir/{name.removeprefix('work/')}"] = location
    links = {
        _local_name(name): _local_name(target)
        for name, target in saved.links.items()
        if with_checkpoint or name.startswith("work/")
    }
    for attempt in attempts:
        metrics = keys.metrics(trial, attempt.attempt)
        if any(store.entries(metrics)):
            earlier = "" if attempt == last else f"attempts/{attempt.attempt}/"
            wanted[f"{earlier}metrics.jsonl"] = Location(metrics)
    return StoredFiles(wanted, archives, links)


def download_stored(store: Store, stored: StoredFiles, folder: Path) -> None:
    download_files(store, {inside(folder, name): at for name, at in stored.files.items()})
    for key in stored.archives:
        download_archive(store, key, folder / "output")
    for name, target in stored.links.items():
        if inside(folder, target).exists():  # The outputs may be newer than the checkpoint.
            make_link(inside(folder, name), inside(folder, target))


def newest_checkpoint(ledger: Ledger, trial: str) -> Checkpoint:
    bad = bad_checkpoints(ledger.history.attempts(trial))
    published = published_checkpoints(ledger.store, trial)
    # One that the trial could not resume from may still hold its model.
    good = [key for key in published if key not in bad] or list(published)
    if not good:
        return Checkpoint({})
    if newest := published[good[-1]]:
        return newest
    raise CloudError(
        f"{ledger.store.url(good[-1])} is damaged. Delete it to get the checkpoint before it, if "
        "there is one."
    )


def _last_end(ledger: Ledger, trial: str) -> End | None:
    """Return the end of the last attempt, or None if that attempt has not uploaded its outputs."""
    last = ledger.history.attempts(trial)[-1]
    return last if isinstance(last, End) and last.reason != "lost" else None


def _output_archives(ledger: Ledger, trial: str) -> list[str]:
    end = _last_end(ledger, trial)
    entries = ledger.store.entries(keys.output_archives(trial, end.attempt)) if end else []
    return [each.key for each in entries]


def _local_name(name: str) -> str:
    """Return where a checkpoint's file goes in the trial's folder."""
    place, _, rest = name.partition("/")
    return f"output/{rest}" if place == "work" else name
