"""Asks nvidia-smi how busy each GPU is, and which processes hold its memory."""

import math
import os
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass

from spotrun.agent.gpus import nvidia_smi
from spotrun.timings import timings

_GPU_QUERY = "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total,power.draw"
_PROCESS_QUERY = "--query-compute-apps=gpu_uuid,pid,used_memory"


@dataclass(frozen=True)
class GpuUse:
    """One GPU at one moment. None is a figure that the driver does not give."""

    number: str
    uuid: str
    utilization: float | None
    used_gb: float | None
    total_gb: float | None
    watts: float | None
    held_gb: dict[int, float | None]  # by pid

    def is_called(self, name: str) -> bool:
        """`name` is as in CUDA_VISIBLE_DEVICES."""
        return name == self.number or self.uuid.startswith(name)


class Driver:
    """A call returns nothing if the driver is missing, and may never return if it hangs."""

    def __init__(self) -> None:
        self.cpu_s = 0.0  # what nvidia-smi has used so far

    def read(self) -> list[GpuUse]:
        if not (gpus := self._rows(_GPU_QUERY)):
            return []
        processes = [row for row in self._rows(_PROCESS_QUERY) if row[1].isdigit()]
        return [
            GpuUse(
                number,
                uuid,
                _number(percent, 100),
                _number(used_mib, 1024),
                _number(total_mib, 1024),
                _number(watts, 1),
                {int(pid): _number(mib, 1024) for on, pid, mib in processes if on == uuid},
            )
            for number, uuid, percent, used_mib, total_mib, watts in gpus
        ]

    def _rows(self, query: str) -> list[list[str]]:
        try:
            lines = self._ask(query).splitlines()
        except OSError:
            return []
        rows = ([cell.strip() for cell in line.split(",")] for line in lines)
        return [row for row in rows if len(row) == query.count(",") + 1]

    def _ask(self, query: str) -> str:
        argv = [nvidia_smi(), query, "--format=csv,noheader,nounits"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            timer = threading.Timer(timings.heartbeat_s, process.kill)
            timer.daemon = True
            timer.start()
            # A process that is stuck in the driver cannot be killed. Waiting for it, for ever if
            # need be, keeps more of them from piling up.
            printed = process.stdout.read()
            with suppress(ChildProcessError):
                usage = os.wait4(process.pid, 0)[2]
                self.cpu_s += usage.ru_utime + usage.ru_stime
            timer.cancel()
        return printed.decode(errors="replace")


def _number(text: str, unit: float) -> float | None:
    try:
        number = float(text)
    except ValueError:  # such as [N/A] or [GPU is lost]
        return None
    return number / unit if 0 <= number < math.inf else None
