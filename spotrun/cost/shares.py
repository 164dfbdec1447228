"""Divides the bill among the trials, and each one's share by what it paid for."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from spotrun.cost import bill
from spotrun.ledger.history import History
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import NEVER_RAN, Claim, End

_SHORTEST_ATTEMPT_S = 0.001


@dataclass
class Share:
    """A part of the bill in USD, by what it paid for.

    `overhead` is boot, set-up and empty slots. `machines_on_demand` is what `useful`, `lost` and
    `overhead` together would have cost on on-demand instances.
    """

    useful: float = 0.0
    lost: float = 0.0
    overhead: float = 0.0
    s3: float = 0.0
    machines_on_demand: float = 0.0

    @property
    def total(self) -> float:
        return self.useful + self.lost + self.overhead + self.s3

    @property
    def on_demand(self) -> float:
        usd = self.machines_on_demand + self.s3
        return self.total if math.isclose(usd, self.total) else usd  # Hide rounding errors.

    def add(self, common: "Share", part: float) -> None:
        self.overhead += common.overhead * part
        self.s3 += common.s3 * part
        self.machines_on_demand += common.machines_on_demand * part


@dataclass
class Division:
    """`by_trial` and `unattributed` add up to the bill. One of the two is empty."""

    by_trial: defaultdict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    unattributed: Share = field(default_factory=Share)
    stored_bytes: int = 0
    storage_usd: float = 0.0


def divide(history: History, now: float, code_bytes: int = 0) -> Division:
    rentals = history.rentals()
    hours = bill.active_hours(rentals, now)
    division = Division(stored_bytes=code_bytes)
    common = Share(s3=bill.schedulers_requests_usd(history) + bill.storage_usd(code_bytes, hours))
    attempts_on: defaultdict[str, list[Claim | End]] = defaultdict(list)
    for trial in history.trials:
        if attempts := history.attempts(trial.id):
            size = bill.stored_bytes(attempts)
            division.stored_bytes += size
            division.by_trial[trial.id].s3 = bill.storage_usd(size, hours)
            for attempt in attempts:
                attempts_on[attempt.rental].append(attempt)
    division.storage_usd = bill.storage_usd(division.stored_bytes, hours)
    for rental in rentals:
        attempts = attempts_on[rental.name]
        rest = _charge_slots(history, rental, attempts, division, now)
        busy_s = sum(_seconds(each, now) for each in attempts)
        for attempt in attempts:
            division.by_trial[attempt.trial].add(rest, _seconds(attempt, now) / busy_s)
        if not attempts:
            common.add(rest, 1)
    # What belongs to no instance that ran a trial is shared by all trials, in proportion.
    shares = division.by_trial.values()
    direct = sum(share.total for share in shares)
    for share in shares:
        share.add(common, share.total / direct if direct else 1 / len(shares))
    if not shares:
        division.unattributed = common
    return division


def lost_seconds(attempt: Claim | End) -> float:
    """Return the seconds of work that a later attempt has to do again."""
    if not isinstance(attempt, End) or attempt.reason not in ("interrupted", "lost", "unresumable"):
        return 0.0
    if attempt.reason == "interrupted" and not attempt.stored_bytes:
        return 0.0  # Its agent recorded no saves, but had time to make one.
    saved_at = None if attempt.reason == "unresumable" else attempt.saved_at
    return max(0.0, attempt.ended_at - max(attempt.started_at, saved_at or 0))


def _charge_slots(
    history: History, rental: Rental, attempts: list[Claim | End], division: Division, now: float
) -> Share:
    """Charge each attempt for the time that it held a slot, and return the remaining cost."""
    launch = rental.launch
    charges = bill.charges(rental, now)
    hours = bill.billed_hours(rental, now)
    on_demand = (launch.on_demand_usd_h + launch.extras_usd_h) * hours
    # With `trial.gpus: auto` the slots come and go, so each GPU counts as one, which trials share.
    packed = history.packed.get(rental.name)
    parts = [1 / _trials_per_gpu(history, each) if packed else 1 for each in attempts]
    busy_s = sum(part * _seconds(each, now) for part, each in zip(parts, attempts, strict=True))
    slots = packed.gpus if packed else launch.slots
    slot_s = max(busy_s, max(1, slots) * hours * 3600)  # Clocks can disagree.
    # On on-demand, neither the lost work nor the second boot would have been paid for.
    was_reclaimed = rental.is_reclaimed or bool(rental.ended and rental.ended.reason == NEVER_RAN)
    for part, attempt in zip(parts, attempts, strict=True):
        held, lost = part * _seconds(attempt, now) / slot_s, part * lost_seconds(attempt) / slot_s
        share = division.by_trial[attempt.trial]
        share.useful += charges.machine * (held - lost)
        share.lost += charges.machine * lost
        share.machines_on_demand += on_demand * (held - lost if was_reclaimed else held)
    empty = 1 - busy_s / slot_s
    return Share(
        overhead=charges.machine * empty,
        s3=charges.requests + charges.transfer,
        machines_on_demand=0.0 if was_reclaimed else on_demand * empty,
    )


def _trials_per_gpu(history: History, attempt: Claim | End) -> float:
    used = history.telemetry_of(attempt)
    return (used and used.trials_per_gpu) or 1


def _seconds(attempt: Claim | End, now: float) -> float:
    return max(_SHORTEST_ATTEMPT_S, bill.attempt_seconds(attempt, now))
