"""Lays out a sweep's instances and attempts in lanes, for the report."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from spotrun.report import wording
from spotrun.report.sweep import Attempt, Sweep

_KINDS_OF_END = {
    None: "running",
    "lost": "interrupted",
    "unresumable": "interrupted",
    "timeout": "failed",
    "stalled": "failed",
}


def timeline(sweep: Sweep, now: datetime) -> dict[str, Any]:
    if not sweep.instances:
        return {"instances": [], "note": "No instance was rented."}
    origin = min(each.launched_at for each in sweep.instances)
    is_long = elapsed_s(sweep, now) > 3 * 3600

    def span(start: datetime, end: datetime | None) -> dict[str, float]:
        times = ((at - origin).total_seconds() for at in (start, end or now))
        return dict(
            zip(["from", "to"], (t / (3600 if is_long else 60) for t in times), strict=True)
        )

    ran_on: defaultdict[str, list[tuple[str, Attempt]]] = defaultdict(list)
    for trial in sweep.trials:
        for attempt in trial.attempts:
            ran_on[attempt.instance].append((trial.id, attempt))
    instances, attempts, first_lane = [], [], 0
    for instance in sweep.instances:
        free_at: list[datetime] = []  # by lane
        for trial_id, attempt in sorted(ran_on[instance.id], key=lambda each: each[1].started_at):
            lane = next(
                (n for n, at in enumerate(free_at) if at <= attempt.started_at), len(free_at)
            )
            free_at[lane : lane + 1] = [attempt.ended_at or now]
            attempts.append(
                span(attempt.started_at, attempt.ended_at)
                | {
                    "lane": first_lane + lane,
                    "end": _KINDS_OF_END.get(attempt.end, attempt.end),
                    "label": f"{trial_id}: {attempt.end or 'running'}",
                }
            )
        name = f"{instance.instance_type} {instance.zone}"
        instances.append(
            span(instance.launched_at, instance.ended_at)
            | {
                "lane": first_lane,
                "lanes": max(1, len(free_at)),
                "name": name,
                "label": f"{instance.id}, {instance.market}: {wording.money(instance.cost_usd)}",
                "reclaimed": instance.reclaimed,
            }
        )
        first_lane += max(1, len(free_at)) + 1
    return {
        "instances": instances,
        "attempts": attempts,
        "lanes": first_lane,
        "unit": "Hours" if is_long else "Minutes",
        "note": "Each band is an instance, and each bar an attempt at a trial. Drag to zoom.",
    }


def elapsed_s(sweep: Sweep, now: datetime) -> float:
    """From the first launch to the last end."""
    start = min((each.launched_at for each in sweep.instances), default=now)
    return (
        max((each.ended_at or now for each in sweep.instances), default=now) - start
    ).total_seconds()
