"""What to rent and what to end, as a pure function of a snapshot and the time."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from spotrun.cost.offers import Quota
from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.ledger.records import RECLAIMED, Extension, Stop
from spotrun.scheduler import budget
from spotrun.scheduler.pools import ASSUMED_DURATION_S, Pool, Workload
from spotrun.scheduler.refusals import Refusal

MOST_BROKEN = 3  # and one more for every five instances, so that a long sweep outlives a few
FALLBACK_LIMIT = 3  # times the best pool's cost, unless the user chose the pools
_SHUNNED_S = 3600  # a pool that reclaimed two instances in this time is a last resort
_TOP_UP_S = 900  # an instance with less time left gets this much more


@dataclass(frozen=True)
class Limits:
    budget_usd: float
    grace_s: float
    max_instances: int = 0
    duration_s: float = ASSUMED_DURATION_S
    any_pool_will_do: bool = False
    quotas: Mapping[Quota, int] = field(default_factory=dict)  # vCPUs, where they are known

    def workload(self, trials: int) -> Workload:
        return Workload(trials, self.duration_s, self.max_instances)


@dataclass(frozen=True)
class Snapshot:
    limits: Limits
    pending: int
    pools: Sequence[Pool] = ()
    rentals: Sequence[Rental] = ()
    running: Mapping[str, int] = field(default_factory=dict)  # trials, by rental
    shipping: Collection[str] = ()
    adopted: Collection[str] = ()  # launched by an earlier scheduler, which had the only SSH key
    broken: Mapping[str, str] = field(default_factory=dict)  # what went wrong, by rental
    refusals: Sequence[Refusal] = ()
    stop: Stop | None = None
    interrupted: bool = False  # the user wants it over with
    hurry: bool = False  # do not wait for trials to save
    detaching: bool = False  # nobody will be there to hand out money later

    @property
    def live(self) -> list[Rental]:
        return [rental for rental in self.rentals if not rental.ended]


@dataclass(frozen=True)
class Rent:
    pool: Pool
    reserved_usd: float
    stop_at: float
    lane: int
    lanes: int


@dataclass(frozen=True)
class Terminate:
    rental: Rental
    reason: str
    broken: bool = False


@dataclass(frozen=True)
class Extend:
    rental: Rental
    extension: Extension


@dataclass(frozen=True)
class Pause:
    reason: str


@dataclass(frozen=True)
class Fail:
    """AWS cannot supply a working instance."""

    reason: str


Action = Rent | Terminate | Extend | Pause | Fail


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    endings = (_ending(rental, snapshot, now) for rental in snapshot.live if rental.started)
    actions: list[Action] = [each for each in endings if each]
    if snapshot.stop:
        return actions
    growth = _growth(snapshot, now) if snapshot.pending else []
    return [*actions, *(growth or _extensions(snapshot, now))]


def can_be_left(snapshot: Snapshot, now: float) -> bool:
    """Whether the live instances will work through the queue with no scheduler."""
    return bool(snapshot.live) and all(
        each.agent
        and (_takes_trials(each, snapshot, now) or (each.retired and not snapshot.pending))
        for each in snapshot.live
    )


def acceptable_pools(pools: Sequence[Pool], trials: int, limits: Limits) -> Sequence[Pool]:
    """Someone who agreed to a plan for T4s should not wake to a budget spent on H100s."""
    if limits.any_pool_will_do or not pools:
        return pools
    cost = limits.workload(trials).cost_usd
    limit = FALLBACK_LIMIT * min(map(cost, pools))
    return [pool for pool in pools if cost(pool) <= limit]


def fits_quota(pool: Pool, limits: Limits, vcpus_in_use: int = 0) -> bool:
    return vcpus_in_use + pool.offer.type.vcpus <= limits.quotas.get(pool.quota, math.inf)


def _ending(rental: Rental, snapshot: Snapshot, now: float) -> Terminate | None:
    phase, stop = rental.phase, snapshot.stop
    if rental.dismissed:
        return Terminate(rental, "EC2 has not ended it yet")
    if rental.name in snapshot.broken:
        return Terminate(rental, snapshot.broken[rental.name], broken=True)
    if rental.agent and phase == "crashed":
        return Terminate(rental, rental.agent.detail, broken=True)
    if phase == "done":
        return Terminate(rental, "its work is done")
    if now >= rental.stop_at:
        return Terminate(rental, "its share of the budget is spent")
    if phase == "reclaimed" and not snapshot.hurry:
        # Its first hour is free only if EC2 does the terminating.
        return Terminate(rental, "its reclaim never came") if now >= rental.latest_end else None
    if phase == "kept":
        if snapshot.interrupted or (stop and stop.state != "failed"):
            return Terminate(rental, "the sweep is stopping")
    elif stop:
        saved_by = stop.at + snapshot.limits.grace_s + timing.SAVE_S
        is_uploading = rental.is_heard(now) and snapshot.running.get(rental.name)
        if phase is None or snapshot.hurry or (now >= saved_by and not is_uploading):
            return Terminate(rental, "the sweep is stopping")
    elif phase is None and rental.name in snapshot.adopted:
        return Terminate(rental, "it never got the code")
    elif phase != "working" and not snapshot.pending and not snapshot.running.get(rental.name):
        return Terminate(rental, "no trial is left for it")
    if now >= rental.latest_end and rental.name not in snapshot.shipping:
        return Terminate(rental, "it has gone silent", broken=True)
    return None


def _extensions(snapshot: Snapshot, now: float) -> list[Extend]:
    """Hands the money that no new instance needs to those that are running out of time."""

    def work_left_s(rental: Rental) -> float:
        return timing.winding_down_at(rental.stop_at, snapshot.limits.grace_s) - now

    working = [
        each
        for each in snapshot.live
        if each.is_heard(now) and not each.is_leaving and work_left_s(each) > 0
    ]
    if not working:
        return []
    available = budget.available_usd(snapshot.limits.budget_usd, snapshot.rentals, now)
    extra_s = 3600 * available / sum(map(budget.rental_ceiling_usd_h, working))
    if not snapshot.detaching:
        extra_s = min(extra_s, _TOP_UP_S)
        working = [each for each in working if work_left_s(each) < _TOP_UP_S]
    return [
        Extend(
            each,
            Extension(
                each.reserved_usd + budget.rental_ceiling_usd_h(each) * extra_s / 3600,
                each.stop_at + extra_s,
            ),
        )
        for each in working
        if extra_s >= timing.SHORTEST_WORK_S
    ]


def _growth(snapshot: Snapshot, now: float) -> list[Action]:
    """Instances for the pending trials, or the reason why there will never be any."""
    limits, idle = snapshot.limits, not snapshot.live
    if len(snapshot.broken) >= MOST_BROKEN + len(snapshot.rentals) // 5:
        last = list(snapshot.broken.values())[-1]
        return [Fail(f"{len(snapshot.broken)} instances were broken. The last: {last}")] * idle
    available = budget.available_usd(limits.budget_usd, snapshot.rentals, now)
    # While others work, another instance is worth booting only if it can finish a trial.
    work_s = timing.SHORTEST_WORK_S if idle else limits.duration_s
    acceptable = acceptable_pools(snapshot.pools, snapshot.pending, limits)
    affordable = [
        pool
        for pool in acceptable
        if budget.price_of_work(pool, work_s, limits.grace_s) <= available
    ]
    if acceptable and not affordable:
        spent = f"The budget of ${limits.budget_usd:g} cannot pay for another instance."
        return [Pause(f"{spent} `resume --budget` raises it.")] * idle
    standing = [refusal for refusal in snapshot.refusals if not refusal.expired(now)]
    final = [refusal for refusal in standing if refusal.is_final(snapshot.rentals)]
    if affordable and not _unblocked(affordable, final):
        telling = [each for each in final if each.kind != "unsupported"] or final[-1:]
        by_region = {each.pool.offer.region: each.message for each in telling}
        return [Fail("\n".join(dict.fromkeys(by_region.values())))] * idle
    pools = _steadiest(_unblocked(affordable, standing), snapshot.rentals, now)
    return list(_rents(_choose(pools, snapshot, now), available, snapshot, now))


def _unblocked(pools: Sequence[Pool], refusals: Sequence[Refusal]) -> list[Pool]:
    return [pool for pool in pools if not any(refusal.blocks(pool) for refusal in refusals)]


def _steadiest(pools: list[Pool], rentals: Sequence[Rental], now: float) -> list[Pool]:
    reclaims = Counter(
        (each.launch.instance_type, each.launch.zone or each.launch.region)
        for each in rentals
        if each.ended and each.ended.reason == RECLAIMED and now - each.ended.at < _SHUNNED_S
    )
    return [
        p for p in pools if reclaims[p.offer.type.name, p.offer.zone or p.offer.region] < 2
    ] or pools


def _takes_trials(rental: Rental, snapshot: Snapshot, now: float) -> bool:
    if not rental.agent:
        return not rental.dismissed and rental.name not in snapshot.adopted
    return rental.is_heard(now) and not rental.is_leaving and not rental.retired


def _choose(pools: Sequence[Pool], snapshot: Snapshot, now: float) -> list[Pool]:
    """No more instances than the trials without a free slot can fill."""
    uncovered = snapshot.pending - sum(
        max(0, rental.launch.slots - snapshot.running.get(rental.name, 0))
        for rental in snapshot.live
        if _takes_trials(rental, snapshot, now)
    )
    room = snapshot.limits.max_instances - len(snapshot.live)
    chosen: list[Pool] = []
    vcpus: Counter[Quota] = Counter()
    for launch in (rental.launch for rental in snapshot.live):
        vcpus[Quota.of(launch.instance_type, launch.region, launch.market)] += launch.vcpus
    while uncovered > 0 and len(chosen) < room:
        if not (pools := [p for p in pools if fits_quota(p, snapshot.limits, vcpus[p.quota])]):
            break
        chosen.append(best := snapshot.limits.workload(uncovered).ranked(pools)[0])
        uncovered -= len(best.slots)
        vcpus[best.quota] += best.offer.type.vcpus
    return chosen


def _rents(chosen: list[Pool], available: float, snapshot: Snapshot, now: float) -> list[Rent]:
    """Shares the money so that each instance gets the same time, and enough for a trial."""
    limits = snapshot.limits
    needed = [budget.price_of_work(pool, limits.duration_s, limits.grace_s) for pool in chosen]
    chosen = chosen[: max(1, sum(total <= available for total in itertools.accumulate(needed)))]
    fleet_usd_h = sum(map(budget.ceiling_usd_h, chosen))
    taken = {rental.launch.lane for rental in snapshot.live}
    lanes = list(itertools.islice((n for n in itertools.count() if n not in taken), len(chosen)))
    rents = []
    for pool, lane in zip(chosen, lanes, strict=True):
        share = available * budget.ceiling_usd_h(pool) / fleet_usd_h
        stop_at = budget.stop_time(pool, share, now)
        rents.append(Rent(pool, share, stop_at, lane, max([*taken, *lanes]) + 1))
    return rents
