"""The lease, which keeps a sweep to one scheduler.

A process that wants the lease "knocks": it writes its name into `Control.knock`. A live holder
answers by clearing that field. If no answer comes in time, the newcomer takes the lease.

Safety does not depend on that wait. A holder checks its lease after it has recorded a launch, and
a newcomer reads the launches after it has taken the lease, so one of them sees the other.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from spotrun.errors import InputError, SpotrunError
from spotrun.ledger import keys
from spotrun.ledger.records import Control, Revision, Stop, TrialDefinition, dump
from spotrun.ledger.sweep import Ledger
from spotrun.timings import KNOCK_S


class TakenOver(SpotrunError):
    """Another process is now in charge of the sweep."""


def taken_over(sweep: str) -> TakenOver:
    return TakenOver(
        f"A `resume` has taken over {sweep} and its instances, so this command leaves them "
        f"alone. Watch it with `spotrun status {sweep}`."
    )


class Fence:
    """Lets a process act only while the control record shows that it is still in charge.

    A process can be frozen between any two lines. So it puts a decision in force with `change`,
    which is a compare-and-swap, and only then acts on it.
    """

    def __init__(self, ledger: Ledger, holds: Callable[[Control], bool]) -> None:
        self._ledger = ledger
        self._sweep = ledger.manifest.id
        self._holds = holds

    def check(self) -> None:
        """Raises TakenOver if the control record, as last read, shows another in charge."""
        if not self._holds(self._ledger.history.control):
            raise taken_over(self._sweep)

    def confirm(self) -> None:
        """Reads the control record again, and raises TakenOver if another is in charge."""
        self._ledger.read_control()
        self.check()

    def change(self, change: Callable[[Control], Control]) -> None:
        """Changes the control record, or raises TakenOver if another process is in charge."""
        self._change_if_mine(change)
        self.check()

    def request_stop(self, stop: Stop) -> None:
        self.change(lambda old: replace(old, stop=old.stop or stop))

    def release(self, rentals: Collection[str]) -> None:
        """Tells these rentals' agents to save their trials and leave."""
        self.change(lambda old: replace(old, released=sorted({*old.released, *rentals})))

    def retire(self, rentals: Collection[str]) -> None:
        """Tells these rentals' agents to claim no more trials."""
        self.change(lambda old: replace(old, retired=sorted({*old.retired, *rentals})))

    def _change_if_mine(self, change: Callable[[Control], Control]) -> None:
        self._ledger.change_control(lambda old: change(old) if self._holds(old) else old)


def until_next_resume(ledger: Ledger) -> Fence:
    """Returns a fence that holds until the sweep is resumed.

    It watches the revisions, because a `resume` puts one in force before it starts anything.
    """
    revisions = ledger.history.control.revisions
    return Fence(ledger, lambda control: control.revisions == revisions)


class Lease(Fence):
    """The right to be a sweep's one scheduler."""

    def __init__(self, ledger: Ledger) -> None:
        self._name = secrets.token_hex(8)
        super().__init__(ledger, lambda control: control.scheduler == self._name)
        self._stop_at_start = ledger.history.stop

    @contextmanager
    def held(self, *, gives_way: bool = False) -> Iterator[None]:
        """Holds the lease during the block. Raises InputError if a live scheduler has it.

        With `gives_way` it answers no knock, so any other scheduler can take over.
        """
        if (
            self.is_someone_elses()
            or self._ledger.change_control(self._take).scheduler != self._name
        ):
            raise InputError(
                f"Another `submit` or `resume` is running {self._sweep}. Stop that one first, or "
                f"watch with `spotrun status {self._sweep}`."
            )
        released = threading.Event()
        if not gives_way:
            threading.Thread(target=self._answer_knocks, args=[released], daemon=True).start()
        try:
            yield
        finally:
            released.set()
            with suppress(*self._ledger.store.errors):
                self._change_if_mine(lambda old: replace(old, scheduler=None, knock=None))

    def is_someone_elses(self) -> bool:
        """Whether a live scheduler holds the lease. Finding out can take `KNOCK_S` seconds."""
        control = self._ledger.change_control(
            lambda old: replace(old, knock=self._name) if old.scheduler else old
        )
        give_up_at = time.monotonic() + KNOCK_S
        while control.knock == self._name and time.monotonic() < give_up_at:
            time.sleep(0.25)
            control = self._ledger.read_control()
        return bool(control.scheduler) and control.knock != self._name

    def revise(self, revision: Revision) -> None:
        """Puts a revision in force, and lifts any stop that is older than this command."""
        name = secrets.token_hex(8)
        self._ledger.store.write(keys.revision(name), dump(revision))
        self.change(
            lambda old: replace(
                old,
                revisions=list(dict.fromkeys([*old.revisions, name])),
                stop=None if old.stop == self._stop_at_start else old.stop,
                search_is_over=False,
                end_phase=None,
            )
        )

    def add_trials(self, trials: list[TrialDefinition]) -> None:
        """Queues a batch of trials.

        If an earlier scheduler stored a batch but did not get to count it in the control record,
        that batch is queued instead.
        """
        number = self._ledger.history.control.batches + 1
        self._ledger.store.create(keys.batch(number), trials)
        self.change(lambda old: replace(old, batches=max(old.batches, number)))

    def _take(self, old: Control) -> Control:
        is_free = not old.scheduler or old.knock == self._name
        return replace(old, scheduler=self._name, knock=None) if is_free else old

    def _answer_knocks(self, released: threading.Event) -> None:
        while not released.wait(KNOCK_S / 4):
            with suppress(*self._ledger.store.errors):
                self._change_if_mine(lambda old: replace(old, knock=None))
