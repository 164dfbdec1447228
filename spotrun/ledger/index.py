"""The sweeps of a bucket: adding one, and finding one by id, prefix or name."""

import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from spotrun.errors import InputError, suggest
from spotrun.ledger import keys
from spotrun.ledger.records import FORMAT, Manifest, Piece, TrialDefinition, dump
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger


def create_sweep(
    bucket: Store,
    manifest: Manifest,
    trials: list[TrialDefinition],
    code: Path,
    pieces: Sequence[Piece] = (),
    store_more: Callable[[Store], None] = lambda _: None,
) -> Ledger:
    """Stores a sweep under a new id. It is indexed last, so a listed sweep is whole."""
    manifest = replace(
        manifest, code_bytes=code.stat().st_size, data_bytes=sum(each.size for each in pieces)
    )
    if manifest.job.pauses:  # An older release would take its paused trials for pending ones.
        manifest = replace(manifest, format=FORMAT)
    while True:
        manifest = replace(manifest, id=f"{_slug(manifest.name)}-{secrets.token_hex(2)}")
        store = bucket.under(keys.sweep_prefix(manifest.id))
        if store.create(keys.MANIFEST, manifest) == dump(manifest):
            break
    store_more(store)
    store.write(keys.batch(1), dump(trials))
    if pieces:
        store.write(keys.PIECES, dump(pieces))
    store.upload(keys.CODE, code)
    bucket.write(keys.index_entry(manifest.id, manifest.created_at), b"")
    return Ledger(bucket, manifest.id)


def sweeps_in(buckets: Iterable[Store]) -> dict[str, Store]:
    """Maps the id of each sweep to its bucket, newest sweep first."""
    entries = {entry.key: bucket for bucket in buckets for entry in bucket.entries(keys.INDEX)}
    return {keys.indexed_sweep(key): entries[key] for key in sorted(entries, reverse=True)}


def find_sweep(ids: list[str], wanted: str | None) -> str:
    """`ids` has at least one sweep, and the newest first."""
    if wanted is None:
        return ids[0]
    if wanted in ids:
        return wanted
    if named := sweeps_named(ids, wanted):
        return named[0]
    matches = [each for each in ids if each.startswith(wanted)]
    if len(matches) > 1:
        raise InputError(f"`{wanted}` could be {', '.join(matches[:10])}. Give more of the id.")
    if not matches:
        raise InputError(f"There is no sweep `{wanted}`. {suggest(wanted, ids)}")
    return matches[0]


def sweeps_named(ids: list[str], name: str) -> list[str]:
    return [each for each in ids if each.rpartition("-")[0] == _slug(name)]


def _slug(name: str) -> str:
    """Makes a name safe in an S3 key, an EC2 tag filter and a 64-character client token."""
    return re.sub(r"[^a-z0-9_]+", "-", name.lower())[:40].strip("-") or "sweep"
