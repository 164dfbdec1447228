"""The `Backend` for the user's own machines, which are filled before anything is rented."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from spotrun.aws.cloud import Cloud
from spotrun.aws.temp_credentials import CredentialIssuer
from spotrun.backends.ssh.capacity import OwnSlots
from spotrun.backends.ssh.cleanup import clean_up_targets
from spotrun.backends.ssh.supervisor import CheckedTarget, Supervisor
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.ledger.lease import TakenOver
from spotrun.ledger.machines import HostRun
from spotrun.ledger.records import End
from spotrun.scheduler.backend import Backend, Demand, DetachState
from spotrun.scheduler.context import SchedulerContext
from spotrun.ship.ssh import Bundle
from spotrun.timings import timings

_VANISHED = "its agent vanished before a trial finished or saved. Check its memory and network"


class SshBackend(Backend):
    def __init__(
        self,
        context: SchedulerContext,
        cloud: Cloud | None,
        targets: Sequence[CheckedTarget],
        bundle: Bundle,
    ) -> None:
        ledger, now = context.ledger, context.now()
        self._context = context
        self._history = ledger.history
        self._messages: SimpleQueue[str] = SimpleQueue()  # from the supervisors' threads
        self._judged = {each.name for each in self._history.host_runs() if not each.is_live(now)}
        self._healthy_at = time.monotonic()
        self._had_all_asked = False  # every target had been asked for its agents, in the last step
        self._supervisors: list[Supervisor] = []
        scope = ledger.store.bucket, ledger.manifest.id, ledger.settings.job.container
        issuer = CredentialIssuer(cloud, *scope) if cloud else None
        sizes = [each.target.most_agents for each in targets]
        for index, target in enumerate(targets):
            lanes = sum(sizes[:index]), sum(sizes)
            self._supervisors.append(
                Supervisor(target, ledger, context.fence, bundle, issuer, lanes, self._messages.put)
            )

    def scale(self, demand: Demand) -> int:
        context, pending = self._context, demand.pending
        now = context.now()
        self._start_agents(pending, now)
        slots = self._slots(now)
        rentals = self._history.rentals()
        working = [each.name for each in rentals if each.agent and not (each.ended or each.retired)]
        if working and slots.suffice(pending):
            self._messages.put("Your machines can do the rest in time, so instances take no more.")
            context.fence.retire(working)
        while not self._messages.empty():
            context.say_once(self._messages.get())
        if context.limits.max_instances:
            return pending - slots.left_to_rent(pending)
        if pending and not self._history.stop and not self.can_go_on():
            context.fail(self.trouble or "")
        return pending

    def can_go_on(self) -> bool:
        return not self.trouble or self._has_live_agent()

    def is_busy(self) -> bool:
        return False  # its agents introduce themselves, so the loop waits for them

    def detach_state(self) -> DetachState:
        if self._history.stop:
            return "idle"
        if not self._had_all_asked:
            return "not ready"
        # A job may wait in Slurm's queue for hours, so its submission has to be enough.
        queued = [s for s in self._supervisors if s.target.slurm and s.has_started]
        if any(each.expected and each not in queued for each in self._supervisors):
            return "not ready"
        if not queued and self._needs_new_agents() and not self._context.ledger.manifest.is_local:
            self._context.say_once("Detaching once the earlier agents have been replaced.")
            return "not ready"
        return "under way" if queued or self._has_live_agent() else "idle"

    def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.stop()
        with suppress(TakenOver, *STORE_ERRORS):
            self._context.fence.confirm()
            targets = [each.target for each in self._supervisors]
            clean_up_targets(self._context.ledger, targets, self._context.say)

    @property
    def trouble(self) -> str | None:
        """Why none of the machines can be counted on, if that is so."""
        if not all(each.trouble for each in self._supervisors):
            self._healthy_at = time.monotonic()
        is_lasting = time.monotonic() > self._healthy_at + timings.silence_s
        if is_lasting or all(each.is_given_up for each in self._supervisors):
            return "\n".join(each.trouble or "" for each in self._supervisors)
        return None

    def _start_agents(self, pending: int, now: float) -> None:
        self._had_all_asked = all(each.has_asked for each in self._supervisors)
        host_runs = self._history.host_runs()
        silent = {each.name for each in host_runs if not self._is_live(each, now)}
        orphaned = sum(claim.rental in silent for claim in self._history.open_claims())
        free_slots = self._live_slots(now).count(None)
        left = 0 if self._history.stop else pending + orphaned - free_slots
        for supervisor in self._supervisors:
            here = [each for each in host_runs if each.joined.place == supervisor.name]
            self._count_failures(supervisor, here, now)
            live = sum(self._is_live(each, now) for each in here)
            size = len(supervisor.checked.slots)
            room = supervisor.target.most_agents - live
            more = max(0, min(room, math.ceil(left / size)))
            supervisor.want(live + more, live, len(here))
            left -= supervisor.expected * size

    def _count_failures(self, supervisor: Supervisor, host_runs: list[HostRun], now: float) -> None:
        for each in host_runs:
            if each.name in self._judged or (each.is_live(now) and each.phase != "crashed"):
                continue
            self._judged.add(each.name)
            if each.phase == "crashed":
                supervisor.fail(each.detail)
            elif each.phase not in ("done", "reclaimed") and not self._has_progressed(each.name):
                supervisor.fail(_VANISHED)

    def _has_progressed(self, agent: str) -> bool:
        history = self._history
        return any(
            history.last_save_of(each) or (isinstance(each, End) and each.reason != "lost")
            for trial in history.trials
            for each in history.attempts(trial.id)
            if each.rental == agent
        )

    def _slots(self, now: float) -> OwnSlots:
        history, limits = self._history, self._context.limits
        own = {each.name for each in history.host_runs()}
        lengths = []
        for trial in history.trials:
            match history.attempts(trial.id):
                case [End(reason="succeeded") as only] if only.rental in own:
                    lengths.append(only.ended_at - only.started_at)
        coming = sum(each.expected * len(each.checked.slots) for each in self._supervisors)
        return OwnSlots(
            [*self._live_slots(now), *[None] * coming],
            statistics.fmean(lengths) if lengths else limits.duration_s,
            limits.deadline_at - now if limits.deadline_at else None,
        )

    def _needs_new_agents(self) -> bool:
        """Whether trials are waiting, and the live agents are retired and so will not take them."""
        now = self._context.now()
        live = [each for each in self._history.host_runs() if self._is_live(each, now)]
        return bool(live and all(each.retired for each in live) and self._history.pending())

    def _has_live_agent(self) -> bool:
        now = self._context.now()
        return any(self._is_live(each, now) for each in self._history.host_runs())

    def _is_live(self, host_run: HostRun, now: float) -> bool:
        here = [each for each in self._supervisors if each.name == host_run.joined.place]
        # S3's times are cut to whole seconds.
        return host_run.is_live(now) and all(host_run.heard_at > s.found_none_at - 1 for s in here)

    def _live_slots(self, now: float) -> list[float | None]:
        """For each slot that takes trials, how long its trial has run, or None if it is free."""
        busy: defaultdict[str, list[float | None]] = defaultdict(list)
        for claim in self._history.open_claims():
            busy[claim.rental].append(now - claim.started_at)
        slots: list[float | None] = []
        for each in self._history.host_runs():
            if self._is_live(each, now) and not each.retired and each.phase != "reclaimed":
                running = busy[each.name][: each.joined.slots]
                slots += running + [None] * (each.joined.slots - len(running))
        return slots
