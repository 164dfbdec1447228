"""Run a machine-learning sweep on EC2 spot instances. The public API is `__all__`."""

from typing import TYPE_CHECKING, Any

from spotrun.errors import CloudError, InputError, SpotrunError

if TYPE_CHECKING:
    from spotrun.api import (
        Attempt,
        Bill,
        Check,
        Combination,
        Comparison,
        GpuToBuy,
        GpuToRent,
        Hardware,
        Host,
        Instance,
        Leftover,
        Plan,
        PlannedPool,
        PlannedTrial,
        Price,
        Range,
        Simulation,
        Sweep,
        Trial,
        Way,
        cancel,
        compare,
        doctor,
        gc,
        hardware,
        init,
        list_sweeps,
        logs,
        plan,
        prices,
        pull,
        results,
        resume,
        schema,
        simulate,
        status,
        submit,
        write_report,
    )

__version__ = "0.1.0"

__all__ = [
    "Attempt",
    "Bill",
    "Check",
    "CloudError",
    "Combination",
    "Comparison",
    "GpuToBuy",
    "GpuToRent",
    "Hardware",
    "Host",
    "InputError",
    "Instance",
    "Leftover",
    "Plan",
    "PlannedPool",
    "PlannedTrial",
    "Price",
    "Range",
    "Simulation",
    "SpotrunError",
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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use: `--help` stays quick, and the agent ships without the API.
        if name not in __all__:
            raise AttributeError(f"module 'spotrun' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module("spotrun.api"), name)
