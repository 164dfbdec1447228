"""Works out what happened in a sweep from its events, which may repeat or come in any order."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from spotrun.ledger import keys
from spotrun.ledger.machines import HostRun, Rental
from spotrun.ledger.promotion import Promotions
from spotrun.ledger.records import (
    OWN_FAILURES,
    AgentPhase,
    Backstop,
    Claim,
    Control,
    Correction,
    Dismissed,
    End,
    Ended,
    Event,
    Job,
    Joined,
    Launch,
    Metrics,
    MetricSummary,
    Pace,
    Packed,
    Priced,
    Refused,
    Revision,
    Rung,
    RunningTrial,
    Started,
    Stop,
    TrialDefinition,
    TrialState,
)
from spotrun.ledger.replicates import combination_of
from spotrun.ledger.reported import Reported, corrected
from spotrun.ledger.telemetry import Telemetry
from spotrun.ledger.usage import Usage
from spotrun.timings import timings

_M = TypeVar("_M", Launch, Joined)

_CUT_SHORT = ("interrupted", "lost")


class History:
    """The state of a sweep's trials and machines, as far as the events applied so far show it."""

    def __init__(
        self, trials: list[TrialDefinition], retries: int, first: int | None = None
    ) -> None:
        self.trials = trials
        self.retries = retries
        self.first = first  # if set, only this many trials may run
        self.is_open_ended = False
        self.job = Job("")  # as submitted; no revision changes its early stopping
        self.code_version = 1  # the newest
        self.control = Control()
        self.correction: Correction | None = None
        self.damaged: set[str] = set()  # the keys of records that could not be read
        self.revised_at = 0.0
        self.largest_upload = 0  # the most bytes that one attempt has stored
        self.retired: set[str] = set()
        self._forgiven: dict[str, int] = {}  # by trial; see `Revision.forgiven`
        self.heard_at: dict[str, float] = {}  # by journal writer
        self.usage: dict[str, Usage] = {}  # by journal writer
        self.progress: dict[str, dict[str, Metrics]] = {}  # by rental, then running trial
        self.saved_at: dict[str, dict[str, float]] = {}  # last checkpoints, keyed as `progress`
        self.summaries: dict[str, dict[str, MetricSummary]] = {}  # keyed as `progress`
        self.running: dict[str, dict[str, RunningTrial]] = {}  # keyed as `progress`
        # The values that early stopping compares, by bracket and then by trial.
        self.rungs: defaultdict[int, dict[str, float | None]] = defaultdict(dict)
        self.packed: dict[str, Packed] = {}  # the latest, by rental
        self._attempts: defaultdict[str, dict[int, Claim | End]] = defaultdict(dict)
        self._launches: dict[str, Launch] = {}
        self._joined: dict[str, Joined] = {}
        self._refused: dict[str, str] = {}  # EC2's code, by rental
        self._dismissed: set[str] = set()
        self._started: dict[str, Started] = {}
        self._backstops: dict[str, float] = {}
        self._ended: dict[str, Ended] = {}
        self._agents: dict[str, AgentPhase] = {}
        self._prices: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._changes = 0
        self._promotions: tuple[object, Promotions] | None = None  # with what they were made from
        self._keeps_promotions = False

    @property
    def stop(self) -> Stop | None:
        return self.control.stop

    @property
    def may_grow(self) -> bool:
        """Whether the search has trials that are yet to be chosen."""
        control = self.control
        is_over = control.search_is_over or control.target_reached or control.end_phase
        return self.is_open_ended and not is_over

    @property
    def is_searching(self) -> bool:
        """Whether a scheduler would choose more trials now, and not only after a `resume`."""
        return self.may_grow and not self.stop and len(self.trials) != self.first

    @property
    def may_lack_trials(self) -> bool:
        return any(key.startswith((keys.QUEUE, keys.REVISIONS)) for key in list(self.damaged))

    @property
    def may_lack_rentals(self) -> bool:
        return any(key.startswith(keys.JOURNALS + keys.SCHEDULER) for key in list(self.damaged))

    def has_scheduler(self, now: float) -> bool:
        """Whether one holds the lease, and has been heard of lately."""
        heard = [at for name, at in self.heard_at.items() if name.startswith(keys.SCHEDULER)]
        return bool(self.control.scheduler and heard) and now - max(heard) < timings.stale_s

    def add(self, trials: list[TrialDefinition]) -> None:
        known = {trial.id for trial in self.trials}
        self.trials = self.trials + [trial for trial in trials if trial.id not in known]
        self._changes += bool(trials)

    def revise(self, revision: Revision) -> None:
        self.add(revision.trials)
        self.is_open_ended = revision.job.is_open_ended
        self.retries = revision.job.retries
        self.code_version = revision.job.code_version
        self.first = None
        self.revised_at = revision.at
        self.retired = self.retired | set(revision.retired)
        self._forgiven = self._forgiven | revision.forgiven
        self._changes += 1

    def correct(self, correction: Correction) -> None:
        self.correction = correction
        for rung in correction.rungs:
            self.rungs[rung.bracket][rung.trial] = rung.value
        self._changes += 1

    def keep_promotions(self) -> None:
        """Fixes which trials are paused, for a view under a metric that is not saved."""
        self._promotions = None, self.promotions
        self._keeps_promotions = True

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Claim():
                    self._attempts[event.trial].setdefault(event.attempt, event)
                case End():
                    self._attempts[event.trial][event.attempt] = event
                    size = event.stored_bytes + event.checkpoint_bytes
                    self.largest_upload = max(self.largest_upload, size)
                case Rung():
                    self.rungs[event.bracket].setdefault(event.trial, event.value)
                case Launch():
                    self._launches[event.rental] = event
                case Joined():
                    self._joined[event.rental] = event
                case Refused():
                    self._refused[event.rental] = event.code
                case Started():
                    self._started[event.rental] = event
                case Backstop():
                    known_at = self._backstops.get(event.rental, event.at)
                    self._backstops[event.rental] = max(known_at, event.at)
                case Dismissed():
                    self._dismissed.add(event.rental)
                case Ended():
                    ends = [event, self._ended.get(event.rental, event)]
                    self._ended[event.rental] = min(ends, key=lambda e: (not e.observed, e.at))
                case Priced():
                    self._prices[event.rental][event.hour] = event.usd_h
                case AgentPhase():
                    phases = [event, self._agents.get(event.rental, event)]
                    self._agents[event.rental] = max(phases, key=lambda phase: phase.at)
                case Packed():
                    choices = [event, self.packed.get(event.rental, event)]
                    self.packed[event.rental] = max(choices, key=lambda choice: choice.at)
            self._changes += 1

    def attempt(self, trial: str, number: int) -> Claim | End | None:
        return self._attempts[trial].get(number)

    def attempts(self, trial: str) -> list[Claim | End]:
        """A trial's attempts in order: each one's end, or its claim while it has none."""
        return [attempt for _, attempt in sorted(self._attempts[trial].items())]

    def attempted_trials(self) -> list[str]:
        return [trial for trial, attempts in self._attempts.items() if attempts]

    def open_claims(self) -> list[Claim]:
        every = (attempt for trial in self._attempts.values() for attempt in trial.values())
        return [attempt for attempt in every if isinstance(attempt, Claim)]

    def ends(self) -> list[End]:
        every = (attempt for trial in self._attempts.values() for attempt in trial.values())
        return [attempt for attempt in every if isinstance(attempt, End)]

    def combinations(self, job: Job) -> dict[str, str]:
        """For each trial that may run, a key that its replicates share."""
        return {each.id: combination_of(each, job) for each in self.trials[: self.first]}

    @property
    def promotions(self) -> Promotions:
        known, basis = self._promotions, (self._changes, self.control)
        if known and (known[0] == basis or self._keeps_promotions):
            return known[1]
        job = self.correction.applied_to(self.job) if self.correction else self.job
        combinations, phase = self.combinations(job), self.control.end_phase
        finalists = phase.finalists if phase else None
        promotions = Promotions(
            job,
            {trial: self._own_state(trial) for trial in combinations},
            combinations,
            self.rungs,
            expects_more=self.may_grow and len(self.trials) < (self.first or math.inf),
            finalists=[] if self.control.target_reached else finalists,
            cut_short=[each for each in finalists or [] if self._was_cut_short(each)],
            diverged=[each for each in combinations if self._has_diverged(each, job)],
        )
        self._promotions = basis, promotions
        return promotions

    def state(self, trial: str) -> TrialState:
        """A paused trial is pending while it is due to be resumed, and stopped in the end."""
        state = self._own_state(trial)
        if state != "paused":
            return state
        promotions = self.promotions
        if promotions.may_go_on(trial):
            return "pending"
        is_held_back = len(self.trials) > (self.first or math.inf) and not self.control.end_phase
        is_over = promotions.is_idle and not self.may_grow and not is_held_back
        return "stopped" if is_over or not self._attempts[trial] else "paused"

    def _was_cut_short(self, trial: str) -> bool:
        last = self.attempts(trial)[-1:]
        return any(isinstance(each, End) and each.reason in _CUT_SHORT for each in last)

    def _has_diverged(self, trial: str, job: Job) -> bool:
        attempts = self._attempts[trial]
        last = attempts[max(attempts)] if attempts else None
        if not isinstance(last, End) or not last.reports or last.reason in _CUT_SHORT:
            return False
        may_have = self.correction or last.metrics.get(job.metric_name or "") is None
        return bool(may_have) and self.value(trial, job) is None

    def _own_state(self, trial: str) -> TrialState:
        attempts = self.attempts(trial)
        if attempts and isinstance(attempts[-1], Claim):
            return "running"
        ends = [attempt for attempt in attempts if isinstance(attempt, End)]
        if any(end.reason == "succeeded" for end in ends):
            return "succeeded"
        if any(end.reason == "stopped" for end in ends) or trial in self.control.cancelled:
            return "stopped"
        if not ends and self.control.target_reached:
            return "stopped"
        forgiven = self._forgiven.get(trial, 0)
        # A trial that was still running the old code may fail after the update.
        counted = [end for end in ends if end.code_version >= self.code_version]
        failures = sum(end.reason in OWN_FAILURES and end.attempt > forgiven for end in counted)
        if failures > self.retries:
            return "failed"
        # In the end phase, a trial waits unless it is promoted.
        is_paused = self.control.end_phase or (ends and ends[-1].reason == "paused")
        return "paused" if is_paused else "pending"

    def reported(self, trial: str) -> Reported:
        """Returns the newest attempt's metrics, skipping any cut short before it reported."""
        for each in reversed(self.attempts(trial)):
            if isinstance(each, End):
                found = Reported(each.metrics, each.summary)
            else:
                metrics = self.progress.get(each.rental, {}).get(trial, {})
                found = Reported(metrics, self.summaries.get(each.rental, {}).get(trial))
            if found.latest or (isinstance(each, End) and each.reason not in _CUT_SHORT):
                return corrected(found, each, self.correction)
        return corrected(Reported({}, None), Claim(trial, 0, "", 0), self.correction)

    def value(self, trial: str, job: Job) -> float | None:
        """Returns the number that ranks a trial."""
        return self.reported(trial).score(job)

    def is_blind(self, job: Job) -> bool:
        """Whether the search needs a metric, and trials have succeeded, but none has one."""
        if not job.metric_name or not (job.is_open_ended or job.brackets):
            return False
        trials = self.attempted_trials()
        if any(job.metric_name in self.reported(each).latest for each in trials):
            return False
        return any(self.state(each) == "succeeded" for each in trials)

    def pending(self) -> list[TrialDefinition]:
        """The trials that an agent may claim."""
        return [trial for trial in self.trials[: self.first] if self.state(trial.id) == "pending"]

    def next_claim(self, trial: str, rental: str, now: float, code_version: int = 1) -> Claim:
        number = max(self._attempts[trial], default=0) + 1
        return Claim(trial, number, rental, now, code_version)

    def has_run(self, code_version: int) -> bool:
        """Whether any trial has been started with this version of the code."""
        every = (attempt for trial in self._attempts.values() for attempt in trial.values())
        return any(attempt.code_version == code_version for attempt in every)

    def rentals(self) -> list[Rental]:
        """The launches that made an instance, or may have, oldest first."""
        return [
            Rental(
                launch=self._with_packing(launch),
                started=self._started.get(name),
                ended=self._ended.get(name),
                agent=self._agents.get(name),
                heard_at=self.heard_at.get(name),
                extension=self.control.extensions.get(name),
                dismissed=name in self._dismissed,
                retired=self.is_retired(name),
                released=name in self.control.released,
                usage=self.usage.get(name),
                later_prices=self._prices[name],
                backstop_at=self._backstops.get(name),
            )
            for name, launch in sorted(self._launches.items(), key=lambda item: item[1].at)
            if name not in self._refused or name in self._started
        ]

    def last_refusal(self) -> tuple[Launch, str] | None:
        """The newest launch with EC2's code, if EC2 refused it."""
        last = max(self._launches.values(), key=lambda each: each.at, default=None)
        return (last, self._refused[last.rental]) if last and last.rental in self._refused else None

    def host_runs(self) -> list[HostRun]:
        return [self._host_run(each) for each in sorted(self._joined.values(), key=lambda j: j.at)]

    def _host_run(self, joined: Joined) -> HostRun:
        name = joined.rental
        agent = self._agents.get(name)
        ended = self._ended.get(name)
        phase, detail = (agent.phase, agent.detail) if agent else (None, "")
        heard_at = max(agent.at if agent else 0, self.heard_at.get(name, 0))
        last_at = max(joined.at, ended.at if ended else heard_at)
        joined = self._with_packing(joined)
        return HostRun(joined, phase, detail, last_at, bool(ended), self.is_retired(name))

    def _with_packing(self, machine: _M) -> _M:
        packed = self.packed.get(machine.rental)
        return replace(machine, slots=packed.slots) if packed else machine

    def is_retired(self, rental: str) -> bool:
        return rental in self.retired or rental in self.control.retired

    def last_sign_of(self, claim: Claim) -> float:
        return max(claim.started_at, self.heard_at.get(claim.rental, 0))

    def last_heard_of(self, claim: Claim) -> RunningTrial:
        heard = self.running.get(claim.rental, {}).get(claim.trial)
        return heard if heard and heard.attempt == claim.attempt else RunningTrial(claim.attempt)

    def expected_end_of(self, attempt: Claim | End) -> float | None:
        """When the attempt will end, or would have, going by the progress that it has shown."""
        return (attempt if isinstance(attempt, End) else self.last_heard_of(attempt)).ends_at

    def telemetry_of(self, attempt: Claim | End) -> Telemetry | None:
        return (attempt if isinstance(attempt, End) else self.last_heard_of(attempt)).telemetry

    def pace_of(self, attempt: Claim | End) -> Pace | None:
        return (attempt if isinstance(attempt, End) else self.last_heard_of(attempt)).pace

    def progress_of(self, trial: str) -> tuple[int, Pace | None]:
        """How many values of the metric the trial has reported, and its best known pace."""
        attempts = self.attempts(trial)
        heard = [each if isinstance(each, End) else self.last_heard_of(each) for each in attempts]
        reports = next((each.reports for each in reversed(heard) if each.reports), 0)
        paces = [each.pace for each in reversed(heard) if each.pace]
        return reports, min(paces, key=lambda each: each.step_s is None, default=None)

    def last_save_of(self, attempt: Claim | End) -> float | None:
        if isinstance(attempt, End):
            return attempt.saved_at
        at = self.saved_at.get(attempt.rental, {}).get(attempt.trial)
        return at if at and at > attempt.started_at else None

    def lost_attempts(self, silent_since: float = 0) -> list[End]:
        """Makes an end for each attempt whose machine is gone or silent since `silent_since`."""
        lost = []
        for claim in self.open_claims():
            ended = self._ended.get(claim.rental)
            last_sign = self.last_sign_of(claim)
            if ended or last_sign < silent_since:
                at = max(claim.started_at, ended.at) if ended else last_sign
                end = lost_end(claim, at)
                metrics = self.progress.get(claim.rental, {}).get(claim.trial, {})
                summary = self.summaries.get(claim.rental, {}).get(claim.trial)
                saved_at = self.last_save_of(claim)
                heard = self.last_heard_of(claim)
                end = replace(end, telemetry=heard.telemetry, ends_at=heard.ends_at)
                lost.append(replace(end, metrics=metrics, saved_at=saved_at, summary=summary))
        return lost


def lost_end(attempt: Claim | End, at: float) -> End:
    start = attempt.trial, attempt.attempt, attempt.rental, attempt.started_at
    return End(*start, at, "lost", code_version=attempt.code_version)
