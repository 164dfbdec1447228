"""Stops some of a sweep's trials. The agents see to it, so it needs no scheduler."""

import time
from collections.abc import Iterable

from spotrun.aws.cloud import Cloud
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import find_trial, read_sweep
from spotrun.timings import timings

_POLL_S = 0.5


def cancel_trials(cloud: Cloud | None, ledger: Ledger, wanted: Iterable[str]) -> Sweep:
    """Return once the trials have stopped, or have had the time to. Ended ones stay as they are."""
    sweep = read_sweep(cloud, ledger)
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names:
        raise InputError("No trial is named. To stop the whole sweep, leave out `trials`.")
    trials = [find_trial(sweep, each) for each in names]
    unfinished = {each.id for each in trials if each.state in ("pending", "running", "paused")}
    if not unfinished:
        return sweep
    ledger.cancel_trials(unfinished)
    give_up_at = time.monotonic() + timings.heartbeat_s + ledger.settings.job.grace_s
    running = [each for each in ledger.history.open_claims() if each.trial in unfinished]
    for claim in running:
        end = keys.end(claim.trial, claim.attempt)
        while ledger.store.read(end) is None and time.monotonic() < give_up_at:
            time.sleep(_POLL_S)
    ledger.read_claims()
    return read_sweep(cloud, ledger)
