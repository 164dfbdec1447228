"""A sweep as a notebook and IPython display it."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING

from spotrun.models import columns

if TYPE_CHECKING:
    from spotrun.models.sweep import Sweep, Trial

_ROWS_SHOWN = 20
_METRICS_SHOWN = 4
_LONGEST_CELL = 80


def sweep_line(sweep: Sweep) -> str:
    succeeded = sum(trial.state == "succeeded" for trial in sweep.trials)
    facts = [sweep.state, f"{succeeded:,} of {len(sweep.trials):,} succeeded"]
    if (best := sweep.best) and sweep.repeat:
        facts.append(f"best mean {sweep.metric}={_cell(sweep.combinations[0].mean)}")
    elif best:
        facts.append(f"best {sweep.metric}={_cell(best.score)} in {best.id}")
    if not sweep.local:
        facts.append(f"${sweep.cost_usd:,.4f} ({'simulated' if sweep.simulated else 'estimated'})")
    line = f"Sweep {sweep.id}: {', '.join(facts)}"
    return line if line.isprintable() else repr(line)[1:-1]


def sweep_html(sweep: Sweep, ranked: list[Trial]) -> str:
    """Return the leaders as a table. `ranked` has the trials, best first."""
    params, lineage = columns.varying_params(ranked), columns.lineage_names(sweep)
    metrics = [
        name for name in columns.metric_names(sweep)[:_METRICS_SHOWN] if name != sweep.metric
    ]
    means = {trial: each.mean for each in sweep.combinations for trial in each.trials}

    def cells(trial: Trial) -> list[tuple[str, object]]:
        mean = [(f"mean over {', '.join(sweep.repeat)}", means[trial.id])] if means else []
        return [
            ("trial", trial.id),
            *((name, trial.params.get(name)) for name in params),
            *([(columns.score_name(sweep), trial.score), *mean] if sweep.metric else []),
            *((name, trial.metrics.get(name)) for name in metrics),
            *((name, columns.lineage([trial], name)) for name in lineage),
            ("state", trial.state),
            ("run_seconds", trial.run_seconds),
            *([] if sweep.local else [("cost_usd", round(trial.cost_usd, 6))]),
        ]

    rows = [cells(trial) for trial in ranked[:_ROWS_SHOWN]]
    head = "".join(_row("th", (name for name, _ in row)) for row in rows[:1])
    body = "".join(_row("td", (value for _, value in row)) for row in rows)
    hidden = len(ranked) - len(rows)
    notes = [f"... and {hidden:,} more in `.trials`." if hidden else None, sweep.reason]
    notes += [f"Warning: {each}" for each in sweep.warnings]
    below = "".join(f"<p>{html.escape(each)}</p>" for each in notes if each)
    # The classes keep MathJax from taking the text between two dollar signs for a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(sweep_line(sweep))}</b></p>'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{below}</div>"
    )


def _row(tag: str, values: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(_cell(each))}</{tag}>' for each in values)}</tr>"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    text = "-" if value is None else str(value)
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
