"""Works out which stored pieces of data sets no sweep needs any more."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from spotrun.ledger import keys
from spotrun.ledger.index import sweeps_in
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import FORMAT, Manifest, Piece
from spotrun.ledger.removal import read_removal
from spotrun.ledger.store import Entry, Store

_PARALLEL_READS = 16
# A piece that no sweep has on record may belong to an interrupted upload, which can go on.
_UNCLAIMED_S = 7 * 86400


@dataclass(frozen=True)
class UnusedData:
    pieces: list[Entry] = field(default_factory=list)
    sharers: list[str] = field(default_factory=list)  # sweeps that need some of the leaver's pieces
    unreadable: list[str] = field(default_factory=list)  # sweeps that may need any piece


@dataclass(frozen=True)
class _Use:
    pieces: set[str] | None  # None if they are not known
    is_removed: bool


def unused_data(bucket: Store, leaver: str) -> UnusedData:
    """Finds the pieces that can go once the sweep `leaver` is removed."""
    stored = list(bucket.entries(keys.DATA))
    if not stored:
        return UnusedData()
    sweeps = list(sweeps_in([bucket]))
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        uses = dict(zip(sweeps, pool.map(partial(_use_of, bucket), sweeps), strict=True))
    needs = {
        name: use.pieces for name, use in uses.items() if name != leaver and not use.is_removed
    }
    needed = {key for pieces in needs.values() for key in pieces or ()}
    on_record = {key for use in uses.values() for key in use.pieces or ()}
    long_ago = bucket.now() - _UNCLAIMED_S
    unused = [
        each
        for each in stored
        if each.key not in needed and (each.key in on_record or each.modified_at < long_ago)
    ]
    own = (uses[leaver].pieces if leaver in uses else None) or set()
    sharers = [name for name, pieces in needs.items() if own & (pieces or set())]
    unreadable = [name for name, pieces in needs.items() if pieces is None] if unused else []
    return UnusedData([] if unreadable else unused, sharers, unreadable)


def _use_of(bucket: Store, sweep: str) -> _Use:
    store = bucket.under(keys.sweep_prefix(sweep))
    pieces = _pieces_of(store)
    return _Use(pieces, is_removed=pieces != set() and read_removal(store) is not None)


def _pieces_of(store: Store) -> set[str] | None:
    described, listed = store.read(keys.MANIFEST), store.read(keys.PIECES)
    try:
        manifest = load(Manifest, described) if described is not None else None
    except Damaged:
        if listed is None:  # It may also be of a format that keeps its list elsewhere.
            return None
        manifest = None
    if manifest and manifest.format > FORMAT:
        return None
    if listed is None:
        return None if manifest and manifest.job.data else set()
    try:
        return {piece.key for piece in load(list[Piece], listed)}
    except Damaged:
        return None
