"""The records of the ledger. Times are seconds since the epoch.

Stored sweeps must open in every later release: give a new field a default, and never rename
or reuse one.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from spotrun.ledger import keys
from spotrun.ledger.parsing import parse
from spotrun.ledger.telemetry import Telemetry
from spotrun.ledger.usage import Usage

FORMAT = 4  # the newest that this release reads
FORMAT_WITHOUT_PAUSING = 3  # other sweeps keep to it, so that older releases can read them
FIRST_FORMAT_WITH_ARCHIVES = 3

Metrics = dict[str, Any]
EndReason = Literal[
    "succeeded",
    "stopped",
    "paused",
    "failed",
    "timeout",
    "stalled",
    "interrupted",
    "lost",
    "unresumable",
]
TrialState = Literal["pending", "running", "paused", "succeeded", "stopped", "failed"]
Phase = Literal[
    "setup", "working", "idle", "waiting", "kept", "reclaimed", "done", "crashed", "scheduling"
]

GOOD_ENDS = ("succeeded", "stopped")  # a trial's state then has the same name
OWN_FAILURES = ("failed", "timeout", "stalled")  # the ends that use a trial's retries
# EC2's reasons for an instance's end.
RECLAIMED = "Server.SpotInstanceTermination"
TERMINATED = "Client.UserInitiatedShutdown"
NEVER_RAN = "Server.InsufficientInstanceCapacity"


@dataclass(frozen=True)
class OutputRule:
    """One of the spec's `outputs`, in a form that needs no library."""

    pattern: str | None  # as the user wrote it; None for the defaults
    regex: str | None  # to search for in a path
    keeps: bool = True


@dataclass(frozen=True)
class Needs:
    """What the spec says that one trial needs."""

    cpus: float | None = None
    memory_gb: float | None = None
    gpu_memory_gb: float | None = None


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
    stall_s: float | None = None
    keep_failed_s: float | None = None
    data: dict[str, str | None] = field(default_factory=dict)  # each data set's path in the code
    metric_target: float | None = None
    repeat: list[str] = field(default_factory=list)  # the parameters that tell replicates apart
    is_open_ended: bool = False  # a scheduler adds trials
    # These three set up early stopping.
    brackets: list[int] = field(default_factory=list)
    eta: float = 3
    strict: bool = False
    metric_summary: Literal["last", "best"] = "last"
    metric_source: str = "auto"
    checkpoint_paths: list[str] = field(default_factory=list)  # in the working folder
    resume_args: str | None = None
    output_rules: list[OutputRule] = field(default_factory=list)
    container: str | None = None  # the name of a Docker image
    notify: str | None = None  # the name of the secret that is a webhook's URL
    code_version: int = 1
    continues_parent: bool = False  # a trial starts from its parent's checkpoint
    max_iter: int | None = None  # how many values of the metric a whole trial reports
    auto_packing: Needs | None = None  # only with `trial.gpus: auto`
    pauses: bool = False  # trials that fall behind at a bracket are paused, and not stopped


@dataclass(frozen=True)
class Code:
    """One version of a sweep's code, and where it came from."""

    at: float
    key: str  # of its archive
    size: int
    git_commit: str | None
    git_dirty: bool
    spec_file: str | None = None  # its absolute path, on the machine that shipped the code
    overrides: list[str] = field(default_factory=list)  # the `--set` that it was read with


@dataclass(frozen=True)
class Manifest:
    """What `submit` stored about a sweep. It never changes; a `Revision` overrides it."""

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
    format: int = FORMAT_WITHOUT_PAUSING
    default_region: str | None = None  # the submitter's, for a spec that names none
    first: int | None = None  # run only this many trials, until a revision
    deadline_at: float | None = None
    code_bytes: int = 0  # as stored
    data_bytes: int = 0
    is_local: bool = False  # it runs with --local
    # A local sweep's data is used where it is. These are its paths, by their names in the data.
    data_links: dict[str, str] = field(default_factory=dict)
    spec_file: str | None = None  # these two are as in `Code`
    overrides: list[str] = field(default_factory=list)
    parents_bytes: int = 0  # of the files that `from` copied

    @property
    def code(self) -> Code:
        """The first version."""
        git = self.git_commit, self.git_dirty
        return Code(
            self.created_at, keys.CODE, self.code_bytes, *git, self.spec_file, self.overrides
        )


@dataclass(frozen=True)
class TrialDefinition:
    id: str
    params: dict[str, Any]
    parent: str | None = None  # the id of a trial in the sweep that the spec's `from` names


@dataclass(frozen=True)
class Learned:
    """A combination of a sweep that `learn_from` names, with its value of the metric."""

    sweep: str
    params: dict[str, Any]
    value: float


@dataclass(frozen=True)
class Stop:
    """Tells every agent and scheduler to stop its work."""

    at: float
    state: Literal["paused", "cancelled", "failed"]
    reason: str


