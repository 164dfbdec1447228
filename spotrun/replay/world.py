"""EC2 and the agents, as far as cost and time go: instances boot, pull trials and are reclaimed."""

import math
import random
from collections import deque
from dataclasses import dataclass, field

from spotrun.ledger.machines import Rental
from spotrun.ledger.records import (
    RECLAIMED,
    TERMINATED,
    AgentPhase,
    Ended,
    Extension,
    Launch,
    Started,
)
from spotrun.policy.snapshot import Rent
from spotrun.replay.traces import Traces
from spotrun.replay.trials import Attempt, Trial
from spotrun.timings import timings


@dataclass(frozen=True)
class Assumptions:
    trials: int
    trial_s: float  # How long a trial really takes.
    changeover_s: float  # How long each new instance is billed before it makes progress.
    lost_s: float  # The work that a trial loses at each stop. With no checkpoints it is infinite.
    grace_s: float
    shows_progress: bool = True  # Whether the agents can tell the pace of a trial.


@dataclass
class Machine:
    launch: Launch
    ready_at: float
    extension: Extension | None = None
    billed_until: float = 0
    is_ready: bool = False
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def next_end_at(self) -> float:
        return min((each.ends_at for each in self.attempts), default=math.inf)

    def rental(self, now: float, ended: Ended | None = None) -> Rental:
        launch = self.launch
        agent = AgentPhase(launch.rental, now, "working" if self.is_ready else "setup")
        started = Started(launch.rental, launch.rental, launch.at)
        return Rental(launch, started, ended, agent, now, self.extension)


