"""Keeps each GPU to the number of trials that `Packing` has chosen."""

import threading
import time
from dataclasses import dataclass

from spotrun.agent import procfs
from spotrun.agent.assignment import Assignment
from spotrun.agent.attempt import Attempt
from spotrun.agent.packing import MOST_PER_GPU, Packing, Running
from spotrun.agent.queue import Work
from spotrun.agent.slots import Slot
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import End, Packed

# By default JAX takes three quarters of a GPU's memory at once, and TensorFlow nearly all.
_TAKE_MEMORY_AS_NEEDED = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


@dataclass(frozen=True)
class _Place:
    gpus: list[str]
    must_be_alone: bool


class Packer:
    """Without `trial.gpus: auto` the slots are fixed, and every free one has room."""

    def __init__(self, assignment: Assignment, journal: Journal) -> None:
        self._assignment = assignment
        self._journal = journal
        self._lock = threading.Lock()
        self._places: dict[Attempt, _Place] = {}
        self._recorded: tuple[object, ...] = ()
        self._packing: Packing | None = None
        if (stated := assignment.job.auto_packing) and assignment.gpus:
            self._packing = Packing(assignment.gpus, procfs.cpus(), procfs.total_gb(), stated)

    @property
    def possible_slots(self) -> list[list[int]]:
        return self._assignment.slots * (MOST_PER_GPU if self._packing else 1)

    @property
    def slot_count(self) -> int:
        with self._lock:
            return len(self._assignment.slots) * (self._packing.per_gpu if self._packing else 1)

    @property
    def env(self) -> dict[str, str]:
        may_share = 0 < self._assignment.gpus < len(self.possible_slots)
        return _TAKE_MEMORY_AS_NEEDED if may_share else {}

    def has_room(self, slot: Slot) -> bool:
        if not self._packing:
            return True
        with self._lock:
            here = self._on(slot.gpus)
            is_reserved = any(self._places[each].must_be_alone for each in here)
            return len(here) < self._packing.per_gpu and not is_reserved

    def add(self, attempt: Attempt, work: Work, slot: Slot) -> None:
        if not self._packing:
            return
        must_be_alone = any(isinstance(each, End) and each.needs_own_gpu for each in work.earlier)
        with self._lock:
            self._places[attempt] = _Place(slot.gpus, must_be_alone)
            here = [] if must_be_alone else self._on(slot.gpus)
            for each in here:
                each.most_on_gpu = max(each.most_on_gpu, len(here))

    def must_wait(self, attempt: Attempt) -> bool:
        """Whether it needs a GPU of its own, and others are still on it."""
        with self._lock:
            place = self._places.get(attempt)
            return bool(place and place.must_be_alone and len(self._on(place.gpus)) > 1)

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            if self._places.pop(attempt, None) and self._packing and attempt.has_run_short:
                self._packing.note_failure(attempt.claim.trial, attempt.most_on_gpu)

    def observe(self) -> None:
        if not (packing := self._packing):
            return
        with self._lock:
            started = [each for each in self._places if each.samples.find_pids]
            packing.observe([_running(each) for each in started], time.time())
            slots = len(self._assignment.slots) * packing.per_gpu
            chosen = (
                self._assignment.gpus,
                slots,
                list(packing.speedups),
                packing.limit,
            )
        if chosen != self._recorded:
            self._recorded = chosen
            self._journal.append(Packed(self._assignment.rental, time.time(), *chosen))

    def _on(self, gpus: list[str]) -> list[Attempt]:
        return [attempt for attempt, place in self._places.items() if place.gpus == gpus]


def _running(attempt: Attempt) -> Running:
    samples = attempt.samples
    return Running(
        attempt.claim.trial,
        samples.gpus[0],
        *attempt.progress.advance,
        samples.latest_utilization,
        samples.telemetry,
    )
