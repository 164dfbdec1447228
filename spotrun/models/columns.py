"""The columns that tables of trials have, in a terminal, a spreadsheet or a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spotrun.models.sweep import Sweep, Trial


def param_names(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.params))


def metric_names(sweep: Sweep) -> list[str]:
    found = [name for trial in sweep.trials for name in trial.metrics]
    return list(dict.fromkeys([sweep.metric, *found] if sweep.metric else found))


def varying_params(trials: list[Trial]) -> list[str]:
    """Return the parameters whose values differ between trials, or all if none does."""
    names = param_names(trials)
    return [n for n in names if len({repr(t.params.get(n)) for t in trials}) > 1] or names


def flat_params(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the parameters, with a dotted name for each of a nested group's."""
    flat: dict[str, Any] = {}
    for name, value in params.items():
        is_group = isinstance(value, dict) and value
        flat |= flat_params(value, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": value}
    return flat


def unique_headings(own: Iterable[str], params: list[str], metrics: list[str]) -> list[str]:
    """Return headings for the parameters and then the metrics, with a prefix where one is taken."""
    taken, headings = set(own), []
    for prefix, names in (("params.", params), ("metrics.", metrics)):
        for name in names:
            while name in taken:
                name = prefix + name
            taken.add(name)
            headings.append(name)
    return headings


def score_name(sweep: Sweep) -> str:
    return f"best {sweep.metric}" if sweep.summary == "best" else sweep.metric or ""


def lineage_names(*sweeps: Sweep) -> list[str]:
    """Return `code` if a sweep's trials ran different code, and `parent` if a trial has one."""
    versions = [{trial.code_version for trial in each.trials} - {None} for each in sweeps]
    code = ["code"] if any(len(each) > 1 for each in versions) else []
    has_parents = any(trial.parent for each in sweeps for trial in each.trials)
    return [*code, "parent"] if has_parents else code


def lineage(trials: list[Trial], name: str) -> int | str | None:
    """Return the `code` or the `parent` of a trial, or of all the trials of a combination."""
    if name == "code":
        versions = sorted({trial.code_version for trial in trials if trial.code_version})
        return versions[0] if len(versions) == 1 else ",".join(map(str, versions)) or None
    parents = [trial.parent for trial in trials if trial.parent]
    ids = ",".join(sorted({each.trial for each in parents}))
    return f"{parents[0].sweep}/{ids}" if parents else None
