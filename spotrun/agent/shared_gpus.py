"""Lets the sweeps on one machine take turns on its GPUs, a trial at a time.

Each GPU has two lock files. One is held while a sweep uses the GPU, and the other by the sweep
that is next. Linux frees both when an agent dies.
"""

import fcntl
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

from spotrun.agent.slots import Slot

_IN_USE, _NEXT = "lock", "next.lock"


def lock_file(folder: Path, gpu: object, kind: str = _IN_USE) -> Path:
    return folder / f"gpu-{os.uname().nodename}-{gpu}.{kind}"


class SharedGpus:
    def __init__(self, folder: Path | None) -> None:
        """With no `folder` for the locks, the GPUs are this agent's alone."""
        self._folder = folder
        self._held: dict[tuple[str, str], IO[str]] = {}
        self._awaited: set[str] = set()

    @property
    def is_waiting(self) -> bool:
        return bool(self._awaited)

    def usable(self, free_slots: Iterable[Slot]) -> list[Slot]:
        """Returns the slots that may start a trial now, and queues for the others' GPUs."""
        found = []
        self._awaited = set()
        for slot in free_slots:
            # All agents lock in the same order, so two never wait for each other.
            in_order = sorted(slot.gpus)
            if all(self._lock(gpu, _NEXT) and self._lock(gpu, _IN_USE) for gpu in in_order):
                found.append(slot)
            else:
                self._awaited.update(slot.gpus)
        return found

    def release_all_but(self, busy: Collection[str], *, wants_more: bool) -> None:
        """Frees the GPUs that run no trial. With `wants_more`, it keeps its place in the queues."""
        if not wants_more:
            self._awaited = set()
        queued = {gpu for gpu in self._awaited if (gpu, _NEXT) in self._held}
        for gpu, kind in list(self._held):
            if gpu not in queued and (kind == _NEXT or gpu not in busy):
                self._held.pop((gpu, kind)).close()

    def _lock(self, gpu: str, kind: str) -> bool:
        if not self._folder or (gpu, kind) in self._held:
            return True
        file = lock_file(self._folder, gpu, kind).open("w")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return False
        self._held[gpu, kind] = file
        return True
