"""The GPUs that `nvidia-smi -L` lists. Unlike its queries, that works when one of them is lost."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field

_GPU = re.compile(r"GPU (\d+): (.*) \(UUID: (\S+)\)")
_MIG_DEVICE = re.compile(r"\s*MIG .*\(UUID: (\S+)\)")
_LISTING_S = 60

# The card that each number first stood for. After a loss, another card can take its number.
_first_uuids: dict[str, str] = {}


@dataclass(frozen=True)
class ListedGpu:
    number: int
    name: str
    uuid: str
    mig_uuids: list[str] = field(default_factory=list)


def parse_listing(lines: Iterable[str]) -> list[ListedGpu]:
    gpus: list[ListedGpu] = []
    for line in lines:
        if gpu := _GPU.match(line):
            gpus.append(ListedGpu(int(gpu[1]), gpu[2], gpu[3]))
        elif gpus and (device := _MIG_DEVICE.match(line)):
            gpus[-1].mig_uuids.append(device[1])
    return gpus


def nvidia_smi() -> str:
    return os.environ.get("SPOTRUN_NVIDIA_SMI", "nvidia-smi")


def listed_gpus() -> list[ListedGpu]:
    return parse_listing(_listing().splitlines())


def missing_gpus(names: Iterable[str]) -> list[str]:
    """Of those that CUDA knows by these numbers, UUIDs or starts of UUIDs."""
    gpus = listed_gpus()
    return [name for name in names if not _is_listed(name, gpus)]


def _is_listed(name: str, gpus: list[ListedGpu]) -> bool:
    if not name.isdigit():
        return any(uuid.startswith(name) for gpu in gpus for uuid in [gpu.uuid, *gpu.mig_uuids])
    for gpu in gpus:
        if gpu.number == int(name):
            return _first_uuids.setdefault(name, gpu.uuid) == gpu.uuid
    return False


def _listing() -> str:
    argv = [nvidia_smi(), "-L"]
    try:
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return ""
    try:
        return process.communicate(timeout=_LISTING_S)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        process.kill()  # and no wait, since a process that is stuck in the driver cannot die
        return ""
