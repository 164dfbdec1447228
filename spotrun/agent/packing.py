"""Chooses how many trials share a GPU, for `trial.gpus: auto`. It does no I/O.

It starts with one, and tries one more for as long as the last one raised the GPU's throughput and
the measured memory and CPUs leave room.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from spotrun.ledger.records import Needs
from spotrun.ledger.telemetry import IN_USE_GB, Telemetry
from spotrun.timings import timings

MOST_PER_GPU = 8

_LEAST_GAIN = 1.1  # A smaller one is within the noise, and not worth slower trials.
_USABLE_MEMORY = 0.85
_USABLE_CPUS = 1.15  # One busy thread a trial measures as a little over one CPU.
_LEAST_STEPS = 3
_FULLY_BUSY = 0.9
_HARDLY_BUSY = 0.02


@dataclass(frozen=True)
class Running:
    """What is known of one trial that runs on a GPU."""

    trial: str
    gpu: str
    steps: int
    stepped_at: float
    utilization: float | None  # of its GPU, at the last sample
    telemetry: Telemetry | None

    @property
    def holds_memory(self) -> bool:
        return bool(self.telemetry and (self.telemetry.gpu_memory_peak_gb or 0) > IN_USE_GB)

    @property
    def is_training(self) -> bool:
        """Steps on the CPU alone, as in preparing the data, say nothing of the GPU."""
        is_busy = self.utilization is None or self.utilization > _HARDLY_BUSY
        return self.holds_memory and is_busy

    @property
    def seconds(self) -> float:
        return self.telemetry.seconds if self.telemetry else 0


@dataclass
class _Throughput:
    """What was seen while a GPU had one number of trials, all of them past their start."""

    advances: defaultdict[str, list[tuple[int, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )  # by trial, the steps and the seconds that they took
    busy_s: float = 0
    watched_s: float = 0

    @property
    def rates(self) -> dict[str, float]:
        """The steps a second, of the trials that were followed for long enough."""
        found = {}
        for trial, advances in self.advances.items():
            steps, seconds = map(sum, zip(*advances, strict=True))
            if len(advances) >= _LEAST_STEPS and seconds >= timings.heartbeat_s:
                found[trial] = steps / seconds
        return found

    @property
    def utilization(self) -> float | None:
        return self.busy_s / self.watched_s if self.watched_s >= timings.heartbeat_s / 3 else None

    @property
    def has_waited_for_rates(self) -> bool:
        return self.watched_s >= 3 * timings.heartbeat_s and (self.utilization or 0) > _HARDLY_BUSY


class Packing:
    """The choice for all of one machine's GPUs.

    Attributes:
        speedups: A GPU's throughput with one trial, with two, and so on as far as that has paid.
    """

    def __init__(self, gpus: int, cpus: float, memory_gb: float, stated: Needs) -> None:
        self.speedups = [1.0]
        self._cpus, self._memory_gb = cpus / gpus, memory_gb / gpus
        self._stated = stated
        self._trying = 1
        self._is_saturated = False
        self._before: _Throughput | None = None
        self._now = _Throughput()
        self._seen_at = 0.0
        self._start_s = math.inf  # how long the first trial took to reach the GPU
        self._last_seen: dict[str, Running] = {}
        self._steady_since: dict[str, float] = {}  # by GPU
        self._used: dict[str, Telemetry] = {}  # by trial
        self._failed_among: dict[str, int] = {}  # by trial

    @property
    def per_gpu(self) -> int:
        """How many trials a GPU may have now."""
        return max(1, min(self._trying, *self._room().values()))

    @property
    def limit(self) -> str | None:
        """What keeps it from trying one more, if anything does."""
        name, most = min(self._room().items(), key=lambda each: each[1])
        if most < self._trying:
            return name
        return "throughput" if self._is_saturated else None

    def note_failure(self, trial: str, among: int) -> None:
        """The trial ran out of memory or time, while this many were on its GPU."""
        if among > 1:
            self._failed_among[trial] = among
        else:  # It fails alone too, which says nothing of how the others fit.
            self._failed_among.pop(trial, None)
            self._used.pop(trial, None)

    def observe(self, running: Sequence[Running], now: float) -> None:
        self._used |= {each.trial: each.telemetry for each in running if each.telemetry}
        if self._is_saturated:
            return
        by_gpu = defaultdict(list)
        for each in running:
            by_gpu[each.gpu].append(each)
        if self._start_s == math.inf:
            self._start_s = min((e.seconds for e in running if e.is_training), default=math.inf)
        # A neighbour keeps the GPU busy, so only its age shows that a newcomer is past its start.
        full = {
            gpu: here
            for gpu, here in by_gpu.items()
            if len(here) == self._trying
            and all(each.holds_memory and each.seconds >= self._start_s for each in here)
        }
        steady = {gpu: here for gpu, here in full.items() if all(each.steps for each in here)}
        self._steady_since = {gpu: self._steady_since.get(gpu, now) for gpu in steady}
        for gpu, here in steady.items():
            self._note_advances(here, self._steady_since[gpu])
        self._note_utilization(list(full.values()), now - (self._seen_at or now))
        self._last_seen, self._seen_at = {each.trial: each for each in running}, now
        self._judge()

    def _note_advances(self, here: list[Running], since: float) -> None:
        for each in here:
            was = self._last_seen.get(each.trial)
            if was and was.stepped_at >= since and each.steps > was.steps:
                advance = each.steps - was.steps, each.stepped_at - was.stepped_at
                self._now.advances[each.trial].append(advance)

    def _note_utilization(self, full_gpus: list[list[Running]], seconds: float) -> None:
        if known := [here[0].utilization for here in full_gpus if here[0].utilization is not None]:
            self._now.busy_s += statistics.fmean(known) * seconds
            self._now.watched_s += seconds

    def _judge(self) -> None:
        if (gain := self._gain()) is None:
            return
        if self._before and gain < _LEAST_GAIN:
            self._trying -= 1
            self._is_saturated = True
            return
        if self._before:
            self.speedups.append(round(self.speedups[-1] * gain, 3))
        if not self._now.rates and (self._now.utilization or 0) > _FULLY_BUSY:
            self._is_saturated = True  # No gain could be seen.
            return
        self._before, self._now, self._steady_since = self._now, _Throughput(), {}
        self._trying += 1

    def _gain(self) -> float | None:
        """The throughput now, over that with one trial fewer. None until it is known."""
        before, now = self._before, self._now
        if not before:
            return 1 if now.rates or now.has_waited_for_rates else None
        rates_before, rates = before.rates, now.rates
        more = self._trying / (self._trying - 1)
        # Trials differ in speed, so each is compared with itself.
        if both := rates.keys() & rates_before.keys():
            return more * statistics.median(rates[each] / rates_before[each] for each in both)
        if not now.has_waited_for_rates:
            return None
        # A GPU runs one process's kernels at a time, so more work shows as less idle time.
        busy_before, busy = before.utilization, now.utilization
        return min(more, busy / busy_before) if busy and busy_before else 1

    def _room(self) -> dict[str, int]:
        """How many trials a GPU has room for, by what limits them."""
        used, stated = list(self._used.values()), self._stated
        gpu_gb = min((each.gpu_memory_gb for each in used if each.gpu_memory_gb), default=0)
        peak_gb = max((each.gpu_memory_peak_gb or 0 for each in used), default=0)
        memory_gb = max((each.memory_peak_gb or 0 for each in used), default=0)
        cpus = statistics.median([each.cpus_used or 0 for each in used] or [0])
        if peak_gb <= IN_USE_GB or not gpu_gb:
            return {"unmeasured": 1}
        return {
            "GPU memory": _fit(gpu_gb, peak_gb / _USABLE_MEMORY, stated.gpu_memory_gb),
            "failures": min(self._failed_among.values(), default=MOST_PER_GPU + 2) - 1,
            "main memory": _fit(self._memory_gb, memory_gb / _USABLE_MEMORY, stated.memory_gb),
            "CPUs": _fit(self._cpus, cpus / _USABLE_CPUS, stated.cpus),
            "most": MOST_PER_GPU,
        }


def _fit(whole: float, measured: float, stated: float | None) -> int:
    part = max(measured, stated or 0)
    return int(whole / part) if part else MOST_PER_GPU + 1
