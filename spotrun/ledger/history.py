"""The fold: events, in any order and with repeats, become what happened in a sweep."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from spotrun.ledger import timing
from spotrun.ledger.records import (
    AgentPhase,
    Claim,
    End,
    Ended,
    Event,
    Launch,
    Metrics,
    Refused,
    Started,
    Stop,
    TrialDefinition,
)

TrialState = Literal["pending", "running", "succeeded", "failed"]


@dataclass(frozen=True)
class Rental:
    """One launch, and what became of its instance."""

    launch: Launch
    started: Started | None = None
    ended: Ended | None = None
    agent: AgentPhase | None = None
    heard_at: float | None = None

    @property
    def name(self) -> str:
        return self.launch.rental

    @property
    def launched_at(self) -> float:
        return self.started.at if self.started else self.launch.at

    @property
    def agent_left(self) -> bool:
        return self.agent is not None and self.agent.phase in ("done", "crashed")

    @property
    def latest_end(self) -> float:
        """When the watchdog will have ended the instance, if nothing more is heard of it."""
        if self.agent and self.agent_left:
            powered_off = self.agent.at
        else:
            powered_off = (self.heard_at or self.launched_at + timing.BOOT_S) + timing.SILENCE_S
        return min(powered_off, self.launch.stop_at) + timing.SHUTDOWN_S


class History:
    def __init__(self, trials: list[TrialDefinition], retries: int) -> None:
        self.trials = trials
        self.retries = retries
        self.stop: Stop | None = None
        self.heard_at: dict[str, float] = {}  # by journal writer
        self.progress: dict[str, dict[str, Metrics]] = {}  # by rental, then running trial
        self._attempts: defaultdict[str, dict[int, Claim | End]] = defaultdict(dict)
        self._launches: dict[str, Launch] = {}
        self._refused: set[str] = set()
        self._started: dict[str, Started] = {}
        self._ended: dict[str, Ended] = {}
        self._agents: dict[str, AgentPhase] = {}

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Claim():
                    self._attempts[event.trial].setdefault(event.attempt, event)
                case End():
                    self._attempts[event.trial][event.attempt] = event
                case Launch():
                    self._launches[event.rental] = event
                case Refused():
                    self._refused.add(event.rental)
                case Started():
                    self._started[event.rental] = event
                case Ended():
                    ends = [event, self._ended.get(event.rental, event)]
                    self._ended[event.rental] = min(ends, key=lambda e: (not e.observed, e.at))
                case AgentPhase():
                    phases = [event, self._agents.get(event.rental, event)]
                    self._agents[event.rental] = max(phases, key=lambda phase: phase.at)

    def attempt(self, trial: str, number: int) -> Claim | End | None:
        return self._attempts[trial].get(number)

    def attempts(self, trial: str) -> list[Claim | End]:
        """A trial's attempts in order: each one's end, or its claim while it has none."""
        return [attempt for _, attempt in sorted(self._attempts[trial].items())]

    def open_claims(self) -> list[Claim]:
        every = (attempt for trial in self._attempts.values() for attempt in trial.values())
        return [attempt for attempt in every if isinstance(attempt, Claim)]

    def state(self, trial: str) -> TrialState:
        attempts = self.attempts(trial)
        if attempts and isinstance(attempts[-1], Claim):
            return "running"
        reasons = [attempt.reason for attempt in attempts if isinstance(attempt, End)]
        if "succeeded" in reasons:
            return "succeeded"
        failures = reasons.count("failed") + reasons.count("timeout")
        return "failed" if failures > self.retries else "pending"

    def pending(self) -> list[TrialDefinition]:
        return [trial for trial in self.trials if self.state(trial.id) == "pending"]

    def rentals(self) -> list[Rental]:
        """The launches that made an instance, or may have, oldest first."""
        return [
            Rental(
                launch,
                self._started.get(name),
                self._ended.get(name),
                self._agents.get(name),
                self.heard_at.get(name),
            )
            for name, launch in sorted(self._launches.items(), key=lambda item: item[1].at)
            if name not in self._refused or name in self._started
        ]

    def lost_attempts(self) -> list[End]:
        """Ends for the attempts whose instance is gone."""
        return [
            End(
                claim.trial,
                claim.attempt,
                claim.rental,
                claim.started_at,
                max(claim.started_at, ended.at),
                "lost",
                metrics=self.progress.get(claim.rental, {}).get(claim.trial, {}),
            )
            for claim in self.open_claims()
            if (ended := self._ended.get(claim.rental))
        ]
