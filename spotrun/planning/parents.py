"""Turns `from` into experiments, and finds the files that each one needs."""

import copy
import re
from dataclasses import dataclass, replace
from typing import Any

from spotrun import command
from spotrun.aws.cloud import Cloud
from spotrun.errors import CloudError, InputError, suggest
from spotrun.ledger.parents import ParentCopy, copy_parents, list_parent
from spotrun.ledger.records import GOOD_ENDS
from spotrun.ledger.removal import require_files
from spotrun.ledger.replicates import shared_params
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep, Trial, ranked
from spotrun.planning.stored import find_trial, open_ledger, read_sweep
from spotrun.report import wording
from spotrun.search.parents import PARENTS, replicate_key
from spotrun.spec.distributions import identity
from spotrun.spec.load import SpecFile, validate
from spotrun.spec.parameters import is_parameter
from spotrun.spec.parents import From

_NAMED_FILE = re.compile(r"""\$(?:SPOTRUN_PARENT|\{SPOTRUN_PARENT\})"?/([\w./-]+)(?=[\s"';]|$)""")
_WITHOUT_FILES = "Go on from other trials, or run those again in a new sweep."


@dataclass(frozen=True)
class Parents:
    ledger: Ledger  # of the earlier sweep
    copies: list[ParentCopy]
    notes: list[str]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.copies)

    def copy_to(self, store: Store) -> None:
        """Copy their files. Raise InputError if `rm` has begun on them in the meantime."""
        try:
            copy_parents(store, self.ledger.bucket.bucket, self.copies)
        finally:
            trials = [each.trial for each in self.copies]
            require_files(self.ledger.store, self.ledger.manifest.id, trials, _WITHOUT_FILES)


def find_parents(cloud: Cloud | None, source: SpecFile, wanted: From) -> tuple[SpecFile, Parents]:
    """Return the spec with an experiment for each chosen combination, and the files to copy."""
    try:
        ledger = open_ledger(cloud, wanted.sweep)
        sweep = read_sweep(cloud, ledger)
        groups = _named(sweep, wanted) if wanted.trials else _best(ledger, sweep, wanted)
        trials = [trial for group in groups for trial in group]
        require_files(ledger.store, sweep.id, [each.id for each in trials], _WITHOUT_FILES)
        copies = [list_parent(ledger, each.id, each.params, wanted.continues) for each in trials]
        for each in copies:
            _check_files(ledger, each, source, wanted)
    except InputError as error:
        raise source.document.error(("from",), str(error)) from None
    resolved = _with_experiments(source, ledger, groups)
    parents = Parents(ledger, copies, [])
    return resolved, replace(parents, notes=_notes(sweep, groups, parents.size, wanted))


def _named(sweep: Sweep, wanted: From) -> list[list[Trial]]:
    trials = {trial.id: trial for trial in (find_trial(sweep, each) for each in wanted.trials)}
    for trial in trials.values():
        if trial.state not in GOOD_ENDS or not trial.attempts:
            state = f"is {trial.state}" if trial.attempts else "has not run"
            state = "has failed" if trial.state == "failed" else state
            raise InputError(f"trial {trial.id} of {sweep.id} {state}. Choose a finished one.")
    return [[trial] for trial in trials.values()]


def _best(ledger: Ledger, sweep: Sweep, wanted: From) -> list[list[Trial]]:
    """Return the best combinations, each with its best trial first."""
    # A search with no `run_cap` never finishes. It stops at its budget, or when it is told to.
    is_endless = ledger.history.is_open_ended and not ledger.settings.spec.get("run_cap")
    if sweep.state == "running" or (sweep.state != "finished" and not is_endless):
        how = "Wait for it" if sweep.state == "running" else "`spotrun resume` it"
        raise InputError(
            f"{sweep.id} has not finished (it is {sweep.state}), so its best trials are not "
            f"known. {how}, or name finished trials under `trials`."
        )
    if ledger.history.damaged or not sweep.metric:
        why = "has a damaged record" if ledger.history.damaged else "has no `metric`"
        raise InputError(f"{sweep.id} {why}, so its best trials are not known. Give `trials`.")
    in_order = ranked(sweep)
    groups = {trial.id: [trial] for trial in in_order}
    if sweep.repeat:
        first_of = {trial: each.trials[0] for each in sweep.combinations for trial in each.trials}
        groups = {}
        for trial in in_order:
            groups.setdefault(first_of[trial.id], []).append(trial)
    whole = [
        group
        for group in groups.values()
        if all(trial.state == "succeeded" and trial.score is not None for trial in group)
    ]
    if not whole:
        what = "combination whose trials all" if sweep.repeat else "trial that"
        raise InputError(f"{sweep.id} has no {what} succeeded with a value of `{sweep.metric}`.")
    return whole[: wanted.best or 1]


