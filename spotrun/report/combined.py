"""The leaderboard of several sweeps, as a table and as rows."""

from collections import Counter
from typing import Any, NamedTuple

from rich.console import Group, RenderableType

from spotrun.models import columns
from spotrun.models.sweep import Combination, Sweep, Trial, ranked, sort_key
from spotrun.report import tables, wording
from spotrun.report.leaderboard import Cell, row, spread

_METRICS_SHOWN = 3  # of a sweep that has no `metric`


class Entrant(NamedTuple):
    own: Sweep  # with the scores of its own metric
    scored: Sweep | None  # with those of the board's, if they could be read
    problem: str = ""  # why they could not

    @property
    def is_ranked(self) -> bool:
        return bool(self.scored and any(trial.score is not None for trial in self.scored.trials))


class Board(NamedTuple):
    lead: Sweep  # Its metric, goal and summary rank them all.
    entrants: list[Entrant]


class Place(NamedTuple):
    """A trial, or with `repeat` a combination."""

    sweep: Sweep
    own: Trial | Combination
    scored: Trial | Combination | None
    trials: list[Trial]  # with the board's scores, if they have any

    @property
    def value(self) -> float | None:
        return _value(self.scored)


def board_rows(board: Board) -> tuple[list[str], list[list[Any]]]:
    """Return the headings, and a row for each trial. A combination's trials share their rank."""
    sweeps, places = [each.own for each in board.entrants], places_on(board)
    params = columns.param_names(trial for sweep in sweeps for trial in sweep.trials)
    in_order = [board.lead, *sweeps]
    metrics = list(dict.fromkeys(name for each in in_order for name in columns.metric_names(each)))
    figures = ["mean", "deviation", "count"] if any(sweep.repeat for sweep in sweeps) else []
    lineage, first = columns.lineage_names(*sweeps), ["rank", "sweep", "trial"]
    last = ["state", "attempts", "run_seconds", "cost_usd", "on_demand_cost_usd", "score"]
    last += [*(f"combination_{name}" for name in figures), *lineage]
    rows = [
        [
            None if place.value is None else rank,
            place.sweep.id,
            trial.id,
            *map(trial.params.get, params),
            *map(trial.metrics.get, metrics),
            trial.state,
            len(trial.attempts),
            round(trial.run_seconds, 3),
            trial.cost_usd,
            trial.on_demand_cost_usd,
            trial.score if place.scored else None,
            *(getattr(place.scored, name, None) for name in figures),
            *(columns.lineage([trial], name) for name in lineage),
        ]
        for rank, place in enumerate(places, start=1)
        for trial in place.trials
    ]
    return [*first, *columns.unique_headings([*first, *last], params, metrics), *last], rows


def board_standings(board: Board) -> tuple[list[str], list[list[Cell]]]:
    """Lay out the board as `standings` does one sweep, with a row for each of `places_on`."""
    sweeps, lead, places = [each.own for each in board.entrants], board.lead, places_on(board)
    varying = columns.varying_params([trial for sweep in sweeps for trial in sweep.trials])
    params = [name for name in varying if any(name in each.own.params for each in places)]
    has_means = any(isinstance(each.scored, Combination) for each in places)
    ranking = [columns.score_name(lead), *(["deviation", "count"] if has_means else [])]
    others = _own_columns(sweeps, lead)
    ranking, lineage = ranking if lead.metric else [], columns.lineage_names(*sweeps)
    figures = [f">{name}" for name in (*ranking, *others)]
    headings = ["sweep", "trial", *params, *figures, *lineage, "state", ">time", ">cost"]
    rows, labels = [], sweep_labels(sweeps)
    for place in places:
        values = [*_ranking_cells(place)[: len(ranking)], *(_own_cell(place, n) for n in others)]
        cells = row(place.own, place.trials, params, values, lineage)
        if "parent" in lineage:
            parent, slash, ids = cells[-4].text.partition("/")
            cells[-4] = Cell(labels.get(parent, parent) + slash + ids)
        rows.append([Cell(labels[place.sweep.id]), *cells])
    return headings, rows


def board_view(board: Board) -> RenderableType:
    sweeps, lead = [each.own for each in board.entrants], board.lead
    headings, cells = board_standings(board)
    rows = [[cell.text for cell in each] for each in cells]
    for each in (headings, *rows):  # The table is wide, so it has the cost or else the time.
        del each[-1 if lead.local else -2]
    notes = board_notes(board)
    if not lead.local:
        usd = wording.money(sum(sweep.cost_usd for sweep in sweeps))
        notes.append(f"These sweeps cost {usd} ({'simulated' if lead.simulated else 'estimated'}).")
    return Group(
        *(tables.headline(sweep, with_warnings=False) for sweep in sweeps),
        "",
        tables.WideTable(headings, rows, optional=[">time", "code", "parent", ">cost"]),
        *(tables.text(each, "dim") for each in notes),
        *(tables.text(f"Warning: {each}", "yellow") for each in board_warnings(board)),
    )


