"""Says what a running sweep is waiting for, from its ledger, so that any machine can tell."""

from collections import Counter

from spotrun.ledger.history import History
from spotrun.models.sweep import Sweep
from spotrun.report.wording import counted, duration
from spotrun.timings import timings

_STARTING = {"booting": "to boot", "setup": "to finish `setup`"}


def waiting_for(sweep: Sweep, history: History, now: float) -> str | None:
    if sweep.state != "running":
        return None
    states = Counter(trial.state for trial in sweep.trials)
    machines = Counter(each.state for each in sweep.instances if not each.is_scheduler)
    machines.update(each.state for each in sweep.hosts)
    if states["running"] and history.stop:
        return f"{counted(states['running'], 'trial')} to save and stop"
    if history.stop or not (states["running"] or states["pending"] or history.may_grow):
        return "the end of `keep_failed`" if machines["kept"] else "the machines to end"
    if not states["pending"]:
        if history.may_grow and not history.has_scheduler(now):
            return "a scheduler to choose more trials; `spotrun resume` starts one"
        if history.may_grow:
            return "results to choose the next trials from"
        last = f"{states['running']:,} trials" if states["running"] > 1 else "trial"
        return f"the last {last} to end"
    found = [
        f"{counted(machines[state], 'machine')} {what}"
        for state, what in _STARTING.items()
        if machines[state]
    ]
    if machines["waiting"]:
        found.append("another sweep's trial to leave a GPU")
    if (refusal := history.last_refusal()) and now - refusal[0].at < 2 * timings.skip_s:
        launch, code = refusal
        ago = duration(max(0, now - launch.at))
        found.append(f"EC2, which refused a {launch.instance_type} {ago} ago with {code}")
    if found:
        return ", and ".join(found)
    if states["running"] or machines["idle"] or machines["working"]:
        return f"a free slot, with {counted(states['pending'], 'trial')} in the queue"
    if not history.has_scheduler(now):
        return "a scheduler to start machines; `spotrun resume` starts one"
    return "a machine that is free, or an instance within the price and quota limits"
