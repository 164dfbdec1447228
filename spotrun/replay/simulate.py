"""Trying a spec against recorded spot availability."""

import math
import os
import statistics
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from spotrun.aws.cloud import FALLBACK_REGION
from spotrun.backends.ec2.offers import listed_offers, pools_at_any_price
from spotrun.cost.offers import Offer
from spotrun.errors import InputError
from spotrun.models.simulation import Simulation
from spotrun.planning.prepared import PreparedSweep
from spotrun.policy.pools import Pool, make_pools
from spotrun.policy.ranking import Ranking
from spotrun.replay.run import PoolsAt, Run
from spotrun.replay.traces import Traces, read_traces
from spotrun.replay.world import Assumptions
from spotrun.report import wording
from spotrun.spec import units
from spotrun.spec.load import load_spec
from spotrun.timings import timings

Duration = str | float  # Text with a unit, or a number of seconds.


def simulate(
    spec: str | os.PathLike[str],
    *,
    traces: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    start_every: Duration = "6h",
    changeover: Duration = "12m",
    lost_work: Duration = 0,
    actual_duration: Duration | None = None,
    spot_price: float | None = None,
    on_demand_price: float | None = None,
    prices: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Simulation:
    """Replay a sweep on recorded spot availability, once for each of several start times.

    It runs the real policy on a virtual clock, needs no AWS account and ships nothing. Give each
    duration as text with a unit, such as "10m", or as a number of seconds.

    Args:
        spec: The path of a spec file. It must set `trial.duration`.
        traces: A folder with one trace for each zone, named `ZONE_anything.json`, such as
            `{"metadata": {"gap_seconds": 600}, "data": [1, 1, 0]}`. Each number is how many
            instances were available at that tick.
        overrides: Changes to the spec, each written as for `--set`, such as "budget=2".
        start_every: The time between the starts of two runs.
        changeover: How long a new instance is billed before its trials make progress.
        lost_work: How much work a trial loses when it is stopped: a duration, "none" or "all".
        actual_duration: How long a trial really takes. The default is `trial.duration`.
        spot_price: The spot price, in USD an hour. The default is the built-in price of the
            spec's best pool.
        on_demand_price: The on-demand price, in USD an hour, with the same kind of default.
        prices: A CSV file of spot prices, with the columns `timestamp`, `zone` and `spot_usd_h`.
            Give it instead of `spot_price`.
        progress: Whether trials show their progress, from which the policy gets noisy estimates
            of their length.

    Returns:
        The runs' mean cost, time and reclaims, and how many were late or did not finish.

    Raises:
        InputError: The spec, an argument, a trace or the price file is invalid, the sweep is
            open-ended with no `run_cap` or rents nothing, or the traces are too short for one run.
    """
    source = load_spec(Path(spec), overrides)
    if source.spec.parents:
        message = "is not read by `simulate`, which is offline. Add --set from=null."
        raise source.document.error(("from",), message)
    prepared = PreparedSweep.without_code(source, offline=True)
    needs = source.spec.trial
    if not needs.duration:
        raise source.document.error(("trial", "duration"), "is needed to simulate. Add it.")
    if prepared.runs_to_budget:
        raise source.document.error(("method",), "needs a `run_cap` to simulate. Add one.")
    if not source.spec.fleet.max_instances:
        message = "is 0, and only renting is simulated. Raise it."
        raise source.document.error(("fleet", "max_instances"), message)
    if prices and spot_price:
        raise InputError("Give --spot-price or --prices, not both.")
    market = read_traces(Path(traces), Path(prices) if prices else None)
    assumptions = Assumptions(
        trials=prepared.trial_count,
        trial_s=_seconds("actual-duration", actual_duration or needs.duration, least=1e-3),
        changeover_s=_ticks(_seconds("changeover", changeover), market) * market.tick_s,
        lost_s=math.inf if lost_work == "all" else _seconds("lost-work", lost_work),
        grace_s=needs.grace,
        shows_progress=progress,
    )
    now = time.time()
    deadline_at = prepared.deadline_at(now)
    deadline_s = None if deadline_at is None else round(deadline_at - now, 3)
    limits = replace(prepared.limits, deadline_at=deadline_s, speeds={}, any_pool_will_do=True)
    offer = _offer(prepared, spot_price, on_demand_price)
    pools_at = _pools_at(prepared, market, offer)
    instance_s, wall_s = _uninterrupted(assumptions, _slots(prepared), limits.max_instances)
    needed_s = deadline_s or 2 * wall_s
    stride = _ticks(_seconds("start-every", start_every, least=1), market)
    starts = range(0, market.ticks - math.floor(needed_s / market.tick_s), stride)
    if not starts:
        raise InputError(
            f"The traces last {wording.duration(market.ticks * market.tick_s)}, and a run needs "
            f"{wording.duration(needed_s)}. Shorten the sweep or its deadline."
        )
    runs = [Run(market, assumptions, limits, pools_at, first).play() for first in starts]
    times = [run.seconds for run in runs if run.seconds is not None]
    cost_usd = statistics.fmean(run.spot_usd + run.on_demand_usd for run in runs)
    in_time = sum(seconds <= (deadline_s or 0) + 1e-6 for seconds in times)
    return Simulation(
        runs=len(runs),
        missed_deadlines=len(runs) - in_time if deadline_s else 0,
        unfinished=len(runs) - len(times),
        cost_vs_on_demand=cost_usd / (offer.on_demand_usd_h * instance_s / 3600),
        cost_usd=cost_usd,
        on_demand_share=statistics.fmean(run.on_demand_usd for run in runs) / (cost_usd or 1),
        reclaims=statistics.fmean(run.reclaims for run in runs),
        seconds=statistics.fmean(times) if times else None,
        changeover_seconds=assumptions.changeover_s,
    )


def _seconds(option: str, value: Duration, least: float = 0) -> float:
    try:
        if isinstance(value, str):
            seconds = 0.0 if value in ("0", "none") else units.seconds(value)
        else:
            seconds = float(value)
    except ValueError as error:
        raise InputError(f"--{option}: {error}") from error
    if not least <= seconds < math.inf:
        raise InputError(f"--{option} is too short. Give a duration such as 10m.")
    return seconds


def _ticks(seconds: float, market: Traces) -> int:
    return max(1, round(seconds / market.tick_s)) if seconds else 0


def _slots(prepared: PreparedSweep) -> int:
    """A traced instance holds one trial, or as many as share one GPU."""
    gpus = prepared.source.spec.trial.gpus
    return int(1 / gpus + 1e-9) if 0 < gpus < 1 else 1


def _offer(
    prepared: PreparedSweep, spot_usd_h: float | None, on_demand_usd_h: float | None
) -> Offer:
    """Return the built-in table's best offer for the spec, at any prices that were given."""
    for option, price in [("spot-price", spot_usd_h), ("on-demand-price", on_demand_usd_h)]:
        if price is not None and not 0 < price < math.inf:
            raise InputError(f"--{option} must be above 0, in USD an hour.")
    pools = pools_at_any_price(prepared.source, listed_offers(prepared.source, FALLBACK_REGION), 0)
    best = Ranking(prepared.limits).ranked(pools, _slots(prepared))[0].offer
    return replace(
        best,
        spot_usd_h=spot_usd_h or best.spot_usd_h,
        on_demand_usd_h=on_demand_usd_h or best.on_demand_usd_h,
        reclaim_rank=None,
    )


def _pools_at(prepared: PreparedSweep, market: Traces, offer: Offer) -> PoolsAt:
    spec, zones = prepared.source.spec, list(market.capacity)
    fleet = spec.fleet.model_copy(update={"private_addresses": True})  # Addresses are not billed.

    @cache
    def at_prices(*prices: float) -> list[Pool]:
        offers = [
            replace(offer, region=zone.rstrip("abcdefgh"), zone=zone, spot_usd_h=price)
            for zone, price in zip(zones, prices, strict=True)
        ]
        pools = make_pools(offers, spec.trial, fleet, disk_gb=0)
        # On-demand never runs out here, so one zone of it will do.
        wanted = [pool for pool in pools if pool.is_spot or pool.place == zones[0]]
        return [replace(pool, slots=[[0]] * _slots(prepared)) for pool in wanted]

    def at_tick(tick: int) -> list[Pool]:
        prices = (market.prices[z][tick] if market.prices else offer.spot_usd_h for z in zones)
        return at_prices(*prices)

    return at_tick


def _uninterrupted(assumptions: Assumptions, slots: int, max_instances: int) -> tuple[float, float]:
    """Return the instance-seconds and the wall time of a run with no reclaims."""
    batches = math.ceil(assumptions.trials / slots)
    instances = min(max_instances, batches)
    instance_s = max(
        instances * timings.shortest_billed_s,
        batches * assumptions.trial_s + instances * assumptions.changeover_s,
    )
    rounds = math.ceil(batches / instances)
    return instance_s, assumptions.changeover_s + rounds * assumptions.trial_s
