"""Each trial's figures, and what the page shows when it is opened."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from spotrun import command
from spotrun.errors import InputError
from spotrun.models.sweep import Attempt
from spotrun.report.machine_use import machine_use
from spotrun.report.web.money import spent, spent_by
from spotrun.report.web.subject import Details, Entry, Subject
from spotrun.report.wording import duration, money, printable

_MOST_METRICS = 20
_LONGEST_VALUE = 300


def trials(subject: Subject, now: datetime) -> list[dict[str, Any]]:
    is_local = subject.lead.local
    totals = spent_by([each.trial for each in subject.entries], now, is_local=is_local)
    found = []
    for entry in subject.entries:
        trial = entry.trial
        ended_at = trial.attempts[-1].ended_at if trial.attempts else None
        figures = {
            "key": entry.key,
            "label": entry.label,
            "place": entry.place,
            "state": trial.state,
            "score": entry.score,
            "spent": _short(spent(trial, is_local=is_local)),
            "minutes": _short(trial.run_seconds / 60),
            "total": _short(totals.get(ended_at, 0)) if ended_at else None,
            "params": _texts(entry.params, "null"),
            "metrics": _texts(dict(list(trial.metrics.items())[:_MOST_METRICS]), "NaN"),
            "facts": _facts(entry, subject),
            "attempts": [_attempt(each, now) for each in trial.attempts],
        }
        if stored := subject.details.get(entry.key):
            figures["details"] = details(stored)
        found.append(figures)
    return found


def details(stored: Details) -> dict[str, Any]:
    log = stored.log and printable(stored.log.expandtabs())
    return {"files": list(map(printable, stored.files)), "log": log}


def _facts(entry: Entry, subject: Subject) -> dict[str, str]:
    trial, sweep = entry.trial, entry.sweep
    facts = {"Error": trial.error, "Time": duration(trial.run_seconds) if trial.attempts else None}
    if trial.seconds_left is not None:
        facts["Time left"] = duration(trial.seconds_left)
    if trial.attempts and not sweep.local:
        facts["Cost"] = money(trial.cost_usd)
    facts["Used"] = machine_use([trial])
    if trial.parent:
        facts["Parent"] = f"{trial.parent.sweep}/{trial.parent.trial}"
    version = trial.code_version or len(sweep.code_versions)
    if line := subject.commands.get((sweep.id, version)):
        with suppress(InputError):  # The trial's parameters may be lost with a damaged record.
            facts["Command"] = command.display(line, trial.params)
    facts["Not kept"] = ", ".join(trial.uncollected)
    return {name: printable(value) for name, value in facts.items() if value}


def _attempt(attempt: Attempt, now: datetime) -> str:
    seconds = ((attempt.ended_at or now) - attempt.started_at).total_seconds()
    status = f" with status {attempt.exit_status}" if attempt.end == "failed" else ""
    return printable(
        f"{attempt.started_at.astimezone():%b %d %H:%M:%S}, for {duration(max(0, seconds))} on "
        f"{attempt.instance}: {attempt.end or 'running'}{status}"
    )


def _texts(values: dict[str, Any], for_none: str) -> list[tuple[str, str]]:
    """They are pairs, since JavaScript would put keys that look like numbers first."""
    texts = {name: for_none if value is None else str(value) for name, value in values.items()}
    return [(printable(name), printable(text[:_LONGEST_VALUE])) for name, text in texts.items()]


def _short(number: float) -> float:
    return float(f"{number:.5g}")
