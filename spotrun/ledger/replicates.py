"""Trials that differ only in their values of `repeat` are replicates of one combination."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from spotrun.ledger.records import Job, TrialDefinition


def shared_params(params: Mapping[str, Any], repeat: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in repeat}


def combination_of(trial: TrialDefinition, job: Job) -> str:
    """A key that the trial's replicates share. Without `repeat`, every trial stands alone."""
    return combination_key(trial.params, job.repeat) if job.repeat else trial.id


def combination_key(params: Mapping[str, Any], repeat: Collection[str]) -> str:
    return json.dumps(shared_params(params, repeat), sort_keys=True)
