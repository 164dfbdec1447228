"""What a `resume` may change, and which trials it then has to run."""

import copy
import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from spotrun.errors import InputError, suggest
from spotrun.ledger.history import History
from spotrun.ledger.records import Revision, TrialDefinition
from spotrun.ledger.sweep import Ledger
from spotrun.planning.prepared import PreparedSweep
from spotrun.policy.budget import committed_usd, s3_usd
from spotrun.policy.progress import progress_of
from spotrun.report import wording
from spotrun.scheduler.trial_feed import outcomes
from spotrun.search.space import Space
from spotrun.search.trials import MAX_TRIALS, first_trials, next_trials
from spotrun.spec.distributions import Axis, identity
from spotrun.spec.document import Document
from spotrun.spec.load import SpecFile, assignments, validate
from spotrun.spec.model import Spec
from spotrun.spec.parameters import is_parameter
from spotrun.sweeps.code_update import ChosenCode
from spotrun.sweeps.working_copy import CODE_KEYS, changes_code

_CHANGEABLE = ("trial", "fleet", "budget", "deadline", "run_cap", "parameters", "notify")


def stored_source(ledger: Ledger, code: Path) -> SpecFile:
    document = Document(ledger.manifest.id, copy.deepcopy(ledger.settings.spec))
    keep_maps_whole(document.data.get("experiments") or [], ledger.history.trials)
    return SpecFile(validate(document), document, ledger.manifest.name, code)


def keep_maps_whole(experiments: list[dict[str, Any]], trials: list[TrialDefinition]) -> None:
    """An earlier release passed a map such as `{min: 0, max: 1}` to the trial as one value."""
    for entry in experiments:
        for name, written in entry.items():
            if is_parameter(written) and any(each.params.get(name) == written for each in trials):
                entry[name] = {"value": written}


def revise(
    ledger: Ledger,
    code: ChosenCode,
    overrides: Iterable[str],
    budget: float | None,
    retry_failed: bool,
) -> tuple[PreparedSweep, Revision]:
    """Apply `resume`'s changes, and return the trials to run and the revision to record."""
    history, now = ledger.history, ledger.store.now()
    stored = stored_source(ledger, code.archive)
    old, document = stored.spec, stored.document
    if code.working_copy:
        _take_code_keys(document, code.working_copy.source.document)
        old = validate(document)
    for assignment in assignments(overrides):
        if not (code.working_copy and changes_code(assignment)):  # The working copy has those.
            document.override(assignment)
    if budget is not None:
        if not math.isfinite(budget):
            raise InputError(f"--budget must be a number of USD, such as 5, not {budget}.")
        document.data["budget"] = budget
        document.places[("budget",)] = "--budget"
    new = with_old_values(document, old, ledger.settings.spec)
    committed = committed_usd(history.rentals(), now)
    if new.budget < min(committed, old.budget):
        raise document.error(
            ("budget",),
            f"is below what is spent or set aside for live instances. Give at least "
            f"{wording.at_least(committed)}, or `spotrun cancel` first.",
        )
    source = SpecFile(new, document, ledger.manifest.name, code.selection.root)
    failed = [trial.id for trial in history.trials if history.state(trial.id) == "failed"]
    live = [rental.name for rental in history.rentals() if not rental.ended]
    live += [each.name for each in history.host_runs() if not each.has_left]
    # A deadline that is given again counts from now, even if it reads the same.
    has_new_deadline = ("deadline",) in document.places
    prepared = PreparedSweep(
        source,
        trials=[],
        selection=code.selection,
        notes=code.notes,
        rentals=history.rentals(),
        measured_progress=progress_of(history, ledger.settings.job, now),
        stored_deadline_at=None if has_new_deadline else ledger.settings.deadline_at,
        stored_data_bytes=ledger.manifest.data_bytes,
        stored_parent_bytes=ledger.mean_parent_bytes,
        s3_usd=s3_usd(history, now, ledger.shipped_bytes),
    )
    revision = Revision(
        at=now,
        job=replace(prepared.job, code_version=history.code_version + bool(code.record)),
        spec=document.data,
        budget_usd=new.budget,
        trials=added_trials(history.trials, old, source),
        forgiven={each: history.attempts(each)[-1].attempt for each in failed if retry_failed},
        retired=live if history.stop or code.record or _needs_new_instances(old, new) else [],
        deadline_at=prepared.deadline_at(now),
        code=code.record,
    )
    trials = _unfinished(history, revision)
    chosen = len(history.trials) + len(revision.trials)
    if not trials and not history.control.target_reached:
        # The plan needs a trial to show. The scheduler will choose the same one.
        trials = next_trials(new, outcomes(history, revision.job), 1, ledger.read_learned())
        chosen += len(trials)
    return replace(prepared, trials=trials).with_trials_chosen(chosen), revision


