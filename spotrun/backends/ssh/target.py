"""A host or a Slurm cluster of the user's own: what it has, and starting agents on it."""

import math
import shlex
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping
from typing import IO

from spotrun.agent.assignment import (
    ASSIGNMENT_FILE,
    CODE_FOLDER,
    LOG_FILE,
    READY_FILE,
    SECRETS_FILE,
    Assignment,
)
from spotrun.agent.runtimes.docker.client import REMOVAL_SCRIPT
from spotrun.agent.runtimes.docker.engine import DOCKER_INFO
from spotrun.agent.tmpdir import TMPDIR_LINK
from spotrun.backends.ssh.replies import Agent, Inventory, read_agents, read_inventory
from spotrun.backends.ssh.slurm import is_controller_silent
from spotrun.ledger.records import dump
from spotrun.resources import template
from spotrun.ship.archives import add_bytes
from spotrun.ship.openssh import ScriptFailed, Unreachable, run_script
from spotrun.ship.ssh import Bundle
from spotrun.spec.model import Fleet, TrialNeeds
from spotrun.spec.owned import LOCALHOST, Host, Slurm
from spotrun.timings import timings

_PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(14, 9, -1)), "python"]
_ON_A_HOST = ["bash", "gzip", "setsid", "tar", "timeout"]
_ON_A_LOGIN_NODE = ["sbatch", "scancel", "squeue", "tar"]
_ASKING_S = 60
_CONTROLLER_S = 60  # how long a command waits for Slurm's controller to come back
_SHIPPING_S = 1800


class ControllerSilent(Unreachable):
    """The login node answers, but Slurm's controller does not. It may still have acted."""


