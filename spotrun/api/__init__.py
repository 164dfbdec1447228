"""What the commands do, as functions. `spotrun.__all__` lists the public ones."""

from spotrun.api.authoring import init, schema
from spotrun.api.fetching import logs, pull
from spotrun.api.planning import plan
from spotrun.api.reading import list_sweeps, results, status
from spotrun.api.running import cancel, submit
from spotrun.report.plan import Plan, PlannedPool, PlannedTrial
from spotrun.report.sweep import Attempt, Instance, Sweep, Trial

__all__ = [
    "Attempt",
    "Instance",
    "Plan",
    "PlannedPool",
    "PlannedTrial",
    "Sweep",
    "Trial",
    "cancel",
    "init",
    "list_sweeps",
    "logs",
    "plan",
    "pull",
    "results",
    "schema",
    "status",
    "submit",
]
