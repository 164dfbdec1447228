"""What the history knows of one machine: a rented instance, or an agent's time on a host."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from spotrun.ledger.records import (
    RECLAIMED,
    AgentPhase,
    Ended,
    Extension,
    Joined,
    Launch,
    Phase,
    Started,
)
from spotrun.ledger.usage import Usage
from spotrun.timings import timings


@dataclass(frozen=True)
class Rental:
    """One launch, and what became of its instance."""

    launch: Launch
    started: Started | None = None
    ended: Ended | None = None
    agent: AgentPhase | None = None
    heard_at: float | None = None
    extension: Extension | None = None
    dismissed: bool = False
    retired: bool = False
    released: bool = False
    usage: Usage | None = None
    later_prices: Mapping[int, float] = field(default_factory=dict)  # by hour
    backstop_at: float | None = None

    @property
    def name(self) -> str:
        return self.launch.rental

    @property
    def launched_at(self) -> float:
        return self.started.at if self.started else self.launch.at

    @property
    def stop_at(self) -> float:
        return (self.extension or self.launch).stop_at

    @property
    def reserved_usd(self) -> float:
        return (self.extension or self.launch).reserved_usd

    @property
    def phase(self) -> Phase | None:
        return self.agent.phase if self.agent else None

    @property
    def agent_left(self) -> bool:
        return self.phase in ("done", "crashed")

    @property
    def is_reclaimed(self) -> bool:
        return self.phase == "reclaimed" or bool(self.ended and self.ended.reason == RECLAIMED)

    @property
    def is_leaving(self) -> bool:
        return self.agent_left or self.dismissed or self.released or self.phase == "reclaimed"

    def is_heard(self, now: float) -> bool:
        return self.heard_at is not None and now - self.heard_at < timings.stale_s

    @property
    def latest_end(self) -> float:
        """When the watchdog will have ended the instance, if nothing more is heard of it."""
        if self.agent and self.agent_left:
            powered_off = self.agent.at
        else:
            powered_off = (self.heard_at or self.launched_at + timings.boot_s) + timings.silence_s
        return min(powered_off, self.stop_at) + timings.shutdown_s


@dataclass(frozen=True)
class HostRun:
    """One agent's time on a machine of the user's own."""

    joined: Joined
    phase: Phase | None
    detail: str
    heard_at: float
    has_left: bool
    retired: bool

    @property
    def name(self) -> str:
        return self.joined.rental

    def is_live(self, now: float) -> bool:
        return not self.has_left and now - self.heard_at < timings.stale_s
