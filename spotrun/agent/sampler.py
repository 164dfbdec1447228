"""Measures the running trials' use of the CPUs, the memory and the GPUs."""

import logging
import threading
import time
from collections.abc import Callable

from spotrun.agent import procfs
from spotrun.agent.gpu_use import Driver, GpuUse
from spotrun.agent.samples import Samples

_SHORTEST_PAUSE_S = 1
_CPU_FOR_PROCESSES, _CPU_FOR_GPUS = 0.0015, 0.004  # shares of one CPU


class Sampler:
    def __init__(self, slots: int, attempts: Callable[[], list[Samples]]) -> None:
        self._slots = slots
        self._attempts = attempts
        self._driver = Driver()

    def start(self) -> None:
        # A thread each, so that a driver that hangs holds up nothing else.
        for duty in (self.sample_processes, _CPU_FOR_PROCESSES), (self.sample_gpus, _CPU_FOR_GPUS):
            threading.Thread(target=_repeat, args=duty, daemon=True).start()

    def sample_processes(self) -> float:
        """Returns the CPU time that other programs have used for this, which is none."""
        running = self._pids_of(self._attempts())
        sharers = max(self._slots, len(running))
        for samples, pids in running.items():
            samples.add_processes(procfs.cpu_s(pids), procfs.memory_gb(pids), time.time())
            samples.add_share_of_machine(procfs.cpus() / sharers, procfs.total_gb() / sharers)
        return 0

    def sample_gpus(self) -> float:
        """Returns the CPU time that nvidia-smi has used for this."""
        on_gpus = [each for each in self._attempts() if each.gpus and each.find_pids]
        if not on_gpus:
            return 0
        before_s = self._driver.cpu_s
        gpus = self._driver.read()
        # Those that have started or ended in the meantime are left out.
        running = self._pids_of(on_gpus if gpus else [])
        used = {each: _gpus_of(each, pids, gpus) for each, pids in running.items()}
        for samples, own in used.items():
            if own:
                sharers = sum(own[0] in others for others in used.values())
                memory_gb = _own_gb(running[samples], own, sharers)
                samples.add_gpus(own, memory_gb, sharers, time.time())
        return self._driver.cpu_s - before_s

    def _pids_of(self, attempts: list[Samples]) -> dict[Samples, list[int]]:
        finders = {each: each.find_pids for each in attempts}
        return {each: pids for each, find in finders.items() if find and (pids := find())}


def _gpus_of(samples: Samples, pids: list[int], gpus: list[GpuUse]) -> list[GpuUse]:
    """Those of its slot, unless its processes show that CUDA numbers the GPUs differently."""
    named = [gpu for gpu in gpus if any(map(gpu.is_called, samples.gpus))]
    seen = [gpu for gpu in gpus if gpu.held_gb.keys() & pids]
    return named if all(gpu in named for gpu in seen) else seen


def _own_gb(pids: list[int], gpus: list[GpuUse], sharers: int) -> float | None:
    held = [[gpu.held_gb[pid] for pid in gpu.held_gb.keys() & pids] for gpu in gpus]
    if any(held) and not any(None in each for each in held):
        return max(sum(filter(None, each)) for each in held)
    # In a container, or under WSL, the driver does not name the trial's processes.
    whole = [gpu.used_gb for gpu in gpus if gpu.used_gb is not None]
    return max(whole, default=None) if sharers == 1 else None


def _repeat(sample: Callable[[], float], share_of_a_cpu: float) -> None:
    """The pause grows with what a sample costs, which depends on the driver and the trials."""
    pause_s: float = _SHORTEST_PAUSE_S
    while True:
        time.sleep(pause_s)
        began_s = time.thread_time()
        try:
            cost_s = sample() + time.thread_time() - began_s
        except Exception:
            logging.exception("The trials' use of the machine is no longer measured.")
            return
        # It at most triples, or one early sample would stand for all of a short first trial.
        pause_s = max(_SHORTEST_PAUSE_S, min(3 * pause_s, cost_s / share_of_a_cpu))
