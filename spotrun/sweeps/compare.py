"""Spot, on-demand and a machine of one's own, side by side."""

from dataclasses import replace
from typing import Any, Unpack

from spotrun import resources
from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.buying import figures
from spotrun.buying.hosts import as_measured
from spotrun.buying.local import LocalComparison
from spotrun.buying.offers import gpu_offers, named_offer, nearest_offer, option
from spotrun.buying.purchase import purchase
from spotrun.buying.work import monthly_work, sweep_work
from spotrun.cost.gpus import gpu_of
from spotrun.errors import InputError, SpotrunError
from spotrun.models.comparison import Comparison
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.spec import units
from spotrun.spec.machine import MachineOptions, quantity, size_gb
from spotrun.spec.model import TrialNeeds

_hours = quantity(0.01, 1e7, "0.01 to 10,000,000 hours a month", "h")


@as_cloud_errors()
def compare(
    sweep: str | None = None,
    *,
    gpu_hours: float | None = None,
    memory: float | str | None = None,
    rent: str | None = None,
    region: str | None = None,
    duration: float | str | None = None,
    **machine: Unpack[MachineOptions],
) -> Comparison:
    """Compare spot, on-demand and a machine of your own, for a sweep or for a month's work.

    With `gpu_hours` and no `sweep`, it prices a month's work and needs no AWS account. For a local
    sweep, it prices renting by the times that were measured here.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. If `gpu_hours` is left out
            too, the default is the latest sweep.
        gpu_hours: How many rented GPU-hours of such work you have in a month.
        memory: The GPU memory that a trial needs, in GB or as text such as "20GB".
        rent: The GPU or instance type to rent, for a month's work or a local sweep. The default
            is the machine's GPU, or else the nearest to it in speed.
        region: The region to rent in, likewise. The default is your usual region.
        duration: How long a trial takes, in seconds or as text such as "2h", for a month's work
            only. The default is an hour.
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
    hours, memory_gb = _parse_hours_and_memory(gpu_hours, memory)
    bought = purchase(machine)  # This reports a mistake in the machine before AWS is asked.
    if sweep is None and hours:
        offers = gpu_offers(region)
        if rent is None:
            offer = nearest_offer(offers, bought.gpu, memory_gb)
        else:
            offer = named_offer(offers, rent)
        rented = gpu_of(offer.type)
        if (memory_gb or 0) > rented.memory_gb:
            raise InputError(
                f"--rent: the {rented.name} has {rented.memory_gb:g} GB, less than --memory. "
                "Choose a larger GPU."
            )
        trial_s = 3600 if duration is None else option("duration", _seconds, duration)
        work = monthly_work(offer, hours, trial_s, bought.machine.gpus, memory_gb)
        return figures.side_by_side(None, work, rented, bought, hours)
    is_local = resources.is_on("SPOTRUN_LOCAL")
    unused = {"duration": duration} | ({} if is_local else {"rent": rent, "region": region})
    for name, value in unused.items():
        if value is not None:
            raise InputError(f"--{name} is for --gpu-hours with no sweep. A sweep has its own.")
    try:
        with as_cloud_errors():
            cloud = chosen_cloud()
            ledger = open_ledger(cloud, sweep)
    except SpotrunError as error:
        raise type(error)(f"{error}\n`compare --gpu-hours N` needs no sweep or account.") from error
    found = read_sweep(cloud, ledger)
    spec = ledger.settings.spec
    return compare_sweep(
        found, spec, gpu_hours=hours, memory=memory, rent=rent, region=region, **machine
    )


def compare_sweep(
    sweep: Sweep,
    raw_spec: dict[str, Any],
    *,
    gpu_hours: float | None = None,
    memory: float | str | None = None,
    rent: str | None = None,
    region: str | None = None,
    **machine: Unpack[MachineOptions],
) -> Comparison:
    """Do `compare`'s work for a sweep that has already been read. It makes no call to AWS."""
    hours, memory_gb = _parse_hours_and_memory(gpu_hours, memory)
    stored = raw_spec.get("trial") or {}  # A later release may have added keys, so pick ours.
    ours = ("gpus", "cpus", "gpu_memory", "speed")
    needs = TrialNeeds.model_validate({key: stored.get(key) for key in ours})
    if sweep.local:
        local = LocalComparison(sweep, needs, rent, region)
        return local.compare(raw_spec, hours, memory_gb, machine)
    work = sweep_work(sweep, needs, memory_gb)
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
    return figures.side_by_side(sweep, work, work.gpu, bought, hours)


def _parse_hours_and_memory(gpu_hours: object, memory: object) -> tuple[float | None, float | None]:
    hours = None if gpu_hours is None else option("gpu-hours", _hours, gpu_hours)
    memory_gb = None if memory is None else option("memory", size_gb, memory)
    return hours, memory_gb


def _seconds(written: object) -> float:
    seconds = written if isinstance(written, int | float) else units.seconds(written)
    if not seconds >= 1:
        raise ValueError(f"must be at least 1s, not `{written}`.")
    return seconds
