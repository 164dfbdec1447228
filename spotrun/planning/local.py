"""The plan of a sweep that runs with `--local`."""

import math
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from spotrun.backends.ssh.local import agents_environment
from spotrun.backends.ssh.local_checks import check_this_machine, describe
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.errors import InputError
from spotrun.models.plan import Plan
from spotrun.planning.prepared import PreparedSweep


def check_for_local(prepared: PreparedSweep) -> tuple[CheckedTarget, list[str]]:
    """Return the target and the warnings about it, or raise if the sweep cannot run here."""
    source = prepared.source
    for name, dataset in source.spec.data.items():
        if dataset.is_in_s3:
            message = "is in S3, which --local does not use. Copy it here, and name its folder."
            raise source.document.error(("data", name), message)
    checks, checked = check_this_machine(source.spec)
    if not checked:
        raise InputError(checks[0].detail)
    return checked, [each.detail for each in checks if each.status == "warning"]


def on_this_machine(plan: Plan, prepared: PreparedSweep, checked: CheckedTarget) -> Plan:
    """Return the plan with its slots, its Python and its estimates filled in."""
    slots = len(checked.slots) * checked.target.most_agents
    trial_s = None if prepared.runs_to_budget else prepared.source.spec.trial.duration
    seconds = trial_s and math.ceil(plan.trial_count / slots) * trial_s
    plan = replace(
        plan,
        local=True,
        slots=slots,
        python=None if plan.image else _trials_python(),
        estimated_cost_usd=0.0,
        estimated_cost_high_usd=0.0,
        estimated_seconds=seconds,
        estimated_high_seconds=seconds,
        reasons=[describe(checked)],
    )
    return replace(plan, notes=[*plan.notes, *_time_notes(plan, prepared)])


def _time_notes(plan: Plan, prepared: PreparedSweep) -> Iterator[str]:
    left_s = plan.deadline_seconds
    if prepared.runs_to_budget and left_s is None:
        yield "No budget is spent, so the search goes on until you stop it. `run_cap` limits it."
    if left_s is not None and (plan.estimated_seconds or 0) > left_s:
        yield "The estimate is past the deadline, and --local rents nothing to keep it."


def _trials_python() -> str | None:
    python = shutil.which("python", path=agents_environment().get("PATH")) or sys.executable
    printed = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
    return f"{printed.removeprefix('Python').strip()} ({python})" if printed else None
