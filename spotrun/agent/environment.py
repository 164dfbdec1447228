"""The environment that `setup` and the trials share, with a working `python` and `pip`."""

import os
import subprocess
import sys
from pathlib import Path

_IMAGE_VENV = Path("/opt/pytorch")


def shared_environment(folder: Path, user_env: dict[str, str]) -> dict[str, str]:
    login = dict(os.environ)
    # The image's CUDA libraries would shadow the ones inside a pip-installed torch.
    login.pop("LD_LIBRARY_PATH", None)
    if "VIRTUAL_ENV" not in login:
        has_venv = (_IMAGE_VENV / "bin/activate").exists()
        login = _activated(_IMAGE_VENV if has_venv else _new_venv(folder / "venv"), login)
    return login | {"PYTHONUNBUFFERED": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"} | user_env


def write_pip_launchers(venv: Path) -> None:
    """Lets a venv that can import another installation's pip run it as its own."""
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        launcher = venv / "bin" / name
        launcher.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
        launcher.chmod(0o755)


def _new_venv(venv: Path) -> Path:
    create = [sys.executable, "-m", "venv", "--clear", str(venv)]
    if subprocess.run(create, capture_output=True).returncode != 0:
        # Ubuntu keeps ensurepip in a package that the image may lack.
        subprocess.run([*create, "--without-pip", "--system-site-packages"], check=True)
        write_pip_launchers(venv)
    return venv


def _activated(venv: Path, env: dict[str, str]) -> dict[str, str]:
    script = ["bash", "-c", '. "$1/bin/activate" >&2; env -0', "bash", str(venv)]
    listing = subprocess.run(script, env=env, stdout=subprocess.PIPE, check=True).stdout
    pairs = (os.fsdecode(entry).partition("=") for entry in listing.split(b"\0") if entry)
    return {name: value for name, _, value in pairs}
