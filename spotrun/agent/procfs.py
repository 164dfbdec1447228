"""What /proc says of running processes. Without /proc, as on macOS, there seem to be none."""

import os
import signal
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc")
_KILL_ROUNDS = 20


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    catches_sigterm: bool

    @property
    def program(self) -> str:
        try:
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe"))
        except OSError:
            return ""


def family(session: int | None, marker: str) -> list[Process]:
    """A session's live processes, and those that left it but kept `marker` (NAME=value)."""
    wanted = b"\0" + os.fsencode(marker) + b"\0"
    found = []
    for name in os.listdir(_PROC) if _PROC.is_dir() else []:
        if not name.isdigit():
            continue
        with suppress(OSError, IndexError):
            fields = _read(name, "stat").rpartition(b")")[2].split()
            catches_sigterm = bool(int(fields[31]) >> (signal.SIGTERM - 1) & 1)
            process = Process(int(name), int(fields[1]), int(fields[3]), catches_sigterm)
            if fields[0] != b"Z" and (
                process.session == session or wanted in b"\0" + _read(name, "environ")
            ):
                found.append(process)
    return found


def send(processes: Iterable[Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def kill_family(session: int | None, marker: str) -> None:
    # In rounds, because a process can fork between the look and the kill.
    for _ in range(_KILL_ROUNDS):
        if not (processes := family(session, marker)):
            return
        send(processes, signal.SIGKILL)


def open_for_writing(processes: Iterable[Process]) -> set[Path]:
    files = set()
    for process in processes:
        with suppress(OSError):
            for descriptor in (_PROC / str(process.pid) / "fd").iterdir():
                with suppress(OSError):
                    if descriptor.lstat().st_mode & stat.S_IWUSR:
                        files.add(descriptor.readlink())
    return files


def _read(pid: str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
