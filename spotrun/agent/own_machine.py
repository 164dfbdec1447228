"""What differs for an agent on a host or a cluster of the user's own."""

import fcntl
import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

import boto3
import botocore.session
from botocore.credentials import Credentials, ReadOnlyCredentials

from spotrun.agent.assignment import Assignment
from spotrun.agent.health import Broken
from spotrun.agent.shared_gpus import SharedGpus, lock_file
from spotrun.agent.shutdown import Shutdown
from spotrun.ledger.history import History
from spotrun.ledger.records import Ended, Event, Joined
from spotrun.timings import timings

_CLOCK_ERROR_S = 5
_KILL_WAIT_S = 30  # Slurm's default, from SIGTERM to SIGKILL


class Expired(OSError):
    """Not one of AWS's errors, which would be tried again."""


class FileCredentials(Credentials):
    """Short-lived credentials in a file that a scheduler renews. Also a session's provider."""

    def __init__(self, file: Path) -> None:
        super().__init__("", "", method="spotrun")
        self._file = file

    def session(self) -> boto3.Session:
        core = botocore.session.Session()
        core.register_component("credential_provider", self)
        return boto3.Session(botocore_session=core)

    def load_credentials(self) -> "FileCredentials":
        return self

    def are_fresh(self) -> bool:
        """Whether there is time to start another trial."""
        return bool(
            json.loads(self._file.read_bytes())["expires_at"] > time.time() + timings.silence_s
        )

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        lent = json.loads(self._file.read_bytes())
        if lent["expires_at"] < time.time() + _CLOCK_ERROR_S:
            raise Expired("its credentials have expired; `spotrun resume` renews them")
        return ReadOnlyCredentials(lent["key"], lent["secret"], lent["token"])


def personalised(assignment: Assignment) -> Assignment:
    """A job array shares one assignment, and Slurm says which GPUs each job has."""
    assignment = replace(assignment, rental=os.environ["SPOTRUN_AGENT"])
    if not (task := os.environ.get("SLURM_ARRAY_TASK_ID")):
        return assignment
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if len(list(filter(None, given))) < assignment.gpus:
        raise Broken("Slurm gave the job too few GPUs. Check `fleet.slurm`")
    return replace(assignment, lane=(assignment.lane + int(task)) % assignment.lanes, devices=given)


def heed_slurm(shutdown: Shutdown, grace_s: float) -> None:
    def near_time_limit(*_: object) -> None:
        shutdown.is_time_limit = True
        shutdown.reclaim(time.time() + grace_s + timings.save_s)  # as sbatch was asked

    def preempted(*_: object) -> None:
        shutdown.machine_going_down()
        shutdown.reclaim(time.time() + _KILL_WAIT_S)

    if "SLURM_ARRAY_TASK_ID" in os.environ:
        signal.signal(signal.SIGUSR1, near_time_limit)
        signal.signal(signal.SIGTERM, preempted)


def introduction(assignment: Assignment, history: History) -> list[Event]:
    """With the ends of the agents that were here before, so that their trials are free at once."""
    assert assignment.owned
    owned, now, env = assignment.owned, time.time(), os.environ
    job = f"{env['SLURM_ARRAY_JOB_ID']}_{task}" if (task := env.get("SLURM_ARRAY_TASK_ID")) else ""
    size = assignment.gpus, len(assignment.slots)
    return [
        Joined(assignment.rental, now, owned.place, job, owned.gpu, *size, owned.usd_h),
        *(
            Ended(each.name, each.heard_at, "replaced", False)
            for each in history.host_runs()
            if (each.joined.place, each.joined.job) == (owned.place, job) and not each.has_left
        ),
    ]


def shared_gpus(assignment: Assignment, folder: Path) -> SharedGpus:
    """A local sweep has nowhere else to go, so it takes turns. Slurm does that for its jobs."""
    takes_turns = assignment.is_local and "SLURM_ARRAY_TASK_ID" not in os.environ
    return SharedGpus(folder.parents[2] if takes_turns else None)


def reserve_gpus(assignment: Assignment, folder: Path) -> list[IO[str]]:
    """Keeps another sweep off a host's GPUs for as long as the files are open."""
    if "SLURM_ARRAY_TASK_ID" in os.environ or assignment.is_local:
        return []
    locks: list[IO[str]] = []
    for gpu in sorted({gpu for slot in assignment.slots for gpu in slot}):
        locks.append(lock_file(folder, gpu).open("w"))
        try:
            fcntl.flock(locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Broken(f"another sweep is using its GPU {gpu}") from None
    return locks
