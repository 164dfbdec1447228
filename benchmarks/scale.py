"""A decision and `status` for 10,000 trials on 200 instances, and the requests of real sweeps."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import spotrun
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.catalog import offers_by_region
from spotrun.aws.cloud import Cloud
from spotrun.ledger.index import create_sweep
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import (
    AgentPhase,
    Claim,
    End,
    Job,
    Launch,
    Manifest,
    Started,
    TrialDefinition,
)
from spotrun.planning.stored import open_ledger
from spotrun.policy.decide import decide
from spotrun.policy.pools import make_pools
from spotrun.policy.progress import progress_of
from spotrun.policy.snapshot import Limits, Snapshot
from spotrun.sandbox import control
from spotrun.spec.model import Fleet, TrialNeeds

TRIALS, INSTANCES, SLOTS = 10_000, 200, 4
JOB = Job("train", metric_name="loss")
# Trials, their seconds, the GPUs of each, and instances. Each prints a line a second.
SWEEPS = [(160, 1, 0.25, 2), (400, 2, 0.25, 6), (8, 150, 0.25, 2), (2, 150, 1, 1)]


def write_ledger() -> None:
    """Nearly finished: every slot is busy, and 200 trials wait."""
    now, bucket = time.time(), ensure_bucket(Cloud(), "us-east-1")
    trials = [TrialDefinition(f"{n + 1:05}", {"lr": n / 1e5, "width": n}) for n in range(TRIALS)]
    manifest = Manifest("", "large", now, JOB, {}, 1000, True, None, False, "0")
    ledger = create_sweep(bucket, manifest, trials, Path(__file__))
    scheduler = Journal(ledger.store, "scheduler.a")
    for lane in range(INSTANCES):
        name, at = f"rental-{lane}", now - 3600
        place = ("g4dn.xlarge", "us-east-1", "us-east-1a", "use1-az1", "spot", "ami-1", SLOTS, lane)
        scheduler.append(
            Launch(name, at, *place, 0.2, 0.25, 0.5, 100, 0.02, 2, now + 9999, "", gpu="T4")
        )
        scheduler.append(Started(name, f"i-{lane}", at))
        journal, own = Journal(ledger.store, name), trials[lane::INSTANCES][:-1]
        journal.append(AgentPhase(name, at, "working"))
        for number, trial in enumerate(own):
            began = at + 180 + number // SLOTS * 270
            journal.append(Claim(trial.id, 1, name, began))
            if number < len(own) - SLOTS:
                journal.append(
                    End(trial.id, 1, name, began, began + 270, "succeeded", 0, {"loss": 0.1})
                )
        journal.flush()
    scheduler.flush()


def status() -> None:
    began = time.perf_counter()
    argv = [sys.executable, "-m", "spotrun", "status", "--json"]
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    _, exit_status, usage = os.wait4(process.pid, 0)
    assert exit_status == 0
    print(f"status: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB")


def decisions() -> None:
    ledger = open_ledger(Cloud(), None)
    ledger.read_journals()
    history, now = ledger.history, time.time()
    offers = [
        replace(offer, zone=region + zone)
        for region in ("us-east-1", "us-east-2", "us-west-2")
        for offer in offers_by_region()[region]
        for zone in "abcd"
    ]
    pools = make_pools(offers, TrialNeeds(gpus=0.25), Fleet(market="auto"), 100)
    limits = Limits(1000, 30, INSTANCES, 270, falls_back=True, deadline_at=now + 7200)
    rentals, progress = history.rentals(), progress_of(history, JOB, now)
    running = {rental.name: SLOTS for rental in rentals}
    for name, snapshot in {
        "the first 200 launches": Snapshot(limits, TRIALS, pools),
        "a full fleet": Snapshot(limits, 9000, pools, rentals, running, progress=progress),
        "20 vacancies": Snapshot(limits, 9000, pools, rentals[20:], running, progress=progress),
    }.items():
        times = []
        for _ in range(9):
            began = time.perf_counter()
            actions = decide(replace(snapshot), now)
            times.append(time.perf_counter() - began)
        milliseconds = 1000 * statistics.median(times)
        print(f"decide, {name}: {milliseconds:.0f} ms; {len(pools)} pools, {len(actions)} actions")


def requests(folder: Path) -> None:
    for trials, seconds, gpus, instances in SWEEPS:
        (spec := folder / "sweep.yaml").write_text(
            f"command: for i in $(seq {seconds}); do echo loss=${{n}}; sleep 1; done\n"
            f"parameters: {{n: {list(range(trials))}}}\nmetric: {{name: loss}}\n"
            f"trial: {{gpus: {gpus}}}\n"
            f"fleet: {{max_instances: {instances}, instance_types: g4dn.xlarge}}\n"
        )
        before = control.costly_requests()
        sweep = spotrun.submit(spec)
        made = control.costly_requests() - before
        lives = [(each.ended_at - each.launched_at).total_seconds() for each in sweep.instances]
        allowed = 8 * trials + 6 * sum(lives) / 60
        print(
            f"{trials} trials of {seconds} s on {instances}: {made} PUTs and LISTs of {allowed:.0f}"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPOTRUN_HOME"] = folder
        for name in control.conflicting_variables():
            del os.environ[name]
        os.environ.update(control.start(stay=True))
        try:
            write_ledger()
            status()
            decisions()
            (code := Path(folder, "code")).mkdir()
            requests(code)
        finally:
            control.stop()


if __name__ == "__main__":
    main()
