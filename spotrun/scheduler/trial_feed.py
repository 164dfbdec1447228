"""Queues the trials of an open-ended search, as late as it can so that they use more results."""

import statistics
from dataclasses import replace

from spotrun.cost.bill import attempt_seconds
from spotrun.ledger.history import History
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import GOOD_ENDS, Job, TrialDefinition
from spotrun.ledger.sweep import Ledger
from spotrun.search.outcomes import Outcome
from spotrun.search.trials import most_trials, next_trials
from spotrun.spec.model import Spec
from spotrun.timings import timings

_SPARE_TRIALS = 2
_HANDOVER_S = 5  # from a trial's end until an agent knows of the trial that replaces it
_EARLY_END = 0.8  # a trial may end after this share of the usual length
_MOST_PER_SLOT = 8
_RANDOM_ROUNDS = 3  # random samples gain nothing by waiting, and keep agents busy with no laptop


class TrialFeed:
    def __init__(self, ledger: Ledger, lease: Lease, spec: Spec) -> None:
        self._ledger = ledger
        self._history = ledger.history
        self._lease = lease
        self._spec = spec
        self._learned = ledger.read_learned()
        self._most = most_trials(spec) if spec.is_open_ended else None

    @property
    def to_come(self) -> int:
        """How many trials are yet to be queued. With no `run_cap`, enough to fill the fleet."""
        history = self._history
        if not history.may_grow:
            return 0
        fleet = self._spec.fleet
        sizes = [each.launch.slots for each in history.rentals()]
        slots = max([1, *sizes, *(each.joined.slots for each in history.host_runs())])
        agents = fleet.max_instances + len(fleet.hosts) + (fleet.slurm.jobs if fleet.slurm else 0)
        known = len(history.trials)
        full_fleet = known + slots * agents
        most = self._most or full_fleet
        if not self._spec.run_cap:
            most = min(most, full_fleet)
        return max(0, min(most, history.first or most) - known)

    @property
    def longest_poll_s(self) -> float:
        usual_s = self._usual_s() if self._history.may_grow else None
        return usual_s / 4 if usual_s else timings.heartbeat_s

    def top_up(self, now: float, poll_s: float) -> None:
        """Queues enough trials to last until the next poll, and records the end of the search."""
        history, deadline_at = self._history, self._ledger.settings.deadline_at
        if not history.may_grow or history.stop:
            return
        is_out_of_time = not self._spec.run_cap and deadline_at and now >= deadline_at
        is_over = bool(is_out_of_time) or len(history.trials) == self._most
        count = self._wanted(now, poll_s) - len(history.pending())
        if history.first:
            count = min(count, history.first - len(history.trials))
        if count > 0 and not is_over:
            so_far = outcomes(history, self._ledger.settings.job)
            if trials := next_trials(self._spec, so_far, count, self._learned):
                self._lease.add_trials(trials)
            is_over = len(trials) < count or len(history.trials) == self._most
        if is_over:
            self._lease.change(lambda old: replace(old, search_is_over=True))

    def _wanted(self, now: float, poll_s: float) -> int:
        """One trial for each free slot, and for each trial that may end before the next look."""
        claims = self._history.open_claims()
        slots = sum(each.launch.slots for each in self._history.rentals() if not each.ended)
        slots += sum(each.joined.slots for each in self._history.host_runs() if each.is_live(now))
        wanted = max(0, slots - len(claims)) + _SPARE_TRIALS
        if usual_s := self._usual_s():
            for claim in claims:
                # However long it has run, it has not ended before now.
                late_s = (
                    poll_s + _HANDOVER_S + min(0, now - claim.started_at - _EARLY_END * usual_s)
                )
                wanted += min(_MOST_PER_SLOT, max(0, 1 + int(late_s // usual_s)))
        if self._spec.method == "random":
            wanted += _RANDOM_ROUNDS * slots
        return wanted

    def _usual_s(self) -> float | None:
        history = self._history
        lengths = [
            sum(attempt_seconds(each, 0) for each in history.attempts(trial.id))
            for trial in history.trials
            if history.state(trial.id) in (*GOOD_ENDS, "paused")
        ]
        return statistics.median(lengths) if lengths else self._spec.trial.duration


def outcomes(history: History, job: Job) -> list[Outcome]:
    def outcome(trial: TrialDefinition) -> Outcome:
        rungs = {at: values[trial.id] for at, values in history.rungs.items() if trial.id in values}
        return Outcome(trial, history.state(trial.id), history.value(trial.id, job), rungs)

    return [outcome(trial) for trial in history.trials]
