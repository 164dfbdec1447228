"""A user's command and all its descendants: start, ask to stop, kill."""

import os
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spotrun.agent import procfs
from spotrun.agent.health import Broken
from spotrun.agent.subreaper import Subreaper

# They start the program, and do not pass SIGTERM on to it.
_WRAPPERS = {"bash", "sh", "dash", "zsh", "xargs", "time"}
# They start the program and must keep running for it. Given SIGTERM, they pass it to its workers
# as well, or to nobody, and their status does not tell whether it saved.
_LAUNCHERS = {
    "accelerate",
    "accelerate.commands.launch",
    "deepspeed",
    "deepspeed.launcher.launch",
    "torch.distributed.launch",
    "torch.distributed.run",
    "torchrun",
    "uv",
}
_DEATH_BY_SIGNAL = range(129, 193)
_DYING_S = 120


class UserProcess:
    """A `TrialProcess` that runs directly on this machine."""

    DRAIN_S = 5

    def __init__(
        self,
        argv: list[str],
        cwd: Path,
        env: dict[str, str],
        on_output: Callable[[bytes], None],
        subreaper: Subreaper | None = None,
    ) -> None:
        token = secrets.token_hex(8)
        self._marker = f"SPOTRUN_PROCESS={token}"
        self._subreaper = subreaper
        self._older = procfs.listing()  # None of these can be its own.
        self.exited = threading.Event()
        self.exited_at = 0.0
        # A pipe and not a file, which `echo > /dev/stderr` would truncate.
        self._process = (subreaper.start if subreaper else subprocess.Popen)(
            argv,
            cwd=cwd,
            env=env | {"SPOTRUN_PROCESS": token},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, args=[on_output], daemon=True)
        self._reader.start()
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def exit_status(self) -> int:
        status = self._process.returncode
        return status if status >= 0 else 128 - status

    @property
    def seems_killed(self) -> bool:
        return self.exit_status in _DEATH_BY_SIGNAL

    def pids(self) -> list[int]:
        return [each.pid for each in self._family()]

    def open_for_writing(self) -> set[Path]:
        return procfs.open_for_writing(self._family())

    def ask_to_stop(self, time_is_up: Callable[[], bool]) -> bool:
        # The shells around the program are paused while it stops, so that they neither start the
        # next command nor run their exit traps. Then they get SIGTERM too, as do launchers.
        wrappers, programs = self._hold_wrappers()
        family = self._family()
        launchers = [each for each in programs if _launched_by(each, family)]
        ranks = [rank for each in launchers for rank in _launched_by(each, family)]
        procfs.send([*ranks, *(each for each in programs if each not in launchers)], signal.SIGTERM)
        if not wrappers and not programs:
            self._signal_group(signal.SIGTERM)
        while any(rank.is_running for rank in ranks):
            if time_is_up():
                return False
            time.sleep(0.05)
        procfs.send(launchers, signal.SIGTERM)  # or they might start the ranks again
        awaited = [each.pid for each in programs if not each.ignores_sigterm]
        while None in (
            statuses := [each.wait_status for each in map(procfs.find, awaited) if each]
        ):
            if time_is_up():
                return False
            time.sleep(0.05)
        procfs.send(wrappers, signal.SIGTERM)
        procfs.send(wrappers, signal.SIGCONT)
        while not self.exited.wait(0.05):
            if time_is_up():
                return False
        if ranks:  # their statuses went to their launcher
            return any(rank.catches_sigterm for rank in ranks)
        if not wrappers:
            return self._process.returncode >= 0
        chose_to_exit = bool(statuses) and not any(os.WIFSIGNALED(each or 0) for each in statuses)
        return chose_to_exit or not self.seems_killed

    def kill(self) -> None:
        self._signal_group(signal.SIGKILL)
        procfs.kill_family(self._belongs, self._older)
        if not self.exited.wait(_DYING_S):
            raise Broken("a trial's process cannot be killed")
        if self._subreaper:
            self._subreaper.kill_strays(self._older)
        self._reader.join(self.DRAIN_S)

    def _hold_wrappers(self) -> tuple[list[procfs.Process], list[procfs.Process]]:
        held: set[int] = set()
        while True:  # until a look finds none that could still start something
            family = self._family()
            wrappers, programs = _roles(family, self._root(family))
            if not (loose := [each for each in wrappers if each.pid not in held]):
                return wrappers, programs
            procfs.send(loose, signal.SIGSTOP)
            held |= {each.pid for each in loose}

    def _belongs(self, process: procfs.Process) -> bool:
        return process.session == self._process.pid or process.has_marker(self._marker)

    def _root(self, family: list[procfs.Process]) -> int:
        return self._process.pid

    def _family(self) -> list[procfs.Process]:
        return procfs.family(self._belongs, self._older)

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _wait(self) -> None:
        self._process.wait()
        self.exited_at = time.time()
        self.exited.set()

    def _read(self, on_output: Callable[[bytes], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                on_output(chunk)


def _roles(
    family: list[procfs.Process], root: int
) -> tuple[list[procfs.Process], list[procfs.Process]]:
    """The wrappers from `root` down, and the first programs below them."""
    wrappers, programs = [], []
    unsorted = [each for each in family if each.pid == root]
    while unsorted:
        process = unsorted.pop()
        is_wrapper = process.program in _WRAPPERS
        # The far end of `python train.py | tee log`, which the program needs while it saves.
        is_reader = any(process.reads_from(other) for other in family)
        if is_reader and (is_wrapper or not process.catches_sigterm):
            continue
        if is_wrapper:
            wrappers.append(process)
            unsorted += [each for each in family if each.parent == process.pid]
        else:
            programs.append(process)
    return wrappers, programs


def _launched_by(launcher: procfs.Process, family: list[procfs.Process]) -> list[procfs.Process]:
    """The programs that a launcher runs, through any shells and further launchers."""
    if not _is_launcher(launcher):
        return []
    children = [each.pid for each in family if each.parent == launcher.pid]
    programs = [each for child in children for each in _roles(family, child)[1]]
    launched = [rank for each in programs for rank in _launched_by(each, family) or [each]]
    return [rank for rank in launched if not rank.ignores_sigterm]


def _is_launcher(process: procfs.Process) -> bool:
    """Whether it was run by its name, or as a Python's script or module."""
    names = [os.path.basename(word) for word in process.command_line if not word.startswith("-")]
    if names and names[0].startswith("python"):
        del names[0]
    return bool(names) and names[0] in _LAUNCHERS
