"""The record that `rm` writes before it deletes any of a sweep's files."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import dump
from spotrun.ledger.store import Store


@dataclass(frozen=True)
class Removal:
    """Says that only the files of the trials in `kept` can be counted on."""

    at: float
    kept: list[str] = field(default_factory=list)
    is_done: bool = False  # False until everything else has been deleted
    stored_bytes: int = 0  # what the sweep still has in the store

    def describe(self, sweep: str) -> str:
        """Returns a sentence that tells the user what is left."""
        if not self.kept:
            return f"`spotrun rm` has deleted the files and logs of {sweep}."
        shown = ", ".join(self.kept[:10]) + (" and more" if len(self.kept) > 10 else "")
        trials = "trial" if len(self.kept) == 1 else "trials"
        return (
            f"`spotrun rm` has deleted the files and logs of {sweep}, except those of "
            f"{trials} {shown}."
        )


def read_removal(store: Store) -> Removal | None:
    """Returns None unless `rm` has begun on the sweep whose store this is."""
    found = store.read_entry(keys.REMOVAL)
    if not found:
        return None
    entry, body = found
    try:
        return load(Removal, body)
    except Damaged:  # Nobody knows which files are whole, until `rm` is run again.
        return Removal(entry.modified_at)


def write_removal(store: Store, removal: Removal) -> None:
    store.write(keys.REMOVAL, dump(removal))


def finish_removal(store: Store, kept: list[str], stored_bytes: int) -> None:
    """Marks the removal as done, unless another `rm` has since begun to delete more."""

    def finish(body: bytes | None) -> bytes | None:
        with suppress(Damaged):
            if (begun := load(Removal, body)).kept == kept:
                return dump(replace(begun, is_done=True, stored_bytes=stored_bytes))
        return None

    store.swap(keys.REMOVAL, finish)


def require_files(store: Store, sweep: str, trials: list[str] | None, advice: str) -> None:
    """Raises InputError if `rm` has deleted the files of these trials, or with None of any."""
    removal = read_removal(store)
    if removal and (trials is None or not set(trials) <= set(removal.kept)):
        raise InputError(f"{removal.describe(sweep)} {advice}")
