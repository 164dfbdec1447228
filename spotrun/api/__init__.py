"""What the commands do, as functions. `spotrun.__all__` lists the public ones."""

from spotrun.api.authoring import init, schema
from spotrun.api.checking import doctor
from spotrun.api.cleaning import gc
from spotrun.api.comparing import compare
from spotrun.api.planning import plan
from spotrun.api.pricing import prices
from spotrun.api.pulling import pull
from spotrun.api.reading import list_sweeps, results, status
from spotrun.api.reporting import write_report
from spotrun.api.running import cancel, resume, submit
from spotrun.api.shopping import hardware
from spotrun.api.simulating import simulate
from spotrun.api.streaming import logs
from spotrun.report.check import Check
from spotrun.report.comparison import Comparison, GpuToBuy, GpuToRent, Hardware, Range, Way
from spotrun.report.plan import Plan, PlannedPool, PlannedTrial
from spotrun.report.simulation import Price, Simulation
from spotrun.report.sweep import Attempt, Bill, Combination, Host, Instance, Leftover, Sweep, Trial

__all__ = [
    "Attempt",
    "Bill",
    "Check",
    "Combination",
    "Comparison",
    "GpuToBuy",
    "GpuToRent",
    "Hardware",
    "Host",
    "Instance",
    "Leftover",
    "Plan",
    "PlannedPool",
    "PlannedTrial",
    "Price",
    "Range",
    "Simulation",
    "Sweep",
    "Trial",
    "Way",
    "cancel",
    "compare",
    "doctor",
    "gc",
    "hardware",
    "init",
    "list_sweeps",
    "logs",
    "plan",
    "prices",
    "pull",
    "results",
    "resume",
    "schema",
    "simulate",
    "status",
    "submit",
    "write_report",
]