def _check_files(ledger: Ledger, parent: ParentCopy, source: SpecFile, wanted: From) -> None:
    spec, files = source.spec, parent.files
    which = f"trial {parent.trial} of {ledger.manifest.id}"
    if missing := sorted(files.all_keys - parent.sources.keys()):
        raise CloudError(f"{ledger.store.url(missing[0])} is gone, so {which} is not whole.")
    if wanted.continues and not files.checkpoint.files:
        raise InputError(
            f"{which} saved no checkpoint to continue from. Leave out `continue` to start afresh."
        )
    jobs = [ledger.manifest.job, *(each.job for each in ledger.revisions)]
    version = ledger.history.attempts(parent.trial)[-1].code_version
    paths = {each.code_version: each for each in jobs}[version].checkpoint_paths
    if wanted.continues and not set(paths) <= set(spec.checkpoint.path if spec.checkpoint else []):
        raise InputError(
            f"{which} saved its checkpoint in {', '.join(paths)}. To continue from it, give this "
            "spec the same `checkpoint`."
        )
    line = command.as_line(spec.trial_command).replace("${envvar:", "${")
    names = [*files.files, *files.links, "params.json"]
    for name in _NAMED_FILE.findall(line):
        may_be_packed = files.archives and name.startswith("output")
        path = _followed(f"{name.rstrip('/')}/", files.links)
        is_there = any(f"{each}/".startswith(path) for each in names)
        if not is_there and not may_be_packed:
            raise InputError(f"{which} has no `{name}` for `command`. {suggest(name, names)}")


def _followed(path: str, links: dict[str, str]) -> str:
    for link, target in links.items():
        if path.startswith(f"{link}/"):
            return target + path.removeprefix(link)
    return path


def _with_experiments(source: SpecFile, ledger: Ledger, groups: list[list[Trial]]) -> SpecFile:
    """Write the parents into the document, which is what a resumed sweep reads."""
    document, spec = copy.deepcopy(source.document), source.spec
    data = document.data
    own = data.get("parameters") or {}
    # The earlier sweep's replicates stay replicates, unless this spec sets their parameters.
    repeat = ledger.settings.spec.get("repeat") or {}
    set_here = {*own, *(name for entry in spec.experiments for name in entry)}
    if len(groups[0]) > 1 and not set_here & repeat.keys():
        data["repeat"] = repeat | (data.get("repeat") or {})
    else:
        groups = [[trial] for group in groups for trial in group]
    repeated = list(data.get("repeat") or {})
    inherited = [name for name in repeated if name in repeat]
    # A group of nested parameters is merged with the parent's, so it moves into the experiments.
    theirs = {name for group in groups for name in group[0].params}
    merged = {name: own.pop(name) for name in list(own) if name in theirs and _is_group(own[name])}
    entries = []
    for group in groups:
        params = shared_params(group[0].params, [*repeated, *own])
        ids = {replicate_key(trial.params, inherited): trial.id for trial in group}
        parents = {PARENTS: {"value": {"best": group[0].id, "repeat": inherited, "trials": ids}}}
        for entry in data.get("experiments") or [{}]:
            entries.append(_overridden(params, merged | entry) | parents)
    data["experiments"] = entries
    written = data["from"] if isinstance(data["from"], dict) else {}
    data["from"] = written | {"sweep": ledger.manifest.id}
    distinct = {identity({k: v for k, v in each.items() if k != PARENTS}) for each in entries}
    if repeated and len(distinct) < len(entries):
        raise document.error(
            ("from",),
            "some of the chosen trials would have the same parameters here, so `repeat` would "
            "average them as one combination. Override fewer parameters, or choose fewer trials.",
        )
    return replace(source, spec=validate(document), document=document)


def _is_group(written: Any) -> bool:
    return is_parameter(written) and "parameters" in written


def _overridden(params: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """Return a parent's parameters as a spec writes them, with the new spec's in their place."""
    entry = {name: {"value": value} for name, value in params.items()}
    for name, each in written.items():
        if _is_group(each) and isinstance(params.get(name), dict):
            entry[name] = {"parameters": _overridden(params[name], each["parameters"])}
        else:
            entry[name] = each
    return entry


def _notes(sweep: Sweep, groups: list[list[Trial]], size: int, wanted: From) -> list[str]:
    trials = wording.some_trials([trial.id for group in groups for trial in group]).lower()
    how = "Each new trial resumes from its parent's checkpoint. " if wanted.continues else ""
    notes = [
        f"It goes on from {trials} of {sweep.id}. {how}Their files, {wording.size(size)}, are "
        "copied for $SPOTRUN_PARENT."
    ]
    if len(groups) < (wanted.best or 0):
        notes.append(f"`from.best` is {wanted.best}, but only {len(groups)} succeeded there.")
    return notes + [f"{sweep.id} has a warning. {each}" for each in sweep.warnings]
