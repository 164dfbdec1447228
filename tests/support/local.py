"""This machine as `--local` sees it, with made-up GPUs."""

import os
from contextlib import contextmanager
from pathlib import Path

from owned import RTX_4090, set_gpus

from spotrun.agent import procfs


@contextmanager
def this_machine(folder, monkeypatch, cards=(RTX_4090, RTX_4090)):
    """Sets SPOTRUN_LOCAL, and at the end kills whatever a sweep has left running."""
    set_gpus(folder, *cards)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    try:
        yield Path(os.environ["SPOTRUN_HOME"])
    finally:
        procfs.kill_family(_is_started_here)


def local_processes():
    return procfs.family(_is_started_here)


def local_agents():
    return [each for each in local_processes() if each.command_line[1:4] == ["-I", "-S", "agent"]]


def running_trials():
    return [each for each in local_processes() if each.command_line[1:3] == ["-S", "train.py"]]


def work_files():
    work = Path(os.environ["SPOTRUN_HOME"], "work")
    return [each for each in work.rglob("*") if each.suffix != ".lock"]


def _is_started_here(process):
    marker = f"SPOTRUN_HOME={os.environ['SPOTRUN_HOME']}"
    return process.pid != os.getpid() and process.has_marker(marker)
