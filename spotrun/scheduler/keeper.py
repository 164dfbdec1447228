"""Keeps as many agents as are wanted on one host or cluster, and their credentials fresh.

It works in a thread of its own, since SSH can hang.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from spotrun.agent.assignment import Assignment, Ownership
from spotrun.aws.lending import Lender
from spotrun.aws.meanings import explain
from spotrun.ledger import timing
from spotrun.ledger.store import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.ship.openssh import Unreachable
from spotrun.ship.places import Place
from spotrun.ship.ssh import Cargo

_MOST_FAILURES = 3


@dataclass(frozen=True)
class Berth:
    """A place, with what its check found."""

    place: Place
    python: str
    variables: dict[str, str]  # for the agent
    slots: list[list[int]]  # of one agent
    gpu: str
    usd_h: float | None = None


class Keeper:
    def __init__(
        self,
        berth: Berth,
        ledger: Ledger,
        cargo: Cargo,
        lender: Lender,
        lanes: tuple[int, int],
        say: Callable[[str], None],
    ) -> None:
        self.berth = berth
        self.name = berth.place.name
        self.trouble: str | None = None  # as of the last try
        self.has_started = False
        self.has_asked = False
        self.found_none_at = 0.0  # agents that were last heard of before then are dead
        self._is_shipping = False
        self._ledger = ledger
        self._cargo = cargo
        self._lender = None if berth.place.settings.aws_profile else lender
        self._lanes = lanes
        self._say = say
        self._failures = 0
        self._wanted = self._live = 0
        self._wanted_since = math.inf
        self._joined = self._looks = self._doubted_at = 0
        self._joined_before_start: int | None = None
        self._sent = b""
        self._changed, self._is_over = threading.Event(), False
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    @property
    def is_given_up(self) -> bool:
        return self._failures >= _MOST_FAILURES

    @property
    def expected(self) -> int:
        """The agents that are on their way, and worth waiting for."""
        is_recent = self._is_shipping or time.monotonic() < self._wanted_since + timing.BOOT_S
        return max(0, self._wanted - self._live) * (is_recent and not self.trouble)

    def want(self, wanted: int, live: int, joined: int) -> None:
        """`joined` counts every agent that there has been."""
        self._joined, self._looks = joined, self._looks + 1
        was_short, self._wanted, self._live = self._wanted > self._live, wanted, live
        if wanted > live and not was_short:
            self._wanted_since = time.monotonic()
            self._changed.set()

    def fail(self, why: str) -> None:
        self._failures += 1
        self.trouble = f"{self.name}: {why.rstrip('.')}."
        self._say(self.trouble + " It is left out until `resume`." * self.is_given_up)

    def stop(self) -> None:
        self._is_over = True
        self._changed.set()
        self._thread.join(timing.HEARTBEAT_S)

    def _keep(self) -> None:
        while not self._is_over:
            try:
                self._tend()
            except (Unreachable, *AWS_ERRORS) as error:
                why = str(error) if isinstance(error, Unreachable) else explain(error)
                self.trouble = f"{self.name} is out of reach: {why.rstrip('.')}."
                self._say(f"{self.trouble} Trying again.")
            except Exception as error:  # a dead thread would leave the sweep waiting for ever
                self.fail(str(error))
            self.has_asked = True
            # Soon after a start, to hear of a failure, and then seldom, for the login node's sake.
            waited_s = time.monotonic() - self._wanted_since
            self._changed.wait(min(max(waited_s, 2), 2 * timing.HEARTBEAT_S))
            self._changed.clear()

    def _tend(self) -> None:
        credentials = self._lender.credentials() if self._lender else b"{}"
        is_short = self._wanted > self._live and not self.is_given_up
        if not is_short and credentials == self._sent:
            return
        berth = self.berth
        asked_at = self._ledger.store.now()
        alive, complaint = berth.place.renew(self._ledger.manifest.id, credentials)
        self.found_none_at = self.found_none_at if alive else asked_at
        self._sent, self.trouble = credentials, self.trouble if self.is_given_up else None
        if not alive and is_short and self._joined == self._joined_before_start:
            # Unless it came and went since the ledger was last read.
            self._doubted_at = self._doubted_at or self._looks
            if not complaint and self._looks < self._doubted_at + 2:
                return
            complaint = complaint or "it ended before its agent began. Check `folder` and `python`"
        if complaint:
            self.fail(complaint)
        if (count := self._wanted - alive) > 0 and not (self.is_given_up or self._is_over):
            how = berth.python, berth.variables
            self._is_shipping, self._joined_before_start, joined = True, None, self._joined
            try:
                berth.place.start(count, self._assignment(), self._cargo, credentials, *how)
            finally:
                self._is_shipping, self._wanted_since = False, time.monotonic()
            alive, self._joined_before_start, self._doubted_at = alive + count, joined, 0
        self.has_started = alive > 0

    def _assignment(self) -> Assignment:
        berth, ledger = self.berth, self._ledger
        return Assignment(
            bucket=ledger.store.bucket,
            bucket_region=ledger.store.region,
            sweep=ledger.manifest.id,
            rental=f"own-{secrets.token_hex(4)}",
            job=ledger.settings.job,
            slots=berth.slots,
            lane=self._lanes[0],
            lanes=self._lanes[1],
            stop_at=math.inf,
            owned=Ownership(self.name, berth.gpu, berth.usd_h, bool(self._lender)),
        )