def _take_code_keys(document: Document, written: Document) -> None:
    for key in CODE_KEYS:
        document.data.pop(key, None)
    document.data |= {key: written.data[key] for key in CODE_KEYS if key in written.data}
    document.places |= {at: place for at, place in written.places.items() if at[0] in CODE_KEYS}


def with_old_values(document: Document, old: Spec, raw_spec: dict[str, Any]) -> Spec:
    """Check the changes in `document`, and return its spec with the old parameter values kept.

    Parameter values are only ever added, because results are never dropped.
    """
    new = validate(document)
    for name, key in zip(Spec.model_fields, Spec.written_keys(), strict=True):
        if key in CODE_KEYS and getattr(new, name) != getattr(old, name):
            message = "cannot change in a resumed sweep, unless you add --update-code."
            raise document.error((key,), message)
        if key not in _CHANGEABLE and getattr(new, name) != getattr(old, name):
            raise document.error(
                (key,),
                "cannot change in a resumed sweep, as its results would not compare. Submit a new "
                "one. `resume` may change `trial`, `fleet`, `budget`, `deadline` and `run_cap`, "
                "and add values to a grid's parameters.",
            )
    if new.fleet.bucket != old.fleet.bucket:
        message = "holds the sweep, and cannot change. Submit a new sweep."
        raise document.error(("fleet", "bucket"), message)
    merged = copy.deepcopy(raw_spec.get("parameters") or {})
    document.data["parameters"] = merged
    old_axes = old.axes
    for path, axis in new.axes.items():
        keys = tuple(key for name in path for key in ("parameters", name))
        if path not in old_axes:
            names = [".".join(each) for each in old_axes]
            hint = suggest(".".join(path), names) if names else "Submit a new sweep."
            raise document.error(keys, f"is not a parameter of this sweep. {hint}")
        if repr(axis) == repr(old_axes[path]):  # Unlike `==`, `repr` tells 1 from 1.0.
            continue
        if old.method != "grid":
            message = f"cannot change under `method: {old.method}`, as trials were drawn from it."
            raise document.error(keys, f"{message} Submit a new sweep, or raise `run_cap`.")
        if max(axis.size or 0, old_axes[path].size or 0) > MAX_TRIALS:
            raise document.error(keys, f"has over {MAX_TRIALS:,} values. Submit a new sweep.")
        values = _values(old_axes[path])
        known = set(map(identity, values))
        given = {identity(each): each for each in _values(axis)}
        group = functools.reduce(operator.getitem, keys[1:-1], merged)
        group[path[-1]] = {"values": values + [given[each] for each in given if each not in known]}
    return validate(document)


def _values(axis: Axis) -> list[Any]:
    return [axis.at(index) for index in range(axis.size or 0)]


def added_trials(
    known: list[TrialDefinition], old: Spec, source: SpecFile
) -> list[TrialDefinition]:
    """Return the trials that the new spec adds, in the order in which they will run.

    An open-ended sweep gets none here, because `next_trials` chooses them.
    """
    new = source.spec
    wanted = first_trials(source)
    if new.run_cap and new.run_cap < len(known):
        message = f"is below the {len(known):,} trials that the sweep has. Give at least that."
        raise source.document.error(("run_cap",), message)
    if new.is_open_ended:
        return []
    unmatched = Counter(map(_identity, known))
    added = []
    for trial in sorted(wanted, key=lambda each: each.id):
        unmatched[_identity(trial)] -= 1
        if unmatched[_identity(trial)] < 0:
            added.append(trial.id)
    del added[max(0, len(wanted) - len(known)) :]
    if not added and Space(new).size != Space(old).size:
        message = "leaves no room for the new values. Raise it too, with --set run_cap=N."
        raise source.document.error(("run_cap",), message)
    # The added trials are numbered after the known ones, with as many digits.
    ids = {was: f"{n:0{len(known[0].id)}}" for n, was in enumerate(added, start=len(known) + 1)}
    return [replace(trial, id=ids[trial.id]) for trial in wanted if trial.id in ids]


def _identity(trial: TrialDefinition) -> str:
    return identity([trial.parent, trial.params])


def _needs_new_instances(old: Spec, new: Spec) -> bool:
    """An instance keeps the slots and the limits that it was launched with."""
    ignored = {"duration", "speed", "uploads", "retries", "max_instances"}
    if new.fleet.market == "auto":
        ignored.add("market")
    if new.notify != old.notify:
        return True
    return new.fleet.max_instances < old.fleet.max_instances or any(
        was.model_dump(exclude=ignored) != now.model_dump(exclude=ignored)
        for was, now in [(old.trial, new.trial), (old.fleet, new.fleet)]
    )


def _unfinished(history: History, revision: Revision) -> list[TrialDefinition]:
    revised = copy.copy(history)
    revised.revise(revision)
    revised.control = replace(history.control, end_phase=None)
    return [each for each in revised.trials if revised.state(each.id) in ("pending", "running")]
