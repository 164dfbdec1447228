"""Decides which code a `resume` runs: the stored code, or with --update-code the working copy."""

import os
import secrets
import tarfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.records import Code
from spotrun.ledger.sweep import Ledger
from spotrun.report.wording import first_few
from spotrun.ship.archives import list_code, pack_code
from spotrun.ship.selection import Selection
from spotrun.sweeps.working_copy import WorkingCopy


@dataclass(frozen=True)
class ChosenCode:
    archive: Path
    selection: Selection
    notes: list[str]
    # These are set if it is a new version.
    working_copy: WorkingCopy | None = None
    record: Code | None = None


def stored_code(ledger: Ledger, archive: Path) -> ChosenCode:
    """Download the newest version, and say if the working copy differs from it."""
    selection = _download(ledger, archive)
    try:
        working_copy = WorkingCopy.read(ledger, None, [])
        changes = working_copy.changes(ledger, archive)
    except InputError:  # A resume needs no working copy, so this one may be elsewhere or broken.
        changes = []
    if not changes:
        return ChosenCode(archive, selection, [])
    note = (
        f"It runs the stored code, but {working_copy.source.workdir} differs from that in "
        f"{first_few(changes)}. `spotrun resume --update-code` ships the changes."
    )
    return ChosenCode(archive, selection, [note])


def updated_code(
    ledger: Ledger, archive: Path, spec: str | os.PathLike[str] | None, overrides: Sequence[str]
) -> ChosenCode:
    """Pack the working copy as a new version, unless it is the same as the newest."""
    stored = _download(ledger, archive)
    copy = WorkingCopy.read(ledger, spec, overrides)
    folder, version = copy.source.workdir, ledger.history.code_version
    notes = []
    if unread := copy.unread_changes(ledger):
        notes.append(
            f"--update-code does not take the changes to {first_few(unread)} in {copy.file}. "
            "Give them with --set, or submit a new sweep."
        )
    if data := copy.changed_data(ledger):
        notes.append(
            f"Files of {first_few(data)} have changed here, but the trials get the stored data. To "
            "use the new files, submit a new sweep."
        )
    if not (changes := copy.changes(ledger, archive)):
        same = f"{folder} is the same as version {version} of the code, so that runs again."
        return ChosenCode(archive, stored, [same, *notes])
    pack_code(copy.selection, archive)
    record = Code(
        at=ledger.store.now(),
        key=keys.later_code(secrets.token_hex(8)),
        size=archive.stat().st_size,
        git_commit=copy.selection.git_commit,
        git_dirty=copy.selection.git_dirty,
        spec_file=str(copy.file),
        overrides=copy.overrides,
    )
    new = f"{folder} becomes version {version + 1} of the code. It changes {first_few(changes)}."
    if ledger.history.open_claims():
        notes.append(
            "Running trials finish on the old code, and run again if they fail. To move them to "
            "the new code now, run `spotrun cancel` first."
        )
    return ChosenCode(archive, copy.selection, [new, *notes], copy, record)


def _download(ledger: Ledger, archive: Path) -> Selection:
    key = ledger.code_versions[-1].key
    ledger.store.download(key, archive)
    try:
        return list_code(archive)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise ledger.damage_error(key) from error
