"""One leaderboard of several sweeps."""

from collections.abc import Callable, Iterable
from typing import Any

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.report.combined import Board, Entrant, board_rows, board_warnings
from spotrun.spec.load import assignments
from spotrun.sweeps.read import print_warning
from spotrun.sweeps.results import rescored


def leaderboard(
    sweeps: Iterable[str],
    *,
    overrides: Iterable[str] = (),
    on_message: Callable[[str], None] = print_warning,
) -> list[dict[str, Any]]:
    """Rank the trials of several sweeps together. It changes nothing.

    The first sweep that has a `metric` sets the name, the goal and the summary for all of them.

    Args:
        sweeps: Each sweep's id, a unique prefix of its id, or its name.
        overrides: Changes to that `metric`, such as "metric.name=acc" and "metric.goal=maximize".
        on_message: Receives each warning, such as that the values may not compare. By default it
            goes to stderr.

    Returns:
        A dict for each trial, best first, ready for `pandas.DataFrame`. Each has `rank`, `sweep`,
        `trial`, every parameter, the last value of every metric, `state`, `cost_usd` and `score`,
        which is the value that ranks. Trials with no score come last, and their `rank` is None.

    Raises:
        InputError: A sweep does not exist, an override is invalid, or two sweeps have opposite
            goals for the metric.
        CloudError: A sweep cannot be read from AWS.
    """
    board = read_board([sweeps] if isinstance(sweeps, str) else list(sweeps), overrides)
    for warning in board_warnings(board):
        on_message(warning)
    headings, rows = board_rows(board)
    return [dict(zip(headings, row, strict=True)) for row in rows]


@as_cloud_errors()
def read_board(names: list[str], overrides: Iterable[str]) -> Board:
    changes, cloud = assignments(overrides), chosen_cloud()
    ledgers = open_ledgers(cloud, names)
    return board_of(ledgers, [read_sweep(cloud, each) for each in ledgers.values()], changes)


def open_ledgers(cloud: Cloud | None, names: list[str]) -> dict[str, Ledger]:
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError('Give the ids or names of the sweeps, as in ["coarse", sweep.id].')
    return {each.manifest.id: each for each in (open_ledger(cloud, name) for name in names)}


def board_of(ledgers: dict[str, Ledger], sweeps: list[Sweep], changes: list[str]) -> Board:
    lead = next((each for each in sweeps if each.metric), sweeps[0])
    if changes:
        lead = rescored(ledgers[lead.id], changes)
    if not any(change.startswith("metric.goal=") for change in changes):
        _refuse_opposite_goals(lead, sweeps)
    entrants = [
        Entrant(lead, lead)
        if each.id == lead.id
        else _entrant(ledgers[each.id], each, lead, changes)
        for each in sweeps
    ]
    return Board(lead, entrants)


def _refuse_opposite_goals(lead: Sweep, sweeps: list[Sweep]) -> None:
    for each in sweeps:
        if lead.metric and each.metric == lead.metric and each.goal != lead.goal:
            raise InputError(
                f"The goal for `{lead.metric}` is to {lead.goal} it in {lead.id}, and to "
                f"{each.goal} it in {each.id}. Choose one, as in --set metric.goal={each.goal}."
            )


def _entrant(ledger: Ledger, sweep: Sweep, lead: Sweep, changes: list[str]) -> Entrant:
    """Score a sweep's trials as the lead's are, reading their values again if need be."""
    wanted = {"name": lead.metric, "goal": lead.goal, "summary": lead.summary}
    is_alike = [*wanted.values()] == [sweep.metric, sweep.goal, sweep.summary]
    if not lead.metric or (is_alike and not changes):
        return Entrant(sweep, sweep)
    overrides = [f"metric.{key}={value}" for key, value in wanted.items()]
    if sweep.metric != lead.metric:
        overrides.append("metric.source=auto")  # Its own source is for its own metric.
    try:
        return Entrant(sweep, rescored(ledger, [*overrides, *changes]))
    except InputError as error:
        return Entrant(sweep, None, str(error))