class SimulatedFleet:
    def __init__(self, traces: Traces, assumptions: Assumptions, first_tick: int) -> None:
        self.now = 0.0
        self.tick = first_tick
        self.machines: dict[str, Machine] = {}
        self.ended: list[Rental] = []
        self.finished = 0
        self.finished_at: float | None = None
        self.usd = {"spot": 0.0, "on-demand": 0.0}
        self._traces = traces
        self._assumptions = assumptions
        self._generator = random.Random(first_tick)
        self.queue = deque(self._new_trial() for _ in range(assumptions.trials))

    def launch(self, rent: Rent) -> bool:
        """Start an instance if there is capacity, and return whether there was."""
        pool, offer = rent.pool, rent.pool.offer
        if pool.is_spot and len(self._spot_machines(pool.place)) >= self._capacity(pool.place):
            return False
        launch = Launch(
            rental=str(len(self.ended) + len(self.machines)),
            at=self.now,
            instance_type=offer.type.name,
            region=offer.region,
            zone=pool.place,
            zone_id="",
            market=pool.market,
            image_id="",
            slots=len(pool.slots),
            lane=rent.lane,
            price_usd_h=pool.price_usd_h,
            bid_usd_h=pool.bid_usd_h,
            on_demand_usd_h=offer.on_demand_usd_h,
            disk_gb=pool.disk_gb,
            extras_usd_h=pool.extras_usd_h,
            reserved_usd=rent.reserved_usd,
            stop_at=rent.stop_at,
            host_key="",
            gpu=offer.type.gpu,
            replaces=rent.replaces,
        )
        ready_at = self.now + self._assumptions.changeover_s
        self.machines[launch.rental] = Machine(launch, ready_at, billed_until=self.now)
        return True

    def end(self, machine: Machine, reason: str = TERMINATED, after_s: float = 0) -> None:
        for attempt in machine.attempts:
            self.queue.appendleft(attempt.stop(self.now, self._assumptions.lost_s))
        at = max(self.now + after_s, machine.launch.at + timings.shortest_billed_s)
        self._bill(machine, at)
        # The end is recorded as unobserved, so that the budget does not count on a free first hour.
        self.ended.append(machine.rental(self.now, Ended(machine.launch.rental, at, reason, False)))
        del self.machines[machine.launch.rental]

    def pass_tick(self) -> None:
        until = self.now + self._traces.tick_s
        self._dispatch()
        while machines := [m for m in self.machines.values() if not self._takes_over(m, until)]:
            machine = min(machines, key=self._next_event_at)
            at = self._next_event_at(machine)
            if at > until:
                break
            self.now = max(self.now, at)
            self._handle_event(machine)
            self._dispatch()
        self.now = until
        for machine in self.machines.values():
            self._bill(machine, until)
        self.tick += 1
        if self.tick < self._traces.ticks:
            self._reclaim()
        # One that is gone by now had its notice before it was ready, and so replaced nothing.
        for machine in [each for each in self.machines.values() if self._takes_over(each, until)]:
            self._handle_event(machine)

    def price(self, zone: str) -> float | None:
        return self._traces.prices[zone][self.tick] if self._traces.prices else None

    def winding_down_at(self, machine: Machine) -> float:
        stop_at = (machine.extension or machine.launch).stop_at
        return timings.winding_down_at(stop_at, self._assumptions.grace_s)

    def _new_trial(self) -> Trial:
        if self._assumptions.shows_progress:
            return Trial.showing_progress(self._assumptions.trial_s, self._generator)
        return Trial(self._assumptions.trial_s)

    def _capacity(self, zone: str) -> int:
        return self._traces.capacity[zone][self.tick]

    def _spot_machines(self, zone: str) -> list[Machine]:
        machines = self.machines.values()
        return [m for m in machines if m.launch.zone == zone and m.launch.market == "spot"]

    def _reclaim(self) -> None:
        for zone in {each.launch.zone for each in self.machines.values()}:
            for index, machine in enumerate(self._spot_machines(zone)):
                is_outbid = (self.price(zone) or 0) > machine.launch.bid_usd_h
                if index >= self._capacity(zone) or is_outbid:
                    self.end(machine, RECLAIMED)
        self._dispatch()

    def _bill(self, machine: Machine, until: float) -> None:
        launch = machine.launch
        recorded_usd_h = self.price(launch.zone) if launch.market == "spot" else None
        usd_h = recorded_usd_h or launch.price_usd_h
        self.usd[launch.market] += usd_h * max(0, until - machine.billed_until) / 3600
        machine.billed_until = max(until, machine.billed_until)

    def _next_event_at(self, machine: Machine) -> float:
        progress_at = machine.next_end_at if machine.is_ready else machine.ready_at
        return min(progress_at, self.winding_down_at(machine))

    def _takes_over(self, machine: Machine, at: float) -> bool:
        """Whether a machine's next event is to take over from the one that it replaces, at `at`."""
        if machine.launch.replaces not in self.machines:
            return False
        return math.isclose(machine.ready_at, at) and self.winding_down_at(machine) > at

    def _handle_event(self, machine: Machine) -> None:
        """The machine becomes ready, finishes a trial, or reaches its stop time."""
        if not machine.is_ready and self.now >= machine.ready_at:
            if replaced := self.machines.get(machine.launch.replaces or ""):
                # Both are billed while the trials are saved and fetched.
                self.end(replaced, after_s=timings.save_s)
                machine.ready_at += timings.save_s
            else:
                machine.is_ready = True
        elif self.now >= machine.next_end_at:
            machine.attempts.remove(min(machine.attempts, key=lambda each: each.ends_at))
            self.finished += 1
            self.finished_at = self.now if self.finished == self._assumptions.trials else None
        else:
            self.end(machine, after_s=self._assumptions.grace_s)

    def _dispatch(self) -> None:
        """Give waiting trials to free slots, and end the machines that have nothing to do."""
        for machine in [each for each in self.machines.values() if each.is_ready]:
            while self.queue and len(machine.attempts) < machine.launch.slots:
                trial, gpu = self.queue.popleft(), machine.launch.gpu
                machine.attempts.append(Attempt(trial, gpu, self.now, self._generator))
            if not machine.attempts:
                self.end(machine)
        if self.finished_at is not None:
            for machine in list(self.machines.values()):
                self.end(machine)
