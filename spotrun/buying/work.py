"""The work to be priced, and what renting costs for it: a sweep's, or that of a month."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from spotrun.aws import catalog
from spotrun.backends.ec2.offers import DEFAULT_DISK_GB
from spotrun.cost.gpus import FILLS_A_GPU_S, Gpu, gpu_of, speed_ratio
from spotrun.cost.offers import HOURS_A_MONTH, InstanceType, Offer, extras_usd_h
from spotrun.errors import InputError
from spotrun.models.sweep import Instance, Sweep
from spotrun.planning.prices import TABLE_PRICES
from spotrun.report.wording import counted, duration, money
from spotrun.spec.model import TrialNeeds
from spotrun.timings import timings

_NO_TIME_S = 1e-5  # Dates are rounded to microseconds, so a shorter span counts as none.


@dataclass(frozen=True, kw_only=True)
class Work:
    """An amount of work and the cost of renting for it. All its hours are hours on `gpu`."""

    gpu: Gpu | None
    gpu_hours: float
    trial_count: float
    spot_usd: float
    on_demand_usd: float
    seconds: float
    trial_gpus: float = 1
    memory_gb: float | None = None  # What a trial needs on each GPU.
    fills_a_gpu: bool = True
    busy_share: float = 1  # The share of the billed GPU time in which trials ran.
    # Work that was timed on another GPU is smaller or larger, at that one's low and high speed.
    size_factors: tuple[float, float, float] = (1, 1, 1)
    trial_hours: list[float]  # One for each of a sweep's trials. A month's work has just one.
    assumptions: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        """The number of whole GPUs that a trial occupies."""
        return max(1, math.ceil(self.trial_gpus))

    def usd_at(self, usd_gpu_hour: float) -> float:
        """Return the rent at another price, with as much start-up and idle time as on EC2."""
        return usd_gpu_hour * self.gpu_hours / min(1, self.busy_share)

    def hours_on(self, gpus: int) -> float:
        """Return how long the work takes on this many GPUs as fast as the rented one."""
        slot_hours = [0.0] * (gpus // self.width)
        if self.trial_gpus >= 1:  # Each whole trial goes to the slot that is free first.
            for hours in self.trial_hours:
                heapq.heapreplace(slot_hours, slot_hours[0] + hours)
        return max(*slot_hours, *self.trial_hours, self.gpu_hours / self.width / len(slot_hours))


class _Run(NamedTuple):
    trial: str
    start: float
    end: float


def monthly_work(
    offer: Offer, gpu_hours: float, trial_s: float, gpus: int, memory_gb: float | None
) -> Work:
    kind = offer.type
    gpu = gpu_of(kind)
    trial_hours = min(gpu_hours, trial_s / 3600)
    extras = extras_usd_h(offer.region, DEFAULT_DISK_GB, public_address=True)
    at_once = max(gpus, kind.gpus, math.ceil(gpu_hours / HOURS_A_MONTH))
    all_busy = f", with all {kind.gpus} of its GPUs kept busy" if kind.gpus > 1 else ""
    return Work(
        gpu=gpu,
        gpu_hours=gpu_hours,
        trial_count=gpu_hours / trial_hours,
        spot_usd=(offer.spot_usd_h + extras) / kind.gpus * gpu_hours,
        on_demand_usd=(offer.on_demand_usd_h + extras) / kind.gpus * gpu_hours,
        seconds=max(trial_hours, gpu_hours / at_once) * 3600,
        memory_gb=memory_gb,
        trial_hours=[trial_hours],
        assumptions=[
            f"A GPU-hour is one of the {gpu.name} in a {kind.name} in {offer.region}{all_busy} "
            f"(--rent, --region), rented {at_once:,} at a time.",
            f"The instance costs {money(offer.spot_usd_h)} an hour on spot and "
            f"{money(offer.on_demand_usd_h)} on demand ({TABLE_PRICES}), and {money(extras)} for "
            "its disk and address. Start-up, reclaims and S3 are left out.",
            f"A trial takes {duration(trial_hours * 3600)} on one rented GPU (--duration).",
        ],
    )


def sweep_work(sweep: Sweep, needs: TrialNeeds, memory_gb: float | None) -> Work | None:
    """Return the work that the sweep did on rented instances, or None if it did none."""
    sweep = replace(sweep, instances=[each for each in sweep.instances if not each.is_scheduler])
    runs = runs_by_machine(sweep)
    instances = [each for each in sweep.instances if each.id in runs]
    if not instances:
        return None
    now = max(run.end for here in runs.values() for run in here)
    lives = [(each.launched_at.timestamp(), _ended_at(each, now)) for each in sweep.instances]
    trial_gpus = needs.gpus or 1  # `resume` may have moved a sweep off its GPUs.
    by_gpu: defaultdict[Gpu, float] = defaultdict(float)
    for each in instances:
        kind = _type_of(each)
        if kind.gpus:
            # The agent spreads packed trials over the GPUs before it doubles up.
            spans = [(run.start, run.end) for run in runs[each.id]]
            by_gpu[gpu_of(kind)] += busy_s(spans, math.ceil(trial_gpus), kind.gpus) / 3600
    main_gpu = max(by_gpu, key=by_gpu.__getitem__, default=None)
    speeds = _speeds(instances, main_gpu, needs) if main_gpu else {}
    trial_hours: defaultdict[str, float] = defaultdict(float)
    for each in instances:
        kind = _type_of(each)
        speed = speeds[gpu_of(kind)] if kind.gpus else 1
        for run in runs[each.id]:
            trial_hours[run.trial] += (run.end - run.start) / 3600 * speed
    mean_s = 3600 * sum(trial_hours.values()) / len(trial_hours)
    billed_hours = sum(_type_of(each).gpus * _billed_hours(each, now) for each in sweep.instances)
    return Work(
        gpu=main_gpu,
        gpu_hours=sum(hours * speeds[gpu] for gpu, hours in by_gpu.items()),
        trial_count=len(trial_hours),
        spot_usd=sweep.cost_usd - sum(_above_spot_usd(each, now) for each in sweep.instances),
        on_demand_usd=sweep.on_demand_cost_usd,
        seconds=busy_s([(start, min(end, now)) for start, end in lives], 1, 1),
        trial_gpus=trial_gpus,
        memory_gb=memory_gb or needs.gpu_memory,
        fills_a_gpu=needs.gpus >= 1 and mean_s >= FILLS_A_GPU_S,
        busy_share=sum(by_gpu.values()) / billed_hours if main_gpu else 1,
        trial_hours=list(trial_hours.values()),
        assumptions=list(_assumptions(sweep, needs, main_gpu, speeds)),
        warnings=list(_warnings(sweep, len(trial_hours))),
    )


def runs_by_machine(sweep: Sweep) -> dict[str, list[_Run]]:
    """Return the spans in which trials ran, without the work that interruptions lost."""
    runs = defaultdict(list)
    for trial in sweep.trials:
        left_s = trial.run_seconds  # What the ended attempts leave belongs to the running one.
        for attempt in trial.attempts:
            start = attempt.started_at.timestamp()
            end = attempt.ended_at.timestamp() if attempt.ended_at else start + left_s
            left_s -= max(0, end - start)
            kept_until = end - attempt.lost_seconds
            if kept_until > start + _NO_TIME_S:
                runs[attempt.instance].append(_Run(trial.id, start, kept_until))
    return runs


def busy_s(spans: Iterable[tuple[float, float]], units_each: int, capacity: int) -> float:
    """Return the unit-seconds in use, if each span takes `units_each` of `capacity` units.

    Spans share units when they would otherwise exceed the capacity.
    """
    changes: Counter[float] = Counter()
    for start, end in spans:
        changes[start] += units_each
        changes[max(start, end)] -= units_each
    total, in_use = 0.0, 0
    for since, until in pairwise(sorted(changes)):
        in_use += changes[since]
        total += min(in_use, capacity) * (until - since)
    return total


def _speeds(instances: list[Instance], main_gpu: Gpu, needs: TrialNeeds) -> dict[Gpu, float]:
    """Return the speed of each GPU that was used, relative to `main_gpu`."""
    models = {gpu_of(kind): kind.gpu for kind in map(_type_of, instances) if kind.gpus}
    if stated := {model.upper(): speed for model, speed in needs.speed.items()}:
        main_speed = stated.get(models[main_gpu], 1)
        return {gpu: stated.get(model, 1) / main_speed for gpu, model in models.items()}
    return {gpu: speed_ratio(gpu, main_gpu) for gpu in models}


def _above_spot_usd(instance: Instance, now: float) -> float:
    """What an on-demand instance cost beyond the table's spot price."""
    if instance.market == "spot" or instance.free:
        return 0
    discounts = (
        1 - offer.spot_usd_h / offer.on_demand_usd_h
        for region, offers in catalog.offers_by_region().items()
        for offer in offers
        if instance.zone.startswith(region) and offer.type.name == instance.instance_type
    )
    return next(discounts, 0) * instance.price_usd_h * _billed_hours(instance, now)


