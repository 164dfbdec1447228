"""Whether this machine can run a sweep with `--local`, and on which of its GPUs or CPUs."""

import math
import os
import shutil
import sys
from collections.abc import Iterator

from spotrun.agent.gpus import ListedGpu, listed_gpus, nvidia_smi
from spotrun.backends.ssh.checks import Unfit, check_target
from spotrun.backends.ssh.local import LocalTarget, is_this_machine, local_settings
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.models.check import Check
from spotrun.ship.openssh import ScriptFailed, Unreachable
from spotrun.spec.model import Spec
from spotrun.spec.owned import Host

_NAME = "this machine"


def check_this_machine(spec: Spec) -> tuple[list[Check], CheckedTarget | None]:
    """Returns the checks, and the target unless one of them has failed."""
    try:
        if sys.platform != "linux":
            raise Unfit("it needs Linux. On Windows, use WSL. On a Mac, --sandbox runs trials here")
        settings = local_settings(spec)
        warnings = list(_left_out(spec, isinstance(settings, Host)))
        if isinstance(settings, Host):
            on_gpus = _usable_gpus(settings) if spec.trial.gpus else []
            if spec.trial.gpus and not on_gpus:
                warnings.append("No NVIDIA GPU is available here, so the trials run on the CPU.")
            settings, spec = _fitted(settings, spec, on_gpus)
        checked, warning = check_target(LocalTarget(settings, spec), spec, {})
    except (Unfit, ScriptFailed, Unreachable) as error:
        return [_check("failed", f"--local cannot use this machine: {error}.")], None
    warnings += [f"{checked.target.name}: {warning}."] if warning else []
    return [_check("ok", describe(checked)), *(_check("warning", w) for w in warnings)], checked


def describe(checked: CheckedTarget) -> str:
    slots, target = len(checked.slots), checked.target
    if target.slurm:
        return f"{slots} at a time in each of up to {target.most_agents} Slurm jobs"
    gpus = len({gpu for slot in checked.slots for gpu in slot})
    return f"{slots} at a time on " + (f"{gpus} x {checked.gpu}" if gpus else "the CPU")


def _check(status: str, detail: str) -> Check:
    return Check(name=_NAME, region=None, status=status, detail=detail, fix=None)


def _left_out(spec: Spec, is_host: bool) -> Iterator[str]:
    if others := [each.host for each in spec.fleet.hosts if not is_this_machine(each)]:
        yield f"--local uses no other host, so these are left out: {', '.join(others)}."
    if is_host and spec.fleet.slurm:
        yield "This machine has no `sbatch`, so `fleet.slurm` is left out."
    elif is_host and shutil.which("sbatch") and "SLURM_JOB_ID" not in os.environ:
        yield "Trials run here, and not as Slurm jobs. On a login node, add `fleet: {slurm: {}}`."


def _usable_gpus(host: Host) -> list[int]:
    """Those under `gpus`, or else all that CUDA_VISIBLE_DEVICES leaves."""
    if host.gpus is not None:
        return host.gpus
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which(nvidia_smi()):
        return []
    if not (gpus := listed_gpus()):
        raise Unfit(
            "nvidia-smi lists no GPU. Repair the driver, or use the CPU with --set trial.gpus=0"
        )
    if visible is None:
        return [each.number for each in gpus]
    return [_number_of(name.strip(), gpus) for name in visible.split(",") if name.strip()]


def _number_of(name: str, gpus: list[ListedGpu]) -> int:
    for gpu in gpus:
        if name == str(gpu.number) or gpu.uuid.startswith(name):
            return gpu.number
    raise Unfit(f"CUDA_VISIBLE_DEVICES has `{name}`, which is not a whole GPU here. Correct it")


def _fitted(host: Host, spec: Spec, gpus: list[int]) -> tuple[Host, Spec]:
    """Returns the host with what it has, and the spec with what a trial gets of that."""
    needs = spec.trial
    cpus = host.cpus or len(os.sched_getaffinity(0))
    if not gpus:
        each = needs.cpus or min(cpus, needs.cpus_or_usual)
        needs = needs.model_copy(update={"gpus": 0, "gpu_memory": None, "cpus": each})
    elif not (needs.cpus or host.cpus):  # A guess at the CPUs must not leave a GPU idle.
        cpus = max(cpus, math.ceil(len(gpus) / needs.gpus * needs.cpus_or_usual))
    host = host.model_copy(update={"gpus": gpus, "cpus": cpus, "python": sys.executable})
    return host, spec.model_copy(update={"trial": needs})
