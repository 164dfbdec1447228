"""The records of the ledger. Times are seconds since the epoch.

Stored sweeps must open in every later release: give a new field a default, and never rename
or reuse one.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

FORMAT = 1

Metrics = dict[str, Any]
EndReason = Literal["succeeded", "failed", "timeout", "interrupted", "lost"]
Phase = Literal["setup", "working", "done", "crashed"]


@dataclass(frozen=True)
class Job:
    """What an agent needs to know of the spec."""

    command: str | list[str]
    setup: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    metric_name: str | None = None
    metric_goal: Literal["minimize", "maximize"] = "minimize"
    metric_pattern: str | None = None
    timeout_s: float | None = None
    retries: int = 0
    grace_s: float = 30
    checkpoint_every_s: float = 60


@dataclass(frozen=True)
class Manifest:
    id: str
    name: str
    created_at: float
    job: Job
    spec: dict[str, Any]
    budget_usd: float
    simulated: bool
    git_commit: str | None
    git_dirty: bool
    spotrun_version: str
    format: int = FORMAT


@dataclass(frozen=True)
class TrialDefinition:
    id: str
    params: dict[str, Any]


@dataclass(frozen=True)
class Stop:
    """Tells every agent and scheduler to wind down."""

    at: float
    state: Literal["paused", "cancelled", "failed"]
    reason: str


@dataclass(frozen=True)
class Claim:
    trial: str
    attempt: int
    rental: str
    started_at: float


@dataclass(frozen=True)
class End:
    trial: str
    attempt: int
    rental: str
    started_at: float
    ended_at: float
    reason: EndReason
    exit_status: int | None = None
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """Written before EC2 is asked. `rental` names the instance, and is the client token."""

    rental: str
    at: float
    instance_type: str
    region: str
    zone: str
    zone_id: str
    market: str
    image_id: str
    slots: int
    lane: int
    price_usd_h: float
    bid_usd_h: float
    on_demand_usd_h: float
    disk_gb: int
    extras_usd_h: float
    reserved_usd: float
    stop_at: float
    host_key: str


@dataclass(frozen=True)
class Refused:
    """The launch made no instance."""

    rental: str
    code: str


@dataclass(frozen=True)
class Started:
    rental: str
    instance_id: str
    at: float


@dataclass(frozen=True)
class Ended:
    """The instance is no longer billed. `at` is an upper bound unless `observed`."""

    rental: str
    at: float
    reason: str
    observed: bool


@dataclass(frozen=True)
class AgentPhase:
    rental: str
    at: float
    phase: Phase


@dataclass(frozen=True)
class Checkpoint:
    """Maps each saved file's name to its key."""

    files: dict[str, str]


Event = Claim | End | Launch | Refused | Started | Ended | AgentPhase
Record = Event | Job | Manifest | TrialDefinition | Stop | Checkpoint
_R = TypeVar("_R", bound=Record)

_EVENT_KINDS: dict[str, type[Event]] = {
    "claim": Claim,
    "end": End,
    "launch": Launch,
    "refused": Refused,
    "started": Started,
    "ended": Ended,
    "agent": AgentPhase,
}
_KIND_OF_EVENT = {event: kind for kind, event in _EVENT_KINDS.items()}


def dump(data: object) -> bytes:
    return json.dumps(data, default=asdict, separators=(",", ":")).encode()


def parse(kind: type[_R], data: dict[str, Any]) -> _R:
    """Builds a record, passing over fields that a later release added."""
    known = {each.name: data[each.name] for each in fields(kind) if each.name in data}
    if kind is Manifest:
        known["job"] = parse(Job, known["job"])
    return kind(**known)


def tag_event(event: Event) -> dict[str, Any]:
    return {"kind": _KIND_OF_EVENT[type(event)], **asdict(event)}


def parse_event(data: dict[str, Any]) -> Event | None:
    kind = _EVENT_KINDS.get(data["kind"])
    return parse(kind, data) if kind else None