def _assumptions(
    sweep: Sweep, needs: TrialNeeds, main_gpu: Gpu | None, speeds: dict[Gpu, float]
) -> Iterator[str]:
    bill = "simulated bill, from the sandbox" if sweep.simulated else "estimated bill"
    yield (
        f"Renting costs the sweep's {bill}, with start-up and idle time, and takes as long as it "
        "had an instance."
    )
    if on_demand := sum(each.market != "spot" for each in sweep.instances):
        yield f"Spot reprices its {counted(on_demand, 'on-demand instance')} at {TABLE_PRICES}."
    if any(each.reclaimed for each in sweep.instances):
        yield "Work redone after a reclaim counts for spot alone."
    if main_gpu:
        packed = ", however many shared it" if needs.gpus < 1 else ""
        yield f"A GPU-hour is an hour in which one {main_gpu.name} held a trial{packed}."
    for gpu, speed in speeds.items():
        if gpu != main_gpu:
            source = "trial.speed" if needs.speed else "specifications"
            yield f"An hour of the {gpu.name} counts as {speed:.2f} of those, going by {source}."


def _warnings(sweep: Sweep, ran: int) -> Iterator[str]:
    if sweep.hosts:
        yield f"This covers the {counted(ran, 'trial')} that ran on rented instances."
    elif sweep.state != "finished":
        total = counted(len(sweep.trials), "trial")
        yield f"The sweep is {sweep.state}, so this covers what {ran:,} of its {total} ran so far."
    if any(each.cost_is_upper_bound for each in sweep.instances):
        yield "Nobody saw one of its instances end, so the cost of renting is an upper bound."
    if any(each.free for each in sweep.instances):
        yield "EC2 waived the price of an instance. Another sweep may pay more for spot."


def _ended_at(instance: Instance, now: float) -> float:
    return instance.ended_at.timestamp() if instance.ended_at else now


def _billed_hours(instance: Instance, now: float) -> float:
    seconds = _ended_at(instance, now) - instance.launched_at.timestamp()
    return max(timings.shortest_billed_s, seconds) / 3600


def _type_of(instance: Instance) -> InstanceType:
    if kind := catalog.instance_types().get(instance.instance_type):
        return kind
    raise InputError(f"This version does not know the {instance.instance_type}. Upgrade spotrun.")
