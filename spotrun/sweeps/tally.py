"""A sweep's cost and GPU time in one small record, so that `cost --since` needs one read of it.

The record only repeats what the ledger says. It is kept once the sweep can change no more without
a `resume`, and `resume` drops it.
"""

import math
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from spotrun.aws import catalog
from spotrun.buying.work import busy_s, runs_by_machine
from spotrun.cost.gpus import gpu_of
from spotrun.ledger import keys
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import dump
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.timings import timings


@dataclass(frozen=True)
class MachineUse:
    """What was spent and done on one machine. It counts as spread evenly over that time."""

    start: float
    end: float
    usd: float  # with its part of the sweep's S3 charges
    is_upper_bound: bool = False
    is_owned: bool = False
    owned_usd: float | None = 0
    gpu: str = ""
    gpu_hours: float = 0

    def share_since(self, since: float) -> float:
        if self.start >= since:
            return 1
        return (self.end - since) / (self.end - self.start) if self.end > since else 0


@dataclass(frozen=True)
class Tally:
    state: str
    machines: list[MachineUse]
    stored_bytes: int | None
    problems: list[str] = field(default_factory=list)  # why it may have cost more
    problems_until: float = 0  # it spent nothing unknown after this


def tally_of(ledger: Ledger, sweep: Sweep) -> Tally:
    store = ledger.store
    stored_bytes = sweep.bill.stored_bytes
    if stored_bytes is None:  # It did not record its use of S3.
        stored_bytes = sum(each.size for each in store.entries(""))
    damaged = sorted(key for key in ledger.history.damaged if key.startswith(keys.JOURNALS))
    problems = [f"{store.url(key)} is damaged." for key in damaged]
    machines = list(_machines(ledger, sweep))
    return Tally(sweep.state, machines, stored_bytes, problems, last_use(store) if damaged else 0)


def last_use(store: Store) -> float:
    """Return the latest time at which the sweep can have had an instance, without its records."""
    written_at = max((each.modified_at for each in store.entries(keys.JOURNALS)), default=math.inf)
    return written_at + timings.boot_s + timings.silence_s + timings.shutdown_s


def read_tally(store: Store) -> Tally | None:
    with suppress(Damaged):
        return load(Tally, store.read(keys.TALLY))
    return None


def keep_tally(ledger: Ledger, sweep: Sweep) -> None:
    """Store the tally of a sweep that has ended. A failure only makes `cost --since` slower."""
    control = ledger.history.control
    is_stopped = control.stop and not control.scheduler and sweep.state != "running"
    if ledger.history.damaged or not (sweep.state == "finished" or is_stopped):
        return
    with suppress(*ledger.store.errors):
        body = dump(tally_of(ledger, sweep))
        # A `resume` revises and then drops. So either this sees the revision, or loses the swap.
        ledger.store.swap(
            keys.TALLY,
            lambda _: body if ledger.read_control().revisions == control.revisions else None,
        )


def drop_tally(ledger: Ledger) -> None:
    """Overwrite the tally with something new, which also defeats a swap that is under way."""
    ledger.store.write(keys.TALLY, dump({"dropped": secrets.token_hex(8)}))


def _machines(ledger: Ledger, sweep: Sweep) -> Iterator[MachineUse]:
    now, runs = ledger.store.now(), runs_by_machine(sweep)
    stated = (ledger.settings.spec.get("trial") or {}).get("gpus")
    width = math.ceil(stated) if stated and isinstance(stated, int | float) else 1

    def gpu_hours(machine: str, gpus: int) -> float:
        return busy_s([(run.start, run.end) for run in runs[machine]], width, gpus) / 3600

    def span(start: datetime, end: datetime | None) -> tuple[float, float]:
        return start.timestamp(), end.timestamp() if end else now

    rent_usd = sum(each.cost_usd for each in sweep.instances)
    for each in sweep.instances:
        kind = catalog.instance_types().get(each.instance_type)
        has_no_gpu = kind and not kind.gpus
        yield MachineUse(
            *span(each.launched_at, each.ended_at),
            usd=sweep.cost_usd * each.cost_usd / rent_usd if rent_usd else 0,
            is_upper_bound=each.cost_is_upper_bound,
            gpu="" if has_no_gpu else gpu_of(kind).name if kind else each.instance_type,
            gpu_hours=gpu_hours(each.id, kind.gpus if kind else width),
        )
    for host in sweep.hosts:
        yield MachineUse(
            *span(host.started_at, host.ended_at),
            usd=0 if rent_usd else sweep.cost_usd / len(sweep.hosts),
            is_owned=True,
            owned_usd=host.cost_usd,
            gpu=host.gpu or "unnamed GPU",
            gpu_hours=gpu_hours(host.id, host.gpus),
        )
    if not rent_usd and not sweep.hosts:
        yield MachineUse(*span(sweep.created_at, sweep.created_at), usd=sweep.cost_usd)
