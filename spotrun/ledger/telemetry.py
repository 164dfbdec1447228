"""What an attempt used of its machine."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

IN_USE_GB = 0.1
"""A process that has so much as opened a GPU holds more of its memory than this."""


@dataclass(frozen=True)
class Telemetry:
    """Means are over the time that the attempt ran. None is unknown, and is never shown as 0."""

    seconds: float
    cpus_used: float | None = None
    cpus: float | None = None  # the machine's, divided by its slots
    memory_peak_gb: float | None = None
    memory_gb: float | None = None  # the machine's, divided by its slots
    gpu_utilization: float | None = None  # from 0 to 1, of whole GPUs, with any neighbours' work
    gpu_memory_peak_gb: float | None = None  # its own, on the GPU where it used most
    gpu_memory_gb: float | None = None  # of one whole GPU
    gpu_watts: float | None = None  # of one whole GPU
    trials_per_gpu: float | None = None  # itself included


_FIGURES = [each.name for each in fields(Telemetry) if each.name != "seconds"]


def combined(parts: Iterable[Telemetry | None]) -> Telemetry:
    """Sums up several attempts: the highest of each peak, and the other figures' means by time."""
    known = [each for each in parts if each and each.seconds > 0]
    if len(known) < 2:
        return known[0] if known else _UNKNOWN
    figures: dict[str, float] = {}
    for name in _FIGURES:
        values = [(getattr(e, name), e.seconds) for e in known if getattr(e, name) is not None]
        if values and "peak" in name:
            figures[name] = max(value for value, _ in values)
        elif values:
            total = sum(value * seconds for value, seconds in values)
            figures[name] = round(total / sum(seconds for _, seconds in values), 3)
    return Telemetry(sum(each.seconds for each in known), **figures)


_UNKNOWN = Telemetry(0)
