"""A sweep's own copy of the files of the trials that it goes on from.

They are copied within the store when the sweep is submitted, so `rm` on the earlier sweep takes
nothing that this one needs.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.archives import Location, run_in_parallel
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import Checkpoint, dump
from spotrun.ledger.store import Entry, Store
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.trial_files import (
    StoredFiles,
    download_stored,
    newest_checkpoint,
    stored_files,
)


class DamagedParent(CloudError):
    def __init__(self, store: Store, trial: str) -> None:
        super().__init__(
            f"The files of its parent, trial {trial}, are damaged or gone from "
            f"{store.url(keys.PARENTS)}. Submit the sweep again."
        )


@dataclass(frozen=True)
class ParentFiles:
    """Says what $SPOTRUN_PARENT holds. Its keys are those in the earlier sweep."""

    params: dict[str, Any]
    files: dict[str, str]  # keys, by name
    members: dict[str, str]  # packed files' names in their archives
    archives: list[str]  # those that hold more of `output/`
    links: dict[str, str]
    checkpoint: Checkpoint  # empty, unless the new trial continues from it

    @property
    def all_keys(self) -> set[str]:
        return {*self.files.values(), *self.archives, *self.checkpoint.files.values()}


@dataclass(frozen=True)
class ParentCopy:
    """What there is to copy for one parent."""

    trial: str
    files: ParentFiles
    sources: dict[str, Entry]  # by key, those of its objects that exist

    @property
    def size(self) -> int:
        return sum(each.size for each in self.sources.values())


def list_parent(ledger: Ledger, trial: str, params: dict[str, Any], continues: bool) -> ParentCopy:
    stored = stored_files(ledger, trial, with_checkpoint=True)
    wanted = {name: at for name, at in stored.files.items() if not name.startswith("attempts/")}
    files = ParentFiles(
        params,
        {name: at.key for name, at in wanted.items()},
        {name: at.member for name, at in wanted.items() if at.member},
        stored.archives,
        stored.links,
        newest_checkpoint(ledger, trial) if continues else Checkpoint({}),
    )
    prefix, needed = ledger.store.prefix, files.all_keys
    listed = ledger.bucket.entries(prefix + keys.trial_folder(trial))
    by_key = {each.key.removeprefix(prefix): each for each in listed}
    return ParentCopy(trial, files, {key: by_key[key] for key in needed & by_key.keys()})


def copy_parents(store: Store, from_bucket: str, parents: list[ParentCopy]) -> None:
    sources = {key: entry for each in parents for key, entry in each.sources.items()}
    run_in_parallel(
        [partial(store.copy, keys.parent_file(key), from_bucket, sources[key]) for key in sources]
    )
    for each in parents:
        store.write(keys.parent_manifest(each.trial), dump(each.files))


def fetch_parent(store: Store, trial: str, folder: Path) -> Checkpoint:
    """Fills `folder` as $SPOTRUN_PARENT, and returns the checkpoint to continue from."""
    try:
        parent = load(ParentFiles, store.read(keys.parent_manifest(trial)))
    except Damaged as error:
        raise DamagedParent(store, trial) from error
    copies = store.under(keys.PARENTS)
    if not parent.all_keys <= {each.key for each in copies.entries(keys.trial_folder(trial))}:
        raise DamagedParent(store, trial)
    for name in ("output", "checkpoint"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "params.json").write_text(json.dumps(parent.params))
    files = {name: Location(key, parent.members.get(name)) for name, key in parent.files.items()}
    download_stored(copies, StoredFiles(files, parent.archives, parent.links), folder)
    saved = parent.checkpoint
    return replace(saved, files={name: keys.parent_file(key) for name, key in saved.files.items()})
