"""A seeded run of a sweep through faults, and the checks that must hold after it.

`python tests/chaos.py --seeds 50` runs many. The seed fixes the faults and the gaps between
them; what each one lands on depends on the machine's timing too.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

from hastened import agent_of, hastened, live_instances, processes_of, wait_for_agent
from helpers import cli_json, project, wait_for
from isolation import isolate

from spotrun.agent import procfs
from spotrun.sandbox import control

SPEC = """
    command: python -S train.py ${n} 0.25
    parameters: {n: %s}
    metric: {name: value}
    trial: {gpus: 0.5, duration: 10s, grace: 2s, checkpoint_every: 1s}
    fleet: {max_instances: 2, instance_types: g4dn.xlarge}
"""
# It overwrites its checkpoint in place, slowly. Only odd trials save on SIGTERM.
TRAIN = """
    import json, os, signal, sys, time

    n, pause = int(sys.argv[1]), float(sys.argv[2])
    path, asked = os.environ["SPOTRUN_CHECKPOINT"] + "/state", []
    if n % 2:
        signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    step, value = json.load(open(path)) if os.path.exists(path) else (0, n)
    while step < 40 and not asked:
        time.sleep(pause)
        step, value = step + 1, (value * 31 + step * n) % 1000003
        if asked or step % 8 == 0:
            with open(path, "w") as file:
                file.write(f"[{step},")
                file.flush()
                time.sleep(pause)
                file.write(f"{value}]")
    print(f"value={value}")
