"""A sweep as one web page. The figures and words are made here, and report.js draws them."""

import html
import json
import math
from collections.abc import Mapping
from datetime import datetime, timezone
from importlib.resources import files
from typing import Any

from spotrun.models.columns import varying_params
from spotrun.models.comparison import Comparison, Way
from spotrun.models.sweep import Sweep, Trial
from spotrun.report import costs, wording
from spotrun.report.leaderboard import standings
from spotrun.report.timeline import elapsed_s, timeline
from spotrun.report.wording import counted, duration, money, printable
from spotrun.resources import template

Curve = list[tuple[int, float | None]]

_METRICS_SHOWN = 4
_LONGEST_LABEL = 80


def page(
    sweep: Sweep, curves: list[tuple[Trial, Curve]], comparison: Comparison, removal: str = ""
) -> str:
    """Return the HTML of a report that needs no other file.

    Args:
        sweep: The sweep to show.
        curves: The best trials, each with its metric's values over time.
        comparison: The sweep's cost compared with owning a machine.
        removal: The sentence that says what `rm` has deleted, and so which curves are missing.
    """
    now, names = datetime.now(timezone.utc), varying_params(sweep.trials)
    data = {
        "about": _about(sweep),
        "warning": _warning(sweep),
        "metric": sweep.metric or "",
        "tiles": _tiles(sweep, names, now),
        "leaderboard": _leaderboard(sweep),
        "results": _results(sweep, names),
        "curves": _curves(sweep, curves, names, removal),
        "timeline": timeline(sweep, now),
        "cost": None if sweep.local else _cost(sweep),
        "owning": _owning(comparison),
    }
    return template(
        "report.html",
        title=html.escape(printable(sweep.name)),
        # With no `<`, nothing in the data can end its script element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        plotly=(files("plotly") / "package_data/plotly.min.js").read_text(encoding="utf-8"),
        script=template("report.js"),
    )


def _about(sweep: Sweep) -> str:
    commit = f", from commit {sweep.git_commit[:10]}" if sweep.git_commit else ""
    changed = " with uncommitted changes" if sweep.git_dirty else ""
    submitted = f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M %Z}"
    return f"Sweep {sweep.id}, submitted {submitted}{commit}{changed}."


def _warning(sweep: Sweep) -> str:
    lines = []
    if sweep.state != "finished":
        state = "has failed" if sweep.state == "failed" else f"is {sweep.state}"
        lines.append(f"This sweep {state}. {sweep.reason or ''}")
    elif sweep.trials and all(trial.state == "failed" for trial in sweep.trials):
        lines.append(f"Every trial failed. {sweep.trials[0].error or ''}")
    if sweep.simulated:
        lines.append("It ran in the sandbox: results are real, and costs are simulated.")
    return printable("\n".join([*lines, *sweep.warnings]))


def _tiles(sweep: Sweep, names: list[str], now: datetime) -> list[tuple[str, str, str]]:
    instances = counted(len(sweep.instances), "instance")
    reclaimed = sum(each.reclaimed for each in sweep.instances)
    tiles = [
        ("Trials", f"{len(sweep.trials):,}", wording.progress(sweep)),
        ("Cost", money(sweep.cost_usd), wording.spend(sweep)),
        ("On on-demand", money(sweep.on_demand_cost_usd), wording.saving(sweep)),
        ("Time", duration(elapsed_s(sweep, now)), f"{instances}, {reclaimed} reclaimed"),
    ]
    if sweep.local:
        tiles[2:] = [("Time", duration(elapsed_s(sweep, now)), "from the first start")]
    if sweep.hosts:
        usd = sweep.owned_cost_usd
        tiles.append(("Own machines", "?" if usd is None else money(usd), wording.owned(sweep)))
    if best := wording.best(sweep):
        tiles.insert(
            0, (f"Best {sweep.metric}", best.value, _label(best.trials, best.params, names))
        )
    return tiles


def _label(ids: str, params: dict[str, Any], names: list[str]) -> str:
    shown = wording.params({name: params[name] for name in names if name in params})
    label = printable(f"{ids}: {shown}")
    return label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}..."


