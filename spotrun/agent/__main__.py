"""Runs the agent in the folder that holds its assignment.

The agent cannot power a machine off. Once it exits, the instance's watchdog does.
"""

import logging
import signal
import sys
import time
from pathlib import Path

import boto3

from spotrun.agent.assignment import Assignment
from spotrun.agent.worker import Worker
from spotrun.ledger.store import S3_CONFIG, Store

_CREDENTIALS_S = 60


def _session_with_credentials() -> boto3.Session:
    """botocore asks the metadata service once, for a second, and remembers a failure."""
    give_up_at = time.monotonic() + _CREDENTIALS_S
    while not (session := boto3.Session()).get_credentials():
        if time.monotonic() > give_up_at:
            sys.exit("The instance's role gives no credentials.")
        time.sleep(1)
    return session


def main() -> None:
    folder = Path.cwd()
    assignment = Assignment.read(folder)
    session = _session_with_credentials()
    if "--check" in sys.argv:
        return  # a failure from here on can reach the ledger
    logging.basicConfig(format="[spotrun] %(message)s")
    s3 = session.client("s3", region_name=assignment.bucket_region, config=S3_CONFIG)
    worker = Worker(folder, assignment, Store(s3, assignment.bucket))
    signal.signal(signal.SIGTERM, lambda *_: worker.shutdown.machine_going_down())
    worker.run()


if __name__ == "__main__":
    main()
