"""The target of `--local`: this machine or its Slurm cluster, with a shell in place of SSH."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import IO

from spotrun import resources
from spotrun.backends.ssh.target import Target
from spotrun.ship.openssh import ScriptFailed, Unreachable
from spotrun.spec.model import Spec
from spotrun.spec.owned import LOCALHOST, Host, Slurm

# The name is the same on all of a cluster's login nodes.
CLUSTER = "slurm"
_TOOL_MARKS = ("uv-receipt.toml", "pipx_metadata.json")


class LocalTarget(Target):
    def __init__(self, settings: Host | Slurm, spec: Spec) -> None:
        if os.environ.get("SPOTRUN_HOME") and "folder" not in settings.model_fields_set:
            settings = settings.model_copy(update={"folder": str(resources.home() / "work")})
        super().__init__(settings, spec.trial)
        self.name = CLUSTER if self.slurm else platform.node()

    def _run_script(self, script: str, stdin: bytes | IO[bytes], timeout_s: float) -> str:
        piped, file = (stdin, None) if isinstance(stdin, bytes) else (None, stdin)
        try:
            # A session of its own, so that Ctrl-C reaches only spotrun.
            done = subprocess.run(
                ["sh", "-c", script],
                input=piped,
                stdin=file,
                capture_output=True,
                timeout=timeout_s,
                env=agents_environment(),
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise Unreachable("it did not answer") from None
        if done.returncode:
            why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
            raise ScriptFailed(why or f"it failed with status {done.returncode}")
        return done.stdout.decode(errors="replace")


def local_settings(spec: Spec) -> Host | Slurm:
    """Returns `fleet.slurm` if this machine can submit jobs, and otherwise those of `localhost`."""
    if spec.fleet.slurm and shutil.which("sbatch"):
        return spec.fleet.slurm
    listed = (each for each in spec.fleet.hosts if is_this_machine(each))
    return next(listed, Host(host=LOCALHOST))


def is_this_machine(host: Host) -> bool:
    return host.host in (LOCALHOST, platform.node())


def agents_environment() -> dict[str, str]:
    """Returns this process's variables, with the Python for trials first on the PATH."""
    # If spotrun itself runs in a job array, its agent is still no task of that array.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_ARRAY_")}
    is_active = env.get("VIRTUAL_ENV") or env.get("CONDA_DEFAULT_ENV", "base") != "base"
    is_a_tool = any(Path(sys.prefix, mark).exists() for mark in _TOOL_MARKS)
    if sys.prefix != sys.base_prefix and not is_active and not is_a_tool:
        # spotrun is in the project's virtual environment, which was not activated.
        env["PATH"] = os.pathsep.join([str(Path(sys.prefix, "bin")), *os.get_exec_path()])
    return env | {"SPOTRUN_LOCAL": "1"}
