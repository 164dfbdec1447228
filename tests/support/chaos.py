"""A seeded run of a sweep through faults, and the checks that must hold after it.

`python tests/support/chaos.py --seeds 50` runs many. The seed fixes the sweep, the faults and the
gaps between them; what each one lands on depends on the machine's timing too.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pytest
from accounts import client
from botocore.exceptions import BotoCoreError, ClientError
from chaos_sweeps import REGIONS, Setting, check_trial
from disks import unmount_under
from fast_sandbox import agent_of, fast_sandbox, live_instances, processes_of
from helpers import cli, cli_json, wait_for
from isolation import isolate
from local_chaos import run_local_seed
from owned import files_on, own_machine, processes_on

from spotrun.agent import procfs
from spotrun.errors import InputError
from spotrun.policy.budget import MARGIN_USD
from spotrun.sandbox import control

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
FAULTS = [
    "notice",
    "no_notice",
    "kill_scheduler",
    "freeze_scheduler",
    "kill_agent",
    "freeze_agent",
    "flaky_aws",
]
FAULTS_A_RUN = 5
AMPLE_USD = 0.4
FROZEN_S = 18  # twice as long as it takes to be given up for lost


class Chaos:
    def __init__(self, world, seed, setting, faults=None):
        self.world = world
        self.random = random.Random(seed)
        self.setting = setting
        self.faults = faults or self.choose_faults()
        self.struck = []
        self.thaws = []
        self.errors = {}  # the sandbox's faults, by why they are there
        self.spec = setting.write(world.folder / "code")
        self.remote = ["--remote"] if setting.place == "remote" else []

    def choose_faults(self):
        if self.setting.is_dark:  # its instances must live to use up the budget
            return [self.random.choice(["freeze_agent", "flaky_aws"])]
        faults = self.random.choices(FAULTS, k=FAULTS_A_RUN)
        if self.setting.has_two_regions:
            faults[self.random.randrange(3)] = "region_down"
        return faults

    def run(self):
        setting = self.setting
        budget, bid = self.tight_limits() if setting.is_tight else (AMPLE_USD, 1)
        limits = ["--set", f"budget={budget:.9f}", "--set", f"fleet.max_price={bid}"]
        self.scheduler = self.world.start("submit", self.spec, *limits, *self.remote)
        wait_for(lambda: self.has_an_agent() or self.scheduler.poll() is not None, 180)
        assert self.scheduler.poll() is None, self.world.said
        for fault in self.faults:
            time.sleep(self.random.uniform(2, 8))
            if getattr(self, fault)():
                self.struck.append(fault)
        if setting.is_dark:
            self.scheduler.kill()
            self.inject("dark", NO_S3)
        self.inject("flaky", [])
        self.wait_for_quiet(budget)
        control.inject([], [])
        if setting.is_tight:
            self.confirm_exhausted(budget)
        budget_used = metered_usd() / budget
        # Killed agents count as broken instances, and three of those stop a `resume`.
        for _ in range(2):
            self.resume("--budget", AMPLE_USD, "--set", "fleet.max_price=1")
            self.wait_for_quiet(AMPLE_USD)
            if self.world.status()["state"] == "finished":
                break
        return {"budget_used": budget_used, **self.check()}

    def has_an_agent(self):
        """With a deadline, the user's own machine may be all that it needs."""
        is_on_host_alone = self.setting.market == "auto" and "\nbox: " in self.world.said
        return is_on_host_alone or any(map(agent_of, live_instances()))

    def resume(self, *options):
        self.scheduler = self.world.start("resume", *options, *self.remote)

    def inject(self, why, faults):
        self.errors[why] = faults
        control.inject([each for group in self.errors.values() for each in group], [])

    def tight_limits(self):
        """Pays for one or two instances for under a minute, with no slack in the bid."""
        price = "spot_usd_h" if self.setting.market == "spot" else "on_demand_usd_h"
        usd_h = cli_json("plan", self.spec)["pools"][0][price]
        seconds = self.random.choice([1, 2]) * self.random.uniform(48, 56)
        return usd_h * seconds / 3600 + 1.5 * MARGIN_USD, usd_h

    def confirm_exhausted(self, budget):
        """A sweep that stopped for another reason is resumed until the money is gone."""
        while "budget" not in (self.world.status()["reason"] or ""):
            self.resume()
            self.wait_for_quiet(budget)
            assert self.scheduler.returncode != 0, "the budget was to run out"
            if self.scheduler.returncode == 2:
                assert "Raise it with --budget" in self.scheduler.log.read_text()
                return

    def wait_for_quiet(self, budget):
        def is_quiet():
            assert metered_usd() <= budget, "the meter is over the budget"
            time.sleep(0.4)
            has_exited = all(each.poll() is not None for each in self.world.started)
            return has_exited and not live_instances()

        wait_for(is_quiet, seconds=600)
        assert metered_usd() <= budget, "the meter is over the budget"
        for thaw in self.thaws:
            thaw.cancel()
        if self.scheduler.returncode == 0:
            assert self.world.status()["state"] == "finished", "a false success"

    def victim(self):
        """A worker, as the meter has it."""
        live = [each for each in control.meter() if not each["ended_at"] and is_worker(each)]
        position = self.random.random()
        return live[int(position * len(live))] if live else None

    def take_away(self, notice_s):
        victim = self.victim()
        if victim and victim["spot"]:
            with suppress(InputError):  # it has just ended
                control.reclaim(victim["id"], notice_s)
        elif victim:
            terminate(victim)
        return victim

    def notice(self):
        return self.take_away(8)

    def no_notice(self):
        return self.take_away(0)

    def kill_scheduler(self):
        was_alive = self.scheduler.poll() is None
        for each in control.meter():
            if not is_worker(each):
                terminate(each)
        if not self.remote:  # a command that only watches must notice for itself
            self.scheduler.kill()
            self.scheduler.wait()
        self.resume()
        return was_alive

    def freeze_scheduler(self):
        """It sleeps while another takes over and rents, and must then leave that alone."""
        frozen = self.scheduler
        if not is_in_charge(frozen):
            return False
        frozen.send_signal(signal.SIGSTOP)
        self.take_away(0)
        self.resume()
        successor = self.scheduler
        has_taken_over = is_in_charge(successor)
        give_up_at = time.monotonic() + 20
        known = {each["id"] for each in control.meter()}
        wait_for(lambda: set(live_instances()) - known or time.monotonic() > give_up_at)
        known_to_it = {each["id"] for each in control.meter() if each["launched_by"] == frozen.key}
        frozen.send_signal(signal.SIGCONT)
        if not has_taken_over:
            return False
        wait_for(lambda: frozen.poll() is not None, 400)
        for each in control.meter():
            is_successors = each["launched_by"] == successor.key
            assert not (is_successors and each["terminated_by"] == frozen.key), "a stale scheduler"
            is_new = each["launched_by"] == frozen.key and each["id"] not in known_to_it
            assert not is_new or each["ended_at"], "a stale scheduler has rented"
        said = frozen.log.read_text()
        has_said_why = re.search(r"has taken over \S+ and its|: (paused|failed)|^Error", said, re.M)
        assert frozen.returncode and has_said_why, "a stale scheduler went on"
        return True

    def kill_agent(self):
        victim = self.victim()
        agent = agent_of(victim["id"]) if victim else []
        procfs.send(agent, signal.SIGKILL)
        return agent

    def freeze_agent(self):
        if not (victim := self.victim()):
            return False
        procfs.send(agent := agent_of(victim["id"]), signal.SIGSTOP)
        thaw = threading.Timer(
            FROZEN_S, lambda: procfs.send(agent_of(victim["id"]), signal.SIGCONT)
        )
        thaw.start()
        self.thaws.append(thaw)
        return agent

    def flaky_aws(self):
        seeds = [{"rate": 0.06, "seed": self.random.getrandbits(32)} for _ in FLAKINESS]
        self.inject("flaky", [a | b for a, b in zip(seeds, FLAKINESS, strict=True)])
        return True

    def region_down(self):
        """Until the sweep is quiet. Its instances may work on, and nobody can ask after them."""
        victim = self.victim()
        down = {"region": victim["region"] if victim else REGIONS[0], "status": 503}
        services = ["ec2", "scheduler"]
        self.inject("region", [down | {"service": s, "code": "Unavailable"} for s in services])
        return True

    def check(self):
        sweep, meter = self.world.status(), {each["id"]: each for each in control.meter()}
        assert "Traceback" not in self.world.said
        assert sweep["state"] == "finished"
        assert sorted(trial["params"]["n"] for trial in sweep["trials"]) == self.setting.trials
        cli("pull", "--to", "pulled")
        for trial in sweep["trials"]:
            check_trial(self.setting, trial, sweep["warnings"])
        assert any(trial["state"] == "succeeded" for trial in sweep["trials"])
        assert not any("does not resume" in each for each in sweep["warnings"])
        assert not any(map(processes_of, meter))
        ends = Counter(each["end"] for trial in sweep["trials"] for each in trial["attempts"])
        return {**check_bill(sweep, meter), "ends": ends, "faults": self.struck}


