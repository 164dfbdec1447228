"""Results and costs as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from spotrun.models.columns import (
    lineage,
    lineage_names,
    metric_names,
    param_names,
    unique_headings,
)
from spotrun.models.sweep import Sweep
from spotrun.report.costs import AMOUNTS, PURPOSES
from spotrun.report.wording import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
# Control codes other than tab and line feed, and the lone surrogates that JSON can hold.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def trials_csv(sweep: Sweep, *, with_metrics: bool) -> str:
    """Return a row for each trial, with its metrics or else the parts of its cost."""
    params = param_names(sweep.trials)
    metrics = metric_names(sweep) if with_metrics else []
    amounts = ["cost_usd", "on_demand_cost_usd", *([] if with_metrics else PURPOSES)]
    own = ["state", "attempts", "run_seconds", *amounts]
    spread = ["mean", "deviation", "count"] if with_metrics and sweep.repeat else []
    own += [f"combination_{name}" for name in spread]
    scores = ["score"] if with_metrics and sweep.summary == "best" else []
    origins = lineage_names(sweep) if with_metrics else []
    own += scores + origins
    combinations = {trial: each for each in sweep.combinations for trial in each.trials}
    rows: list[Sequence[object]] = [
        ["trial", *unique_headings(["trial", *own], params, metrics), *own]
    ]
    rows += [
        [
            trial.id,
            *(trial.params.get(name) for name in params),
            *(trial.metrics.get(name) for name in metrics),
            trial.state,
            len(trial.attempts),
            round(trial.run_seconds, 3),
            *(getattr(trial, name) for name in amounts),
            *(getattr(combinations[trial.id], name) for name in spread),
            *(trial.score for _ in scores),
            *(lineage([trial], name) for name in origins),
        ]
        for trial in sweep.trials
    ]
    return _sheet(sweep, rows)


def groups_csv(sweep: Sweep, groups: list[dict[str, Any]], names: Sequence[str]) -> str:
    own = ["trials", "run_seconds", *AMOUNTS]
    headings = [*(f"params.{name}" if name in own else name for name in names), *own]
    rows = [[*map(group["params"].get, names), *map(group.get, own)] for group in groups]
    return _sheet(sweep, [headings, *rows])


def _sheet(sweep: Sweep, rows: list[Sequence[object]]) -> str:
    if sweep.unattributed_cost_usd:
        totals: dict[object, float] = {
            "cost_usd": sweep.cost_usd,
            "on_demand_cost_usd": sweep.on_demand_cost_usd,
        }
        rows.append(["unattributed", *map(totals.get, rows[0][1:])])
    sheet = io.StringIO()
    write_csv(sheet, rows)
    return sheet.getvalue()


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(_escape_cell, row) for row in rows)


def _escape_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A terminal would act on escape codes, and a spreadsheet would run a formula.
    shown = _CONTROL_CODE.sub(lambda found: printable(found[0]), cell)
    return f"'{shown}" if cell.startswith(_STARTS_A_FORMULA) else shown
