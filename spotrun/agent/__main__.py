"""Runs the agent in the folder that holds its assignment.

The agent cannot power a machine off. Once it exits, the instance's watchdog does.
"""

import logging
import signal
import sys
import time
from pathlib import Path

import boto3

from spotrun.agent.assignment import READY_FILE, Assignment
from spotrun.agent.patience import patiently
from spotrun.agent.worker import Worker
from spotrun.ledger import timing
from spotrun.ledger.store import AWS_ERRORS, S3_CONFIG, Store
from spotrun.ledger.sweep import Ledger


def _session_with_credentials() -> boto3.Session:
    """botocore asks the metadata service once, for a second, and remembers a failure."""
    give_up_at = time.monotonic() + timing.REPORT_IN_S
    while not (session := boto3.Session()).get_credentials():
        if time.monotonic() > give_up_at:
            sys.exit("The instance's role gives no credentials")
        time.sleep(1)
    return session


def main() -> None:
    folder = Path.cwd()
    assignment = Assignment.read(folder)
    logging.basicConfig(format="[spotrun] %(message)s")
    s3 = _session_with_credentials().client("s3", assignment.bucket_region, config=S3_CONFIG)
    bucket = Store(s3, assignment.bucket)
    try:
        ledger = patiently(lambda: Ledger(bucket, assignment.sweep), timing.REPORT_IN_S)
        worker = Worker(folder, assignment, ledger)
        signal.signal(signal.SIGTERM, lambda *_: worker.shutdown.machine_going_down())
        patiently(worker.report_in, timing.REPORT_IN_S)
    except AWS_ERRORS as error:
        sys.exit(
            f"It cannot use s3://{assignment.bucket} ({error}). Check the subnet's route to S3, "
            "and that the instance profile has what `spotrun policy instance` prints"
        )
    (folder / READY_FILE).touch()
    worker.run()


if __name__ == "__main__":
    main()
