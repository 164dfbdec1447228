"""The options of `docker create` that make a container resemble the machine around it."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from spotrun.agent.image import image_path


def shared_options() -> list[str]:
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return [
        "--pull=never",
        "--network=host",
        "--userns=host",
        "--security-opt=label=disable",  # or SELinux would hide the mounts
        f"--shm-size={memory_bytes}",  # Docker's 64 MB is too little for a data loader
        "--ulimit=memlock=-1",  # for NCCL
        "--oom-score-adj=500",  # so that Linux kills it before the agent
        "--log-driver=none",  # Docker's own copy of the output would keep any secrets in it
        "--no-healthcheck",
    ]


def memory_limit_of_instance() -> list[str]:
    """The user-data limits this slice, so that an instance does not stall when memory runs out."""
    return ["--cgroup-parent=user.slice"] if image_path("run/cloud-init").is_dir() else []


def owner() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def as_this_user() -> list[str]:
    return [f"--user={owner()}", *(f"--group-add={each}" for each in sorted(os.getgroups()))]


def mounts(paths: Iterable[Path], *, read_only: bool = False) -> list[str]:
    """Each has the same path inside. Unlike `--volume`, this never makes a missing folder."""
    options = []
    for path in dict.fromkeys(paths):
        fields = ["type=bind", f"source={path}", f"target={path}", *["readonly"] * read_only]
        csv.writer(line := io.StringIO()).writerow(fields)
        options.append(f"--mount={line.getvalue().removesuffix(csv.excel.lineterminator)}")
    return options


def gpu_options(gpus: Sequence[str]) -> list[str]:
    if not gpus or "SPOTRUN_SANDBOX_INSTANCE" in os.environ:  # whose GPUs are made up
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]  # CUDA's images ask for all of them
    return [f'--gpus="device={",".join(gpus)}"']  # Docker reads the value as CSV


def gpu_variables(gpus: Sequence[str]) -> dict[str, str]:
    """A container numbers the GPUs that it has from zero."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus))))}
