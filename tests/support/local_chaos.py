"""A seeded run of a `--local` sweep through killed and frozen processes.

`python tests/support/chaos.py --local --seeds 30` runs many.
"""

import random
import signal
import time
from collections import Counter

import pytest
from chaos_sweeps import Setting, check_trial
from fast_sandbox import TIME_SCALE, FastSandbox
from helpers import SPOTRUN, cli, wait_for
from local import local_agents, local_processes, this_machine, work_files

from spotrun.agent import procfs

FAULTS = ["kill_scheduler", "freeze_scheduler", "kill_agent", "freeze_agent", "ctrl_c", "power_cut"]
FAULTS_A_RUN = 5
FROZEN_S = 18  # twice as long as it takes to be given up for lost


class LocalChaos:
    def __init__(self, world, seed, faults=None):
        self.world = world
        self.random = random.Random(seed)
        self.setting = Setting(
            method=self.random.choice(["grid", "bayes"]),
            stops_early=self.random.random() < 0.3,
            has_many_files=self.random.random() < 0.3,
        )
        self.faults = faults or self.random.choices(FAULTS, k=FAULTS_A_RUN)

    def run(self):
        spec = self.setting.write(self.world.folder / "code")
        self.scheduler = self.world.start("submit", spec)
        wait_for(local_agents)
        for fault in self.faults:
            time.sleep(self.random.uniform(1, 6))
            getattr(self, fault)()
        for _ in range(3):  # Three agents that die with no progress stop a scheduler.
            wait_for(lambda: not local_processes(), 300)
            if self.world.status()["state"] == "finished":
                break
            assert self.scheduler.wait() != 0, "a false success"
            self.resume()
        return self.check()

    def resume(self):
        self.scheduler = self.world.start("resume")

    def kill_scheduler(self):
        self.scheduler.kill()
        self.resume()

    def freeze_scheduler(self):
        frozen = self.scheduler
        frozen.send_signal(signal.SIGSTOP)
        self.resume()
        log = self.scheduler.log
        wait_for(lambda: "Resumed" in log.read_text() or self.scheduler.poll() is not None)
        frozen.send_signal(signal.SIGCONT)

    def kill_agent(self):
        procfs.send(local_agents()[:1], signal.SIGKILL)

    def freeze_agent(self):
        procfs.send(agent := local_agents()[:1], signal.SIGSTOP)
        time.sleep(FROZEN_S)
        procfs.send(agent, signal.SIGCONT)

    def ctrl_c(self):
        self.scheduler.send_signal(signal.SIGINT)
        self.scheduler.wait(120)
        self.resume()

    def power_cut(self):
        procfs.send(local_processes(), signal.SIGSTOP)  # so that none sees another die
        procfs.send(local_processes(), signal.SIGKILL)
        self.resume()

    def check(self):
        sweep = self.world.status()
        assert "Traceback" not in self.world.said
        assert (sweep["state"], sweep["cost_usd"]) == ("finished", 0)
        assert sorted(trial["params"]["n"] for trial in sweep["trials"]) == self.setting.trials
        cli("pull", "--to", "pulled")
        for trial in sweep["trials"]:
            check_trial(self.setting, trial, sweep["warnings"])
        assert not work_files()
        ends = Counter(each["end"] for trial in sweep["trials"] for each in trial["attempts"])
        return {"ends": ends, "faults": self.faults}


def run_local_seed(seed, folder, faults=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SPOTRUN_TIME_SCALE", str(TIME_SCALE))
        patch.setenv("SPOTRUN_HOME", str(folder / "home"))
        with this_machine(folder / "machine", patch):
            return LocalChaos(FastSandbox(folder, SPOTRUN), seed, faults).run()
