"""What all of a machine's attempts share."""

from collections.abc import Callable
from dataclasses import dataclass

from spotrun.agent.disk import Disk
from spotrun.agent.early_stopping import EarlyStopper
from spotrun.agent.runtimes.base import Runtime
from spotrun.agent.shutdown import Shutdown
from spotrun.agent.uploads import Uploader
from spotrun.ledger.records import Job


@dataclass(frozen=True)
class AttemptContext:
    uploader: Uploader
    disk: Disk
    job: Job
    slots: int
    shutdown: Shutdown
    runtime: Runtime
    check_health: Callable[[], None]
    judge: EarlyStopper
    secrets: list[str]
    may_share_disk_with_ledger: bool = False
