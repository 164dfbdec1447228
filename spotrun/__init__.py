"""Run a machine-learning sweep on EC2 spot instances.

    sweep = spotrun.submit("sweep.yaml", overrides=["budget=2"])  # spends money without asking
    spotrun.pull(sweep.id, to="results", best=1)

The public API is the names in `__all__`. Every submodule is private.
"""

# ruff: noqa: F403, F405

from typing import TYPE_CHECKING, Any

from spotrun.errors import CloudError, InputError, SpotrunError

if TYPE_CHECKING:
    from spotrun.api import *

__version__ = "0.1.0"

__all__ = [
    "Attempt",
    "Bill",
    "Check",
    "CloudError",
    "CodeVersion",
    "Combination",
    "Comparison",
    "Deletion",
    "GpuToBuy",
    "GpuToRent",
    "Hardware",
    "Host",
    "InputError",
    "Instance",
    "Leftover",
    "Parent",
    "Plan",
    "PlannedPool",
    "PlannedTrial",
    "Price",
    "Range",
    "Sandbox",
    "Simulation",
    "Spending",
    "SpotrunError",
    "Sweep",
    "SweepSpending",
    "Trial",
    "Way",
    "cancel",
    "compare",
    "doctor",
    "gc",
    "hardware",
    "history",
    "init",
    "leaderboard",
    "list_sweeps",
    "logs",
    "plan",
    "prices",
    "pull",
    "results",
    "resume",
    "rm",
    "schema",
    "serve_report",
    "simulate",
    "spending",
    "status",
    "submit",
    "use_sandbox",
    "watch",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # The API loads on first use, so that `--help` is quick and the agent can ship without it.
        if name not in __all__:
            raise AttributeError(f"module 'spotrun' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module("spotrun.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
