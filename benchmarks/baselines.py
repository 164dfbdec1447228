"""Greedy, Uniform Progress (Wu et al., NSDI 2024) and the optimum, in whole ticks.

They see every zone's availability without launching. A sweep is one equal job for each instance.
"""

import math
from dataclasses import dataclass

import numpy as np

from spotrun.replay.traces import Traces

ON_DEMAND = "on-demand"


@dataclass(frozen=True)
class Task:
    traces: Traces
    jobs: int
    work: int  # of each job, in ticks, as are the next three
    believed_work: int
    deadline: int
    changeover: int
    spot_usd_h: float
    on_demand_usd_h: float

    def price(self, place: str, tick: int) -> float:
        if place == ON_DEMAND:
            return self.on_demand_usd_h
        return self.traces.prices[place][tick] if self.traces.prices else self.spot_usd_h

    @property
    def uninterrupted(self) -> float:
        return self.jobs * (self.work + self.changeover) * self.on_demand_usd_h


@dataclass
class Job:
    place: str | None = None
    done: int = 0
    changing: int = 0
    is_for_good: bool = False  # on on-demand


def heuristic(task: Task, start: int, *, uniform: bool) -> tuple[float, bool]:
    """The cost over on-demand's, and whether it was late."""
    traces, jobs, cost = task.traces, [Job() for _ in range(task.jobs)], 0.0
    for elapsed, tick in enumerate(range(start, traces.ticks)):
        if not (busy := [job for job in jobs if job.done < task.work]):
            return cost / task.uninterrupted, elapsed > task.deadline
        free = {zone: counts[tick] for zone, counts in traces.capacity.items()}
        for job in busy:
            if free.get(job.place):
                free[job.place] -= 1
            elif job.place != ON_DEMAND:
                job.place = None
        for job in busy:
            zones = [zone for zone in free if free[zone]]
            spot = min(zones, key=lambda zone: task.price(zone, tick), default=None)
            if (place := _choose(task, job, elapsed, spot, uniform)) != job.place:
                job.place, job.changing = place, task.changeover
                if place in free:
                    free[place] -= 1
            if job.place:
                cost += task.price(job.place, tick)
                job.done += not job.changing
                job.changing = max(0, job.changing - 1)
    return cost / task.uninterrupted, True


def _choose(task: Task, job: Job, elapsed: int, spot: str | None, uniform: bool) -> str | None:
    slack = task.deadline - elapsed - max(0, task.believed_work - job.done)
    pace, margin = task.believed_work / task.deadline, 2 * task.changeover
    job.is_for_good |= job.place is None and slack <= margin
    if job.is_for_good:
        return ON_DEMAND
    if job.place is None:
        return spot or (ON_DEMAND if uniform and job.done < elapsed * pace else None)
    is_ahead = job.done >= (elapsed + margin) * pace and slack > margin
    return spot if job.place == ON_DEMAND and is_ahead else job.place


def optimum(task: Task, start: int) -> float:
    """With foresight, for one job on one instance at a time: the least cost by ticks lost."""
    ticks, change, most_lost = (
        range(start, start + task.deadline),
        task.changeover,
        task.deadline - task.work,
    )
    places = [*task.traces.capacity, ON_DEMAND]
    is_up = np.array([[each[t] > 0 for t in ticks] for each in task.traces.capacity.values()])
    prices = np.array([[task.price(place, t) for t in ticks] for place in places], dtype=float)
    prices[:-1][~is_up] = math.inf
    ready = np.full((task.deadline + change + 1, len(places), most_lost + 1), math.inf)
    idle, best = np.r_[0, np.full(most_lost, math.inf)], math.inf
    for now in range(task.deadline + 1):
        anywhere = np.minimum(idle, ready[now].min(axis=0))
        if now >= task.work:
            best = min(best, anywhere[now - task.work])
        if now < task.deadline:
            ready[now + 1] = np.minimum(ready[now + 1], ready[now] + prices[:, now, None])
            arrived = anywhere[:-change] + prices[:, now : now + change].sum(axis=1)[:, None]
            ready[now + change, :, change:] = np.minimum(ready[now + change, :, change:], arrived)
            idle = np.r_[math.inf, anywhere[:-1]]
    return float(best / task.uninterrupted)
