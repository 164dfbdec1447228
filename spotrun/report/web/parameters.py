"""The parameters of a report: their scales, their importance, and what to try next."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from spotrun.models.importance import parameter_importance, results_needed
from spotrun.models.sweep import ended_results
from spotrun.report import wording
from spotrun.report.web.subject import Subject
from spotrun.report.wording import printable
from spotrun.spec.distributions import Axis, Choice, Range

_EDGE = 0.1  # of a continuous range
_LITTLE_SHARE = 0.05
_LOG_RATIO = 8
_LARGEST_NUMBER = 1e300


@dataclass(frozen=True)
class Parameter:
    name: str
    values: list[Any]  # one for each entry, with None where a trial lacks it
    axes: list[Axis]

    @property
    def numbers(self) -> list[float]:
        """Its different values in order, or none if it has one that is not a number."""
        known = [each for each in self.values if each is not None]
        return sorted(set(known)) if all(map(_is_number, known)) else []

    @property
    def scale(self) -> str:
        """A list such as 0.001, 0.01 and 0.1 counts as sampled on a log scale too."""
        numbers = self.numbers
        if not numbers:
            return "category"
        if numbers[0] <= 0:
            return "linear"
        if ranges := [each for each in self.axes if isinstance(each, Range)]:
            return "log" if any("log" in each.distribution for each in ranges) else "linear"
        low, middle, high = numbers[0], statistics.median(numbers), numbers[-1]
        is_geometric = abs(middle - math.sqrt(low) * math.sqrt(high)) < (low + high) / 2 - middle
        return "log" if high >= _LOG_RATIO * low and is_geometric else "linear"


def varying(subject: Subject) -> list[Parameter]:
    entries, repeated = subject.entries, {n for sweep in subject.sweeps for n in sweep.repeat}
    names = dict.fromkeys(name for each in entries for name in each.params if name not in repeated)
    found = [
        Parameter(name, [each.params.get(name) for each in entries], subject.axes.get(name, []))
        for name in names
    ]
    return [each for each in found if len(set(map(repr, each.values))) > 1]


def importance(subject: Subject, parameters: list[Parameter]) -> dict[str, Any]:
    scored = [each.scored for each in subject.board.entrants if each.scored]
    results = [result for sweep in scored for result in ended_results(sweep)]
    needed = results_needed(len(parameters))
    if shares := parameter_importance(results):
        note = "Each parameter's share in what sets the best results apart, by Optuna's PED-ANOVA."
    elif not parameters:
        note = "No parameter varies."
    elif len(results) < needed:
        note = f"Telling what mattered takes {needed} results, and there are {len(results)}."
    else:
        note = "Too few results stand out to tell what mattered."
    return {"shares": [(printable(n), s) for n, s in (shares or {}).items()], "note": note}


def for_charts(parameter: Parameter) -> dict[str, Any]:
    """A category's values are given as their places in `labels`."""
    about = {"name": printable(parameter.name), "scale": (scale := parameter.scale)}
    if scale != "category":
        return about | {"values": parameter.values}
    texts = ["(none)" if v is None else printable(wording.param(v)) for v in parameter.values]
    place_of = {text: number for number, text in enumerate(sorted(set(texts)))}
    return about | {"labels": list(place_of), "values": [place_of[each] for each in texts]}


def edge_notes(
    subject: Subject, parameters: list[Parameter], shares: dict[str, float]
) -> list[str]:
    """Say where the best result lies on the edge of a range, so that better may lie beyond."""
    first = subject.places[0] if subject.places else None
    if not first or first.value is None or first.own.state != "succeeded":
        return []
    ties = [
        n for n, e in enumerate(subject.entries) if subject.places[e.place].value == first.value
    ]
    notes = []
    for each in parameters:
        best, tied = each.values[0], [each.values[n] for n in ties]
        if None in tied or len(each.numbers) < 3:
            continue
        if (edge := _edge(each, best)) and all(_edge(each, value) == edge for value in {*tied}):
            matters = shares.get(printable(each.name), 1) >= _LITTLE_SHARE
            advice = f". Try {edge}er values." if matters else ", but it seems to matter little."
            notes.append(
                f"The best `{each.name}`, {wording.param(best)}, is at the {edge} end of its "
                f"range{advice}"
            )
    return notes


def _edge(parameter: Parameter, best: float) -> str | None:
    ends, is_continuous = list(parameter.numbers), False
    for axis in parameter.axes:
        if isinstance(axis, Choice):
            ends += filter(_is_number, axis.values)
        elif "uniform" in axis.distribution and not axis.size:
            ends += map(axis.value, axis.span)
            is_continuous = True
        elif axis.size:
            ends += [axis.at(0), axis.at(axis.size - 1)]
        else:
            return None  # A normal or beta distribution has no edge that the user chose.
    low, high = min(ends), max(ends)
    if parameter.scale == "log" and low > 0:
        position = math.log(best / low) / math.log(high / low)
    else:
        position = (best - low) / (high - low)
    margin = _EDGE if is_continuous else 0
    if position <= margin and low != 0:  # Few parameters can go below 0.
        return "low"
    return "high" if position >= 1 - margin else None


def _is_number(value: object) -> bool:
    return (
        isinstance(value, int | float) and type(value) is not bool and abs(value) < _LARGEST_NUMBER
    )