def check_bill(sweep, meter):
    reported = {each["id"]: each for each in sweep["instances"]}
    assert meter.keys() <= reported.keys()
    observed = [name for name in meter if not reported[name]["cost_is_upper_bound"]]
    charged = sum(meter[name]["usd"] for name in observed)
    error = sum(reported[name]["cost_usd"] for name in observed) / charged - 1 if observed else 0
    # EC2 gives no time for an instance that powers off, so its end is seen up to a second late.
    late = sum(meter[name]["usd_h"] for name in observed) / 3600 / charged if observed else 0
    assert -0.02 <= error <= 0.02 + late, f"the bill is {error:+.1%} off the meter"
    for name in meter.keys() - observed:
        second = (meter[name]["usd_h"] + 0.02) / 3600  # the meter rounds up to one
        is_bound = reported[name]["cost_usd"] + second >= meter[name]["usd"]
        assert is_bound, f"not an upper bound: {reported[name]} against {meter[name]}"
    # A killed process has not recorded its last requests, and AWS does not charge for its errors.
    s3_error = sweep["bill"]["requests_usd"] / requests_usd() - 1
    assert abs(s3_error) <= 0.25, f"S3's part of the bill is {s3_error:+.1%} off the meter"
    counts = {"instances": len(meter), "observed": len(observed)}
    return {"bill_error": error, "s3_error": s3_error, **counts}


