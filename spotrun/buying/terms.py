"""What a comparison takes as given: the user's monthly use, and another provider's price."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from spotrun.buying.purchase import Purchase
from spotrun.cost.gpu_names import known_gpu
from spotrun.cost.gpus import Gpu, speed_ratio
from spotrun.models.spending import Spending
from spotrun.report.ranges import number

MEASURED_DAYS = 30
_LEAST_HOURS = 1  # Less use than this is a trial run, and no guide to a month's work.
_SOURCE = f"`spotrun cost --since {MEASURED_DAYS}d`"


@dataclass(frozen=True)
class Terms:
    monthly_hours: float | None = None
    rent_price: float | None = None
    measure: Callable[[], Spending] | None = None  # It reads every sweep, so is called if needed.
    is_measured: bool = False
    note: str | None = None  # on what was measured

    def with_measured_use(self, rented: Gpu, bought: Purchase, speed: float | None) -> "Terms":
        """Take the use of the last days, as hours of `rented`, unless a use is already known.

        `speed` is that of the bought GPU over the rented one, if the comparison has settled it.
        """
        if self.monthly_hours or not self.measure:
            return self
        found = self.measure()
        by_gpu = found.owned_gpu_hours if found.local else found.rented_gpu_hours

        def ratio(name: str) -> float:
            gpu = known_gpu(name)
            if not gpu or gpu == rented:
                return 1
            return speed if speed and gpu == bought.gpu else speed_ratio(gpu, rented)

        if sum(by_gpu.values()) < _LEAST_HOURS:
            note = (
                f"{_SOURCE} measures less than {_LEAST_HOURS} GPU-hour, which is too little to go "
                "by. --gpu-hours gives your monthly use."
            )
            return replace(self, note=note)
        hours = sum(each * ratio(name) for name, each in by_gpu.items())
        parts = ", ".join(f"{number(each)} on the {name}" for name, each in by_gpu.items())
        note = f"Your monthly use is the GPU-hours that {_SOURCE} measures (--gpu-hours): {parts}."
        if hours != sum(by_gpu.values()):
            note += f" By their speeds, they count as {number(hours)} on the {rented.name}."
        if found.warnings:
            note += " Some sweeps could not be read in full, so it may be higher."
        return replace(self, monthly_hours=hours, is_measured=True, note=note)
