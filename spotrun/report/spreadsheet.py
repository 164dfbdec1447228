"""Results and costs as CSV."""

import csv
import io

from spotrun.report.sweep import Sweep
from spotrun.report.tables import metric_names, param_names

_OWN_COLUMNS = ["state", "attempts", "run_seconds", "cost_usd", "on_demand_cost_usd"]
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def trials_csv(sweep: Sweep, *, with_metrics: bool) -> str:
    params = param_names(sweep.trials)
    metrics = metric_names(sweep) if with_metrics else []
    taken = {"trial", *_OWN_COLUMNS}
    rows: list[list[object]] = [
        [
            "trial",
            *(f"params.{name}" if name in taken else name for name in params),
            *(f"metrics.{name}" if name in taken or name in params else name for name in metrics),
            *_OWN_COLUMNS,
        ]
    ]
    rows += [
        [
            trial.id,
            *(trial.params.get(name) for name in params),
            *(trial.metrics.get(name) for name in metrics),
            trial.state,
            len(trial.attempts),
            round(trial.run_seconds, 3),
            trial.cost_usd,
            trial.on_demand_cost_usd,
        ]
        for trial in sweep.trials
    ]
    if sweep.unattributed_cost_usd:
        blanks = [None] * (len(rows[0]) - 3)
        rows.append(["unattributed", *blanks, sweep.cost_usd, sweep.on_demand_cost_usd])
    sheet = io.StringIO()
    csv.writer(sheet, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return sheet.getvalue()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
