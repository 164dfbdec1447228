"""Runs the agent in the folder that holds its assignment.

The agent cannot power a machine off. Once it exits, the instance's watchdog does.
"""

import logging
import signal
import sys
from pathlib import Path

import boto3

from spotrun.agent.assignment import Assignment
from spotrun.agent.worker import Worker
from spotrun.ledger.store import S3_CONFIG, Store


def main() -> None:
    folder = Path.cwd()
    assignment = Assignment.read(folder)
    if "--check" in sys.argv:
        return  # everything imported, so a failure from here on can reach the ledger
    logging.basicConfig(format="[spotrun] %(message)s")
    s3 = boto3.client("s3", region_name=assignment.bucket_region, config=S3_CONFIG)
    worker = Worker(folder, assignment, Store(s3, assignment.bucket))
    signal.signal(signal.SIGTERM, lambda *_: worker.shutdown.machine_going_down())
    worker.run()


if __name__ == "__main__":
    main()
