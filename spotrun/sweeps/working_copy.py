"""A stored sweep's spec and code as they are on this machine now, and how they have changed."""

import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spotrun.errors import InputError
from spotrun.ledger.sweep import Ledger
from spotrun.planning.inputs import Data
from spotrun.planning.prepared import files_to_ship
from spotrun.ship.data import LocalData
from spotrun.ship.selection import Selection, unreadable
from spotrun.spec.load import SpecFile, load_spec

# What `resume --update-code` reads from the spec again.
CODE_KEYS = ("command", "program", "setup", "env", "secrets", "outputs", "checkpoint")
_ONLY_FOR_SHIPPING = ("name", "workdir", "max_code_size")


@dataclass(frozen=True)
class WorkingCopy:
    file: Path
    overrides: list[str]
    source: SpecFile
    selection: Selection
    data: Data

    @classmethod
    def read(
        cls, ledger: Ledger, named: str | os.PathLike[str] | None, overrides: Sequence[str]
    ) -> "WorkingCopy":
        """Read the spec with the `--set` that the sweep's code had, and then these."""
        stored = ledger.code_versions[-1]
        kept = [*stored.overrides, *filter(changes_code, overrides)]
        file = Path(named) if named else _find_spec(ledger, kept)
        source = load_spec(file, kept)
        manifest = ledger.manifest
        if not named and _marks_of(source.document.data) != _marks_of(manifest.spec):
            raise InputError(
                f"{file} seems to describe another sweep now, because its `name` or `from` differs "
                f"from that of {manifest.id}. Name the spec to use with --spec FILE."
            )
        return cls(file.absolute(), kept, source, *files_to_ship(source, file))

    def changes(self, ledger: Ledger, archive: Path) -> list[str]:
        """Return the keys and the files that differ from the sweep's newest code."""
        written, stored = self.source.document.data, ledger.settings.spec
        keys = [f"`{key}`" for key in CODE_KEYS if written.get(key) != stored.get(key)]
        try:
            return keys + _changed_files(archive, self.selection)
        except OSError as error:
            raise unreadable(error) from error

    def changed_data(self, ledger: Ledger) -> list[str]:
        """Return the data sets that have been written to since the sweep stored its copy."""
        manifest = ledger.manifest
        if manifest.is_local:  # It uses the folders themselves.
            return []
        return [
            f"`data.{each.name}`"
            for each in self.data
            if isinstance(each, LocalData)
            and any(os.path.getmtime(each.root / name) > manifest.created_at for name in each.sizes)
        ]

    def unread_changes(self, ledger: Ledger) -> list[str]:
        """Return the other keys that have been edited, which an update does not take."""
        written = self.source.document.data
        skipped = {*CODE_KEYS, *_ONLY_FOR_SHIPPING}
        if ledger.manifest.spec.get("from"):  # These were rewritten when the parents were found.
            skipped |= {"from", "experiments", "parameters", "repeat"}
        specs = [ledger.manifest.spec, ledger.settings.spec]
        return [
            f"`{key}`"
            for key in dict.fromkeys([*written, *ledger.manifest.spec])
            if key not in skipped and all(written.get(key) != each.get(key) for each in specs)
        ]


def changes_code(assignment: str) -> bool:
    return assignment.partition("=")[0].partition(".")[0].strip() in CODE_KEYS


def _marks_of(written: dict[str, Any]) -> tuple[object, bool]:
    """Return what tells one sweep's spec from the next one's, which often takes over its file."""
    return written.get("name"), bool(written.get("from"))


def _find_spec(ledger: Ledger, overrides: list[str]) -> Path:
    """Return the file that was submitted, or else one in this folder for a sweep of that name."""
    name, stored = ledger.manifest.name, ledger.code_versions[-1].spec_file
    if stored and os.path.isfile(stored):
        return Path(stored)
    names = [os.path.basename(stored)] if stored else []
    for each in [*names, "sweep.yaml", "sweep.yml", f"{name}.yaml", f"{name}.yml"]:
        if os.path.isfile(each) and load_spec(Path(each), overrides).name == name:
            return Path(each)
    where = f"is no longer at {stored}" if stored else "is not in this folder"
    raise InputError(f"The spec of {ledger.manifest.id} {where}. Name it with --spec FILE.")


def _changed_files(archive: Path, selection: Selection) -> list[str]:
    same, stored = set(), set()
    with tarfile.open(archive) as tar:
        for entry in tar:
            stored.add(entry.name)
            if entry.name in selection.sizes and _is_same(tar, entry, selection.root / entry.name):
                same.add(entry.name)
    # Edited files come first, as new ones are often only results.
    changed = (stored | selection.sizes.keys()) - same
    return sorted(changed, key=lambda name: (name not in stored, name))


def _is_same(tar: tarfile.TarFile, entry: tarfile.TarInfo, file: Path) -> bool:
    if entry.issym() or file.is_symlink():
        return entry.issym() and file.is_symlink() and os.readlink(file) == entry.linkname
    status, content = file.stat(), tar.extractfile(entry)
    if not content or status.st_size != entry.size or (status.st_mode ^ entry.mode) & 0o100:
        return False
    return content.read() == file.read_bytes()
