"""Keeps what has been measured of one attempt, and sums it up as its `Telemetry`."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from spotrun.agent.gpu_use import GpuUse
from spotrun.ledger.telemetry import IN_USE_GB, Telemetry

_FEWEST_SAMPLES = 4


@dataclass
class _Series:
    count: int = 0
    total: float = 0
    peak: float | None = None

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total, self.count = self.total + value, self.count + 1
            self.peak = max(value, self.peak or 0)


class Samples:
    """The `Sampler` adds to it from its own threads.

    Attributes:
        gpus: The GPUs of the attempt's slot, as in CUDA_VISIBLE_DEVICES.
        find_pids: Finds the attempt's processes. It is None unless the command is running.
        latest_utilization: That of its GPUs, at the last sample.
    """

    def __init__(self, gpus: list[str]) -> None:
        self.gpus = gpus
        self.find_pids: Callable[[], list[int]] | None = None
        self.latest_utilization: float | None = None
        self._started_at = self._sampled_at = 0.0
        self._cpu_s = 0.0
        self._cpus_used: float | None = None
        self._cpus, self._memory_gb, self._used_gb = _Series(), _Series(), _Series()
        self._utilization, self._watts, self._sharers = _Series(), _Series(), _Series()
        self._gpu_gb, self._used_gpu_gb = _Series(), _Series()

    def start(self, find_pids: Callable[[], list[int]], now: float) -> None:
        self._started_at, self.find_pids = now, find_pids

    def stop(self) -> None:
        self.find_pids = None

    def add_processes(self, cpu_s: float, memory_gb: float | None, now: float) -> None:
        self._sampled_at = now
        self._cpu_s = max(self._cpu_s, cpu_s)  # An orphan that exits takes its time with it.
        self._cpus_used = self._cpu_s / max(now - self._started_at, 0.1)
        self._used_gb.add(memory_gb)

    def add_share_of_machine(self, cpus: float, memory_gb: float) -> None:
        self._cpus.add(cpus)
        self._memory_gb.add(memory_gb)

    def add_gpus(self, gpus: list[GpuUse], own_gb: float | None, sharers: int, now: float) -> None:
        self._sampled_at = now
        self.latest_utilization = _mean(each.utilization for each in gpus)
        self._utilization.add(self.latest_utilization)
        self._watts.add(_mean(each.watts for each in gpus))
        self._gpu_gb.add(_mean(each.total_gb for each in gpus))
        self._used_gpu_gb.add(own_gb)
        self._sharers.add(sharers)

    @property
    def telemetry(self) -> Telemetry | None:
        if not self._sampled_at:
            return None
        # A look or two may have come before the trial had got as far as the GPU.
        is_seen = (
            self._sharers.count >= _FEWEST_SAMPLES or (self._used_gpu_gb.peak or 0) > IN_USE_GB
        )
        return Telemetry(
            seconds=round(max(0.1, self._sampled_at - self._started_at), 1),
            cpus_used=_short(self._cpus_used),
            cpus=_short(self._cpus.mean),
            memory_peak_gb=_short(self._used_gb.peak),
            memory_gb=_short(self._memory_gb.mean),
            gpu_utilization=_short(self._utilization.mean) if is_seen else None,
            gpu_memory_peak_gb=_short(self._used_gpu_gb.peak) if is_seen else None,
            gpu_memory_gb=_short(self._gpu_gb.peak),
            gpu_watts=_short(self._watts.mean) if is_seen else None,
            trials_per_gpu=_short(self._sharers.mean),
        )


def _mean(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    known = [each for each in listed if each is not None]
    return statistics.fmean(known) if known and len(known) == len(listed) else None


def _short(value: float | None) -> float | None:
    return value and round(value, 3)
