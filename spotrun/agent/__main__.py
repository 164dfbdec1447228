"""Runs the agent in the folder that holds its assignment.

The agent cannot power a machine off. Once it exits, the instance's watchdog does.
"""

import logging
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import boto3

from spotrun.agent import own_machine
from spotrun.agent.assignment import CREDENTIALS_FILE, READY_FILE, Assignment
from spotrun.agent.health import Broken
from spotrun.agent.retry import with_retries
from spotrun.agent.worker import Worker
from spotrun.errors import CloudError
from spotrun.ledger.folder import FolderError, FolderStore
from spotrun.ledger.s3 import AWS_ERRORS, S3_CONFIG, S3Store
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.timings import timings


def _session_with_credentials() -> boto3.Session:
    """botocore asks the metadata service once, for a second, and remembers a failure."""
    give_up_at = time.monotonic() + timings.report_in_s
    while not (session := boto3.Session()).get_credentials():
        if time.monotonic() > give_up_at:
            sys.exit("It has no AWS credentials")
        time.sleep(1)
    return session


def main() -> None:
    logging.basicConfig(format="[spotrun] %(message)s")
    folder = Path.cwd()
    assignment = Assignment.read(folder)
    timings.set_scale(assignment.time_scale)
    with ExitStack() as locks:
        try:
            if assignment.owned:
                assignment = own_machine.personalised(assignment)
                for lock in own_machine.reserve_gpus(assignment, folder.parents[2]):
                    locks.enter_context(lock)
            worker = _report_in(folder, assignment)
        except (Broken, CloudError, FolderError, own_machine.Expired) as error:
            sys.exit(str(error))
        except AWS_ERRORS as error:
            route = "its route to S3" if assignment.owned else "the subnet's route to S3"
            who = "its credentials have" if assignment.owned else "the instance profile has"
            sys.exit(
                f"It cannot use s3://{assignment.bucket} ({error}). Check {route}, and that {who} "
                "what `spotrun policy instance` prints"
            )
        (folder / READY_FILE).touch()
        worker.run()
        if worker.shutdown.is_time_limit and not worker.has_progressed:
            (folder / READY_FILE).unlink()  # so that it is told of, and not requeued for ever
            sys.exit("No trial finished or saved within the time limit. Raise `fleet.slurm.time`")


def _open_bucket(assignment: Assignment, aws: boto3.Session | None) -> Store:
    if not aws:
        return FolderStore(assignment.bucket)
    s3 = aws.client("s3", assignment.bucket_region, config=S3_CONFIG)
    return S3Store(s3, assignment.bucket)


def _report_in(folder: Path, assignment: Assignment) -> Worker:
    borrows = assignment.owned and assignment.owned.borrows_credentials
    borrowed = own_machine.FileCredentials(folder / CREDENTIALS_FILE) if borrows else None
    aws = None
    if not assignment.is_local:
        aws = borrowed.session() if borrowed else _session_with_credentials()
    bucket = _open_bucket(assignment, aws)
    ledger = with_retries(lambda: Ledger(bucket, assignment.sweep), timings.report_in_s)
    ledger.require_whole()
    may_claim = borrowed.are_fresh if borrowed else lambda: True
    worker = Worker(folder, assignment, ledger, may_claim, aws)
    signal.signal(signal.SIGTERM, lambda *_: worker.shutdown.machine_going_down())
    if assignment.owned:
        own_machine.heed_slurm(worker.shutdown, assignment.job.grace_s)
    with_retries(worker.report_in, timings.report_in_s)
    return worker


if __name__ == "__main__":
    main()
