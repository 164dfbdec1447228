"""What a report is about: its sweeps, and what has been read of their trials."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from spotrun.command import Command
from spotrun.models.columns import flat_params
from spotrun.models.comparison import Comparison
from spotrun.models.sweep import Sweep, Trial
from spotrun.report.combined import Board, Place, places_on, sweep_labels
from spotrun.spec.distributions import Axis


class Curve(NamedTuple):
    steps: list[float]
    values: list[float | None]


class Details(NamedTuple):
    files: list[str]  # each with its size
    log: str | None  # its end


class Entry(NamedTuple):
    """One trial in the report."""

    key: str
    label: str
    sweep: Sweep
    trial: Trial
    place: int  # the row of the leaderboard, which replicates share
    score: float | None  # by the metric that ranks the whole report
    params: dict[str, Any]  # by dotted names


def trial_key(sweep: str, trial: str) -> str:
    return f"{sweep}/{trial}"


@dataclass(frozen=True)
class Subject:
    """The page is made from this alone, with no further reading.

    Attributes:
        comparison: The first sweep's cost, compared with owning a machine.
        axes: The ranges that the specs give to each parameter, by its dotted name.
        commands: By sweep and code version. It is empty in a report without logs.
        curves, details: By trial key, for the trials whose files were read.
        removals: The sentences that say what `rm` has deleted.
    """

    board: Board
    comparison: Comparison
    axes: dict[str, list[Axis]] = field(default_factory=dict)
    commands: dict[tuple[str, int], Command] = field(default_factory=dict)
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)
    details: dict[str, Details] = field(default_factory=dict)
    removals: list[str] = field(default_factory=list)

    @property
    def lead(self) -> Sweep:
        return self.board.lead

    @property
    def sweeps(self) -> list[Sweep]:
        return [each.own for each in self.board.entrants]

    @cached_property
    def places(self) -> list[Place]:
        return places_on(self.board)

    @cached_property
    def entries(self) -> list[Entry]:
        """Every trial, best first."""
        labels = sweep_labels(self.sweeps)
        return [
            Entry(
                trial_key(place.sweep.id, trial.id),
                f"{labels[place.sweep.id]}/{trial.id}" if len(labels) > 1 else trial.id,
                place.sweep,
                trial,
                number,
                trial.score if place.scored else None,
                flat_params(trial.params),
            )
            for number, place in enumerate(self.places)
            for trial in place.trials
        ]
