"""Whether the user's own hosts and cluster can take trials, and how many at a time."""

import math
from concurrent.futures import ThreadPoolExecutor

from spotrun.aws.cloud import Cloud, is_loopback
from spotrun.cost.offers import InstanceType
from spotrun.ledger import timing
from spotrun.preflight.findings import Findings
from spotrun.scheduler.keeper import Berth
from spotrun.scheduler.pools import slots
from spotrun.ship import openssh
from spotrun.ship.places import Inventory, Place, places_of
from spotrun.spec.model import Spec, TrialNeeds
from spotrun.spec.owned import Host

_ANY_AMOUNT = 2**20  # Slurm is asked for the CPUs and memory that the slots need


class _Unfit(Exception):
    pass


def within_reach(cloud: Cloud, spec: Spec) -> list[Place]:
    """The sandbox listens on loopback alone, and a rehearsal should not start work elsewhere."""
    return [
        place
        for place in places_of(spec.fleet, spec.trial)
        if not cloud.simulated or all(map(is_loopback, openssh.hosts_on_the_way(place.name)))
    ]


def check_owned(findings: Findings, spec: Spec) -> list[Berth]:
    """One that is out of reach is left out, as long as something else can run the sweep."""
    cloud, places = findings.cloud, within_reach(findings.cloud, spec)
    skipped: dict[str, tuple[str, str | None]] = {
        place.name: ("cannot reach the sandbox. Rehearse with `fleet.max_instances` above 0.", None)
        for place in places_of(spec.fleet, spec.trial)
        if place.name not in [each.name for each in places]
    }
    berths = []
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(_berth, cloud, place, spec.trial) for place in places]
    for place, future in zip(places, futures, strict=True):
        try:
            berths.append(berth := future.result())
        except openssh.Unreachable as error:
            why = f"must let you in without a question, as with ssh-agent and known_hosts: {error}."
            skipped[place.name] = why, openssh.login_command(place.name)
        except (_Unfit, openssh.ScriptFailed) as error:
            findings.fail("own machines", f"{place.name}: {error}.")
        else:
            jobs = f" in each of up to {place.most_agents} jobs" * bool(place.slurm)
            findings.ok("own machines", f"{place.name}: {len(berth.slots)} at a time{jobs}.")
    for name, (why, fix) in skipped.items():
        if berths or spec.fleet.max_instances:
            findings.warn("own machines", f"{name} is left out. It {why}", fix)
        else:
            findings.fail("own machines", f"{name} {why}", fix)
    return berths


def _berth(cloud: Cloud, place: Place, needs: TrialNeeds) -> Berth:
    settings, machine = place.settings, place.settings.machine
    if isinstance(settings, Host):
        found = place.probe(0)
        gpu, fitting = _on_host(settings, found, needs)
    else:
        kind = InstanceType("", _ANY_AMOUNT, _ANY_AMOUNT, place.job_gpus, "", _ANY_AMOUNT)
        gpu, fitting = "", slots(kind, needs) if needs.gpus else [[]]
        if not fitting:
            raise _Unfit("`fleet.slurm.gpus` is less than a trial takes. Raise it")
        if settings.time < needs.grace + timing.SAVE_S + timing.BOOT_S:
            raise _Unfit("`fleet.slurm.time` leaves no time between set-up and saving. Raise it")
        found = place.probe(len(fitting))
    if found.system != "Linux":
        raise _Unfit(f"it runs {found.system}, and the agent needs Linux")
    if not found.python:
        raise _Unfit("it has no Python of 3.10 or later on its PATH. Name one under `python`")
    named = machine.gpu if machine and "gpu" in machine.model_fields_set else gpu
    return Berth(place, found.python, _variables(cloud, place), fitting, named)


def _on_host(host: Host, found: Inventory, needs: TrialNeeds) -> tuple[str, list[list[int]]]:
    listed = range(len(found.gpus)) if host.gpus is None else host.gpus
    numbers = sorted(set(listed)) if needs.gpus else []
    if missing := [each for each in numbers if each >= len(found.gpus)]:
        raise _Unfit(f"nvidia-smi finds no GPU {missing[0]} there. Correct `gpus`")
    # nvidia-smi leaves out what the driver keeps, so a 24 GB card shows a little less.
    least_gb = min((found.gpus[each][1] for each in numbers), default=0)
    gpu_gb = math.ceil(min(least_gb, _ANY_AMOUNT))
    kind = InstanceType("", host.cpus or found.cpus, found.memory_gb, len(numbers), "", gpu_gb)
    if not (fitting := slots(kind, needs)):
        has = f"{kind.gpus} GPUs of {gpu_gb}GB, {kind.vcpus} CPUs and {found.memory_gb:.0f}GB"
        raise _Unfit(f"a trial does not fit on its {has}. Change `trial`, or leave it out")
    name = found.gpus[numbers[0]][0] if numbers else ""
    return name, [[numbers[each] for each in slot] for slot in fitting]


def _variables(cloud: Cloud, place: Place) -> dict[str, str]:
    profile = place.settings.aws_profile
    # botocore takes a named profile to be one that must be in its files.
    variables = {"AWS_PROFILE": profile} if profile and profile != "default" else {}
    if not profile or cloud.simulated:
        variables["AWS_EC2_METADATA_DISABLED"] = "true"
    if cloud.simulated:
        variables["AWS_ENDPOINT_URL"] = cloud.s3(cloud.region).meta.endpoint_url
    return variables
