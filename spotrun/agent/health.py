"""Tells a broken instance from a broken trial."""

import os
import shutil
import subprocess
import time
from pathlib import Path

_LEAST_FREE_BYTES = 16 * 2**20
_GPU_TRIES = 3
_GPU_PROBE_S = 60


class Broken(Exception):
    """This instance cannot run trials, though another one may."""


def check_health(folder: Path, gpus: int) -> None:
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise Broken("its disk is full. If the sweep filled it, raise `fleet.disk`")
    found = 0
    for tries in range(_GPU_TRIES if gpus else 0):
        time.sleep(tries)  # the driver may still be loading
        if (found := _working_gpus()) >= gpus:
            return
    if gpus:
        raise Broken(f"nvidia-smi finds {found} GPUs of {gpus}. Check `fleet.image`")


def _working_gpus() -> int:
    program = os.environ.get("SPOTRUN_NVIDIA_SMI", "nvidia-smi")
    try:
        done = subprocess.run([program, "-L"], capture_output=True, timeout=_GPU_PROBE_S)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith(b"GPU ") for line in done.stdout.splitlines())
