"""The leaderboard's columns and rows, for the terminal and the web page."""

from collections.abc import Iterable
from typing import NamedTuple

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
    names = varying_params(sweep.trials)
    if sweep.repeat and sweep.metric:
        names = [name for name in names if name not in sweep.repeat]
        headings = ["trials", *names, _heading(sweep, sweep.metric), ">deviation", ">count"]
        rows = [_row(_ids(each), each, names, _spread(each)) for each in sweep.combinations]
    else:
        metrics = metric_names(sweep)[:metrics_shown]
        headings = ["trial", *names, *(_heading(sweep, name) for name in metrics)]
        rows = [
            _row(trial.id, trial, names, [_metric_cell(sweep, trial, name) for name in metrics])
            for trial in ranked(sweep)
        ]
    if sweep.local:  # Nothing is billed.
        return [*headings, "state", ">time"], [row[:-1] for row in rows]
    return [*headings, "state", ">time", ">cost"], rows


def param_names(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.params))


def metric_names(sweep: Sweep) -> list[str]:
    found = [name for trial in sweep.trials for name in trial.metrics]
    return list(dict.fromkeys([sweep.metric, *found] if sweep.metric else found))


def varying_params(trials: list[Trial]) -> list[str]:
    """Return the parameters whose values differ between trials, or all if none does."""
    names = param_names(trials)
    return [n for n in names if len({repr(t.params.get(n)) for t in trials}) > 1] or names


def _heading(sweep: Sweep, metric: str) -> str:
    return f">best {metric}" if metric == sweep.metric and sweep.summary == "best" else f">{metric}"


def _metric_cell(sweep: Sweep, trial: Trial, name: str) -> Cell:
    value = trial.score if name == sweep.metric else trial.metrics.get(name)
    return Cell(wording.metric(sweep, trial, name), value)


def _row(name: str, of: Trial | Combination, names: list[str], figures: list[Cell]) -> list[Cell]:
    values = [of.params.get(each, "") for each in names]
    return [
        Cell(name),
        *(Cell(wording.param(value), value) for value in values),
        *figures,
        Cell(of.state),
        Cell(wording.duration(of.run_seconds), round(of.run_seconds, 3)),
        Cell(wording.money(of.cost_usd), round(of.cost_usd, 8)),
    ]


def _ids(combination: Combination) -> str:
    first, *others = combination.trials
    are_consecutive = others and int(others[-1]) - int(first) == len(others)
    return f"{first}-{others[-1]}" if are_consecutive else ",".join(combination.trials)


def _spread(combination: Combination) -> list[Cell]:
    mean, deviation, count = combination.mean, combination.deviation, combination.count
    return [
        Cell(wording.number(mean) if count else "-", mean),
        Cell("-" if deviation is None else f"{deviation:.2g}", deviation),
        Cell(str(count), count),
    ]
