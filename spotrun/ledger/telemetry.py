"""What an attempt used of its machine."""

from dataclasses import dataclass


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
