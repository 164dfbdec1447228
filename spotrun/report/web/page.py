"""Puts the page together, from its data, its scripts and Plotly."""

import html
import json
import math
from datetime import datetime, timezone
from importlib.resources import files
from typing import Any

from spotrun.models.columns import score_name
from spotrun.report.combined import board_standings
from spotrun.report.leaderboard import standings
from spotrun.report.web import money, overview, parameters
from spotrun.report.web.subject import Subject
from spotrun.report.web.timeline import timeline
from spotrun.report.web.trials import trials
from spotrun.report.wording import counted, printable
from spotrun.resources import template

_METRICS_SHOWN = 4
_MOST_CURVE_METRICS = 30
_SCRIPTS = ("base", "leaderboard", "trial", "parallel", "results", "curves", "money", "main")


def page(subject: Subject, poll_s: float | None = None) -> str:
    """Return HTML that needs no other file. With `poll_s`, it asks its server for newer data."""
    return template(
        "report/page.html",
        title=html.escape(printable(", ".join(each.name for each in subject.sweeps))),
        connect="'self'" if poll_s else "'none'",
        style=template("report/style.css"),
        # With no `<`, nothing in the data can end its script element.
        data=page_data(subject, poll_s).replace("<", "\\u003c"),
        plotly=(files("plotly") / "package_data/plotly.min.js").read_text(encoding="utf-8"),
        script="\n".join(template(f"report/{name}.js") for name in _SCRIPTS),
    )


def page_data(subject: Subject, poll_s: float | None = None) -> str:
    now, lead, whole = datetime.now(timezone.utc), subject.lead, overview.as_one_sweep(subject)
    varying = parameters.varying(subject)
    importance = parameters.importance(subject, varying)
    what_next = parameters.edge_notes(subject, varying, dict(importance["shares"]))
    what_next += overview.advice(subject)
    data = {
        "pollSeconds": poll_s,
        "about": overview.about(subject),
        "warning": overview.warning(subject),
        "tiles": overview.tiles(subject, whole, [each.name for each in varying], now),
        "next": list(map(printable, what_next)),
        "metric": printable(lead.metric or ""),
        "score": printable(score_name(lead)),
        "goal": lead.goal,
        "unit": "Minutes" if lead.local else "USD",
        "flags": " --local" if lead.local else " --sandbox" if lead.simulated else "",
        "noValues": _why_no_values(subject),
        "trials": trials(subject, now),
        "places": [place.value for place in subject.places],
        "leaderboard": _leaderboard(subject),
        "parameters": list(map(parameters.for_charts, varying)),
        "importance": importance,
        "curves": _curves(subject),
        "timeline": timeline(whole, now),
        "cost": None if lead.local else money.bill(subject.sweeps),
        "owning": money.owning(subject.comparison),
    }
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def _leaderboard(subject: Subject) -> dict[str, Any]:
    def packed(text: str, value: object) -> list[object]:
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        return [printable(text), value] if is_number else [printable(text)]

    is_several = len(subject.sweeps) > 1
    if is_several:
        headings, rows = board_standings(subject.board)
    else:
        headings, rows = standings(subject.lead, _METRICS_SHOWN)
    return {
        "columns": ["rank", *(printable(each.removeprefix(">")) for each in headings)],
        "trialColumn": 2 if is_several else 1,
        "rows": [
            [[str(rank), rank], *(packed(*cell) for cell in row)]
            for rank, row in enumerate(rows, start=1)
        ],
    }


def _curves(subject: Subject) -> dict[str, Any]:
    """The curves are by metric, with the ranking one first, and then by trial."""
    drawn = {key: curves for key, curves in subject.curves.items() if curves}
    names = dict.fromkeys(name for curves in drawn.values() for name in curves)
    shown = sorted(names, key=lambda name: name != subject.lead.metric)[:_MOST_CURVE_METRICS]
    note = " ".join(f"{each} A curve is drawn from those files." for each in subject.removals)
    if len(drawn) < sum(bool(each.trial.metrics) for each in subject.entries) and not note:
        note = f"The report has the curves of {counted(len(drawn), 'trial')}, from the best down."
    return {
        "metrics": [
            (
                printable(name),
                {key: curves[name] for key, curves in drawn.items() if name in curves},
            )
            for name in shown
        ],
        "note": printable(note),
    }


def _why_no_values(subject: Subject) -> str:
    metric = subject.lead.metric
    return printable(f"No values of {metric} are stored." if metric else "The spec has no metric.")