def is_worker(reading):
    return reading["instance_type"] == "g4dn.xlarge"


def is_in_charge(command):
    """Waits until it has the sweep, or has given up."""

    def has_it():
        said = command.log.read_text()
        is_handing_over = "Starting the remote" in said and "has taken over." not in said
        return re.search("^(Submitted|Resumed) ", said, re.M) and not is_handing_over

    wait_for(lambda: has_it() or command.poll() is not None, 300)
    return command.poll() is None


def terminate(reading):
    with suppress(BotoCoreError, ClientError):  # of the sandbox's faults
        client("ec2", reading["region"]).terminate_instances(InstanceIds=[reading["id"]])


def requests_usd():
    """Without the test's own, such as those of `status`."""
    by_key = control.requests_usd()
    return sum(usd for key, usd in by_key.items() if key != os.environ["AWS_ACCESS_KEY_ID"])


def metered_usd():
    return sum(each["usd"] for each in control.meter()) + requests_usd()


def run_seed(seed, folder, *, setting=None, faults=None, without=None):
    setting = setting or Setting.of(seed)
    with ExitStack() as stack:
        stack.callback(unmount_under, folder)
        world = stack.enter_context(fast_sandbox(folder, without))
        if setting.place == "host":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            home = stack.enter_context(own_machine(folder / "box", patch))
        outcome = Chaos(world, seed, setting, faults).run()
        if setting.place == "host":
            wait_for(lambda: not processes_on(home))
            assert not files_on(home)
        return outcome


def _try_seed(is_local, seed):
    isolate()
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    about = {"seed": seed} | ({} if is_local else {"setting": asdict(Setting.of(seed))})
    try:
        outcome = (run_local_seed if is_local else run_seed)(seed, folder)
    except Exception:
        return {**about, "failure": traceback.format_exc(), "folder": str(folder)}
    shutil.rmtree(folder)
    return about | outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--start", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3)
    parser.add_argument("--local", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.start, arguments.start + arguments.seeds)
    failures = 0
    with multiprocessing.Pool(arguments.jobs, maxtasksperchild=1) as pool:
        for outcome in pool.imap_unordered(partial(_try_seed, arguments.local), seeds):
            failures += "failure" in outcome
            print(json.dumps(outcome), flush=True)
    print(f"{len(seeds) - failures} of {len(seeds)} seeds passed.", file=sys.stderr)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
