"""Works out a sweep's spare time and money, and so when on-demand is worth its price.

Slack is the time to the deadline, minus the time that a full fleet needs for the remaining work. A
changeover is the time that it takes to replace a reclaimed instance. Slack stays the same while a
full fleet works, so a spot instance is safe as long as the slack covers a changeover.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from spotrun.ledger.history import Rental
from spotrun.ledger.records import RECLAIMED
from spotrun.policy import budget
from spotrun.policy.pools import Pool
from spotrun.policy.ranking import Ranking
from spotrun.policy.snapshot import Snapshot
from spotrun.timings import timings

_OVERRUN = 0.25  # A trial that is past its estimate needs this share of its time again.
_ASSUMED_RECLAIM_GAP_S = 4 * 3600  # It weighs as much as one reclaim that the sweep has seen.
_CHANGEOVERS_WORTH_MOVING = 3  # An instance with less work left than this is not replaced.


class Slack:
    """The spare time and money of one snapshot.

    Attributes:
        ranking: The pools' expected costs for this snapshot.
        changeover_s: The time from a trial's interruption until it runs on a new instance.
        is_timed: Whether there is a deadline, and a trial's duration is known well enough to plan
            for it.
    """

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._limits = snapshot.limits
        self._progress = snapshot.progress
        self._now = now
        self._span_cache: dict[tuple[int, float], float] = {}
        self.ranking = Ranking(
            snapshot.limits, snapshot.progress, snapshot.rentals, now, snapshot.refusals
        )
        self.changeover_s = snapshot.progress.start_up_s + snapshot.progress.reaction_s
        self.is_timed = snapshot.limits.deadline_at is not None and self.ranking.knows_duration

    @cached_property
    def acceptable(self) -> Sequence[Pool]:
        return self.ranking.acceptable(self._snapshot.pools, max(1, self._snapshot.pending))

    @cached_property
    def available_usd(self) -> float:
        """The part of the budget that is neither spent nor reserved."""
        return budget.available_usd(self._snapshot.instances_usd, self._snapshot.rentals, self._now)

    def left_s(self, done_s: float, trial_s: float) -> float:
        """Return the time that a trial still needs, once it has done `done_s` of work."""
        return trial_s - done_s if done_s <= trial_s else done_s * _OVERRUN

    def span_s(self, *pools: Pool) -> float:
        """Return the time that a full fleet needs for the remaining work.

        To be safe, it assumes the fewest slots of any of `pools`, and the slowest GPU of `pools`
        and the live instances.
        """
        fleet = self._snapshot.fleet
        slots = min(len(pool.slots) for pool in pools)
        gpus = {pool.offer.type.gpu for pool in pools} | self._live_gpus
        trial_s = max(self.ranking.trial_s(gpu, surely=True) for gpu in gpus)
        if (slots, trial_s) not in self._span_cache:
            vacancies = max(0, self._max_instances(pools[0]) - len(fleet))
            fleet_slots = vacancies * slots + sum(min(slots, each.launch.slots) for each in fleet)
            self._span_cache[slots, trial_s] = self._finish_s(max(1, fleet_slots), trial_s)
        return self._span_cache[slots, trial_s]

    def slack_s(self, *pools: Pool) -> float:
        """Return the time to the deadline minus `span_s`, or infinity if the sweep is not timed."""
        if not self.is_timed:
            return math.inf
        return (self._limits.deadline_at or 0) - self._now - self.span_s(*pools)

    def timely(self, pools: Sequence[Pool]) -> Sequence[Pool]:
        """Return the pools that can start up and still meet the deadline.

        If none can, return those that come within one changeover of the fastest.
        """
        if not self.is_timed or not pools:
            return pools
        slacks_s = [self.slack_s(pool) for pool in pools]
        needed_s = self._progress.start_up_s
        if max(slacks_s) < needed_s:
            needed_s = max(slacks_s) - self.changeover_s
        return [pool for pool, slack_s in zip(pools, slacks_s, strict=True) if slack_s >= needed_s]

    def can_risk(self, spot: Pool, fallback: Pool, delay_s: float) -> bool:
        """Return whether the deadline would survive a reclaim on `spot`.

        The slack must cover `delay_s`, which passes before work starts, and then a changeover and
        the unsaved work for each reclaim. Once the deadline has passed, there is nothing to risk.
        """
        unsaved_s = self.ranking.trial_s(spot.offer.type.gpu, surely=True)
        save_every_s = self._progress.save_every_s
        if save_every_s is not None:
            unsaved_s = min(unsaved_s, max(save_every_s, *self._progress.unsaved_s.values(), 0))
        is_overdue = self._now >= (self._limits.deadline_at or math.inf)
        # Instances take up each other's trials, so one trial can be held up by two reclaims.
        reclaims = 2 if min(self._limits.max_instances, self._snapshot.trials_left) > 1 else 1
        needed_s = delay_s + reclaims * (self.changeover_s + unsaved_s)
        return is_overdue or self.slack_s(spot, fallback) >= needed_s

    def can_wait(self, fallback: Pool) -> bool:
        """Return whether there is time to wait for spot capacity before renting `fallback`.

        Waiting is free, but the same slack must also pay for going back to spot later. So a
        changeover is kept for each reclaim that is still expected, plus two standard deviations.
        """
        if not self.is_timed:
            return False
        rentals = self._snapshot.rentals
        elapsed_s = self._now - rentals[0].launch.at if rentals else 0
        seen = 1 + sum(map(self._has_cost_slack, rentals)) / self._limits.max_instances
        expected = seen * self.span_s(fallback) / (_ASSUMED_RECLAIM_GAP_S + elapsed_s)
        # The second term is the doubt about the rate, which rests on the few reclaims seen.
        variance = expected + expected**2 / seen
        reserve_s = self.changeover_s * (1 + expected + 2 * math.sqrt(variance))
        return self.can_risk(fallback, fallback, max(reserve_s, self._progress.poll_s))

    def handover_s(self, rental: Rental) -> float:
        """Return the time that a rental's trials would lose in moving, once a new one is ready."""
        if self._progress.save_every_s is not None:
            return timings.save_s + self._progress.save_every_s
        lost_s = self._progress.unsaved_s.get(rental.name, 0) + self._progress.start_up_s
        return timings.save_s + lost_s

    def is_worth_moving(self, rental: Rental) -> bool:
        """Return whether a rental has enough work left to justify replacing it."""
        unsaved_s = self._progress.unsaved_s.get(rental.name, 0)
        if self._progress.save_every_s is None and unsaved_s > self.changeover_s:
            return False  # With no checkpoint, a trial would lose too much, so let it finish first.
        trial_s = self.ranking.trial_s(rental.launch.gpu)
        running_s = self._progress.running_s.get(rental.name) or [0]
        longest_left_s = max(self.left_s(done_s, trial_s) for done_s in running_s)
        fleet_slots = sum(each.launch.slots for each in self._snapshot.fleet)
        pending_per_slot_s = trial_s * self._snapshot.pending / fleet_slots
        return longest_left_s + pending_per_slot_s > _CHANGEOVERS_WORTH_MOVING * self.changeover_s

    def soon_taken(self, rental: Rental) -> int:
        """Count the pending trials that a rental's busy slots will start before a new one could.

        A slot's lead is how much sooner it will be free than a new instance would be ready.
        """
        if not self.ranking.knows_duration:
            return 0
        trial_s = self.ranking.trial_s(rental.launch.gpu)
        running_s = self._progress.running_s.get(rental.name, ())
        leads_s = [self._progress.start_up_s - self.left_s(each, trial_s) for each in running_s]
        return sum(math.ceil(lead_s / trial_s) for lead_s in leads_s if lead_s > 0)

    def can_afford(self, on_demand_usd_h: float, seconds: float) -> bool:
        """Return whether the sweep can pay this on-demand rate for `seconds`.

        The budget takes priority over the deadline, so the money to finish on spot is kept.
        """
        return self._spare_usd >= on_demand_usd_h * seconds / 3600

    def can_afford_launch(self, pool: Pool) -> bool:
        """Return whether the sweep can pay for an on-demand instance for two changeovers."""
        return self.can_afford(budget.ceiling_usd_h(pool), 2 * self.changeover_s)

    def best(self, market: str) -> Pool | None:
        """Return a market's cheapest pool among the acceptable and timely ones, if it has any."""
        pools = self.timely([pool for pool in self.acceptable if pool.market == market])
        return next(iter(self.ranking.ranked(pools, max(1, self._snapshot.trials_left))), None)

    def _has_cost_slack(self, rental: Rental) -> bool:
        """Return whether a rental was reclaimed, unless on-demand was still working in its place."""
        if not rental.ended or rental.ended.reason != RECLAIMED:
            return False
        lived_s = rental.ended.at - rental.launch.at
        return not rental.launch.replaces or lived_s > self._progress.start_up_s

    @cached_property
    def _spare_usd(self) -> float:
        """The unspent money, minus the cost of finishing on the cheapest spot pool."""
        spent_usd = budget.spent_usd(self._snapshot.rentals, self._now)
        unspent_usd = self._snapshot.instances_usd - spent_usd
        spot_pools = [pool for pool in self.acceptable if pool.is_spot]
        if not spot_pools or not self.ranking.knows_duration:
            return unspent_usd
        return unspent_usd - min(map(self._finishing_usd, spot_pools))

    def _finishing_usd(self, pool: Pool) -> float:
        """Return the money that one instance of `pool` would need for all the remaining work."""
        trial_s = self.ranking.trial_s(pool.offer.type.gpu, surely=True)
        left_s = self._work_left_s(trial_s)
        unstarted = max(0, self._snapshot.trials_left - len(left_s))
        work_s = sum(left_s) + unstarted * trial_s
        busy_slots = min(len(pool.slots), max(1, self._snapshot.trials_left))
        return budget.price_of_work(pool, work_s / busy_slots, self._limits.grace_s)

    @cached_property
    def _live_gpus(self) -> set[str]:
        return {each.launch.gpu for each in self._snapshot.fleet}

    @cached_property
    def _work_done_s(self) -> list[float]:
        """The work done so far by each trial that is running or is waiting with a checkpoint."""
        running = (each for slots in self._progress.running_s.values() for each in slots)
        return [*running, *self._progress.waiting_s]

    def _work_left_s(self, trial_s: float) -> list[float]:
        return [self.left_s(done_s, trial_s) for done_s in self._work_done_s]

    def _max_instances(self, pool: Pool) -> int:
        """Return the size of a full fleet of this pool, which a small quota can limit."""
        vcpus = self._limits.quotas.get(pool.quota)
        # A spot quota does not bound a fleet that can fall back to on-demand.
        if vcpus is None or (pool.is_spot and self._limits.falls_back):
            return self._limits.max_instances
        return min(self._limits.max_instances, vcpus // pool.offer.type.vcpus)

    def _finish_s(self, slots: int, trial_s: float) -> float:
        """Return the time until `slots` slots have finished every trial.

        Each slot finishes one trial that has already started. They then take the others in turn.
        """
        busy_s = sorted(self._work_left_s(trial_s))[:slots]
        free_in_s = [0.0] * (slots - len(busy_s)) + busy_s
        queued = self._snapshot.trials_left - len(busy_s)
        if queued <= 0:
            return free_in_s[-1]
        if not self._progress.measured_s:  # None has finished, so assume the longest time seen.
            trial_s = max([trial_s, *self._work_done_s])
        last_trial_ends_s = free_in_s[(queued - 1) % slots] + math.ceil(queued / slots) * trial_s
        return max(free_in_s[-1], last_trial_ends_s)
