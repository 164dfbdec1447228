"""What `--local` has in place of AWS: a folder for the ledger, and processes on this machine."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from spotrun.backends.ssh.local import LocalTarget, local_settings
from spotrun.backends.ssh.target import Target
from spotrun.errors import SpotrunError
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Leftover
from spotrun.planning.stored import local_bucket
from spotrun.spec.model import Spec

SCHEDULER_LOG = "scheduler.log"  # beside the sweep's records
_ABANDONED_S = 3600


def local_target(spec: Spec) -> Target:
    return LocalTarget(local_settings(spec), spec)


def schedule_in_background(ledger: Ledger) -> None:
    """Start a process that goes on as the sweep's scheduler, and wait until it is in charge."""
    log = Path(ledger.store.url(SCHEDULER_LOG))
    argv = [sys.executable, "-P", "-m", "spotrun.sweeps.local_main", ledger.manifest.id]
    with log.open("ab") as output:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    while not ledger.read_control().scheduler and process.poll() is None:
        time.sleep(0.1)
    if process.returncode:
        raise SpotrunError(
            f"{ledger.manifest.id} cannot go on in the background; {log} says why. "
            "`spotrun resume --local` continues it here."
        )


def remove_abandoned_writes(confirm: Callable[[list[Leftover]], bool]) -> list[Leftover]:
    reason = "a process was killed while it wrote this"
    found = [
        Leftover(kind="file", id=str(each), region="local", sweep=None, reason=reason)
        for each in local_bucket().abandoned_writes(_ABANDONED_S)
    ]
    if not found or not confirm(found):
        return found
    for each in found:
        shutil.rmtree(each.id, ignore_errors=True)
    return [replace(each, removed=not Path(each.id).exists()) for each in found]
