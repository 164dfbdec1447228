"""Spot, on-demand and a machine of one's own, side by side."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from spotrun import resources
from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.buying import figures
from spotrun.buying.hosts import as_measured
from spotrun.buying.local import LocalComparison
from spotrun.buying.offers import gpu_offers, named_offer, nearest_offer, option
from spotrun.buying.power import at_measured_power
from spotrun.buying.purchase import Purchase, purchase
from spotrun.buying.terms import MEASURED_DAYS, Terms
from spotrun.buying.work import Work, monthly_work, sweep_work
from spotrun.cost.gpus import gpu_of
from spotrun.cost.offers import Offer
from spotrun.errors import InputError, SpotrunError
from spotrun.models.comparison import Comparison
from spotrun.models.spending import Spending
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.spec import units
from spotrun.spec.machine import MachineOptions, quantity, size_gb
from spotrun.spec.model import TrialNeeds
from spotrun.sweeps.spending import spending_since

_hours = quantity(0.01, 1e7, "0.01 to 10,000,000 hours a month", "h")
_usd_h = quantity(0.001, 1000, "0.001 to 1,000 USD for a GPU-hour, such as 0.40", "/h|usd")


@as_cloud_errors()
def compare(
    sweep: str | None = None,
    *,
    gpu_hours: float | None = None,
    memory: float | str | None = None,
    rent: str | None = None,
    region: str | None = None,
    duration: float | str | None = None,
    rent_price: float | str | None = None,
    **machine: Unpack[MachineOptions],
) -> Comparison:
    """Compare spot, on-demand and a machine of your own, for a sweep or for a month's work.

    With `gpu_hours` and no `sweep`, it prices a month's work and needs no AWS account. For a local
    sweep, it prices renting by the times that were measured here.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest
            sweep, unless an argument asks for a month's work.
        gpu_hours: How many rented GPU-hours of such work you have in a month. The default is what
            `spending` measures for the last 30 days, if that is an hour or more.
        memory: The GPU memory that a trial needs, in GB or as text such as "20GB".
        rent: The GPU or instance type to rent, for a month's work or a local sweep. The default
            is the machine's GPU, or else the nearest to it in speed.
        region: The region to rent in, likewise. The default is your usual region.
        duration: How long a trial takes, in seconds or as text such as "2h", for a month's work
            only. The default is an hour.
        rent_price: Another provider's price in USD for an hour of the same rented GPU.
        **machine: The machine that you would own. `machine` is a machine file or an example's
            name, and these override its keys: `gpu`, `count`, `price`, `gpu_price`, `host_price`,
            `lifetime` (years), `resale` and `utilization` (shares, such as "25%"), `electricity`
            (USD a kWh), `gpu_watts`, `system_watts`, `idle_watts`, `efficiency` (a share) and
            `speed` (as a multiple of the rented GPU's). The default GPU is an RTX 4090.

    Returns:
        The cost and time of each way, with assumptions, warnings and a verdict. Its `owned` is
        None if the sweep ran no trial on a rented GPU.

    Raises:
        InputError: An argument or the machine file is invalid, or there is no such sweep.
        CloudError: The sweep cannot be read from AWS.
    """
    terms, memory_gb = _parse(gpu_hours, rent_price, memory)
    bought = purchase(machine)  # This reports a mistake in the machine before AWS is asked.
    is_local = resources.is_on("SPOTRUN_LOCAL")
    for_a_month = {"duration": duration} | ({} if is_local else {"rent": rent, "region": region})
    given = [name for name, value in for_a_month.items() if value is not None]
    if sweep is None and (terms.monthly_hours or given):
        offer = _offer(bought, rent, region, memory_gb)
        trial_s = 3600 if duration is None else option("duration", _seconds, duration)
        rented = gpu_of(offer.type)
        with _offering_gpu_hours():
            terms = replace(terms, measure=lambda: last_month(chosen_cloud()))
            terms = terms.with_measured_use(rented, bought, bought.spec.speed)
        if not terms.monthly_hours:
            raise InputError(f"--{given[0]} prices a month's work, with no sweep. {terms.note}")
        work = monthly_work(offer, terms.monthly_hours, trial_s, bought.machine.gpus, memory_gb)
        return figures.side_by_side(None, work, rented, bought, terms)
    if given:
        raise InputError(f"--{given[0]} is for a month's work, with no sweep. A sweep has its own.")
    with _offering_gpu_hours():
        cloud = chosen_cloud()
        ledger = open_ledger(cloud, sweep)
    return compare_sweep(
        read_sweep(cloud, ledger),
        ledger.settings.spec,
        gpu_hours=gpu_hours,
        memory=memory,
        rent=rent,
        region=region,
        rent_price=rent_price,
        measure=partial(last_month, cloud),
        **machine,
    )


def last_month(cloud: Cloud | None, *, may_write: bool = True) -> Spending:
    return spending_since(cloud, time.time() - MEASURED_DAYS * 86400, may_write=may_write)


def compare_sweep(
    sweep: Sweep,
    raw_spec: dict[str, Any],
    *,
    gpu_hours: float | None = None,
    memory: float | str | None = None,
    rent: str | None = None,
    region: str | None = None,
    rent_price: float | str | None = None,
    measure: Callable[[], Spending] | None = None,
    **machine: Unpack[MachineOptions],
) -> Comparison:
    """Do `compare`'s work for a sweep that has already been read. Only `measure` asks AWS."""
    terms, memory_gb = _parse(gpu_hours, rent_price, memory)
    terms = replace(terms, measure=measure)
    stored = raw_spec.get("trial") or {}  # A later release may have added keys, so pick ours.
    ours = ("gpus", "cpus", "gpu_memory", "speed")
    needs = TrialNeeds.model_validate({key: stored.get(key) for key in ours})
    if sweep.local:
        local = LocalComparison(sweep, needs, rent, region)
        found = local.compare(raw_spec, terms, memory_gb, machine)
    else:
        found = _compare_rented(
            sweep, raw_spec, sweep_work(sweep, needs, memory_gb), terms, machine
        )
    if terms.rent_price and not found.other_provider:
        unused = "--rent-price is not used, because there are no GPU-hours to price."
        return replace(found, warnings=[*found.warnings, unused])
    return found


def _compare_rented(
    sweep: Sweep, raw_spec: dict[str, Any], work: Work | None, terms: Terms, machine: MachineOptions
) -> Comparison:
    if work and work.gpu:
        machine, notes = as_measured(sweep, raw_spec, work.gpu, machine)
        work = replace(work, assumptions=[*work.assumptions, *notes])
    bought = purchase(machine, work.width if work else 1)
    if not work:
        where = " on a rented instance" if sweep.hosts else ""
        verdict = (
            f"No trial has run{where}, so there is nothing to compare; --gpu-hours needs no sweep."
        )
        return figures.rented_only(sweep, work, verdict)
    if not work.gpu:
        return figures.rented_only(sweep, work, "The sweep used no GPU, so there is none to buy.")
    rented = work.gpu
    bought, notes = at_measured_power(bought, sweep, rented)
    work = replace(work, assumptions=[*work.assumptions, *notes])
    return figures.side_by_side(sweep, work, rented, bought, terms)


def _offer(
    bought: Purchase, rent: str | None, region: str | None, memory_gb: float | None
) -> Offer:
    offers = gpu_offers(region)
    if rent is None:
        return nearest_offer(offers, bought.gpu, memory_gb)
    offer = named_offer(offers, rent)
    rented = gpu_of(offer.type)
    if (memory_gb or 0) > rented.memory_gb:
        raise InputError(
            f"--rent: the {rented.name} has {rented.memory_gb:g} GB, less than --memory. "
            "Choose a larger GPU."
        )
    return offer


@contextmanager
def _offering_gpu_hours() -> Iterator[None]:
    try:
        with as_cloud_errors():
            yield
    except SpotrunError as error:
        raise type(error)(f"{error}\n`compare --gpu-hours N` needs no sweep or account.") from error


def _parse(gpu_hours: object, rent_price: object, memory: object) -> tuple[Terms, float | None]:
    hours = None if gpu_hours is None else option("gpu-hours", _hours, gpu_hours)
    price = None if rent_price is None else option("rent-price", _usd_h, rent_price)
    memory_gb = None if memory is None else option("memory", size_gb, memory)
    return Terms(hours, price), memory_gb


def _seconds(written: object) -> float:
    seconds = written if isinstance(written, int | float) else units.seconds(written)
    if not seconds >= 1:
        raise ValueError(f"must be at least 1s, not `{written}`.")
    return seconds
