"""Lays out a sweep's instances and attempts in lanes, for the report."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from spotrun.models.sweep import Attempt, Sweep
from spotrun.report import wording

_UNITS = {"Hours": 3600, "Minutes": 60, "Seconds": 1}
_KINDS_OF_END = {
    None: "running",
    "lost": "interrupted",
    "unresumable": "interrupted",
    "timeout": "failed",
    "stalled": "failed",
}


class _Band(NamedTuple):
    id: str
    name: str
    label: str
    start: datetime
    end: datetime | None
    reclaimed: bool = False


def timeline(sweep: Sweep, now: datetime) -> dict[str, Any]:
    """Return a band for each machine and a bar for each attempt, for the page to draw."""
    bands = _bands(sweep)
    if not bands:
        return {"instances": [], "note": "No machine has started."}
    origin = min(each.start for each in bands)
    whole_s = elapsed_s(sweep, now)
    unit = next((name for name, size in _UNITS.items() if whole_s > 3 * size), "Seconds")

    def offset(at: datetime | None) -> float:
        return round(((at or now) - origin).total_seconds() / _UNITS[unit], 5)

    ran_on: defaultdict[str, list[tuple[int, Attempt]]] = defaultdict(list)
    for number, trial in enumerate(sweep.trials):
        for attempt in trial.attempts:
            ran_on[attempt.instance].append((number, attempt))
    instances, attempts, first_lane = [], [], 0
    for band in bands:
        free_at: dict[int, datetime] = {}  # When each lane's last attempt ends.
        for number, attempt in sorted(ran_on[band.id], key=lambda each: each[1].started_at):
            free_lanes = [lane for lane, at in free_at.items() if at <= attempt.started_at]
            lane = min(free_lanes, default=len(free_at))
            free_at[lane] = attempt.ended_at or now
            attempts.append(
                {
                    "from": offset(attempt.started_at),
                    "to": offset(attempt.ended_at),
                    "lane": first_lane + lane,
                    "end": _KINDS_OF_END.get(attempt.end, attempt.end),
                    "trial": number,
                }
            )
        lanes = max(1, len(free_at))
        instances.append(
            {"from": offset(band.start), "to": offset(band.end), "lane": first_lane, "lanes": lanes}
            | {"name": band.name, "label": band.label, "reclaimed": band.reclaimed}
        )
        first_lane += lanes + 1
    return {
        "instances": instances,
        "attempts": attempts,
        "lanes": first_lane,
        "unit": unit,
        "note": "Each band is a machine, and each bar an attempt at a trial. Drag to zoom.",
    }


def elapsed_s(sweep: Sweep, now: datetime) -> float:
    """Return the time from the first machine's start to the last one's end."""
    bands = _bands(sweep)
    start = min((each.start for each in bands), default=now)
    return (max((each.end or now for each in bands), default=now) - start).total_seconds()


def _bands(sweep: Sweep) -> list[_Band]:
    own = [
        _Band(each.id, each.host, f"{each.host} {each.job or ''}", each.started_at, each.ended_at)
        for each in sweep.hosts
    ]
    return own + [
        _Band(
            each.id,
            "scheduler" if each.is_scheduler else f"{each.instance_type} {each.zone}",
            f"{each.id}, {each.market}: {wording.money(each.cost_usd)}",
            each.launched_at,
            each.ended_at,
            each.reclaimed,
        )
        for each in sweep.instances
    ]