class Target:
    def __init__(self, settings: Host | Slurm, needs: TrialNeeds) -> None:
        self.settings = settings
        self.slurm = settings if isinstance(settings, Slurm) else None
        self.name = (settings.login or LOCALHOST) if isinstance(settings, Slurm) else settings.host
        self.most_agents = self.slurm.jobs if self.slurm else 1
        self._needs = needs

    @property
    def job_gpus(self) -> int:
        assert self.slurm
        if not self._needs.gpus:
            return 0
        return self.slurm.gpus or math.ceil(self._needs.gpus)

    def probe(self, slots: int, *, with_docker: bool = False) -> Inventory:
        """Finds out what the machine has. Slurm is also asked if it would take a job of `slots`."""
        pythons = [self.settings.python] if self.settings.python else _PYTHONS
        action = ["describe_cluster", *self._flags(slots)] if self.slurm else ["describe_gpus"]
        if with_docker:
            action = ["describe_gpus_and_docker", *DOCKER_INFO]
        script = template(
            "guest-probe.sh",
            pythons=" ".join(map(_path, pythons)),
            programs=shlex.join(_ON_A_LOGIN_NODE if self.slurm else _ON_A_HOST),
            slurm_functions=template("guest-slurm.sh"),
            action=shlex.join(action),
        )
        return read_inventory(_once_controller_answers(lambda: self._run(script)))

    def renew(self, sweep: str, credentials: bytes) -> tuple[list[Agent], str]:
        """Returns the agents that are running or queued, and why one could not start."""
        return read_agents(self._control(sweep, ["renew"], credentials))

    def start(
        self,
        count: int,
        assignment: Assignment,
        bundle: Bundle,
        credentials: bytes,
        python: str,
        variables: Mapping[str, str],
    ) -> None:
        batch = f"batch-{assignment.rental}"
        script = template(
            "guest-agent.sh",
            name=assignment.rental,
            job=_job_name(assignment.sweep),
            python=shlex.quote(python),
            variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
            code=CODE_FOLDER,
            log=LOG_FILE,
            ready=READY_FILE,
            removal=REMOVAL_SCRIPT,
            tmpdir_link=TMPDIR_LINK,
            slurm_functions=template("guest-slurm.sh"),
        )
        flags = []
        if self.slurm:
            flags = [f"--array=0-{count - 1}", *self._flags(len(assignment.slots))]
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                add_bytes(tar, "credentials.json", credentials, mode=0o600)
                add_bytes(tar, f"{batch}/{SECRETS_FILE}", dump(bundle.secrets), mode=0o600)
                add_bytes(tar, f"{batch}/{ASSIGNMENT_FILE}", dump(assignment))
                add_bytes(tar, f"{batch}/run.sh", script.encode())
                tar.add(bundle.agent, f"{batch}/agent.tar.gz")
                tar.add(bundle.code, f"{batch}/code.tar.gz")
            archive.seek(0)
            self._control(assignment.sweep, ["start", batch, *flags], archive, _SHIPPING_S)

    def cancel_queued(self, sweep: str) -> None:
        """Cancels the jobs that wait in Slurm's queue."""
        self._control(sweep, ["cancel_queued"])

    def finish(self, sweep: str, *, keep_results: bool) -> None:
        """Cancels any jobs, and removes the sweep's files once its agents have left."""
        action = ["finish"] if keep_results else ["finish", "shelf"]
        _once_controller_answers(lambda: self._control(sweep, action))

    def _flags(self, slots: int) -> list[str]:
        slurm, needs = self.slurm, self._needs
        assert slurm
        options = {
            "partition": slurm.partition,
            "account": slurm.account,
            "time": math.ceil(slurm.time / 60),
            "gres": self.job_gpus and f"gpu:{self.job_gpus}",
            "cpus-per-task": math.ceil(slots * needs.cpus_or_usual),
            "mem": needs.memory and f"{math.ceil(slots * needs.memory * 1024)}M",
            # It goes to the job's script alone, in time for the trials to save.
            "signal": f"B:USR1@{math.ceil(needs.grace + timings.save_s)}",
            "output": "/dev/null",
        }
        named = [f"--{name}={value}" for name, value in options.items() if value]
        return ["--nodes=1", "--ntasks=1", "--requeue", *named, *slurm.flags]

    def _control(
        self,
        sweep: str,
        action: list[str],
        stdin: bytes | IO[bytes] = b"",
        timeout_s: float = _ASKING_S,
    ) -> str:
        own = zlib.crc32(f"{self.name} {bool(self.slurm)}".encode())  # hosts may share a home
        script = template(
            "guest-control.sh",
            folder=f"{_path(self.settings.folder, from_home=True)}/{sweep}-{own:08x}",
            job=_job_name(sweep),
            uses_slurm="yes" if self.slurm else "",
            removal=REMOVAL_SCRIPT,
            tmpdir_link=TMPDIR_LINK,
            slurm_functions=template("guest-slurm.sh"),
            action=shlex.join(action),
        )
        return self._run(script, stdin, timeout_s)

    def _run(
        self, script: str, stdin: bytes | IO[bytes] = b"", timeout_s: float = _ASKING_S
    ) -> str:
        try:
            return self._run_script(script, stdin, timeout_s)
        except ScriptFailed as error:
            if self.slurm and is_controller_silent(str(error)):
                raise ControllerSilent(str(error)) from None
            raise

    def _run_script(self, script: str, stdin: bytes | IO[bytes], timeout_s: float) -> str:
        # Clusters often put Slurm on the PATH in their profile.
        shell = "bash -lc" if self.slurm else "sh -c"
        return run_script(self.name, script, stdin, shell=shell, timeout_s=timeout_s)


def targets_of(fleet: Fleet, needs: TrialNeeds) -> list[Target]:
    listed: list[Host | Slurm | None] = [*fleet.hosts, fleet.slurm]
    return [Target(each, needs) for each in listed if each]


def _once_controller_answers(command: Callable[[], str]) -> str:
    """Retries a command, which must be safe to repeat. A submission is not."""
    give_up_at = time.monotonic() + _CONTROLLER_S
    pause_s = 0.5
    while True:
        try:
            return command()
        except ControllerSilent:
            if time.monotonic() + pause_s > give_up_at:
                raise
        time.sleep(pause_s)
        pause_s *= 2


def _job_name(sweep: str) -> str:
    return f"spotrun-{sweep}"


def _path(written: str, *, from_home: bool = False) -> str:
    """Quotes a path for the remote shell, which expands the home directory."""
    if written.startswith("/") or not (from_home or written.startswith("~")):
        return shlex.quote(written)
    return '"$HOME"/' + shlex.quote(written.removeprefix("~").lstrip("/"))
