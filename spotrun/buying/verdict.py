"""A comparison's assumptions, warnings and verdict."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from spotrun.buying.purchase import Purchase
from spotrun.buying.terms import Terms
from spotrun.buying.work import Work
from spotrun.cost.gpus import Gpu
from spotrun.models.comparison import Comparison, Way, spread
from spotrun.report.ranges import between, dollars, number, percent
from spotrun.report.wording import money

_MOSTLY_OVERHEAD = 0.5


def other_provider_note(work: Work, rent_price: float) -> str:
    assert work.gpu
    idle = "for the same start-up and idle time" if work.busy_share < 1 else "with no start-up time"
    return (
        f"The other provider has the same {work.gpu.name} at {money(rent_price)} a GPU-hour "
        f"(--rent-price), {idle}. Its disks and transfer are left out."
    )


@dataclass(frozen=True)
class Verdict:
    figures: Comparison
    work: Work
    rented: Gpu
    bought: Purchase
    terms: Terms
    utilization: float  # The least share of the time that the machine is busy, or 0.

    @property
    def monthly_hours(self) -> float | None:
        return self.terms.monthly_hours

    def explained(self) -> Comparison:
        """Return the figures with their assumptions, warnings and verdict added."""
        figures = self.figures
        ending = " (simulated)." if figures.simulated else "."
        price = self.terms.rent_price
        other = None if price is None else other_provider_note(self.work, price)
        own = [other, *self._machine(), self.terms.note, self._use(), self._speed()]
        return replace(
            figures,
            assumptions=[*figures.assumptions, *filter(None, own)],
            warnings=[*figures.warnings, *self._memory_warnings(), *self._other_warnings()],
            verdict=self._verdict() + ending,
        )

    def _machine(self) -> Iterator[str]:
        spec, machine = self.bought.spec, self.bought.machine
        parts = " (--price)"
        if not spec.price:
            card = spec.gpu_price or self.bought.gpu.price_usd or math.nan
            rest = machine.price_usd - card * machine.gpus
            at_launch = "" if spec.gpu_price else " at its launch"
            guess = ", a guess" if spec.host_price is None else ""
            parts = (
                f": {dollars(card)} a card{at_launch} (--gpu-price) "
                f"and {dollars(rest)} for the rest{guess} (--host-price)"
            )
        yield (
            f"The machine is {self.bought.name} (--gpu, --count), and costs "
            f"{dollars(machine.price_usd)}{parts}."
        )
        years = "1 year" if machine.lifetime_years == 1 else f"{machine.lifetime_years:g} years"
        yield (
            f"After {years} (--lifetime) it sells for {percent(machine.resale)} of that "
            "(--resale); payback is for the rest. Repairs, cooling and your time are left out."
        )
        yield (
            f"It is always on. It draws {machine.gpu_watts:,g} W a GPU (--gpu-watts) and "
            f"{machine.system_watts:,g} W more (--system-watts), or {machine.idle_watts:,g} W idle "
            f"(--idle-watts), through a supply that is {percent(machine.efficiency)} efficient "
            f"(--efficiency), at {money(machine.usd_kwh)} a kWh (--electricity)."
        )

    def _use(self) -> str:
        hours, capacity = self.figures.monthly_gpu_hours, self.figures.capacity_gpu_hours
        assert hours and capacity
        if self.monthly_hours == hours.high:
            ends = (capacity.low, capacity.likely, capacity.high)
            busy = between(percent, spread(min(1, hours.high / each) for each in ends))
            return f"Your {number(hours.high)} GPU-hours a month keep it busy {busy} of the time."
        at_least = "at least " if self.monthly_hours == hours.low else ""
        return (
            f"It is busy {at_least}{percent(self.utilization)} of the time (--utilization), with "
            f"{between(number, hours)} GPU-hours a month that you would otherwise rent, and this "
            "work pays its share."
        )

    def _speed(self) -> str:
        assert self.figures.speed
        if self.bought.gpu == self.rented and not self.bought.spec.speed:
            return "Its GPU is the rented one, and as fast (--speed)."
        small = "" if self.work.fills_a_gpu else ", widened as the trials may not fill a GPU"
        source = f"going by specifications{small}. --speed takes a measured figure"
        if self.bought.spec.speed:
            source = "as you measured (--speed)"
        return (
            f"Its {self.bought.gpu.name} is {between(number, self.figures.speed)} times as fast "
            f"as the {self.rented.name}, {source}."
        )

    def _memory_warnings(self) -> Iterator[str]:
        needed, has = self.work.memory_gb, self.bought.memory_gb
        card = f"The {self.bought.gpu.name} has {has:g} GB"
        if needed and needed > has:
            yield f"{card}, too little memory for a trial that needs {needed:g} GB."
        elif not needed and has < self.rented.memory_gb:
            yield (
                f"{card}, less memory than the rented {self.rented.name}'s "
                f"{self.rented.memory_gb:g} GB, so your trials may not fit. --memory says what "
                "one needs."
            )
        elif needed:
            packed = min(int(1 / min(1, self.work.trial_gpus)), self.rented.memory_gb // needed)
            if has // needed < packed:
                yield f"{card}, so it holds {has // needed:g} trials at a time, not {packed:g}."

    def _other_warnings(self) -> Iterator[str]:
        capacity, gpus = self.figures.capacity_gpu_hours, self.bought.machine.gpus
        assert capacity
        if self.work.busy_share < _MOSTLY_OVERHEAD:
            yield (
                f"The GPUs held trials for only {percent(self.work.busy_share)} of the billed "
                "time. Longer sweeps rent for less an hour, so try --gpu-hours with no sweep."
            )
        rent_price, card, speed = self.terms.rent_price, self.bought.gpu, self.figures.speed
        if rent_price and speed and card != self.rented and not 0.9 < speed.likely < 1.1:
            yield (
                f"--rent-price is taken as the price of the {self.rented.name}. If it is for the "
                f"{card.name}, which is about {number(speed.likely)} times as fast, give "
                f"--rent-price {rent_price / speed.likely:.2f} instead."
            )
        price = self.bought.spec.price
        if price and price <= gpus * (self.bought.gpu.price_usd or 0):
            yield (
                f"{dollars(price)} is taken as the whole machine's price, yet its cards alone cost "
                "that at their launch. --gpu-price is for one card."
            )
        if 0 < self.utilization * capacity.high < (self.monthly_hours or 0):
            yield "--gpu-hours keeps the machine busier than --utilization says, and counts."
        if spare := gpus % self.work.width:
            yield f"A trial takes {self.work.width} GPUs, which leaves {spare} of {gpus} unused."
        if self.monthly_hours and self.monthly_hours > capacity.low:
            yield (
                f"The machine can do {between(number, capacity)} GPU-hours a month, and you need "
                f"{number(self.monthly_hours)}. The owned figures rent the rest; try a higher "
                "--count."
            )

    def _cheapest_rental(self) -> tuple[Way, str]:
        spot, other, price = self.figures.spot, self.figures.other_provider, self.terms.rent_price
        assert spot
        if other and price and other.cost_usd.likely < spot.cost_usd.likely:
            return other, f"the other provider's {self.rented.name} at {money(price)} an hour"
        cheaper = " (the cheaper provider)" if other else ""
        return spot, f"the {self.rented.name} on spot{cheaper}"

    def _verdict(self) -> str:
        """Compare the machine with the cheapest way to rent. The answer depends on the GPU."""
        (way, rental), hours = self._cheapest_rental(), self.figures.monthly_gpu_hours
        assert way.payback_months and way.break_even_gpu_hours and hours
        payback, even = way.payback_months, way.break_even_gpu_hours
        machine = f"the {dollars(self.bought.machine.price_usd)} machine"
        if self.figures.fits is False:
            return (
                f"Rent {rental}, or choose another card: the {self.bought.gpu.name} has too "
                "little memory"
            )
        if even.low == math.inf:
            return f"Rent: {machine} never beats {rental}, even if it is busy all the time"
        needs = between(number, even) if even.high < math.inf else f"at least {number(even.low)}"
        is_stated = self.monthly_hours == hours.high
        if is_stated:
            measured = "your measured " if self.terms.is_measured else ""
            use = f"at {measured}{number(hours.high)} GPU-hours a month"
        else:
            use = f"when busy {percent(self.utilization)} of the time"
        if payback.low < math.inf and self.work.busy_share < _MOSTLY_OVERHEAD:
            return (
                f"Do not buy on this alone: {machine} beats {rental} from {needs} GPU-hours a "
                "month, but most of this sweep's rent went on start-up and idle time"
            )
        if payback.high < math.inf:
            conditions = []
            if not is_stated:
                conditions.append(f"you have over {number(even.high)} GPU-hours a month")
            if self.figures.fits is None:
                conditions.append("your trials fit")
            advice = f"Buy if {' and '.join(conditions)}" if conditions else "Buy"
            months = between(number, payback)
            return f"{advice}: {use}, {machine} pays for itself against {rental} in {months} months"
        if payback.low < math.inf:
            return (
                f"It is close: {use}, {machine} beats {rental} only if its own GPU is fast enough, "
                "so measure its speed before you buy"
            )
        return (
            f"Rent: {use}, {machine} never pays for itself, as it takes {needs} GPU-hours a month "
            f"to beat {rental}"
        )
