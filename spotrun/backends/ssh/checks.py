"""Whether the user's own hosts and cluster can take trials, and how many at a time."""

import math
from concurrent.futures import ThreadPoolExecutor

from spotrun.agent.runtimes.docker.engine import engine_problem
from spotrun.aws.check_log import CheckLog
from spotrun.aws.cloud import Cloud, is_loopback
from spotrun.aws.temp_credentials import ROOT_SESSION, is_root_session
from spotrun.backends.ssh import slurm
from spotrun.backends.ssh.replies import Inventory
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.backends.ssh.target import ControllerSilent, Target, targets_of
from spotrun.cost.gpu_names import nominal_memory_gb
from spotrun.cost.offers import InstanceType
from spotrun.policy.pools import slots
from spotrun.ship import openssh
from spotrun.spec.model import Spec, TrialNeeds
from spotrun.spec.owned import Host, Slurm
from spotrun.timings import timings

_NAME = "own machines"
_ANY_AMOUNT = 2**20  # Slurm is asked for the CPUs and memory that the slots need


class Unfit(Exception):
    """The machine cannot run the sweep's trials."""


def within_reach(cloud: Cloud, spec: Spec) -> list[Target]:
    """Returns the spec's targets. In the sandbox, it returns only those on this machine."""
    return [
        target
        for target in targets_of(spec.fleet, spec.trial)
        if not cloud.simulated or all(map(is_loopback, openssh.hosts_on_the_way(target.name)))
    ]


def check_targets(check_log: CheckLog, spec: Spec) -> list[CheckedTarget]:
    """Logs each target's check, and returns the targets that passed.

    One that is out of reach gets only a warning, as long as something else can run the sweep.
    """
    cloud = check_log.cloud
    targets = within_reach(cloud, spec)
    no_sandbox = "cannot reach the sandbox. Rehearse with `fleet.max_instances` above 0."
    skipped: dict[str, tuple[str, str | None]] = {  # the reason and the fix, by name
        target.name: (no_sandbox, None)
        for target in targets_of(spec.fleet, spec.trial)
        if target.name not in [each.name for each in targets]
    }
    if any(not target.settings.aws_profile for target in targets):
        with check_log.about(_NAME):
            if is_root_session(cloud):
                check_log.fail(_NAME, ROOT_SESSION)
    passed = []
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(check_target, target, spec, _variables(cloud, target)) for target in targets
        ]
    for target, future in zip(targets, futures, strict=True):
        try:
            checked, warning = future.result()
        except ControllerSilent as error:
            why = f"gets no answer from Slurm's controller: {error}. Try again later."
            skipped[target.name] = why, None
        except openssh.Unreachable as error:
            why = f"must let you in without a question, as with ssh-agent and known_hosts: {error}."
            skipped[target.name] = why, openssh.login_command(target.name)
        except (Unfit, openssh.ScriptFailed) as error:
            check_log.fail(_NAME, f"{target.name}: {error}.")
        else:
            passed.append(checked)
            jobs = f" in each of up to {target.most_agents} jobs" if target.slurm else ""
            check_log.ok(_NAME, f"{target.name}: {len(checked.slots)} at a time{jobs}.")
            if warning:
                check_log.warn(_NAME, f"{target.name}: {warning}.")
    for name, (why, fix) in skipped.items():
        if passed or spec.fleet.max_instances:
            check_log.warn(_NAME, f"{name} is left out. It {why}", fix)
        else:
            check_log.fail(_NAME, f"{name} {why}", fix)
    return passed


def check_target(
    target: Target, spec: Spec, variables: dict[str, str]
) -> tuple[CheckedTarget, str | None]:
    """Also returns a warning, if there is one. `variables` are for the target's agents."""
    settings, machine, needs = target.settings, target.settings.machine, spec.trial
    if isinstance(settings, Host):
        found = target.probe(0, with_docker=bool(spec.container))
        python = _agents_python(found)
        if spec.container and (problem := engine_problem(found.docker_info)):
            raise Unfit(problem)
        gpu, fitting = _slots_on_host(settings, found, needs)
        warning = None
    else:
        gpu, fitting = "", _slots_in_job(settings, target.job_gpus, needs)
        found = target.probe(len(fitting))
        python = _agents_python(found)
        warning = _check_time_limit(settings, found)
    named = machine.gpu if machine and "gpu" in machine.model_fields_set else gpu
    return CheckedTarget(target, python, variables, fitting, named), warning


