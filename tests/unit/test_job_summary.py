"""The job summary, as GitHub's own Markdown parser renders it."""

from dataclasses import replace
from xml.etree import ElementTree

import cmarkgfm
import pytest
from helpers import make_launch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ledgers import sweep_of

from spotrun.cli.job_summary import write_job_summary
from spotrun.ledger.records import End, Ended, TrialDefinition
from spotrun.report import wording
from spotrun.report.markdown import sweep_markdown

MIB = 2**20
OWN_TAGS = {"page", "h3", "ul", "li", "strong", "code", "p"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
MARKUP = [*"`|\\*_~[]()<>&#!$:@ \n\rx", "<b>", "&amp;", "www.example.invalid", "\x1b[2J"]


def sweep_with(*values):
    """A trial for each value of the parameter. The last is the best."""
    trials = [TrialDefinition(f"{n:04}", {"p": value}) for n, value in enumerate(values)]
    ends = [
        End(each.id, 1, "a", 0, 1, "succeeded", 0, {"loss": -n}) for n, each in enumerate(trials)
    ]
    return sweep_of(make_launch(), Ended("a", 3600, "", True), *ends, trials=trials)


def rendered(markdown):
    html = cmarkgfm.github_flavored_markdown_to_html(markdown)
    return ElementTree.fromstring(f"<page>{html}</page>")


def text_of(element):
    return "".join(element.itertext())


def rows_of(page):
    return [[text_of(cell) for cell in row] for row in page.iter("tr")]


def test_it_has_the_leaderboard_and_the_cost():
    sweep = sweep_with("sgd", "adam")
    page = rendered(sweep_markdown(sweep, MIB))
    assert [row[:3] for row in rows_of(page)] == [
        ["trial", "p", "loss"],
        ["0001", "adam", "-1"],
        ["0000", "sgd", "0"],
    ]
    assert sweep.cost_usd > 0
    assert f"Cost: {wording.spend(sweep)}" in text_of(page)
    assert rows_of(page)[1][-1] == wording.money(sweep.best.cost_usd)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MARKUP), max_size=4).map("".join))
@example("a\\|b")
@example("`` | <img src=x> [a](b) @someone #1 :tada: $x$\n# Heading")
def test_a_users_text_stays_text(text):
    sweep = sweep_with(text)
    trial = replace(sweep.trials[0], error=text, metrics={text: 1}, score=1)
    sweep = replace(sweep, trials=[trial], reason=text, warnings=[text], metric=text or "loss")
    page = rendered(sweep_markdown(sweep, MIB))

    assert {each.tag for each in page.iter()} <= OWN_TAGS
    shown = wording.printable(text).replace("\n", r"\n")
    headings, row = rows_of(page)
    assert (row[1], row[-3]) == (shown if shown.strip() else "", "succeeded")
    assert headings[-3:-1] == ["state", "time"]
    # GitHub looks for mentions and emoji in everything but code.
    for code in page.iter("code"):
        code.text = ""
    assert not {"@", "#", "`"} & set(text_of(page))


def test_a_metric_whose_name_starts_like_the_mark_of_a_figure_keeps_it():
    sweep = sweep_with(1)
    trial = replace(sweep.trials[0], metrics={"loss": 1, ">0.5": 2})
    assert ">0.5" in rows_of(rendered(sweep_markdown(replace(sweep, trials=[trial]), MIB)))[0]


@pytest.fixture
def summary(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    return tmp_path / "summary.md"


def test_it_is_appended_and_drops_the_worst_rows_to_stay_within_githubs_limit(summary, capsys):
    earlier = "x" * 998_000
    summary.write_text(earlier)
    sweep = sweep_with(*range(60))
    write_job_summary(sweep)
    written = summary.read_text()
    assert written.startswith(earlier) and len(written) <= MIB
    page = rendered(written.removeprefix(earlier))
    _, *rows = rows_of(page)
    assert rows[0][0] == "0059" and len(rows) < 50
    assert f"For {60 - len(rows)} more rows" in text_of(page)

    write_job_summary(sweep)
    assert summary.read_text() == written
    assert "job summary is full" in capsys.readouterr().err


def test_a_file_that_cannot_be_written_is_only_a_warning(summary, capsys):
    summary.mkdir()
    write_job_summary(sweep_with(1))
    assert "The job summary was not written" in capsys.readouterr().err