def board_notes(board: Board) -> list[str]:
    """Say what the trials are ranked by, and which sweeps have no such value."""
    lead = board.lead
    if not lead.metric:
        return []
    order = "highest" if lead.goal == "maximize" else "lowest"
    return [f"Ranked by the {lead.summary} value of `{lead.metric}`, {order} first."] + [
        f"No trial of {each.own.id} has `{lead.metric}`, so they come last, in their own order."
        for each in board.entrants
        if each.scored and not each.is_ranked
    ]


def board_warnings(board: Board) -> list[str]:
    """Say where the ranking may not be the one that the user meant."""
    lead, name = board.lead, columns.score_name(board.lead)
    found = [
        f"{each.own.id}: {warning}" for each in board.entrants for warning in each.own.warnings
    ]
    if not lead.metric:
        return [*found, "No sweep has a `metric`. To rank them, add --set metric.name=NAME."]
    for entrant in board.entrants:
        own, scored = entrant.own, entrant.scored
        if not scored:
            found.append(f"The trials of {own.id} are not ranked. {entrant.problem}")
        elif entrant.is_ranked and own.metric and columns.score_name(own) != name:
            origin = wording.origin(scored) if own.metric != lead.metric else None
            read = f" That is read from {origin}" if origin else ""
            found.append(
                f"{own.id} ranks its trials by `{columns.score_name(own)}`. Here they are ranked "
                f"by `{name}`.{read}"
            )
    scored_sweeps = [each.scored for each in board.entrants if each.scored and each.is_ranked]
    return [*found, *_unlike_values(scored_sweeps)]


def _unlike_values(sweeps: list[Sweep]) -> list[str]:
    found = []
    if len({frozenset(each.repeat) for each in sweeps}) > 1:
        kinds = [
            f"means over {', '.join(each.repeat)} in {each.id}"
            if each.repeat
            else f"single trials in {each.id}"
            for each in sweeps
        ]
        found.append(f"The rows are {'; '.join(kinds)}. A row of fewer trials may lead by luck.")
    sources = {t.metric_source: each.id for each in sweeps for t in each.trials if t.metric_source}
    if len(set(sources.values())) > 1:
        places = " and ".join(f"`{source}` in {sweep}" for source, sweep in sources.items())
        found.append(f"The values may not compare, because their source was {places}.")
    return found


def sweep_labels(sweeps: list[Sweep]) -> dict[str, str]:
    """Map each sweep's id to its name, or to itself if another sweep has that name."""
    names = {sweep.id: sweep.id.rpartition("-")[0] for sweep in sweeps}
    counts = Counter(names.values())
    return {id_: name if counts[name] == 1 else id_ for id_, name in names.items()}


def places_on(board: Board) -> list[Place]:
    """Return the places, best first. Those with no value keep their own sweep's order."""
    places = []
    for entrant in board.entrants:
        own, scored = entrant.own, entrant.scored if entrant.is_ranked else None
        trials = {trial.id: trial for trial in ranked(scored or own)}
        if own.repeat and (own.metric or scored):
            means = {each.trials[0]: each for each in (scored.combinations if scored else [])}
            order = {id_: number for number, id_ in enumerate(trials)}
            for each in own.combinations:
                members = [trials[id_] for id_ in sorted(each.trials, key=order.__getitem__)]
                places.append(Place(own, each, means.get(each.trials[0]), members))
        else:
            places += [
                Place(own, each, trials[each.id] if scored else None, [trials[each.id]])
                for each in ranked(own)
            ]
    with_value = [each for each in places if each.value is not None]
    with_value.sort(key=lambda each: sort_key(board.lead, each.value, each.own.state))
    # An evaluation's results come before the trials that failed or have yet to run.
    rest = [each for each in places if each.value is None]
    return with_value + sorted(rest, key=lambda each: each.own.state != "succeeded")


def _value(of: Trial | Combination | None) -> float | None:
    return of.mean if isinstance(of, Combination) else of.score if of else None


def _own_columns(sweeps: list[Sweep], lead: Sweep) -> list[str]:
    """Return the other metrics that sweeps rank by, and some of those of a sweep with none."""
    names = []
    for sweep in sweeps:
        reported = [name for name in columns.metric_names(sweep) if name not in ("step", "epoch")]
        names += [columns.score_name(sweep)] if sweep.metric else reported[:_METRICS_SHOWN]
    shown = (lead.metric, f"best {lead.metric}")
    return [name for name in dict.fromkeys(names) if name not in shown]


def _ranking_cells(place: Place) -> list[Cell]:
    if isinstance(place.scored, Combination):
        return spread(place.scored)
    return [_number(place.value), Cell("-"), Cell("-" if place.value is None else "1")]


def _own_cell(place: Place, name: str) -> Cell:
    if name == columns.score_name(place.sweep):
        return _number(_value(place.own))
    if isinstance(place.own, Trial):
        return Cell(wording.number(place.own.metrics.get(name, "-")))
    return Cell("-")


def _number(value: float | None) -> Cell:
    return Cell("-" if value is None else wording.number(value), value)
