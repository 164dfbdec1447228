"""Rebuilds damaged records, as far as possible, from what else the bucket holds."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from spotrun.ledger import keys
from spotrun.ledger.folder import FolderStore
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import Control, Job, Manifest, TrialDefinition
from spotrun.ledger.store import Entry, Store


@dataclass(frozen=True)
class _Results:
    """The part of results.json that repeats other records."""

    metric: str | None = None
    goal: Literal["minimize", "maximize"] = "minimize"
    repeat: list[str] = field(default_factory=list)
    budget_usd: float = 0
    simulated: bool = False
    git_commit: str | None = None
    git_dirty: bool = False
    trials: list[TrialDefinition] = field(default_factory=list)


def recover_manifest(store: Store, sweep: str, damaged: Entry) -> Manifest:
    results = _read_results(store)
    return Manifest(
        id=sweep,
        name=sweep.rpartition("-")[0],
        created_at=damaged.modified_at,
        job=Job("", metric_name=results.metric, metric_goal=results.goal, repeat=results.repeat),
        spec={},
        budget_usd=results.budget_usd,
        simulated=results.simulated,
        git_commit=results.git_commit,
        git_dirty=results.git_dirty,
        spotrun_version="",
        is_local=isinstance(store, FolderStore),
    )


def recover_trials(store: Store) -> list[TrialDefinition]:
    return _read_results(store).trials


def recover_control(store: Store) -> Control:
    """Builds a control record with every stored revision and batch, and no scheduler."""
    revisions = sorted(store.entries(keys.REVISIONS), key=lambda each: each.modified_at)
    names = [each.key.removeprefix(keys.REVISIONS).removesuffix(".json") for each in revisions]
    return Control(revisions=names, batches=max(1, len(list(store.entries(keys.QUEUE)))))


def _read_results(store: Store) -> _Results:
    with suppress(Damaged):
        return load(_Results, store.read(keys.RESULTS))
    return _Results()
