"""What the scheduler tells an agent, and where an instance keeps it."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from spotrun.ledger.parsing import load
from spotrun.ledger.records import Job
from spotrun.timings import timings

# Relative to the agent's folder.
ASSIGNMENT_FILE = "assignment.json"
CODE_FOLDER = "work/code"
DATA_FOLDER = "data"
SECRETS_FILE = "secrets.json"
LOG_FILE = "agent.log"
READY_FILE = "ready"
ATTEMPTS_FOLDER = "attempts"
SHELL_FILE = "shell.sh"  # for `spotrun ssh`; each attempt's folder has one too
# For the watchdog.
ALIVE_FILE = "alive"
RECLAIMED_FILE = "reclaimed"
STOP_AT_FILE = "stop-at"
# On the user's own machines, where a sweep's agents share a folder two levels up.
CREDENTIALS_FILE = "../../credentials.json"
SPOOL_FOLDER = "../../shelf"


def attempt_name(trial: str, attempt: int) -> str:
    return f"trial-{trial}-{attempt}"


@dataclass(frozen=True)
class Ownership:
    """What an agent on the user's own machine is told of it."""

    place: str
    gpu: str
    usd_h: float | None
    borrows_credentials: bool
    is_local: bool = False  # `Assignment.bucket` is then the path of a folder


@dataclass(frozen=True)
class Assignment:
    bucket: str
    bucket_region: str
    sweep: str
    rental: str
    job: Job
    slots: list[list[int]]  # the GPUs of each trial that can run at once
    lane: int  # this agent prefers the trials whose position is `lane` modulo `lanes`
    lanes: int
    stop_at: float
    replaces: str | None = None  # the rental to release, once this one is ready
    usd_h: float = math.inf  # what its time costs the budget
    transfer_usd_gb: float = 0
    owned: Ownership | None = None
    devices: list[str] | None = None  # what CUDA calls each GPU, if not by its number
    upload_bytes: int = 0  # what the spec expects a trial to send
    time_scale: float = field(default_factory=lambda: timings.scale)  # the scheduler's

    @property
    def is_local(self) -> bool:
        return bool(self.owned and self.owned.is_local)

    @property
    def gpus(self) -> int:
        return len({gpu for slot in self.slots for gpu in slot})

    @property
    def gpu_names(self) -> list[str]:
        """As in CUDA_VISIBLE_DEVICES."""
        numbers = sorted({gpu for slot in self.slots for gpu in slot})
        return [self.devices[each] if self.devices else str(each) for each in numbers]

    @classmethod
    def read(cls, folder: Path) -> "Assignment":
        return load(cls, (folder / ASSIGNMENT_FILE).read_bytes())
