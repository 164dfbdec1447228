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

_SHELLS = {"bash", "sh", "dash", "zsh"}
# The far end of `python train.py | tee log`, which the program needs while it saves.
_FILTERS = {"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tail", "tr"}
_DRAIN_S = 5


class UserProcess:
    def __init__(
        self, argv: list[str], cwd: Path, env: dict[str, str], on_output: Callable[[bytes], None]
    ) -> None:
        token = secrets.token_hex(8)
        self._marker = f"SPOTRUN_PROCESS={token}"
        self.exited = threading.Event()
        self.exited_at = 0.0
        # A pipe and not a file, which `echo > /dev/stderr` would truncate.
        self._process = subprocess.Popen(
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
        """As a shell reports it: 128 + N for death by signal N."""
        status = self._process.returncode
        return status if status >= 0 else 128 - status

    def open_for_writing(self) -> set[Path]:
        return procfs.open_for_writing(self._family())

    def ask_to_stop(self, grace_s: float) -> bool:
        """Sends SIGTERM to the program, not its workers. Returns whether it left in time."""
        give_up_at = time.monotonic() + grace_s
        family = self._family()
        asked = _programs(family, self._process.pid)
        procfs.send(asked, signal.SIGTERM)
        if not family:
            self._signal_group(signal.SIGTERM)
        if not self.exited.wait(grace_s):
            return False
        while {each.pid for each in asked} & {each.pid for each in self._family()}:
            if time.monotonic() > give_up_at:
                return False
            time.sleep(0.1)
        return True

    def kill(self) -> None:
        """Ends whatever is left, and waits for the last of the output."""
        self._signal_group(signal.SIGKILL)
        procfs.kill_family(self._process.pid, self._marker)
        self.exited.wait()
        self._reader.join(_DRAIN_S)

    def _family(self) -> list[procfs.Process]:
        return procfs.family(self._process.pid, self._marker)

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


def _programs(family: list[procfs.Process], pid: int) -> list[procfs.Process]:
    """Who should get SIGTERM: the first program below the shells, and shells that trap it."""
    process = next((each for each in family if each.pid == pid), None)
    if process is None:
        return []
    if process.program not in _SHELLS:
        return [process]
    children = [each for each in family if each.parent == pid]
    below = [
        program
        for child in children
        if child.program not in _FILTERS or len(children) == 1
        for program in _programs(family, child.pid)
    ]
    return [process, *below] if process.catches_sigterm or not below else below
