"""The trials' measured use of their machines, as short text."""

from collections.abc import Sequence

from spotrun.ledger.usage import GB
from spotrun.models.sweep import Trial
from spotrun.report.wording import size


def mean_by_time(trials: Sequence[Trial], figure: str) -> float | None:
    """Return the mean of one of `Trial`'s figures, over the time of the trials that have it."""
    known = [t for t in trials if getattr(t, figure) is not None and t.run_seconds]
    total: float = sum(getattr(t, figure) * t.run_seconds for t in known)
    return total / sum(t.run_seconds for t in known) if known else None


def machine_use(trials: Sequence[Trial]) -> str:
    """Describe what is known, as in "GPU 18% busy, 2 GB of GPU memory". It may be empty."""
    gpu_gb = [t.gpu_memory_peak_gb for t in trials if t.gpu_memory_peak_gb is not None]
    main_gb = [t.memory_peak_gb for t in trials if t.memory_peak_gb is not None]
    parts = []
    if (busy := mean_by_time(trials, "gpu_utilization")) is not None:
        parts.append(f"GPU {busy:.0%} busy")
    if (watts := mean_by_time(trials, "gpu_watts")) is not None:
        parts.append(f"{watts:.0f} W")
    if gpu_gb:
        parts.append(f"{size(max(gpu_gb) * GB)} of GPU memory")
    if (cpus := mean_by_time(trials, "cpus_used")) is not None:
        parts.append(f"{cpus:.1f} CPUs")
    if main_gb:
        parts.append(f"{size(max(main_gb) * GB)} of main memory")
    return ", ".join(parts)
