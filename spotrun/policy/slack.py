"""Works out a sweep's spare time and money, and so when on-demand is worth its price.

Slack is the time to the deadline, minus the time that a full fleet needs for the remaining work. A
changeover is the time that it takes to replace a reclaimed instance. Slack stays the same while a
full fleet works, so a spot instance is safe as long as the slack covers a changeover.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from spotrun.ledger.machines import Rental
from spotrun.ledger.records import RECLAIMED
from spotrun.policy import budget, work
from spotrun.policy.pools import Pool
from spotrun.policy.ranking import Ranking
from spotrun.policy.snapshot import Snapshot
from spotrun.timings import timings

_WARM_UP_S = 600  # A trial that has run this long has had the chance to show its pace.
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

    def __init__(self, snapshot: Snapshot, now: float, *, at_pace: bool | None = None) -> None:
        """`at_pace` says whether the trials' pace counts. By default, `can_afford_pace` decides."""
        self._at_pace = at_pace
        self._snapshot = snapshot
        self._limits = snapshot.limits
        self._progress = snapshot.progress
        self._now = now
        self._span_cache: dict[tuple[int, float], float] = {}
        self._pace_cache: dict[float, work.Work | None] = {}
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

    @cached_property
    def can_afford_pace(self) -> bool:
        """Whether the money left would finish the trials at their pace, all on on-demand.

        If not, acting on a wrong estimate could spend the money that the sweep needs later.
        """
        pools = [pool for pool in self.acceptable if not pool.is_spot] or self.acceptable
        return any(self._finishing_usd(pool, at_pace=True) <= self._unspent_usd for pool in pools)

    @cached_property
    def has_warmed_up(self) -> bool:
        """Whether a trial has finished, or has run for long enough to show its pace."""
        longest_s = max(self._progress.work_done_s, default=0)
        return bool(self._progress.measured_s) or longest_s >= _WARM_UP_S

    def span_s(self, *pools: Pool) -> float:
        """Return the time that a full fleet needs for the remaining work.

        To be safe, it assumes the fewest slots of any of `pools`, and the slowest GPU of `pools`
        and the live instances.
        """
        fleet = self._snapshot.fleet
        slots = min(len(pool.slots) for pool in pools)
        gpus = {pool.offer.type.gpu for pool in pools} | self._live_gpus
        trial_s = max(map(self._sure_trial_s, gpus))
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
        unsaved_s = self._sure_trial_s(spot.offer.type.gpu)
        if paced := self._counted_pace(unsaved_s):
            unsaved_s = max([unsaved_s, paced.trial_s, *paced.started_s])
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
        While no instance can show how long a trial really takes, time for an overrun is kept too.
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
        if not self.has_warmed_up and not self._snapshot.live:
            reserve_s += work.OVERRUN * self.span_s(fallback)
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
        longest_left_s = max(work.left_s(done_s, trial_s) for done_s in running_s)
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
        leads_s = [self._progress.start_up_s - work.left_s(each, trial_s) for each in running_s]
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

    def _finish_s(self, slots: int, trial_s: float) -> float:
        """Return the time until `slots` slots have finished. A pace can only make it longer."""
        planned_s = work.planned(self._snapshot, trial_s).finish_s(slots)
        paced = self._counted_pace(trial_s)
        return max(planned_s, paced.finish_s(slots)) if paced else planned_s

    def _counted_pace(self, trial_s: float) -> work.Work | None:
        """Return the work at the trials' pace, if that is what the sweep must plan for."""
        paced = self._work_at_pace(trial_s) if self.is_timed else None
        if not paced:
            return None
        counts = self.can_afford_pace if self._at_pace is None else self._at_pace
        return paced if counts else None

    def _has_cost_slack(self, rental: Rental) -> bool:
        """Return whether a rental was reclaimed, unless on-demand was still at work for it."""
        if not rental.ended or rental.ended.reason != RECLAIMED:
            return False
        lived_s = rental.ended.at - rental.launch.at
        return not rental.launch.replaces or lived_s > self._progress.start_up_s

    @cached_property
    def _unspent_usd(self) -> float:
        return self._snapshot.instances_usd - budget.spent_usd(self._snapshot.rentals, self._now)

    @cached_property
    def _spare_usd(self) -> float:
        """The unspent money, minus the cost of finishing on the cheapest spot pool."""
        spot_pools = [pool for pool in self.acceptable if pool.is_spot]
        if not spot_pools or not self.ranking.knows_duration:
            return self._unspent_usd
        return self._unspent_usd - min(map(self._finishing_usd, spot_pools))

    def _finishing_usd(self, pool: Pool, *, at_pace: bool = False) -> float:
        """Return the money that one instance of `pool` would need for all the remaining work."""
        trial_s = self._sure_trial_s(pool.offer.type.gpu)
        paced = self._work_at_pace(trial_s) if at_pace else None
        work_s = (paced or work.planned(self._snapshot, trial_s)).total_s
        busy_slots = min(len(pool.slots), max(1, self._snapshot.trials_left))
        return budget.price_of_work(pool, work_s / busy_slots, self._limits.grace_s)

    def _sure_trial_s(self, gpu: str) -> float:
        return self.ranking.trial_s(gpu, surely=True)

    def _work_at_pace(self, trial_s: float) -> work.Work | None:
        if trial_s not in self._pace_cache:
            self._pace_cache[trial_s] = work.at_pace(self._snapshot, trial_s, self._sure_trial_s)
        return self._pace_cache[trial_s]

    @cached_property
    def _live_gpus(self) -> set[str]:
        return {each.launch.gpu for each in self._snapshot.fleet}

    def _max_instances(self, pool: Pool) -> int:
        """Return the size of a full fleet of this pool, which a small quota can limit."""
        vcpus = self._limits.quotas.get(pool.quota)
        # A spot quota does not bound a fleet that can fall back to on-demand.
        if vcpus is None or (pool.is_spot and self._limits.falls_back):
            return self._limits.max_instances
        return min(self._limits.max_instances, vcpus // pool.offer.type.vcpus)
