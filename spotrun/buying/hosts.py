"""The user's own machines in a sweep: their price, and their speed as the sweep measured it."""

import platform
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

from spotrun.aws import catalog
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.buying.figures import USUAL_UTILIZATION
from spotrun.buying.purchase import purchase
from spotrun.cost.gpu_names import known_gpu
from spotrun.cost.gpus import Gpu, gpu_of
from spotrun.errors import InputError
from spotrun.models.sweep import Host, Sweep
from spotrun.report.wording import counted, duration
from spotrun.spec.machine import MachineOptions
from spotrun.spec.owned import LOCALHOST


def priced(checked_target: CheckedTarget) -> CheckedTarget:
    """Add the target's hourly cost, by `compare`'s model, for the share of its GPUs in use."""
    machine = checked_target.target.settings.machine
    gpus = len({gpu for slot in checked_target.slots for gpu in slot})
    stated = machine.model_dump(exclude_unset=True, exclude={"gpu_memory"}) if machine else {}
    if not checked_target.gpu or not gpus:
        return checked_target
    try:
        bought = purchase(cast(MachineOptions, {"gpu": checked_target.gpu, "count": gpus} | stated))
    except InputError:  # The card or its price is not known, so the cost stays unknown.
        return checked_target
    usd_h = bought.machine.usd_per_hour(bought.spec.utilization or USUAL_UTILIZATION)
    return replace(
        checked_target, gpu=bought.gpu.name, usd_h=usd_h * min(1, gpus / bought.machine.gpus)
    )


def as_measured(
    sweep: Sweep, raw_spec: dict[str, Any], rented: Gpu, options: MachineOptions
) -> tuple[MachineOptions, list[str]]:
    """Return `options` with the user's machine and its measured speed, and a note that says so.

    The options are unchanged unless trials ran both on that machine and on the `rented` GPU.
    """
    kinds = catalog.instance_types()
    used = [kinds[name] for name in kinds.keys() & {i.instance_type for i in sweep.instances}]
    types = {kind.name for kind in used if kind.gpus and gpu_of(kind) == rented}
    rented_ids = {each.id for each in sweep.instances if each.instance_type in types}
    hosts = {each.id: each for each in sweep.hosts if known_gpu(each.gpu)}
    seconds: defaultdict[str | None, list[float]] = defaultdict(list)  # By host; None is rented.
    for trial in sweep.trials:
        if trial.state != "succeeded" or len(trial.attempts) != 1:
            continue
        ran_on = trial.attempts[0].instance
        if ran_on in hosts:
            seconds[hosts[ran_on].host].append(trial.run_seconds)
        elif ran_on in rented_ids:
            seconds[None].append(trial.run_seconds)
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    wanted = known_gpu(given.get("gpu"))
    alike = [h for h in hosts.values() if seconds[h.host] and wanted in (None, known_gpu(h.gpu))]
    is_another_machine = ("gpu" in given and not wanted) or "machine" in given or "speed" in given
    if not alike or not seconds[None] or is_another_machine:
        return options, []
    host = max(alike, key=lambda each: len(seconds[each.host]))
    own_s, rented_s = statistics.fmean(seconds[host.host]), statistics.fmean(seconds[None])
    note = (
        f"The speed is this sweep's: {counted(len(seconds[host.host]), 'trial')} on {host.host} "
        f"took {duration(own_s)} on average, and {len(seconds[None]):,} rented ones "
        f"{duration(rented_s)}. Their parameters differ."
    )
    own = own_machine(raw_spec, host, given)
    return cast(MachineOptions, own | {"speed": rented_s / own_s} | given), [note]


def own_machine(raw_spec: dict[str, Any], host: Host, given: dict[str, Any]) -> dict[str, Any]:
    """Return the host as `compare`'s options, without its prices if `given` has one."""
    own = {"gpu": host.gpu, "count": host.gpus} | _stated_machine(raw_spec, host)
    if given.keys() & {"price", "gpu_price", "host_price"}:
        return {key: value for key, value in own.items() if not key.endswith("price")}
    return own


def _stated_machine(raw_spec: dict[str, Any], host: Host) -> dict[str, Any]:
    """Return the `machine` section of the host, or of its Slurm cluster."""
    fleet = raw_spec.get("fleet") or {}
    if host.job:
        return (fleet.get("slurm") or {}).get("machine") or {}
    listed = fleet.get("hosts") or []
    entries = listed if isinstance(listed, list) else [listed]
    machines = {each.get("host"): each.get("machine") for each in entries if isinstance(each, dict)}
    is_this_machine = host.host == platform.node()
    return machines.get(host.host) or (machines.get(LOCALHOST) if is_this_machine else {}) or {}
