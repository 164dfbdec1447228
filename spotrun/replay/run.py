"""One sweep in a recorded market. The policy acts at each tick, and learns only by launching."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from spotrun.ledger.records import RECLAIMED
from spotrun.policy.decide import decide
from spotrun.policy.pools import Pool
from spotrun.policy.refusals import Refusal, with_refusal
from spotrun.policy.snapshot import Extend, Limits, Progress, Release, Rent, Snapshot, Terminate
from spotrun.replay.traces import Traces
from spotrun.replay.world import Assumptions, SimulatedFleet
from spotrun.timings import timings

PoolsAt = Callable[[int], Sequence[Pool]]  # Gives the pools at a tick.


@dataclass(frozen=True)
class Outcome:
    seconds: float | None  # None if the budget or the traces ran out first
    spot_usd: float
    on_demand_usd: float
    reclaims: int


class Run:
    def __init__(
        self,
        traces: Traces,
        assumptions: Assumptions,
        limits: Limits,
        pools_at: PoolsAt,
        first_tick: int,
    ) -> None:
        self._traces = traces
        self._assumptions = assumptions
        self._limits = limits
        self._pools_at = pools_at
        self._fleet = SimulatedFleet(traces, assumptions, first_tick)
        self._refusals: list[Refusal] = []

    def play(self) -> Outcome:
        fleet = self._fleet
        while fleet.finished_at is None and fleet.tick < self._traces.ticks:
            if not self._is_settled() and not self._schedule():
                break
            fleet.pass_tick()
        reclaims = sum(bool(each.ended and each.ended.reason == RECLAIMED) for each in fleet.ended)
        return Outcome(fleet.finished_at, fleet.usd["spot"], fleet.usd["on-demand"], reclaims)

    def _is_settled(self) -> bool:
        """Whether the policy would do nothing, as at most ticks. This is faster than asking it."""
        fleet, machines = self._fleet, self._fleet.machines.values()
        soon = fleet.now + timings.top_up_s + self._traces.tick_s
        return (not fleet.queue or len(machines) >= self._limits.max_instances) and all(
            each.is_ready and each.launch.market == "spot" and fleet.winding_down_at(each) >= soon
            for each in machines
        )

    def _schedule(self) -> bool:
        """Apply the policy's actions for this tick, and return whether the sweep goes on."""
        fleet = self._fleet
        snapshot = self._snapshot()
        while actions := decide(snapshot, fleet.now):
            has_changed = False
            for action in actions:
                if isinstance(action, Rent) and not fleet.launch(action):
                    refusal = Refusal(action.pool, fleet.now, "capacity", "")
                    self._refusals = with_refusal(self._refusals, refusal)
                    break
                has_changed = True
                if isinstance(action, Extend):
                    fleet.machines[action.rental.name].extension = action.extension
                elif isinstance(action, Terminate | Release):
                    fleet.end(fleet.machines[action.rental.name])
                elif not isinstance(action, Rent):
                    return False  # The policy has stopped the sweep.
            else:  # No launch was refused, so only a replacement calls for another decision.
                if not any(isinstance(each, Rent) and each.replaces for each in actions):
                    break
            if has_changed:
                snapshot = self._snapshot()
            else:  # Only the refusals differ, and this is faster.
                snapshot = replace(snapshot, refusals=self._refusals)
        return True

    def _snapshot(self) -> Snapshot:
        fleet, assumptions, now = self._fleet, self._assumptions, self._fleet.now
        machines = fleet.machines.items()
        pools = self._pools_at(fleet.tick)
        is_measured = bool(fleet.finished and pools)
        interrupted = [each for each in fleet.queue if each.saved_s or each.estimates]
        running = [attempt.as_running(now) for _, each in machines for attempt in each.attempts]
        progress = Progress(
            measured_s={pools[0].offer.type.gpu: assumptions.trial_s} if is_measured else {},
            running_s={name: [a.done_s(now) for a in each.attempts] for name, each in machines},
            waiting_s=[each.saved_s for each in interrupted if each.saved_s],
            unsaved_s={
                name: min(assumptions.lost_s, now - each.attempts[0].started_at)
                for name, each in machines
                if each.attempts
            },
            save_every_s=None if assumptions.lost_s == math.inf else assumptions.lost_s,
            start_up_s=assumptions.changeover_s,
            reaction_s=0,
            poll_s=self._traces.tick_s,
            started=running + [each.as_waiting() for each in interrupted],
        )
        return Snapshot(
            self._limits,
            len(fleet.queue),
            pools,
            fleet.ended + [each.rental(now) for _, each in machines],
            {name: len(each.attempts) for name, each in machines if each.attempts},
            refusals=self._refusals,
            progress=progress,
        )
