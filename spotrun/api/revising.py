"""What a `resume` may change, and which trials it then has to run."""

import copy
import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from spotrun.api.drafting import Draft
from spotrun.errors import InputError, suggest
from spotrun.ledger.history import History
from spotrun.ledger.records import Revision, TrialDefinition
from spotrun.ledger.sweep import Ledger
from spotrun.report import wording
from spotrun.scheduler.budget import committed_usd
from spotrun.scheduler.progress import progress_of
from spotrun.search.grid import grid_trials
from spotrun.ship.archives import list_code
from spotrun.spec.document import Document
from spotrun.spec.load import SpecFile, assignments, validate
from spotrun.spec.model import Spec

_CHANGEABLE = ("trial", "fleet", "budget", "deadline", "parameters")


def revise(
    ledger: Ledger, code: Path, overrides: Iterable[str], budget: float | None, retry_failed: bool
) -> tuple[Draft, Revision]:
    history, now = ledger.history, ledger.store.now()
    document = Document(ledger.manifest.id, copy.deepcopy(ledger.settings.spec))
    old = validate(document)
    for assignment in assignments(overrides):
        document.override(assignment)
    if budget is not None:
        if not math.isfinite(budget):
            raise InputError(f"--budget must be a number of USD, such as 5, not {budget}.")
        document.data["budget"], document.places["budget",] = budget, "--budget"
    new = _with_old_values(document, old)
    committed = committed_usd(history.rentals(), now)
    if new.budget < min(committed, old.budget):
        raise document.error(
            ("budget",),
            f"is below what is spent or set aside for live instances. Give at least "
            f"{wording.at_least(committed)}, or `spotrun cancel` first.",
        )
    source = SpecFile(new, document, ledger.manifest.name, code)
    selection = list_code(code)
    failed = [trial.id for trial in history.trials if history.state(trial.id) == "failed"]
    live = [rental.name for rental in history.rentals() if not rental.ended]
    learnt = progress_of(history, ledger.settings.job, now)
    # One that is given again counts from now, even if it reads the same.
    standing_at = None if ("deadline",) in document.places else ledger.settings.deadline_at
    draft = Draft(source, [], selection, history.rentals(), learnt, standing_at)
    revision = Revision(
        at=now,
        job=draft.job,
        spec=document.data,
        budget_usd=new.budget,
        trials=_added(history.trials, grid_trials(source)),
        forgiven={each: history.attempts(each)[-1].attempt for each in failed if retry_failed},
        retired=live if history.stop or _needs_new_instances(old, new) else [],
        deadline_at=draft.deadline_at(now),
    )
    return replace(draft, trials=_unfinished(history, revision)), revision


def _with_old_values(document: Document, old: Spec) -> Spec:
    """Parameter values are only ever added, since results are never dropped."""
    new = validate(document)
    for key in Spec.model_fields:
        if key not in _CHANGEABLE and getattr(new, key) != getattr(old, key):
            raise document.error(
                (key,),
                "cannot change in a resumed sweep, as its results would not compare. Submit a new "
                "one. `resume` may change `trial`, `fleet`, `budget` and `deadline`, and add "
                "parameter values.",
            )
    if new.fleet.bucket != old.fleet.bucket:
        raise document.error(
            ("fleet", "bucket"), "holds the sweep, and cannot change. Submit anew."
        )
    for name in new.parameters.keys() - old.parameters.keys():
        hint = suggest(name, old.parameters) if old.parameters else "Submit a new sweep."
        raise document.error(("parameters", name), f"is not a parameter of this sweep. {hint}")
    merged = {}
    for name, values in old.parameters.items():
        given = {_identity(each): each for each in new.parameters.get(name, [])}
        known = set(map(_identity, values))
        merged[name] = {"values": values + [given[each] for each in given if each not in known]}
    document.data["parameters"] = merged
    return validate(document)


def _identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _added(known: list[TrialDefinition], wanted: list[TrialDefinition]) -> list[TrialDefinition]:
    unmatched = Counter(_identity(trial.params) for trial in known)
    added: list[TrialDefinition] = []
    for trial in wanted:
        unmatched[_identity(trial.params)] -= 1
        if unmatched[_identity(trial.params)] < 0:
            added.append(replace(trial, id=f"{len(known) + len(added) + 1:0{len(known[0].id)}}"))
    return added


def _needs_new_instances(old: Spec, new: Spec) -> bool:
    """An instance keeps the slots and the limits that it was launched with."""
    any_time = {"duration", "speed", "uploads", "retries", "max_instances"}
    any_time |= {"market"} if new.fleet.market == "auto" else set()
    return new.fleet.max_instances < old.fleet.max_instances or any(
        was.model_dump(exclude=any_time) != now.model_dump(exclude=any_time)
        for was, now in [(old.trial, new.trial), (old.fleet, new.fleet)]
    )


def _unfinished(history: History, revision: Revision) -> list[TrialDefinition]:
    revised = copy.copy(history)
    revised.revise(revision)
    return [each for each in revised.trials if revised.state(each.id) in ("pending", "running")]
