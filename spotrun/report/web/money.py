"""Where the money went, what it bought, and whether owning would be cheaper."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

from spotrun.models.comparison import Comparison, Way
from spotrun.models.sweep import Sweep, Trial
from spotrun.report import costs
from spotrun.report.summary import known_sum
from spotrun.report.wording import money


def spent(trial: Trial, *, is_local: bool) -> float:
    """Return what a trial took: dollars, or minutes where nothing is billed."""
    return trial.run_seconds / 60 if is_local else trial.cost_usd


def spent_by(trials: Sequence[Trial], now: datetime, *, is_local: bool) -> dict[datetime, float]:
    """Return the total by the end of each attempt, with each trial's cost spread over its time."""
    changes: defaultdict[datetime, float] = defaultdict(float)  # of the rate of spending
    for trial in trials:
        rate = spent(trial, is_local=is_local) / trial.run_seconds if trial.run_seconds else 0
        for attempt in trial.attempts:
            changes[attempt.started_at] += rate
            changes[max(attempt.started_at, attempt.ended_at or now)] -= rate
    times = sorted(changes)
    totals, rate = dict.fromkeys(times[:1], 0.0), 0.0
    for since, until in pairwise(times):
        rate += changes[since]
        totals[until] = totals[since] + rate * (until - since).total_seconds()
    return totals


def bill(sweeps: Sequence[Sweep]) -> dict[str, Any]:
    total = sum(each.cost_usd for each in sweeps) or 1

    def bars(divide: Callable[[Sweep], Mapping[str, float | None]]) -> list[tuple[str, float, str]]:
        divisions = [divide(each) for each in sweeps]
        found = []
        for name in dict.fromkeys(name for each in divisions for name in each):
            usd = known_sum(each.get(name, 0) for each in divisions)
            text = "not recorded" if usd is None else f"{money(usd)} ({usd / total:.0%})"
            found.append((name, usd or 0, text))
        return found

    note = "By purpose, and by AWS's items. An estimate from AWS's published prices and rules."
    if usd_month := sum(each.bill.storage_usd_month or 0 for each in sweeps):
        note += f" Keeping the files adds {money(usd_month)} a month."
    return {"note": note, "purposes": bars(costs.by_purpose), "items": bars(costs.by_item)}


def owning(comparison: Comparison) -> dict[str, Any]:
    words = {
        "verdict": comparison.verdict,
        "assumptions": [*comparison.warnings, *comparison.assumptions],
    }
    owned, capacity = comparison.owned, comparison.capacity_gpu_hours
    if not owned or not capacity or not owned.usd_per_gpu_hour:
        return words | {"lines": []}
    rented = {"spot": comparison.spot, "on-demand": comparison.on_demand}
    crossings = []
    for way in rented.values():
        if way and way.break_even_gpu_hours and math.isfinite(way.break_even_gpu_hours.likely):
            hours = way.break_even_gpu_hours.likely
            crossings.append((hours, _usd_month(way, hours)))
    # The axis goes far enough to show the lines cross, but not past the machine's capacity.
    most = capacity.likely
    if len(crossings) == len(rented):
        most = min(most, 1.5 * max(hours for hours, _ in crossings)) or most
    fixed, rate = owned.fixed_usd_month, owned.usd_per_gpu_hour
    band = [fixed, fixed + rate.low * most, fixed + rate.high * most]
    lines: list[dict[str, Any]] = [
        {"name": name, "x": [0, most], "y": [way.fixed_usd_month, _usd_month(way, most)]}
        for name, way in (rented | {f"own {comparison.machine}": owned}).items()
        if way
    ]
    if rate.low < rate.high:
        lines.append({"name": "range of speeds", "x": [0, most, most], "y": band, "is_range": True})
    axis = f"{comparison.rented_gpu} hours of work a month"
    return words | {"lines": lines, "crossings": crossings, "axis": axis}


def _usd_month(way: Way, hours: float) -> float:
    rate = way.usd_per_gpu_hour.likely if way.usd_per_gpu_hour else 0
    return way.fixed_usd_month + rate * hours
