"""What /proc says of running processes. Without /proc, as on macOS, there seem to be none."""

import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Listing = frozenset[tuple[int, int]]  # Pids, with inodes that tell when a pid is used again.

_PROC = Path("/proc")
_KILL_ROUNDS = 20
_SIGTERM_BIT = 1 << (signal.SIGTERM - 1)


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    catches_sigterm: bool
    ignores_sigterm: bool
    wait_status: int | None  # once it has exited, and until its parent has collected that

    @property
    def program(self) -> str:
        return os.path.basename(self._link("exe"))

    @property
    def command_line(self) -> list[str]:
        try:
            return os.fsdecode(_read(self.pid, "cmdline")).split("\0")
        except OSError:
            return []

    @property
    def is_running(self) -> bool:
        return bool((now := find(self.pid)) and now.wait_status is None)

    def reads_from(self, other: "Process") -> bool:
        source = self._link("fd/0")
        return source.startswith("pipe:") and source == other._link("fd/1")

    def has_marker(self, marker: str) -> bool:
        """`marker` is NAME=value, in the environment that it started with."""
        try:
            return b"\0" + os.fsencode(marker) + b"\0" in b"\0" + _read(self.pid, "environ")
        except OSError:
            return False

    def _link(self, name: str) -> str:
        try:
            return os.readlink(f"/proc/{self.pid}/{name}")
        except OSError:
            return ""


def find(pid: int) -> Process | None:
    try:
        fields = _read(pid, "stat").rpartition(b")")[2].split()
        return Process(
            pid,
            parent=int(fields[1]),
            session=int(fields[3]),
            catches_sigterm=bool(int(fields[31]) & _SIGTERM_BIT),
            ignores_sigterm=bool(int(fields[30]) & _SIGTERM_BIT),
            wait_status=int(fields[49]) if fields[0] == b"Z" else None,
        )
    except (OSError, IndexError):
        return None


def listing() -> Listing:
    """Names the processes without reading about each one, which is slow on a busy machine."""
    if not _PROC.is_dir():
        return frozenset()
    with os.scandir(_PROC) as entries:
        return frozenset((int(each.name), each.inode()) for each in entries if each.name.isdigit())


def everyone(ignored: Listing = frozenset()) -> list[Process]:
    return [process for pid, _ in sorted(listing() - ignored) if (process := find(pid))]


def family(belongs: Callable[[Process], bool], ignored: Listing = frozenset()) -> list[Process]:
    """The live processes that belong, and their descendants."""
    alive = {each.pid: each for each in everyone(ignored) if each.wait_status is None}
    members = {pid for pid, process in alive.items() if belongs(process)}
    while children := {pid for pid in alive.keys() - members if alive[pid].parent in members}:
        members |= children
    return [alive[pid] for pid in sorted(members)]


def send(processes: Iterable[Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def kill_family(belongs: Callable[[Process], bool], ignored: Listing = frozenset()) -> None:
    # In rounds, because a process can fork between the look and the kill.
    for _ in range(_KILL_ROUNDS):
        if not (processes := family(belongs, ignored)):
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


def cpu_s(pids: Iterable[int]) -> float:
    """The CPU time of these processes, and of the children that they have waited for."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _read(pid, "stat").rpartition(b")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_gb(pids: Iterable[int]) -> float | None:
    """A page that they share, as a data loader's workers do, counts once."""
    sizes_kb = []
    for pid in pids:
        with suppress(OSError):
            sizes_kb += re.findall(rb"^Pss: +(\d+)", _read(pid, "smaps_rollup"), re.MULTILINE)
    return sum(map(int, sizes_kb)) / 2**20 if sizes_kb else None


def cpus() -> int:
    """How many CPUs this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def total_gb() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