def _leaderboard(sweep: Sweep) -> dict[str, Any]:
    def packed(text: str, value: object) -> list[object]:
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        return [printable(text), value] if is_number else [printable(text)]

    headings, rows = standings(sweep, _METRICS_SHOWN)
    return {
        "columns": ["rank", *(heading.removeprefix(">") for heading in headings)],
        "rows": [
            [[str(rank), rank], *(packed(*cell) for cell in row)]
            for rank, row in enumerate(rows, start=1)
        ],
    }


def _results(sweep: Sweep, names: list[str]) -> dict[str, Any]:
    points = [
        {
            "cost": trial.run_seconds / 60 if sweep.local else trial.cost_usd,
            "value": trial.score,
            "state": trial.state,
            "label": _label(trial.id, trial.params, names),
        }
        for trial in sweep.trials
        if trial.score is not None
    ]
    note = f"{'Higher' if sweep.goal == 'maximize' else 'Lower'} is better."
    if missing := sum(bool(trial.attempts) for trial in sweep.trials) - len(points):
        note += f" Left out, with no value: {counted(missing, 'trial')}."
    axis = "Minutes for the trial" if sweep.local else "USD for the trial"
    return {"points": points, "axis": axis, "note": note if points else _why_no_values(sweep)}


def _curves(
    sweep: Sweep, curves: list[tuple[Trial, Curve]], names: list[str], removal: str
) -> dict[str, Any]:
    lines = [
        {
            "trial": trial.id,
            "label": _label(trial.id, trial.params, names),
            "x": [count for count, _ in curve],
            "y": [value for _, value in curve],
        }
        for trial, curve in curves
        if curve
    ]
    if removal:
        return {"lines": lines, "note": f"{removal} A curve is drawn from those files."}
    note = f"The best {counted(len(lines), 'trial')}, with the leaders in colour."
    return {"lines": lines, "note": note if lines else _why_no_values(sweep)}


def _why_no_values(sweep: Sweep) -> str:
    return f"No values of {sweep.metric} are stored." if sweep.metric else "The spec has no metric."


def _cost(sweep: Sweep) -> dict[str, Any]:
    def bars(amounts: Mapping[str, float | None]) -> list[tuple[str, float, str]]:
        total = sweep.cost_usd or 1
        return [
            (name, usd or 0, "not recorded" if usd is None else f"{money(usd)} ({usd / total:.0%})")
            for name, usd in amounts.items()
        ]

    note = "By purpose, and by AWS's items. An estimate from AWS's published prices and rules."
    if usd := sweep.bill.storage_usd_month:
        note += f" Keeping the files adds {money(usd)} a month."
    purposes, items = bars(costs.by_purpose(sweep)), bars(costs.by_item(sweep))
    return {"note": note, "purposes": purposes, "items": items}


def _owning(comparison: Comparison) -> dict[str, Any]:
    words = {
        "verdict": comparison.verdict,
        "assumptions": [*comparison.warnings, *comparison.assumptions],
    }
    owned, capacity = comparison.owned, comparison.capacity_gpu_hours
    if not owned or not capacity or not owned.usd_per_gpu_hour:
        return words | {"lines": []}
    rented = {"spot": comparison.spot, "on-demand": comparison.on_demand}
    crossings = []
    for way in rented.values():
        if way and way.break_even_gpu_hours and math.isfinite(way.break_even_gpu_hours.likely):
            hours = way.break_even_gpu_hours.likely
            crossings.append((hours, _usd_month(way, hours)))
    # The axis goes far enough to show the lines cross, but not past the machine's capacity.
    most = capacity.likely
    if len(crossings) == len(rented):
        most = min(most, 1.5 * max(hours for hours, _ in crossings)) or most
    fixed, rate = owned.fixed_usd_month, owned.usd_per_gpu_hour
    band = [fixed, fixed + rate.low * most, fixed + rate.high * most]
    lines: list[dict[str, Any]] = [
        {"name": name, "x": [0, most], "y": [way.fixed_usd_month, _usd_month(way, most)]}
        for name, way in (rented | {f"own {comparison.machine}": owned}).items()
        if way
    ]
    if rate.low < rate.high:
        lines.append({"name": "range of speeds", "x": [0, most, most], "y": band, "is_range": True})
    axis = f"{comparison.rented_gpu} hours of work a month"
    return words | {"lines": lines, "crossings": crossings, "axis": axis}


def _usd_month(way: Way, hours: float) -> float:
    rate = way.usd_per_gpu_hour.likely if way.usd_per_gpu_hour else 0
    return way.fixed_usd_month + rate * hours