@dataclass(frozen=True)
class Revision:
    """What a `resume` changed."""

    at: float
    job: Job
    spec: dict[str, Any]
    budget_usd: float
    trials: list[TrialDefinition] = field(default_factory=list)  # those that it added
    # By trial, the attempt up to which failures no longer count against its retries.
    forgiven: dict[str, int] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)  # rentals that may claim no more
    deadline_at: float | None = None
    code: Code | None = None  # if it shipped a new version


@dataclass(frozen=True)
class Extension:
    """A rental's changed share of the budget, and the stop time that it buys."""

    reserved_usd: float
    stop_at: float


@dataclass(frozen=True)
class EndPhase:
    """What is left of a pausing sweep's budget or time goes to finishing these trials."""

    cause: str  # "budget" or "deadline"
    finalists: list[str]


@dataclass(frozen=True)
class Control:
    """The one record that changes, always by compare-and-swap. Every agent polls it."""

    scheduler: str | None = None  # who holds the lease
    knock: str | None = None  # who asks whether the holder is still there
    stop: Stop | None = None
    revisions: list[str] = field(default_factory=list)
    extensions: dict[str, Extension] = field(default_factory=dict)  # by rental
    released: list[str] = field(default_factory=list)  # rentals that must hand their trials back
    retired: list[str] = field(default_factory=list)  # rentals that may claim no more
    batches: int = 1  # how many batches of trials are queued
    search_is_over: bool = False  # no more trials will be added, until a revision
    target_reached: bool = False  # if so, no trial gets a first attempt
    correction: str | None = None  # the name of the one in force
    cancelled: list[str] = field(default_factory=list)  # the trials that `cancel --trial` stopped
    end_phase: EndPhase | None = None  # until a revision


@dataclass(frozen=True)
class Claim:
    """Says which machine runs an attempt. `rental` is the name of that machine's agent."""

    trial: str
    attempt: int
    rental: str
    started_at: float
    code_version: int = 1


@dataclass(frozen=True)
class MetricSummary:
    """What is known of a trial's ranking metric, besides its last value."""

    name: str
    pattern: str | None
    source: str  # as in `metric.source`
    origin: str  # the log line or the file that had the first value
    lowest: float | None
    highest: float | None
    skipped: int = 0  # values from before a checkpoint, which this attempt's own rows lack

    def best(self, goal: str) -> float | None:
        return self.highest if goal == "maximize" else self.lowest


@dataclass(frozen=True)
class Pace:
    """How fast an attempt reported the metric."""

    first_s: float  # from its claim to its first value
    step_s: float | None = None  # the mean time from one value to the next


@dataclass(frozen=True)
class End:
    """How an attempt ended."""

    trial: str
    attempt: int
    rental: str
    started_at: float
    ended_at: float
    reason: EndReason
    exit_status: int | None = None
    metrics: Metrics = field(default_factory=dict)
    bad_checkpoint: str | None = None  # the one that an `unresumable` attempt started from
    saved_at: float | None = None  # its work until then is in a checkpoint
    stored_bytes: int = 0  # of its log, metrics and outputs
    checkpoint_bytes: int = 0  # of all the trial's checkpoints that it left
    reports: int = 0  # how many values the metric had
    warnings: list[str] = field(default_factory=list)  # for example, about files not kept
    disk_was_full: bool = False
    summary: MetricSummary | None = None
    names_seen: list[str] = field(default_factory=list)  # if it did not report the ranking metric
    error: str | None = None  # the line that says why it failed
    uncollected: list[str] = field(default_factory=list)  # the largest files that were not kept
    doubt: str | None = None  # why something that looked like the metric gave no value
    code_version: int = 1
    telemetry: Telemetry | None = None
    ends_at: float | None = None  # as in `RunningTrial`, if it was cut short
    needs_own_gpu: bool = False  # it ran out of memory or time on a GPU that it shared
    # These three are for `type: pause`.
    pace: Pace | None = None
    cannot_resume: bool = False  # it showed that the script does not go on from a checkpoint
    saves_on_signal: bool = False  # it saved no checkpoint until it got SIGTERM


@dataclass(frozen=True)
class Rung:
    """The value that early stopping compares when a trial reaches a bracket."""

    trial: str
    bracket: int
    value: float | None


@dataclass(frozen=True)
class Reread:
    """A trial's values under a corrected metric, up to and including one of its attempts."""

    attempt: int
    metrics: Metrics  # the metric's last value, or nothing
    summary: MetricSummary | None
    doubt: str | None = None
    is_resumable: bool = False  # whether a later attempt can go on from a checkpoint


@dataclass(frozen=True)
class Correction:
    """What `results --set` changed of the metric. It replaces any earlier one."""

    metric: dict[str, Any]  # as in the spec
    job: Job  # only its `metric_` fields count
    trials: dict[str, Reread]
    rungs: list[Rung]

    def applied_to(self, job: Job) -> Job:
        changed = {key: value for key, value in vars(self.job).items() if key.startswith("metric_")}
        return replace(job, **changed)


