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
from spotrun.aws.errors import explain
from spotrun.aws.temp_credentials import CredentialIssuer
from spotrun.backends.ssh import slurm
from spotrun.backends.ssh.replies import Agent
from spotrun.backends.ssh.target import Target
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.lease import Fence, TakenOver
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.ship.openssh import LoginRefused, Unreachable
from spotrun.ship.ssh import Bundle
from spotrun.timings import timings

_MOST_FAILURES = 3
_SHORTEST_PAUSE_S = 2


class _JobsRefused(Exception):
    pass


@dataclass(frozen=True)
class CheckedTarget:
    """A host or a cluster, with what its check found."""

    target: Target
    python: str
    variables: dict[str, str]  # for the agent
    slots: list[list[int]]  # of one agent
    gpu: str
    usd_h: float | None = None


class Supervisor:
    def __init__(
        self,
        checked: CheckedTarget,
        ledger: Ledger,
        lease: Fence,
        bundle: Bundle,
        issuer: CredentialIssuer | None,
        lanes: tuple[int, int],
        say: Callable[[str], None],
    ) -> None:
        self.checked = checked
        self.target = checked.target
        self.name = checked.target.name
        self.has_started = False  # it has agents that run, or that can
        self.has_asked = False
        self.found_none_at = 0.0  # agents that were last heard of before then are dead
        self._is_shipping = False
        self._ledger = ledger
        self._lease = lease
        self._bundle = bundle
        self._issuer = None if self.target.settings.aws_profile else issuer
        self._lanes = lanes
        self._say = say
        self._trouble: str | None = None  # as of the last try
        self._left_out_for: str | None = None
        self._failures = 0  # of agents
        self._errors = 0  # of tries, since the last that worked
        self._refused_since = self._silent_since = math.inf
        self._agents: list[Agent] = []
        self._wanted = self._live = self._joined = 0
        self._wanted_since = time.monotonic()
        self._steps = 0  # of the scheduler's loop
        self._missed_in_step = 0  # when the last start was first found to have left no agent
        self._joined_before_start: int | None = None
        self._ids_before_start: set[str] = set()
        self._sent_credentials = b""
        self._may_queue_old_code = bool(self.target.slurm) and ledger.history.code_version > 1
        self._changed = threading.Event()
        self._is_over = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def trouble(self) -> str | None:
        return self._left_out_for or self._trouble

    @property
    def is_given_up(self) -> bool:
        return self._left_out_for is not None

    @property
    def expected(self) -> int:
        """The agents that are on their way, and worth waiting for."""
        is_recent = self._is_shipping or time.monotonic() < self._wanted_since + timings.boot_s
        return max(0, self._wanted - self._live) if is_recent and not self.trouble else 0

    def want(self, wanted: int, live: int, joined: int) -> None:
        """Sets how many agents are wanted, how many are live, and how many there have ever been."""
        was_short = self._wanted > self._live
        self._wanted, self._live, self._joined = wanted, live, joined
        self._steps += 1
        if wanted > live and not was_short:
            self._wanted_since = time.monotonic()
            self._changed.set()

    def fail(self, why: str) -> None:
        self._failures += 1
        self._report(f"{self.name}: {why}", is_final=self._failures >= _MOST_FAILURES)

    def stop(self) -> None:
        self._is_over = True
        self._changed.set()
        self._thread.join(timings.heartbeat_s)

    def _report(self, trouble: str, *, is_final: bool = False, advice: str = "") -> None:
        if self.is_given_up:
            return
        self._trouble = f"{trouble.rstrip('.')}."
        if is_final:
            self._left_out_for = self._trouble
            advice = "It is left out until `resume`."
        self._say(f"{self._trouble} {advice}".strip())

    def _run(self) -> None:
        while not self._is_over:
            try:
                self._reconcile()
                self._errors, self._refused_since = 0, math.inf
            except Exception as error:  # a dead thread would leave the sweep waiting for ever
                self._handle(error)
            self.has_asked = True
            # It asks often after a start, to hear of a failure, and later spares the login node.
            waited_s = time.monotonic() - self._wanted_since
            self._changed.wait(min(max(waited_s, _SHORTEST_PAUSE_S), 2 * timings.heartbeat_s))
            self._changed.clear()

    def _handle(self, error: Exception) -> None:
        if isinstance(error, LoginRefused):
            # The user has a while to fix it. After that, more tries could get the address banned.
            self._refused_since = min(self._refused_since, time.monotonic())
            is_final = time.monotonic() > self._refused_since + timings.silence_s
            trouble = f"{self.name} is out of reach, as it refuses the login: {error}"
            self._report(trouble, is_final=is_final, advice="Trying again.")
            if is_final:
                self._is_over = True
        elif isinstance(error, Unreachable):
            self._report(f"{self.name} is out of reach: {error}", advice="Trying again.")
        elif isinstance(error, AWS_ERRORS):
            trouble = f"{self.name} cannot be lent credentials. {explain(error)}"
            self._report(trouble, advice="Trying again.")
        else:
            self._errors += 1
            self._report(f"{self.name}: {error}", is_final=self._errors >= _MOST_FAILURES)

    def _reconcile(self) -> None:
        may_have_agents = self._agents or self._joined_before_start is not None
        if self.is_given_up and not may_have_agents:
            return
        credentials = self._issuer.credentials() if self._issuer else b"{}"
        is_short = self._wanted > self._live and not self.is_given_up
        is_in_doubt = self._trouble and not self.is_given_up
        if not (is_short or is_in_doubt or credentials != self._sent_credentials):
            self._silent_since = math.inf
            return
        if not self._has_lease():
            return
        if self._may_queue_old_code:  # Such a job would wait for its turn and then run nothing.
            self.target.cancel_queued(self._ledger.manifest.id)
            self._may_queue_old_code = False
        # This precedes every start, as a submission whose reply was lost may have made its jobs.
        complaint = self._renew(credentials)
        if is_short and not complaint and self._has_last_start_vanished():
            # Its agent may have come and gone since the ledger was read, so wait for two steps.
            self._missed_in_step = self._missed_in_step or self._steps
            if self._steps < self._missed_in_step + 2:
                return
            complaint = "it ended before its agent began. Check `folder` and `python`"
        if complaint:
            self._joined_before_start = None  # so that it is not counted again
            self.fail(complaint)
        if obstacle := self._obstacle(is_short):
            self._report(f"{self.name}: {obstacle}")
            return
        count = self._wanted - len(self._agents)
        if count > 0 and not (self.is_given_up or self._is_over) and self._has_lease():
            self._start(count, credentials)
        # If this were cleared sooner, a start that always fails would never seem to fail for long.
        if not complaint:
            self._trouble = None

    def _has_lease(self) -> bool:
        """This thread may wake from a freeze before the loop has seen that it was taken over."""
        try:
            self._lease.confirm()
        except (TakenOver, *STORE_ERRORS):
            return False
        return True

    def _renew(self, credentials: bytes) -> str:
        """Notes which agents there are, and returns why one could not start."""
        asked_at = self._ledger.store.now()
        self._agents, complaint = self.target.renew(self._ledger.manifest.id, credentials)
        self._sent_credentials = credentials
        self.has_started = any(not slurm.is_refused(each.reason) for each in self._agents)
        if not self._agents:
            self.found_none_at = asked_at
        return complaint

    def _has_last_start_vanished(self) -> bool:
        is_there = any(each.id not in self._ids_before_start for each in self._agents)
        return not is_there and self._joined == self._joined_before_start

    def _obstacle(self, is_short: bool) -> str | None:
        """Returns why no agent is working or about to. Raises if that will not change."""
        reasons = [each.reason for each in self._agents]
        listed = ", ".join(sorted(set(reasons)))
        if reasons and all(map(slurm.is_refused, reasons)):
            raise _JobsRefused(
                f"Slurm will not start its jobs ({listed}). Check `fleet.slurm` and `trial` "
                "against the limits of the partition and the QOS, or ask an administrator"
            )
        if reasons and all(slurm.is_refused(each) or slurm.is_held(each) for each in reasons):
            return f"Slurm holds its jobs ({listed}). Release them, or ask an administrator"
        for reason in reasons:
            if not slurm.is_usual(reason):
                self._say(f"{self.name}: a job waits in Slurm's queue ({reason}).")
        if is_short and not self._live and any(each.is_running for each in self._agents):
            self._silent_since = min(self._silent_since, time.monotonic())
        else:
            self._silent_since = math.inf
        if time.monotonic() > self._silent_since + timings.boot_s:
            return "its agent runs, but does not write to the ledger. Check its disk and network"
        return None

    def _start(self, count: int, credentials: bytes) -> None:
        checked, joined = self.checked, self._joined
        self._is_shipping, self._joined_before_start = True, None
        try:
            self.target.start(
                count,
                self._assignment(),
                self._bundle,
                credentials,
                checked.python,
                checked.variables,
            )
            self._wanted_since = time.monotonic()
        finally:
            self._is_shipping = False
            self._sent_credentials = b""  # so that the next try asks what became of it
        self._joined_before_start, self._missed_in_step = joined, 0
        self._ids_before_start = {each.id for each in self._agents}

    def _assignment(self) -> Assignment:
        checked, ledger = self.checked, self._ledger
        return Assignment(
            bucket=ledger.store.bucket,
            bucket_region=ledger.store.region,
            sweep=ledger.manifest.id,
            rental=f"own-{secrets.token_hex(4)}",
            job=ledger.settings.job,
            slots=checked.slots,
            lane=self._lanes[0],
            lanes=self._lanes[1],
            stop_at=math.inf,
            owned=Ownership(
                self.name, checked.gpu, checked.usd_h, bool(self._issuer), ledger.manifest.is_local
            ),
        )
