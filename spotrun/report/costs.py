"""What each trial, or each group of trials, paid for."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import RenderableType

from spotrun.errors import InputError, suggest
from spotrun.models.sweep import Sweep, Trial
from spotrun.report import tables, wording
from spotrun.report.leaderboard import param_names, varying_params
from spotrun.report.summary import known_sum

PURPOSES = {
    "useful_usd": "useful compute",
    "lost_usd": "lost to interruptions",
    "overhead_usd": "boot, set-up and idle",
    "s3_usd": "S3",
}
AMOUNTS = [*PURPOSES, "cost_usd", "on_demand_cost_usd"]

_HEADINGS = [">useful", ">lost", ">overhead", ">S3", ">cost", ">on-demand"]
_LOCAL_HEADINGS = [">time", ">wear and power"]


def by_purpose(sweep: Sweep) -> dict[str, float]:
    if sweep.unattributed_cost_usd:
        return {"unattributed": sweep.unattributed_cost_usd}
    return {name: _sum(sweep.trials, field) for field, name in PURPOSES.items()}


def by_item(sweep: Sweep) -> dict[str, float | None]:
    bill = sweep.bill
    return {
        "instances": bill.compute_usd,
        "disks": bill.disk_usd,
        "addresses": bill.address_usd,
        "S3 requests": bill.requests_usd,
        "S3 storage": bill.storage_usd,
        "transfer": bill.transfer_usd,
    }


def grouped(sweep: Sweep, names: Sequence[str]) -> list[dict[str, Any]]:
    """Add up the trials' costs by the values of some parameters.

    Args:
        sweep: The sweep whose trials are added up.
        names: The parameters to group by.

    Returns:
        A row for each group, most expensive first, as `cost --by --json` prints it.

    Raises:
        InputError: A name is not one of the sweep's parameters.
    """
    known = param_names(sweep.trials)
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else "It has none, so leave out --by."
            raise InputError(f"--by: `{name}` is not a parameter of {sweep.id}. {hint}")
    groups: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in sweep.trials:
        groups[json.dumps({n: trial.params[n] for n in names if n in trial.params})].append(trial)
    rows = [
        {
            "params": json.loads(values),
            "trials": len(trials),
            **{field: _sum(trials, field) for field in ["run_seconds", *AMOUNTS]},
            "owned_cost_usd": known_sum(trial.owned_cost_usd for trial in trials),
        }
        for values, trials in groups.items()
    ]
    return sorted(rows, key=lambda row: (-row["cost_usd"], -row["run_seconds"]))


def trials_table(sweep: Sweep) -> RenderableType:
    names = varying_params(sweep.trials)
    rows = [
        [
            trial.id,
            *(wording.param(trial.params.get(name, "")) for name in names),
            *_figures(sweep, vars(trial)),
        ]
        for trial in sweep.trials
    ]
    return tables.table(["trial", *names, *_headings(sweep)], rows)


def groups_table(
    sweep: Sweep, groups: list[dict[str, Any]], names: Sequence[str]
) -> RenderableType:
    rows = [
        [
            *(group["params"].get(name, "") for name in names),
            group["trials"],
            *_figures(sweep, group),
        ]
        for group in groups
    ]
    return tables.table([*names, ">trials", *_headings(sweep)], rows)


def breakdown(sweep: Sweep) -> dict[str, str]:
    """Return the lines that `cost` adds under its table, by label."""

    def listed(amounts: Mapping[str, float | None]) -> str:
        return "; ".join(
            f"{name} {'not recorded' if usd is None else wording.money(usd)}"
            for name, usd in amounts.items()
        )

    if sweep.local:
        return {"stored": f"{wording.size(sweep.bill.stored_bytes or 0)} in {sweep.location}"}
    facts = {"spent on": listed(by_purpose(sweep)), "billed as": listed(by_item(sweep))}
    if sweep.bill.stored_bytes and sweep.bill.storage_usd_month:
        size = wording.size(sweep.bill.stored_bytes)
        cost = wording.money(sweep.bill.storage_usd_month)
        facts["stored"] = f"{size} in {sweep.location}, at {cost} a month on top"
    if not sweep.simulated:
        facts["to confirm"] = (
            f"in Cost Explorer, filter by the tag spotrun:sweep = {sweep.id}. S3 is not under it."
        )
    return facts


def _sum(trials: list[Trial], field: str) -> float:
    return sum((getattr(trial, field) for trial in trials), 0.0)


def _headings(sweep: Sweep) -> list[str]:
    return _LOCAL_HEADINGS if sweep.local else _HEADINGS


def _figures(sweep: Sweep, row: dict[str, Any]) -> list[str]:
    if sweep.local:
        usd = row["owned_cost_usd"]
        return [wording.duration(row["run_seconds"]), "unknown" if usd is None else f"{usd:.4f}"]
    return [f"{row[field]:.4f}" for field in AMOUNTS]
