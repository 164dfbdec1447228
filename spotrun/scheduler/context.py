"""What the scheduler's loop shares with its back ends."""

import time
from collections.abc import Callable
from dataclasses import replace

from spotrun.errors import CloudError
from spotrun.ledger.lease import Fence
from spotrun.ledger.records import Stop
from spotrun.ledger.sweep import Ledger
from spotrun.notify.ending import KNOCK
from spotrun.policy.snapshot import Limits
from spotrun.scheduler.interrupts import Interrupts
from spotrun.scheduler.observer import Observer


class SchedulerContext:
    def __init__(
        self,
        ledger: Ledger,
        limits: Limits,
        fence: Fence,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.ledger = ledger
        self.limits = limits
        self.fence = fence
        self.say = say
        self.now = ledger.store.now
        self.observer = Observer(ledger, fence)
        self.interrupts = Interrupts()
        self.failure: Exception | None = None  # to raise once the sweep has stopped
        self.changed_at = time.monotonic()
        self._said: set[str] = set()

    @property
    def is_interrupted(self) -> bool:
        return bool(self.interrupts.count or self.failure)

    def note_change(self) -> None:
        """Has the loop poll quickly again, as more changes tend to follow."""
        self.changed_at = time.monotonic()

    def call_back(self, callback: Callable[[], None]) -> None:
        """Runs the caller's code. Its error is raised only once the sweep has been stopped."""
        try:
            callback()
        except Exception as error:
            self.failure = self.failure or error

    def has_said(self, topic: str) -> bool:
        return topic in self._said

    def say_once(self, message: str, topic: str = "") -> None:
        topic = topic or message
        if not self.has_said(topic):
            self._said.add(topic)
            self.call_back(lambda: self.say(message))

    def answer_agents(self) -> None:
        """Tells a leaving agent that a scheduler is there, even one that gives way to `resume`."""
        if self.ledger.history.control.knock == KNOCK:
            self.fence.change(lambda old: replace(old, knock=None) if old.knock == KNOCK else old)

    def pause(self, reason: str) -> None:
        self.note_change()
        self.fence.request_stop(Stop(self.now(), "paused", reason))

    def fail(self, reason: str) -> None:
        self.failure = CloudError(reason)
        self.note_change()
        self.fence.request_stop(Stop(self.now(), "failed", reason))
