"""Money, time, sizes and users' values, as short text."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from spotrun.models.check import Check
from spotrun.models.sweep import Sweep, Trial


class Best(NamedTuple):
    value: str
    trials: str
    params: dict[str, Any]


def money(usd: float) -> str:
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:,.2f}" if usd >= 1 or usd == round(usd, 2) else f"${usd:.4f}"


def at_least(usd: float) -> str:
    """Format an amount, rounded up to a whole cent."""
    return f"${math.ceil(usd * 100) / 100:.2f}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def span(show: Callable[[float], str], low: float, high: float | None) -> str:
    """Format an estimate as "A to B", or as "about A" if both ends look the same."""
    first, last = show(low), show(high or low)
    return f"about {first}" if first == last else f"{first} to {last}"


def size(count: float) -> str:
    for unit in ("B", "KB", "MB"):
        if count < 1024:
            return f"{count:.4g} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} GB"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 trial" or "2,000 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def some_trials(ids: Sequence[str]) -> str:
    first, *others = ids
    return f"Trial {first} and {counted(len(others), 'other')}" if others else f"Trial {first}"


def gpus(count: int, model: str, times: str = " x ") -> str:
    return f"{count}{times}{model}" if count > 1 else model


def printable(value: object) -> str:
    """Escape control characters, so that a user's text cannot act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def params(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={param(value)}" for name, value in values.items())


def param(value: object) -> str:
    """Format a parameter, shortening a long float. CSV and JSON keep all of its digits."""
    is_long = isinstance(value, float) and len(str(value)) > 12
    return f"{value:.4g}" if is_long else str(value)


def metric(sweep: Sweep, trial: Trial, name: str) -> str:
    """Format a metric's last value or, for the sweep's own metric, the value that ranks."""
    if name == sweep.metric and trial.score is not None:
        return number(trial.score)
    return number(trial.metrics.get(name, "-"))


def origin(sweep: Sweep) -> str | None:
    """Say where the metric's values come from, by the example of the first trial with one."""
    for trial in sweep.trials:
        if trial.metric_origin and trial.metric_source == "log":
            return f"the log, as in this line of trial {trial.id}: {trial.metric_origin}"
        if trial.metric_origin:
            return f"{trial.metric_origin} (`metric.source: {trial.metric_source}`)"
    return None


def state(sweep: Sweep) -> str:
    has_all_failed = sweep.trials and all(trial.state == "failed" for trial in sweep.trials)
    return "every trial failed" if has_all_failed and sweep.state == "finished" else sweep.state


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:#.5g}".rstrip(".")
    return "NaN" if value is None else str(value)


def best(sweep: Sweep) -> Best | None:
    """Describe the best trial, or with `repeat` the best combination, if there is one."""
    trial = sweep.best
    if not sweep.metric or not trial:
        return None
    if not sweep.repeat:
        return Best(metric(sweep, trial, sweep.metric), trial.id, trial.params)
    first = sweep.combinations[0]
    spread = "" if first.deviation is None else f" +/- {first.deviation:.2g}"
    return Best(number(first.mean) + spread, ", ".join(first.trials[:5]), first.params)


def progress(sweep: Sweep) -> str:
    states = Counter(trial.state for trial in sweep.trials)
    shown = "stopped", "failed", "running", "paused", "pending"
    others = [f"{states[each]:,} {each}" for each in shown if states[each]]
    return ", ".join([f"{states['succeeded']:,} of {len(sweep.trials):,} succeeded", *others])


def how_to_resume(sweep: Sweep) -> str:
    any_failed = any(trial.state == "failed" for trial in sweep.trials)
    retry = " --retry-failed" if any_failed else ""
    return f"spotrun resume {sweep.id}{retry}{account_flags(sweep)}"


def account_flags(sweep: Sweep) -> str:
    """Return the flags that another command needs to find the sweep."""
    if sweep.local:
        return " --local"
    flags = " --sandbox" if sweep.simulated else ""
    if profile := os.environ.get("SPOTRUN_PROFILE"):
        flags += f" --profile {shlex.quote(profile)}"
    return flags


def finding(check: Check) -> str:
    first_line, _, more = check.detail.partition("\n")
    if more and check.status == "warning":  # The rest is too long to show at every `submit`.
        return f"{first_line} `spotrun doctor` gives the fix."
    return check.detail + (f" To fix it:\n  {check.fix}" if check.fix else "")


def spend(sweep: Sweep) -> str:
    if sweep.local:
        return "$0.00, as nothing is rented"
    bound = "at most " if any(each.cost_is_upper_bound for each in sweep.instances) else ""
    label = "simulated" if sweep.simulated else "estimated"
    budget = f"a {money(sweep.budget_usd)}" if sweep.budget_usd else "an unknown"
    return f"{bound}{money(sweep.cost_usd)} of {budget} budget ({label})"


def owned(sweep: Sweep) -> str:
    if sweep.owned_cost_usd is None and sweep.local and not any(h.gpus for h in sweep.hosts):
        return "the wear and power of CPUs are not priced"
    if sweep.owned_cost_usd is None:
        return "not known; `machine` in the spec gives their price"
    return f"about {money(sweep.owned_cost_usd)} of wear and power, which is no part of the bill"


def saving(sweep: Sweep) -> str:
    saved = 1 - sweep.cost_usd / sweep.on_demand_cost_usd if sweep.on_demand_cost_usd else 0
    return f"spot saved {saved:.0%}" if saved >= 0 else f"spot cost {-saved:.0%} more"