@dataclass(frozen=True)
class Launch:
    """Recorded before EC2 is asked. `rental` names the instance, and is the client token."""

    rental: str
    at: float
    instance_type: str
    region: str
    zone: str
    zone_id: str  # only recorded, as is the image; zone names differ between accounts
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
    client_key: str = ""  # the public key that may log in
    vcpus: int = 0
    gpu: str = ""
    replaces: str | None = None  # the on-demand rental that it releases once it is ready
    transfer_usd_gb: float = 0  # to and from the bucket

    @property
    def is_scheduler(self) -> bool:
        return not self.slots


@dataclass(frozen=True)
class Joined:
    """An agent has started on one of the user's own machines, which have no `Launch`."""

    rental: str
    at: float
    place: str  # the host, or the cluster's login node
    job: str  # the Slurm job's id, or empty
    gpu: str
    gpus: int
    slots: int
    usd_h: float | None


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
class Backstop:
    """AWS has a schedule to terminate the instance at this time."""

    rental: str
    at: float


@dataclass(frozen=True)
class Dismissed:
    """A scheduler has decided to terminate the instance. It is billed until EC2 has done so."""

    rental: str
    reason: str


@dataclass(frozen=True)
class Ended:
    """The instance is no longer billed. `at` is an upper bound unless `observed`."""

    rental: str
    at: float
    reason: str
    observed: bool


@dataclass(frozen=True)
class Priced:
    """The spot price at the start of one of an instance's hours. Hour 0 has the launch's."""

    rental: str
    hour: int
    usd_h: float


AWAITS_IMAGE = "it does not have the container's image yet"


@dataclass(frozen=True)
class AgentPhase:
    rental: str
    at: float
    phase: Phase
    detail: str = ""  # why it crashed, or AWAITS_IMAGE


@dataclass(frozen=True)
class Packed:
    """An agent with `trial.gpus: auto` has changed its number of slots, or learnt more of it."""

    rental: str
    at: float
    gpus: int
    slots: int
    speedups: list[float]  # a GPU's measured throughput with one trial, with two, and so on
    limit: str | None  # what keeps it from trying more


@dataclass(frozen=True)
class Checkpoint:
    files: dict[str, str]  # keys, by name
    links: dict[str, str] = field(default_factory=dict)  # the names that links lead to
    printed: Metrics = field(default_factory=dict)  # the last values from the ranking source
    # For early stopping: how many values the metric has had, and the one to compare.
    reports: int = 0
    standing: float | None = None
    members: dict[str, str] = field(default_factory=dict)  # packed files' names in their archives
    summary: MetricSummary | None = None  # without one, the source was the log


@dataclass(frozen=True)
class Piece:
    """An object that holds part of a data set."""

    dataset: str
    key: str  # relative to the bucket, because sweeps share pieces
    size: int
    file: str | None = None  # None for a tar archive of small files
    offset: int | None = None  # None for the whole file


@dataclass(frozen=True)
class RunningTrial:
    """How an attempt was doing at its agent's last heartbeat."""

    attempt: int
    reports: int = 0  # how many values the metric has had
    trend: list[float | None] = field(default_factory=list)  # a few of them, evenly spaced
    ends_at: float | None = None  # when it will end at its pace so far, if it shows its progress
    telemetry: Telemetry | None = None
    pace: Pace | None = None


@dataclass(frozen=True)
class Segment:
    """One object of a journal."""

    events: list[dict[str, Any]]
    progress: dict[str, Metrics]  # of the writer's running trials
    saved_at: dict[str, float] = field(default_factory=dict)  # their last checkpoints
    usage: Usage | None = None
    summaries: dict[str, MetricSummary] = field(default_factory=dict)  # of the running trials
    running: dict[str, RunningTrial] = field(default_factory=dict)


Event = (
    Claim
    | End
    | Rung
    | Launch
    | Joined
    | Refused
    | Started
    | Backstop
    | Dismissed
    | Ended
    | Priced
    | AgentPhase
    | Packed
)
_EVENT_KINDS: dict[str, type[Event]] = {
    "claim": Claim,
    "end": End,
    "rung": Rung,
    "launch": Launch,
    "joined": Joined,
    "refused": Refused,
    "started": Started,
    "backstop": Backstop,
    "dismissed": Dismissed,
    "ended": Ended,
    "priced": Priced,
    "agent": AgentPhase,
    "packed": Packed,
}
_KIND_OF_EVENT = {event: kind for kind, event in _EVENT_KINDS.items()}


def dump(data: object) -> bytes:
    return json.dumps(data, default=asdict, separators=(",", ":")).encode()


def tag_event(event: Event) -> dict[str, Any]:
    return {"kind": _KIND_OF_EVENT[type(event)], **asdict(event)}


def parse_event(data: dict[str, Any]) -> Event | None:
    kind: Any = _EVENT_KINDS.get(parse(str, data.get("kind")))
    return parse(kind, data) if kind else None