"""
CONDITIONAL_WRITES = r"PUT .*/(claims/|control)"
FLAKINESS = [
    {
        "service": "s3",
        "status": 409,
        "code": "ConditionalRequestConflict",
        "request": CONDITIONAL_WRITES,
    },
    {"service": "s3", "status": 500, "code": "InternalError"},
    {"service": "s3", "status": 503, "code": "SlowDown"},
    {"service": "s3"},
    {"service": "ec2", "status": 500, "code": "InternalError"},
    {"service": "ec2", "status": 503, "code": "Unavailable"},
    {"service": "ec2"},
    {"service": "ec2", "request": "RunInstances", "rate": 0.4},
]
NO_S3 = [{"service": "s3", "status": 503, "code": "ServiceUnavailable"}]
FAULTS = ["notice", "no_notice", "kill_scheduler", "kill_agent", "freeze_agent", "flaky_aws"]
FAULTS_A_RUN = 5
AMPLE_USD = 0.2
FROZEN_S = 18  # twice as long as it takes to be given up for lost


class Chaos:
    def __init__(self, world, seed):
        self.world = world
        self.seed = seed
        self.random = random.Random(seed)
        self.is_tight = seed % 3 == 0
        self.is_dark = seed % 6 == 0
        self.faults = self.random.choices(FAULTS, k=FAULTS_A_RUN)
        if self.is_dark:  # its instances must live to use up the budget
            self.faults = [self.random.choice(["freeze_agent", "flaky_aws"])]
        self.struck = []
        self.thaws = []
        self.trials = range(1, 25 if self.is_tight else 13)
        self.spec = project(world.folder / "code", SPEC % list(self.trials), train=TRAIN)

    def run(self):
        budget, bid = self.tight_limits() if self.is_tight else (AMPLE_USD, 1)
        limits = ["--set", f"budget={budget:.9f}", "--set", f"fleet.max_price={bid}"]
        self.scheduler = self.world.start("submit", self.spec, *limits)
        wait_for_agent()
        for fault in self.faults:
            time.sleep(self.random.uniform(2, 8))
            if getattr(self, fault)():
                self.struck.append(fault)
        if self.is_dark:
            self.scheduler.kill()
            control.inject(NO_S3, [])
        else:
            control.inject([], [])
        self.wait_for_quiet(budget)
        control.inject([], [])
        if self.is_tight:
            self.confirm_exhausted(budget)
        budget_used = metered_usd() / budget
        # Killed agents count as broken instances, and three of those stop a `resume`.
        for _ in range(2):
            self.scheduler = self.world.start(
                "resume", "--budget", AMPLE_USD, "--set", "fleet.max_price=1"
            )
            self.wait_for_quiet(AMPLE_USD)
            if self.scheduler.returncode == 0:
                break
        return {"budget_used": budget_used, **self.check()}

    def tight_limits(self):
        """Pays for one or two instances for under a minute, with no slack in the bid."""
        usd_h = cli_json("plan", self.spec)["pools"][0]["spot_usd_h"]
        seconds = self.random.choice([1, 2]) * self.random.uniform(46, 54)
        return usd_h * seconds / 3600, usd_h

    def confirm_exhausted(self, budget):
        """A sweep that stopped for another reason is resumed until the money is gone."""
        while "budget" not in (self.world.status()["reason"] or ""):
            assert not self.is_dark, "it should have paused for its budget"
            self.scheduler = self.world.start("resume")
            self.wait_for_quiet(budget)
            assert self.scheduler.returncode != 0, "the budget was to run out"
            if self.scheduler.returncode == 2:
                assert "Raise it with --budget" in self.world.said
                return

    def wait_for_quiet(self, budget):
        def is_quiet():
            assert metered_usd() <= budget, "the meter is over the budget"
            time.sleep(0.4)
            return self.scheduler.poll() is not None and not live_instances()

        wait_for(is_quiet, seconds=400)
        assert metered_usd() <= budget, "the meter is over the budget"
        for thaw in self.thaws:
            thaw.cancel()

    def victim(self):
        live, position = live_instances(), self.random.random()
        return live[int(position * len(live))] if live else None

    def notice(self):
        return (instance := self.victim()) and control.reclaim(instance, 8)

    def no_notice(self):
        return (instance := self.victim()) and control.reclaim(instance, 0)

    def kill_scheduler(self):
        was_alive = self.scheduler.poll() is None
        self.scheduler.kill()
        self.scheduler.wait()
        self.scheduler = self.world.start("resume")
        return was_alive

    def kill_agent(self):
        procfs.send(agent := agent_of(self.victim()), signal.SIGKILL)
        return agent

    def freeze_agent(self):
        procfs.send(agent := agent_of(instance := self.victim()), signal.SIGSTOP)
        thaw = threading.Timer(FROZEN_S, lambda: procfs.send(agent_of(instance), signal.SIGCONT))
        thaw.start()
        self.thaws.append(thaw)
        return agent

    def flaky_aws(self):
        seeds = [{"rate": 0.06, "seed": self.random.getrandbits(32)} for _ in FLAKINESS]
        control.inject([a | b for a, b in zip(seeds, FLAKINESS, strict=True)], [])
        return True

    def undisturbed(self, n):
        env = os.environ | {"SPOTRUN_CHECKPOINT": tempfile.mkdtemp(dir=self.world.folder)}
        argv = [sys.executable, "-S", self.spec.with_name("train.py"), str(n), "0"]
        return int(subprocess.check_output(argv, env=env).partition(b"=")[2])

    def check(self):
        sweep, meter = self.world.status(), {each["id"]: each for each in control.meter()}
        assert "Traceback" not in self.world.said
        assert sweep["state"] == "finished"
        ends = [[attempt["end"] for attempt in trial["attempts"]] for trial in sweep["trials"]]
        for *earlier, last in ends:
            assert last == "succeeded" and set(earlier) <= {"interrupted", "lost"}, (earlier, last)
        values = [trial["metrics"]["value"] for trial in sweep["trials"]]
        assert values == [self.undisturbed(n) for n in self.trials]
        assert not any(map(processes_of, meter))
        reported = {each["id"]: each for each in sweep["instances"]}
        assert meter.keys() <= reported.keys()
        observed = [name for name in meter if not reported[name]["cost_is_upper_bound"]]
        charged = sum(meter[name]["usd"] for name in observed)
        error = (
            sum(reported[name]["cost_usd"] for name in observed) / charged - 1 if observed else 0
        )
        assert abs(error) <= 0.02, f"the bill is {error:+.1%} off the meter"
        for name in meter.keys() - observed:
            second = (meter[name]["usd_h"] + 0.02) / 3600  # the meter rounds up to one
            assert reported[name]["cost_usd"] + second >= meter[name]["usd"], "not an upper bound"
        return {
            "bill_error": error,
            "instances": len(meter),
            "observed": len(observed),
            "ends": Counter(end for trial in ends for end in trial),
            "faults": self.struck,
        }


def metered_usd():
    return sum(each["usd"] for each in control.meter())


def run_seed(seed, folder, *, enforce_budget=True):
    with hastened(folder, enforce_budget=enforce_budget) as world:
        return Chaos(world, seed).run()


def _try_seed(seed):
    isolate()
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    try:
        outcome = run_seed(seed, folder)
    except Exception:
        return {"seed": seed, "failure": traceback.format_exc(), "folder": str(folder)}
    shutil.rmtree(folder)
    return {"seed": seed, **outcome}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--start", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3)
    arguments = parser.parse_args()
    seeds = range(arguments.start, arguments.start + arguments.seeds)
    failures = 0
    with multiprocessing.Pool(arguments.jobs, maxtasksperchild=1) as pool:
        for outcome in pool.imap_unordered(_try_seed, seeds):
            failures += "failure" in outcome
            print(json.dumps(outcome), flush=True)
    print(f"{len(seeds) - failures} of {len(seeds)} seeds passed.", file=sys.stderr)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
