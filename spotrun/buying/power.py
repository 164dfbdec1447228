"""Puts the power that a sweep's GPUs drew in place of a card's rating."""

from dataclasses import replace

from spotrun.aws import catalog
from spotrun.buying.purchase import Purchase
from spotrun.cost.gpu_names import known_gpu
from spotrun.cost.gpus import Gpu, gpu_of
from spotrun.models.sweep import Sweep
from spotrun.report.machine_use import mean_by_time


def at_measured_power(bought: Purchase, sweep: Sweep, ran_on: Gpu) -> tuple[Purchase, list[str]]:
    """Return the machine and a note, or the same machine if its power was given or not measured.

    Another card is taken to draw the same share of its rating as the one that the trials `ran_on`.
    """
    kinds = catalog.instance_types()
    rented = {each.id: kinds.get(each.instance_type) for each in sweep.instances}
    machines = {
        name for name, kind in rented.items() if kind and kind.gpus and gpu_of(kind) == ran_on
    }
    machines |= {each.id for each in sweep.hosts if known_gpu(each.gpu) == ran_on}
    trials = [t for t in sweep.trials if all(each.instance in machines for each in t.attempts)]
    measured = mean_by_time(trials, "gpu_watts")
    if not measured or bought.spec.gpu_watts is not None:
        return bought, []
    share = measured / ran_on.watts
    machine = replace(bought.machine, gpu_watts=round(share * bought.gpu.watts))
    machine = replace(machine, idle_watts=min(machine.idle_watts, machine.load_watts))
    note = f"The {ran_on.name} drew {measured:.0f} W in this sweep, {share:.0%} of its rating."
    if bought.gpu != ran_on:
        note += f" The {bought.gpu.name} is taken to draw the same share of its own."
    return replace(bought, machine=machine), [note]
