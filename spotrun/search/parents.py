"""Keeps track of each trial's parent while trials are chosen.

`from` becomes one entry of `experiments` for each chosen combination, with an extra parameter that
names its trials. So the search tells two parents apart even if their parameters are the same.
"""

from dataclasses import replace

from spotrun.ledger.records import TrialDefinition
from spotrun.search.experiments import Params
from spotrun.search.outcomes import Outcome
from spotrun.spec.distributions import Choice, identity
from spotrun.spec.model import Spec

# Its value has `trials`, an id for each `replicate_key` of the names in `repeat`, and `best`, the
# parent of any other replicate.
PARENTS = "spotrun_parents"


def replicate_key(params: Params, repeat: list[str]) -> str:
    return identity({name: params.get(name) for name in repeat})


def as_trial(spec: Spec, trial: str, params: Params) -> TrialDefinition:
    """Return a trial with its parent in place of the extra parameter."""
    if not spec.parents or PARENTS not in params:
        return TrialDefinition(trial, params)
    own = dict(params)
    parents = own.pop(PARENTS)
    replicate = replicate_key(own, parents["repeat"])
    return TrialDefinition(trial, own, parents["trials"].get(replicate, parents["best"]))


def with_parents(spec: Spec, outcomes: list[Outcome]) -> list[Outcome]:
    """Put the extra parameter back, as the search chose it."""
    if not spec.parents:
        return outcomes
    axes = [entry[PARENTS] for entry in spec.experiments]
    values = [each.values[0] for each in axes if isinstance(each, Choice)]
    by_parent = {parent: each for each in values for parent in each["trials"].values()}
    restored = []
    for each in outcomes:
        params = each.definition.params | {PARENTS: by_parent[each.definition.parent]}
        restored.append(replace(each, definition=replace(each.definition, params=params)))
    return restored
