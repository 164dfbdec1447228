"""Measures spotrun's own overheads, in a sandbox of its own, against their targets."""

import argparse
import json
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import spotrun
from spotrun.agent.assignment import Assignment
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.aws.user_data import user_data
from spotrun.ledger.index import create_sweep
from spotrun.ledger.records import Job, Manifest
from spotrun.sandbox import control
from spotrun.sandbox.machine import Machine
from spotrun.ship.archives import pack_agent, pack_code
from spotrun.ship.keys import KeyPair
from spotrun.ship.openssh import Host
from spotrun.ship.selection import select_files
from spotrun.ship.ssh import Bundle, ship

TRIALS, INSTANCES, SLOTS_EACH = 160, 2, 4
FILES = 5000
SPOTRUN = Path(sys.executable).with_name("spotrun")


def dispatch(folder: Path) -> float:
    """First start to last end of one-second trials, over the ideal."""
    spec = folder / "sweep.yaml"
    spec.write_text(
        "command: echo loss=${n}; sleep 1\n"
        "metric: {name: loss}\n"
        f"parameters: {{n: {list(range(TRIALS))}}}\n"
        f"trial: {{gpus: {1 / SLOTS_EACH}}}\n"
        f"fleet: {{max_instances: {INSTANCES}, instance_types: g4dn.xlarge}}\n"
    )
    sweep = spotrun.submit(spec)
    assert sweep.succeeded and len(sweep.instances) == INSTANCES
    attempts = [attempt for trial in sweep.trials for attempt in trial.attempts]
    span = max(each.ended_at for each in attempts) - min(each.started_at for each in attempts)
    return span.total_seconds() / (TRIALS / INSTANCES / SLOTS_EACH)


def local_sweep(folder: Path, trials: int) -> tuple[float, list[dict]]:
    """Runs one-second trials with `--local`. Returns when it was typed, and its attempts."""
    slots = INSTANCES * SLOTS_EACH
    (folder / "sweep.yaml").write_text(
        "command: echo loss=${n}; sleep 1\n"
        "metric: {name: loss}\n"
        f"parameters: {{n: {list(range(trials))}}}\n"
        "trial: {gpus: 0}\n"
        f"fleet: {{hosts: [{{host: localhost, cpus: {slots}}}]}}\n"
    )
    argv = [SPOTRUN, "submit", "sweep.yaml", "--local", "--json"]
    typed_at = time.time()
    sweep = json.loads(subprocess.run(argv, cwd=folder, check=True, capture_output=True).stdout)
    return typed_at, [attempt for trial in sweep["trials"] for attempt in trial["attempts"]]


def times(attempts: list[dict], key: str) -> list[float]:
    return [datetime.fromisoformat(each[key]).timestamp() for each in attempts]


def local_start(folder: Path) -> float:
    """From typing the command to the start of the first trial."""
    typed_at, attempts = local_sweep(folder, INSTANCES * SLOTS_EACH)
    return min(times(attempts, "started_at")) - typed_at


def local_dispatch(folder: Path) -> float:
    _, attempts = local_sweep(folder, TRIALS)
    span_s = max(times(attempts, "ended_at")) - min(times(attempts, "started_at"))
    return span_s / (TRIALS / INSTANCES / SLOTS_EACH)


def shipping(folder: Path) -> float:
    """From choosing the files to the code unpacked and the agent in touch with S3, over SSH."""
    code, noise = folder / "code", random.Random(0)
    for number in range(FILES):
        file = code / f"package{number % 100}" / f"module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(noise.randbytes(512).hex())
    subprocess.run(["git", "init", "-q"], cwd=code, check=True)
    host_key, client_key = KeyPair.generate(), KeyPair.generate()
    stop_at = time.time() + 3600
    config = user_data(host_key.private, host_key.public, client_key.public, stop_at)
    bucket, job = ensure_bucket(Cloud(), "us-east-1"), Job("true")
    manifest = Manifest("", "shipping", time.time(), job, {}, 1, True, None, False, "0")
    sweep = create_sweep(bucket, manifest, [], Path(__file__)).manifest.id
    # The owner's key, as this machine is no instance with a role.
    url, key = os.environ["AWS_ENDPOINT_URL"], os.environ["AWS_ACCESS_KEY_ID"]
    machine = Machine(folder / folder.name, config, url, key, list, lambda: True, 0)
    try:
        started = time.perf_counter()
        bundle = Bundle(folder / "agent.tar.gz", folder / "code.tar.gz", client_key)
        pack_code(select_files(code), bundle.code)
        pack_agent(bundle.agent)
        assignment = Assignment(
            bucket.bucket, bucket.region, sweep, "one", job, [[]], 0, 1, stop_at
        )
        host = Host("127.0.0.1", machine.ssh_port, "ubuntu", host_key.public)
        ship(host, bundle, assignment, 30, threading.Event())
        return time.perf_counter() - started
    finally:
        machine.cut_power()


def help_text(folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run([SPOTRUN, "--help"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


BENCHMARKS = {
    "dispatch": (dispatch, 1.12, "x"),
    "local-start": (local_start, 2.0, " s"),
    "local-dispatch": (local_dispatch, 1.03, "x"),
    "shipping": (shipping, 3.0, " s"),
    "help": (help_text, 0.3, " s"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    missed = False
    with tempfile.TemporaryDirectory() as home:
        for name in control.conflicting_variables():
            del os.environ[name]
        os.environ["SPOTRUN_HOME"] = home
        os.environ.update(control.start(stay=True))
        try:
            for name in [arguments.only] if arguments.only else BENCHMARKS:
                measure, target, unit = BENCHMARKS[name]
                runs = [measure(Path(tempfile.mkdtemp(dir=home))) for _ in range(arguments.runs)]
                median = statistics.median(runs)
                missed |= median > target
                print(
                    f"{name}: median {median:.3f}{unit} ({min(runs):.3f} to {max(runs):.3f}); "
                    f"target {target}{unit} {'MISSED' if median > target else 'met'}"
                )
        finally:
            control.stop()
    sys.exit(missed)


if __name__ == "__main__":
    main()