def _agents_python(found: Inventory) -> str:
    """Returns the Python for the agent, or raises if the machine lacks something that it needs."""
    if found.system != "Linux":
        raise Unfit(f"it runs {found.system}, and the agent needs Linux")
    if found.missing_programs:
        missing = ", ".join(found.missing_programs)
        raise Unfit(f"its PATH lacks {missing}. Install what is missing, or add it to the PATH")
    if not found.python:
        raise Unfit("it has no Python of 3.10 or later on its PATH. Name one under `python`")
    return found.python


def _slots_on_host(host: Host, found: Inventory, needs: TrialNeeds) -> tuple[str, list[list[int]]]:
    listed = found.gpus if host.gpus is None else host.gpus
    numbers = sorted(set(listed)) if needs.gpus else []
    for number in numbers:
        if number not in found.gpus:
            raise Unfit(f"nvidia-smi finds no GPU {number} there. Correct `gpus`")
        if found.gpus[number].uses_mig:
            raise Unfit(
                f"its GPU {number} is in MIG mode, so a trial cannot have it whole. List only "
                "other GPUs under `gpus`, or switch MIG off"
            )
    cards = [found.gpus[each] for each in numbers]
    sizes = [nominal_memory_gb(card.name, card.memory_gb) or _ANY_AMOUNT for card in cards]
    gpu_gb = min(sizes, default=0)
    kind = InstanceType("", host.cpus or found.cpus, found.memory_gb, len(numbers), "", gpu_gb)
    fitting = slots(kind, needs)
    if not fitting:
        has = f"{kind.gpus} GPUs of {gpu_gb}GB, {kind.vcpus} CPUs and {found.memory_gb:.0f}GB"
        raise Unfit(f"a trial does not fit on its {has}. Change `trial`, or leave it out")
    name = cards[0].name if cards else ""
    return name, [[numbers[each] for each in slot] for slot in fitting]


def _slots_in_job(settings: Slurm, gpus: int, needs: TrialNeeds) -> list[list[int]]:
    kind = InstanceType("", _ANY_AMOUNT, _ANY_AMOUNT, gpus, "", _ANY_AMOUNT)
    fitting = slots(kind, needs) if needs.gpus else [[]]
    if not fitting:
        raise Unfit("`fleet.slurm.gpus` is less than a trial takes. Raise it")
    if settings.time < needs.grace + timings.save_s + timings.boot_s:
        raise Unfit("`fleet.slurm.time` leaves no time between set-up and saving. Raise it")
    if slurm.option(settings.flags, "clusters", "M"):
        raise Unfit(
            "squeue would not find jobs that `--clusters` sends elsewhere. Remove that flag, and "
            "name that cluster's own login node"
        )
    return fitting


def _check_time_limit(settings: Slurm, found: Inventory) -> str | None:
    """By default Slurm accepts a job that is too long for its partition, and never starts it."""
    flags = settings.flags
    written = slurm.option(flags, "time", "t")
    minutes = slurm.minutes(written) if written else math.ceil(settings.time / 60)
    asked_for = slurm.option(flags, "partition", "p") or settings.partition or ""
    # Slurm names only the first of several, and its site rules may choose another.
    names = [name for name in [found.partition, *asked_for.split(",")] if name in found.time_limits]
    if not names:
        return None
    longest = max(names, key=lambda name: found.time_limits[name])
    limit = found.time_limits[longest]
    if minutes <= limit:
        return None
    fact = f"partition {longest} allows {limit:g} minutes, and a job asks for {minutes:g}"
    if found.qos_may_lift_limit or slurm.option(flags, "qos", "q"):
        return f"{fact}. Unless its QOS lifts that limit, lower `fleet.slurm.time`"
    raise Unfit(
        f"{fact}, so it would wait for ever as PartitionTimeLimit. Lower `fleet.slurm.time`, or "
        "choose another partition or a `--qos` that allows it"
    )


def _variables(cloud: Cloud, target: Target) -> dict[str, str]:
    profile = target.settings.aws_profile
    # botocore takes a named profile to be one that must be in its files.
    variables = {"AWS_PROFILE": profile} if profile and profile != "default" else {}
    if not profile or cloud.simulated:
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
    if cloud.simulated:
        variables["AWS_ENDPOINT_URL"] = cloud.s3(cloud.region).meta.endpoint_url
    return variables
