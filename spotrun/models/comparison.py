"""What `compare` and `hardware` return: renting against owning, and GPUs to choose from."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from spotrun.models.base import JsonMixin


@dataclass(frozen=True, kw_only=True)
class Range:
    """A figure that depends on a GPU's speed, which is only roughly known.

    "Never" is infinity, which JSON shows as null.

    Attributes:
        low: The smallest value over the range of speeds.
        likely: The value at the most likely speed.
        high: The largest value over the range of speeds.
    """

    low: float
    likely: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Way:
    """One way to get the work done: on spot, on-demand, another provider's or owned machines.

    A month costs `fixed_usd_month + usd_per_gpu_hour * hours`.

    Attributes:
        cost_usd: The cost of the sweep, or of a month's work if there is no sweep.
        seconds: The time to finish that work.
        fixed_usd_month: What a month costs with no use. It is 0 for renting.
        usd_per_gpu_hour: What each GPU-hour adds, or None for a sweep that used no GPU.
        break_even_gpu_hours: The monthly use above which owning is cheaper than renting this way.
            It is None for owning.
        payback_months: How long the machine takes to save its price, less resale, against renting
            this way. It is None for owning.
    """

    cost_usd: Range
    cost_per_trial_usd: Range
    seconds: Range
    fixed_usd_month: float
    usd_per_gpu_hour: Range | None
    break_even_gpu_hours: Range | None
    payback_months: Range | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Renting compared with owning, as `compare` returns it.

    Every GPU-hour is an hour of `rented_gpu`. A field that does not apply is None.

    Attributes:
        sweep: The id of the sweep that is compared.
        simulated: Whether the costs come from the sandbox.
        trial_count: The trials that ran, or with no sweep the trials in a month.
        gpu_hours: The GPU-hours that those trials take.
        machine, price_usd: The machine to own, and its price.
        fits: Whether a trial fits in the owned GPU's memory, or None if that is not known.
        speed: The owned GPU's speed divided by the rented one's.
        capacity_gpu_hours: The most work that the machine can do in a month.
        monthly_gpu_hours: The monthly use at which owning is priced.
        energy_kwh, electricity_usd: The energy for this work, with its share of the idle time, and
            what that energy costs.
        spot, on_demand, owned: The cost and time of each way to do the work.
        other_provider: The same at `rent_price`, if that was given.
        monthly_use_is_measured: Whether `monthly_gpu_hours` comes from the sweeps of the last 30
            days.
        assumptions, warnings, verdict: Sentences that explain the figures and conclude.
    """

    sweep: str | None
    simulated: bool
    trial_count: float
    gpu_hours: float
    rented_gpu: str | None = None
    machine: str | None = None
    price_usd: float | None = None
    fits: bool | None = None
    speed: Range | None = None
    capacity_gpu_hours: Range | None = None
    monthly_gpu_hours: Range | None = None
    energy_kwh: Range | None = None
    electricity_usd: Range | None = None
    spot: Way | None = None
    on_demand: Way | None = None
    owned: Way | None = None
    other_provider: Way | None = None
    monthly_use_is_measured: bool = False
    assumptions: list[str]
    warnings: list[str]
    verdict: str

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain dicts and lists, with None for infinity."""
        return asdict(self, dict_factory=lambda pairs: {key: _finite(v) for key, v in pairs})


@dataclass(frozen=True, kw_only=True)
class GpuToBuy:
    """A GPU model to buy, and what a machine with `Hardware.count` of them needs.

    Attributes:
        memory_gb: One GPU's memory.
        speed: One GPU's speed divided by a T4's.
        price_usd: The launch price of all the cards, or None if it is not known.
        speed_per_1000_usd: The speed for each $1,000 of that price.
        power_supply_watts, power_supply_high_watts: The range of suitable power supplies.
        ram_gb, cpu_threads: The main memory and CPU threads that the machine should have.
    """

    gpu: str
    memory_gb: float
    speed: float
    price_usd: float | None
    speed_per_1000_usd: float | None
    power_supply_watts: float
    power_supply_high_watts: float
    ram_gb: float
    cpu_threads: int


@dataclass(frozen=True, kw_only=True)
class GpuToRent:
    """A GPU model to rent, and an instance type that has it.

    Attributes:
        memory_gb: One GPU's memory.
        speed: One GPU's speed divided by a T4's.
        gpus: How many GPUs the instance has, which may be more than were asked for.
        spot_usd_h, on_demand_usd_h: The prices of the whole instance.
        speed_per_usd_h: The speed of the GPUs asked for, divided by the spot price.
        budget_hours: The spot hours that the budget pays for, or None with no budget.
    """

    gpu: str
    memory_gb: float
    speed: float
    instance_type: str
    gpus: int
    spot_usd_h: float
    on_demand_usd_h: float
    speed_per_usd_h: float
    budget_hours: float | None


@dataclass(frozen=True, kw_only=True)
class Hardware(JsonMixin):
    """GPUs to buy or rent, as `hardware` returns them.

    Attributes:
        region: The region of the rental prices.
        count: The number of GPUs in a machine.
        network_memory_gb: The GPU memory that the network in `layers` needs, if that was given.
        buy, rent: The choices, with the most speed for the money first.
        notes: Sentences on how to read the figures.
    """

    region: str
    count: int
    network_memory_gb: float | None
    buy: list[GpuToBuy]
    rent: list[GpuToRent]
    notes: list[str]


def exactly(value: float) -> Range:
    return Range(low=value, likely=value, high=value)


def spread(values: Iterable[float]) -> Range:
    """Return the range of three values, taken at the lowest, likely and highest speeds."""
    slow, likely, fast = values
    return Range(low=min(slow, likely, fast), likely=likely, high=max(slow, likely, fast))


def _finite(value: object) -> object:
    return None if value == math.inf else value
