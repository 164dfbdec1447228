"""What a trial has done and used so far, as fields of the public `Trial`."""

from typing import TypedDict

from spotrun.cost.bill import attempt_seconds
from spotrun.ledger.history import History
from spotrun.ledger.records import Claim, End
from spotrun.ledger.telemetry import combined


class Activity(TypedDict):
    step: int
    trend: list[float | None]
    seconds_left: float | None
    gpu_utilization: float | None
    gpu_memory_peak_gb: float | None
    gpu_watts: float | None
    cpus_used: float | None
    memory_peak_gb: float | None


def activity(
    history: History, attempts: list[Claim | End], usual_s: float | None, now: float
) -> Activity:
    """`usual_s` is the time of a trial that succeeds, if one has."""
    used = combined(map(history.telemetry_of, attempts))
    steps = [each.reports for each in attempts if isinstance(each, End)]
    trend: list[float | None] = []
    seconds_left = None
    if attempts and isinstance(claim := attempts[-1], Claim):
        heard = history.last_heard_of(claim)
        steps.append(heard.reports)
        trend = heard.trend
        if heard.ends_at:
            seconds_left = max(0.0, heard.ends_at - now)
        elif usual_s and (ran_s := sum(attempt_seconds(each, now) for each in attempts)) < usual_s:
            seconds_left = usual_s - ran_s
    return Activity(
        step=next(filter(None, reversed(steps)), 0),
        trend=trend,
        seconds_left=seconds_left,
        gpu_utilization=used.gpu_utilization,
        gpu_memory_peak_gb=used.gpu_memory_peak_gb,
        gpu_watts=used.gpu_watts,
        cpus_used=used.cpus_used,
        memory_peak_gb=used.memory_peak_gb,
    )
