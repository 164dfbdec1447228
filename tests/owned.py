"""A machine of the user's own, played by OpenSSH's server with a home and two made-up GPUs."""

import sys
from contextlib import contextmanager
from pathlib import Path

from helpers import ssh_host, write

from spotrun.agent import procfs
from spotrun.sandbox.python import layered_venv

NVIDIA_SMI = """
    #!/bin/sh
    [ "$1" = -L ] && line='GPU 0: made up' || line='24564, NVIDIA GeForce RTX 4090'
    printf '%s\\n' "$line" "$line"
"""


@contextmanager
def own_machine(folder, monkeypatch, variables=""):
    """It is known as `box`, and through itself as a jump host as `box-behind`. Yields its home."""
    home = write(folder / "home", {"bin/nvidia-smi": NVIDIA_SMI})
    (home / "bin/nvidia-smi").chmod(0o755)
    venv = layered_venv(folder / "venv")
    path = f"{home}/bin:{venv}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    settings = f"SetEnv HOME={home} PATH={path} VIRTUAL_ENV={venv} {variables}"
    jump = "Host box-behind\n            ProxyJump box"
    with ssh_host(folder, monkeypatch, "box", jump, settings):
        try:
            yield home
        finally:
            procfs.kill_family(lambda each: each.has_marker(f"HOME={home}"))


def processes_on(home):
    return procfs.family(lambda each: each.has_marker(f"HOME={home}"))


def files_on(home):
    return [each for each in (home / ".spotrun").rglob("*") if each.suffix != ".lock"]
