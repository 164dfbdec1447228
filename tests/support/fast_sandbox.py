"""A sandbox of its own, in which spotrun's delays are a tenth as long.

Ten minutes of silence then pass in one, through the real scheduler, agent and watchdog.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import SPOTRUN, cli, exported, wait_for

from spotrun.agent import procfs
from spotrun.sandbox import control

TIME_SCALE = 0.1
WITHOUT_SAFEGUARD = Path(__file__).with_name("without_safeguard.py")


class FastSandbox:
    def __init__(self, folder, command):
        self.command = command
        self.folder = folder
        self.started = []

    def start(self, *arguments):
        """Each command has its own log, and its own access key for the meter to know it by."""
        number = len(self.started)
        log, key = (
            self.folder / f"command-{number}.log",
            f"{os.environ.get('AWS_ACCESS_KEY_ID')}X{number}",
        )
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self.command, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | {"AWS_ACCESS_KEY_ID": key},
                stdout=output,
                stderr=output,
            )
        process.log, process.key = log, key
        self.started.append(process)
        return process

    @property
    def said(self):
        return "".join(process.log.read_text() for process in self.started)

    def status(self):
        return json.loads(cli("status", "--json", cwd=self.folder).stdout)


@contextmanager
def fast_sandbox(folder, without=None):
    """`without` names a safeguard to switch off, to show that a check then fails."""
    command = [sys.executable, WITHOUT_SAFEGUARD, without] if without else SPOTRUN
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SPOTRUN_TIME_SCALE", str(TIME_SCALE))
        patch.setenv("SPOTRUN_HOME", str(folder / "home"))
        for name, value in exported().items():
            patch.setenv(name, value)
        sandbox = FastSandbox(folder, command)
        try:
            yield sandbox
        finally:
            for process in sandbox.started:
                process.kill()
                process.wait()
            control.stop()


def live_instances():
    return [each["id"] for each in control.meter() if not each["ended_at"]]


def processes_of(instance):
    return procfs.family(lambda each: each.has_marker(f"SPOTRUN_SANDBOX_INSTANCE={instance}"))


def agent_of(instance):
    """Its process, in a list that is empty before it starts and after it ends."""

    def is_agent(process):
        try:
            words = Path(f"/proc/{process.pid}/cmdline").read_bytes().split(b"\0")
        except OSError:
            return False
        return words[1:] == [b"-I", b"-S", b"agent", b""]

    return list(filter(is_agent, processes_of(instance)))[:1]


def wait_for_agent():
    return wait_for(lambda: next((each for each in live_instances() if agent_of(each)), None))
