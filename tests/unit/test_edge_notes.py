"""The report's scale for a parameter, and its note on a best value at the edge."""

import pytest
from ledgers import sweep_of

from spotrun.ledger.records import End, TrialDefinition
from spotrun.report.combined import Board, Entrant
from spotrun.report.web import parameters
from spotrun.report.web.subject import Subject
from spotrun.spec.distributions import Choice, Range

LOG = Range("log_uniform_values", 1e-5, 1e-1)


def subject(values, axis, loss=int):
    """The first value does best."""
    trials = [TrialDefinition(str(n), {"x": value}) for n, value in enumerate(values)]
    ends = [End(t.id, 1, "a", 0, 1, "succeeded", 0, {"loss": loss(t.id)}) for t in trials]
    sweep = sweep_of(*ends, trials=trials)
    return Subject(Board(sweep, [Entrant(sweep, sweep)]), None, {"x": [axis or Choice(values)]})


@pytest.mark.parametrize(
    ("values", "axis", "scale", "advice"),
    [
        ([0.1, 0.01, 0.001], None, "log", "higher"),
        ([0.01, 0.1, 0.001], None, "log", None),
        ([2, 6, 10, 14, 18], None, "linear", "lower"),
        ([0, 0.1, 0.2], None, "linear", None),
        ([64, 32], None, "linear", None),
        ([64, 32, 16], Choice([16, 32, 64, 128]), "linear", None),
        (["a", "b", "c"], None, "category", None),
        ([True, 2, 3], None, "category", None),
        ([1.5e-5, 1e-3, 1e-2], LOG, "log", "lower"),
        ([1e-4, 1e-3, 1e-2], LOG, "log", None),
        ([0.97, 0.5, 0.01], Range("uniform", 0, 1), "linear", "higher"),
        ([12, 3, 4], Range("int_uniform", 2, 12), "linear", "higher"),
        ([11, 3, 4], Range("int_uniform", 2, 12), "linear", None),
        ([3.5, 0.1, -1], Range("normal"), "linear", None),
    ],
)
def test_the_scale_and_the_edge(values, axis, scale, advice):
    found = subject(values, axis)
    (parameter,) = parameters.varying(found)
    notes = parameters.edge_notes(found, [parameter], {})
    assert parameter.scale == scale
    assert [each.rpartition(". ")[2] for each in notes] == (
        [f"Try {advice} values."] if advice else []
    )


def test_a_tie_with_a_value_inside_the_range_is_no_edge():
    found = subject([1, 2, 3, 4], None, loss=lambda _: 1.0)
    assert parameters.edge_notes(found, parameters.varying(found), {}) == []


def test_an_edge_of_a_parameter_that_matters_little_gets_no_advice():
    found = subject([0.1, 0.01, 0.001], None)
    (note,) = parameters.edge_notes(found, parameters.varying(found), {"x": 0.01})
    assert note.endswith("at the high end of its range, but it seems to matter little.")
