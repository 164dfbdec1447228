"""Compares renting with owning a machine, at the machine's low, likely and high speed."""

import math
from dataclasses import replace

from spotrun.buying.purchase import Purchase
from spotrun.buying.terms import Terms
from spotrun.buying.verdict import Verdict, other_provider_note
from spotrun.buying.work import Work
from spotrun.cost.gpus import Gpu, speed_range
from spotrun.cost.offers import HOURS_A_MONTH
from spotrun.cost.ownership import Owning
from spotrun.models.comparison import Comparison, Range, Way, exactly, spread
from spotrun.models.sweep import Sweep

USUAL_UTILIZATION = 0.25


def rented_only(sweep: Sweep, work: Work | None, verdict: str) -> Comparison:
    return Comparison(
        sweep=sweep.id,
        simulated=sweep.simulated,
        trial_count=work.trial_count if work else 0,
        gpu_hours=0,
        spot=_rental_way(work, work.spot_usd) if work else None,
        on_demand=_rental_way(work, work.on_demand_usd) if work else None,
        assumptions=work.assumptions if work else [],
        warnings=work.warnings if work else [],
        verdict=verdict,
    )


def with_other_provider(found: Comparison, work: Work, rent_price: float | None) -> Comparison:
    """Add the other provider to a comparison that has no machine to own."""
    if rent_price is None:
        return found
    return replace(
        found,
        other_provider=_rental_way(work, work.usd_at(rent_price)),
        assumptions=[*found.assumptions, other_provider_note(work, rent_price)],
    )


def side_by_side(
    sweep: Sweep | None, work: Work, rented: Gpu, bought: Purchase, terms: Terms
) -> Comparison:
    """Compare the ways to rent with owning."""
    machine = bought.machine
    speed = _speed(work, rented, bought)
    if not bought.spec.utilization:
        terms = terms.with_measured_use(rented, bought, speed.likely)
    monthly_hours = terms.monthly_hours
    speeds = [speed.low, speed.likely, speed.high]
    usable_gpus = machine.gpus // work.width * work.width
    cases = [Owning(machine, usable_gpus * HOURS_A_MONTH * each) for each in speeds]
    # The utilization may include other work, which then pays its share.
    utilization = bought.spec.utilization or USUAL_UTILIZATION
    if monthly_hours and not bought.has_utilization_option:
        utilization = 0
    uses = [(case, max(monthly_hours or 0, utilization * case.capacity)) for case in cases]

    def with_break_even(usd: float) -> Way:
        usd_h = usd / work.gpu_hours
        return replace(
            _rental_way(work, usd),
            break_even_gpu_hours=spread(case.break_even_gpu_hours(usd_h) for case in cases),
            payback_months=spread(case.payback_months(hours, usd_h) for case, hours in uses),
        )

    other_usd = None if terms.rent_price is None else work.usd_at(terms.rent_price)
    cheapest_usd_h = min(work.spot_usd, other_usd or math.inf) / work.gpu_hours
    costs, energy = [], []
    for (case, hours), factor in zip(uses, work.size_factors, strict=True):
        months = work.gpu_hours * factor / hours
        costs.append(case.monthly_usd(hours, cheapest_usd_h) * months)
        energy.append(machine.monthly_kwh(case.utilization(hours)) * months)
    # A month's work that overflows to spot still ends with the month.
    longest_h = math.inf if sweep else HOURS_A_MONTH
    work_h = work.hours_on(machine.gpus)
    own_h = [work_h * each / speed for each, speed in zip(work.size_factors, speeds, strict=True)]
    figures = Comparison(
        sweep=sweep.id if sweep else None,
        simulated=bool(sweep and sweep.simulated),
        trial_count=work.trial_count,
        gpu_hours=work.gpu_hours,
        rented_gpu=rented.name,
        machine=bought.name,
        price_usd=machine.price_usd,
        fits=_fits(work, rented, bought),
        speed=speed,
        capacity_gpu_hours=spread(case.capacity for case in cases),
        monthly_gpu_hours=spread(hours for _, hours in uses),
        energy_kwh=spread(energy),
        electricity_usd=spread(kwh * machine.usd_kwh for kwh in energy),
        spot=with_break_even(work.spot_usd),
        on_demand=with_break_even(work.on_demand_usd),
        other_provider=None if other_usd is None else with_break_even(other_usd),
        monthly_use_is_measured=terms.is_measured,
        owned=Way(
            cost_usd=spread(costs),
            cost_per_trial_usd=spread(usd / work.trial_count for usd in costs),
            seconds=spread(3600 * min(longest_h, each) for each in own_h),
            fixed_usd_month=cases[0].fixed_usd_month,
            usd_per_gpu_hour=spread(case.usd_per_gpu_hour for case in cases),
            break_even_gpu_hours=None,
            payback_months=None,
        ),
        assumptions=work.assumptions,
        warnings=work.warnings,
        verdict="",
    )
    return Verdict(figures, work, rented, bought, terms, utilization).explained()


def _rental_way(work: Work, usd: float) -> Way:
    return Way(
        cost_usd=spread(usd * each for each in work.size_factors),
        cost_per_trial_usd=spread(usd * each / work.trial_count for each in work.size_factors),
        seconds=spread(work.seconds * each for each in work.size_factors),
        fixed_usd_month=0,
        usd_per_gpu_hour=exactly(usd / work.gpu_hours) if work.gpu_hours else None,
        break_even_gpu_hours=None,
        payback_months=None,
    )


def _speed(work: Work, rented: Gpu, bought: Purchase) -> Range:
    if bought.spec.speed:
        return exactly(bought.spec.speed)
    low, high = speed_range(bought.gpu, rented, fills_a_gpu=work.fills_a_gpu)
    return Range(low=low, likely=math.sqrt(low * high), high=high)


def _fits(work: Work, rented: Gpu, bought: Purchase) -> bool | None:
    """Return whether a trial fits in the bought GPU's memory, or None if that is not known."""
    if work.memory_gb:
        return work.memory_gb <= bought.memory_gb
    return True if rented.memory_gb <= bought.memory_gb else None
