"""Reads what the report shows of one trial: its curves, its files and the end of its log."""

import math
from collections import defaultdict

from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.values import as_number
from spotrun.metrics.printed.terminal import plain_text
from spotrun.models.sweep import Trial
from spotrun.report import wording
from spotrun.report.web.subject import Curve, Details
from spotrun.sweeps.stored_rows import EPOCH, stored_rows

_MOST_POINTS = 150
_MOST_METRICS = 12
_MOST_FILES = 30
_LOG_LINES = 30
_READ_LINES = 2000  # Each redraw of a progress bar counts as one.
_BAR = "%|"


def read_curves(ledger: Ledger, trial: str) -> dict[str, Curve]:
    ranked_by = ledger.settings.job.metric_name
    found: defaultdict[str, Curve] = defaultdict(lambda: Curve([], []))
    # The sweep's warnings already say if its pattern is too slow.
    for step, values in stored_rows(ledger, trial, warn=lambda _: None):
        for name, value in values.items():
            has_room = name in found or name == ranked_by or len(found) < _MOST_METRICS
            if has_room and name != EPOCH and not isinstance(value, str):
                found[name].steps.append(step)
                found[name].values.append(as_number(value))
    return {name: _thinned(curve) for name, curve in found.items()}


def with_latest(curves: dict[str, Curve], trial: Trial, ranked_by: str | None) -> dict[str, Curve]:
    """Add a running trial's last values, which its heartbeat has before its files do."""
    given = [as_number(trial.metrics.get(name)) for name in ("step", EPOCH)]
    step = next((each for each in given if each is not None), trial.step)
    found = dict(curves)
    for name, value in trial.metrics.items():
        steps, values = curves.get(name) or Curve([], [])
        has_room = name in found or name == ranked_by or len(found) < _MOST_METRICS
        is_value = name not in ("step", EPOCH) and not isinstance(value, str)
        # A heartbeat repeats the last value of a metric that is not reported at every step.
        is_new = not steps or (step > steps[-1] and (name == ranked_by or value != values[-1]))
        if has_room and is_value and is_new:
            found[name] = _thinned(Curve([*steps, step], [*values, as_number(value)]))
    return found


def read_details(ledger: Ledger, trial: str, *, with_log: bool) -> Details:
    """The files and the log are those of its last attempt."""
    store, attempt = ledger.store, ledger.history.attempts(trial)[-1].attempt
    outputs, archives = keys.outputs(trial, attempt), keys.output_archives(trial, attempt)
    # One listing finds both folders, as the name of the second starts with that of the first.
    stored = list(store.entries(outputs.removesuffix("/")))
    plain = [each for each in stored if each.key.startswith(outputs)]
    files = [f"{e.key.removeprefix(outputs)} ({wording.size(e.size)})" for e in plain[:_MOST_FILES]]
    if len(plain) > _MOST_FILES:
        files.append(f"... and {len(plain) - _MOST_FILES:,} more")
    if packed := sum(each.size for each in stored if each.key.startswith(archives)):
        files.append(f"Small files that are stored together ({wording.size(packed)})")
    if not with_log:
        return Details(files, None)
    lines = plain_text(log_tail(store, keys.trial_log(trial, attempt), _READ_LINES)).splitlines()
    lines = [each for each in lines if each.strip()]
    following = [*lines[1:], ""]
    last_drawn = [
        a for a, b in zip(lines, following, strict=False) if not (_BAR in a and _BAR in b)
    ]
    return Details(files, "\n".join(last_drawn[-_LOG_LINES:]))


def _thinned(curve: Curve) -> Curve:
    """It keeps the first point and the last, and others at even distances."""
    count = len(curve.steps)
    if count <= _MOST_POINTS:
        return curve
    every = math.ceil(count / _MOST_POINTS)
    kept = [*range(0, count - 1, every), count - 1]
    return Curve([curve.steps[n] for n in kept], [curve.values[n] for n in kept])
