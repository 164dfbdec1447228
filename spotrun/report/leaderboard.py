"""The leaderboard's columns and rows, for the terminal and the web page."""

from typing import NamedTuple

from spotrun.models import columns
from spotrun.models.columns import param_names as param_names
from spotrun.models.columns import varying_params as varying_params
from spotrun.models.sweep import Combination, Sweep, Trial, ranked
from spotrun.report import wording


class Cell(NamedTuple):
    text: str
    value: object = None  # The web page sorts by this, if it is a number.


def standings(sweep: Sweep, metrics_shown: int) -> tuple[list[str], list[list[Cell]]]:
    """Lay out the leaderboard.

    Args:
        sweep: The sweep to rank.
        metrics_shown: The most metrics to give a column, starting with the sweep's own.

    Returns:
        The headings, with `>` before those of figures, and the rows, best first. There is a row
        for each trial, or with `repeat` for each combination.
    """
    names, lineage = columns.varying_params(sweep.trials), columns.lineage_names(sweep)
    if sweep.repeat and sweep.metric:
        names = [name for name in names if name not in sweep.repeat]
        headings = ["trials", *names, _heading(sweep, sweep.metric), ">deviation", ">count"]
        by_id = {trial.id: trial for trial in sweep.trials}
        rows = [
            row(each, [by_id[trial] for trial in each.trials], names, spread(each), lineage)
            for each in sweep.combinations
        ]
    else:
        metrics = columns.metric_names(sweep)[:metrics_shown]
        headings = ["trial", *names, *(_heading(sweep, name) for name in metrics)]
        rows = [
            row(trial, [trial], names, [metric_cell(sweep, trial, n) for n in metrics], lineage)
            for trial in ranked(sweep)
        ]
    if sweep.local:  # Nothing is billed.
        return [*headings, *lineage, "state", ">time"], [each[:-1] for each in rows]
    return [*headings, *lineage, "state", ">time", ">cost"], rows


def _heading(sweep: Sweep, metric: str) -> str:
    return f">{columns.score_name(sweep) if metric == sweep.metric else metric}"


def metric_cell(sweep: Sweep, trial: Trial, name: str) -> Cell:
    value = trial.score if name == sweep.metric else trial.metrics.get(name)
    return Cell(wording.metric(sweep, trial, name), value)


def row(
    of: Trial | Combination,
    trials: list[Trial],
    names: list[str],
    figures: list[Cell],
    lineage: list[str],
) -> list[Cell]:
    """Return the ids, the parameters in `names`, the figures, the lineage, state, time and cost."""
    origins = [columns.lineage(trials, name) for name in lineage]
    values = [of.params.get(each, "") for each in names]
    return [
        Cell(of.id if isinstance(of, Trial) else _ids(of)),
        *(Cell(wording.param(value), value) for value in values),
        *figures,
        *(Cell(str(value or "-"), value) for value in origins),
        Cell(of.state),
        Cell(wording.duration(of.run_seconds), round(of.run_seconds, 3)),
        Cell(wording.money(of.cost_usd), round(of.cost_usd, 8)),
    ]


def _ids(combination: Combination) -> str:
    first, *others = combination.trials
    are_consecutive = others and int(others[-1]) - int(first) == len(others)
    return f"{first}-{others[-1]}" if are_consecutive else ",".join(combination.trials)


def spread(combination: Combination) -> list[Cell]:
    mean, deviation, count = combination.mean, combination.deviation, combination.count
    return [
        Cell(wording.number(mean) if count else "-", mean),
        Cell("-" if deviation is None else f"{deviation:.2g}", deviation),
        Cell(str(count), count),
    ]
