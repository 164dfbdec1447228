"""Chooses the instances to rent now, and each one's share of the budget."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from spotrun.cost.offers import Quota
from spotrun.ledger.machines import Rental
from spotrun.policy import budget
from spotrun.policy.back_off import backed_off
from spotrun.policy.pools import Pool
from spotrun.policy.refusals import Refusal
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Action, Fail, Limits, Pause, Rent, Snapshot
from spotrun.timings import timings

MAX_BROKEN = 3  # One more is allowed for every five instances, so a long sweep survives a few.


def fits_quota(pool: Pool, limits: Limits, vcpus_in_use: int = 0) -> bool:
    return vcpus_in_use + pool.offer.type.vcpus <= limits.quotas.get(pool.quota, math.inf)


class LaunchPlanner:
    """Plans the launches for one snapshot. It counts them against the quotas, so use it once."""

    def __init__(self, snapshot: Snapshot, slack: Slack, now: float) -> None:
        self._snapshot = snapshot
        self._limits = snapshot.limits
        self._slack = slack
        self._ranking = slack.ranking
        self._now = now
        self._refusals = [each for each in snapshot.refusals if not each.expired(now)]
        self._vcpus_in_use: Counter[Quota] = Counter()
        for launch in (rental.launch for rental in snapshot.live):
            quota = Quota.of(launch.instance_type, launch.region, launch.market)
            self._vcpus_in_use[quota] += launch.vcpus

    def actions(self) -> Sequence[Action]:
        """Return the instances to rent, or a `Pause` or `Fail` if the sweep can never get one.

        A sweep is not paused or failed while it still has a live instance.
        """
        snapshot = self._snapshot
        if len(snapshot.broken) >= MAX_BROKEN + len(snapshot.rentals) // 5:
            last = list(snapshot.broken.values())[-1]
            fail = Fail(f"{len(snapshot.broken)} instances were broken. The last: {last}")
            return [fail] if snapshot.pending and not snapshot.live else []
        return self._fill_vacancies() or self._move_back_to_spot()

    def spendable_usd(self, on_demand_count: int) -> float:
        """Return the money that may be reserved now, given this many on-demand instances.

        An instance holds its share until it ends. So up to half of the available money is kept for
        the spot instances that may replace the on-demand ones.
        """
        slack = self._slack
        spot = slack.best("spot") if on_demand_count and self._limits.falls_back else None
        if not spot:
            return slack.available_usd
        each_usd = budget.price_of_work(spot, self._initial_work_s, self._limits.grace_s)
        return max(slack.available_usd / 2, slack.available_usd - on_demand_count * each_usd)

    def horizon_s(self) -> float:
        """Return the most working time to reserve for one instance at once.

        It is limited only if the sweep can fall back to on-demand, for which money must be left.
        """
        if not self._limits.falls_back or not self._slack.acceptable:
            return math.inf
        span_s = self._slack.span_s(self._slack.acceptable[0])
        until_deadline_s = (self._limits.deadline_at or 0) - self._now
        return 2 * max(span_s, until_deadline_s, self._initial_work_s)

    @property
    def _initial_work_s(self) -> float:
        """The working time that a new spot instance should be able to pay for at first."""
        return self._slack.changeover_s + 2 * timings.top_up_s

    def _fill_vacancies(self) -> Sequence[Action]:
        """Rent instances, up to `max_instances`, for the trials that no live instance will take."""
        snapshot = self._snapshot
        vacancies = self._limits.max_instances - len(snapshot.fleet)
        uncovered = self._uncovered_trials() if snapshot.pending and vacancies > 0 else 0
        if uncovered <= 0:
            return []
        pools = self._slack.acceptable
        if snapshot.live:  # While others work, a new instance must be able to finish a trial.
            affordable = [pool for pool in pools if self._can_pay(pool, self._trial_s(pool))]
        else:
            affordable = [pool for pool in pools if self._can_pay(pool, timings.shortest_work_s)]
        if pools and not affordable:
            spent = f"The budget of ${self._limits.budget_usd:g} cannot pay for another instance."
            return [] if snapshot.live else [Pause(f"{spent} `resume --budget` raises it.")]
        final = [each for each in self._refusals if each.is_final(snapshot.workers)]
        if affordable and not _unblocked(affordable, final):
            informative = [each for each in final if each.kind != "unsupported"] or final[-1:]
            by_region = {each.pool.offer.region: each.message for each in informative}
            return [] if snapshot.live else [Fail("\n".join(dict.fromkeys(by_region.values())))]
        return self._rents(self._choose(self._candidates(affordable), uncovered, vacancies))

    def _candidates(self, affordable: list[Pool]) -> Sequence[Pool]:
        """Return the pools that may be rented from now, given the deadline.

        With a fallback, a spot pool qualifies only if the slack would cover a reclaim, and the
        on-demand pools only if there is no time to wait for spot capacity.
        """
        slack = self._slack
        pools = self._launchable(affordable)
        if not self._limits.falls_back:
            return self._ranking.steadiest(slack.timely(pools))
        spot = self._ranking.steadiest([pool for pool in pools if pool.is_spot])
        on_demand = slack.timely([p for p in pools if not p.is_spot and slack.can_afford_launch(p)])
        if not on_demand:
            return slack.timely(spot)
        fallback = self._ranking.ranked(on_demand, self._snapshot.trials_left)[0]
        safe = [pool for pool in spot if slack.can_risk(pool, fallback, slack.changeover_s)]
        return safe if slack.can_wait(fallback) else [*safe, *on_demand]

    def _move_back_to_spot(self) -> list[Rent]:
        """Rent a spot instance to replace one on-demand instance, if that is cheaper and safe.

        The on-demand instance keeps working until its replacement is ready, which may never happen.
        """
        snapshot, slack = self._snapshot, self._slack
        if not self._limits.falls_back:
            return []
        for rental in snapshot.fleet:
            if rental.launch.market == "spot" or rental.phase != "working":
                continue
            if not snapshot.takes_trials(rental, self._now) or not slack.is_worth_moving(rental):
                continue
            pools = [
                pool for pool in self._move_pools if self._is_cheaper_replacement(pool, rental)
            ]
            fallback = slack.best("on-demand") if pools else None
            if fallback:
                pools = [p for p in pools if slack.can_risk(p, fallback, slack.handover_s(rental))]
            if ranked := self._ranking.ranked(self._ranking.steadiest(pools), rental.launch.slots):
                return self._rents(ranked[:1], replaced=rental)
        return []

    @cached_property
    def _move_pools(self) -> list[Pool]:
        """The launchable pools, less those that have just reclaimed an instance early."""
        avoided = backed_off(self._snapshot.workers, self._slack.changeover_s, self._now)
        pools = self._launchable(self._slack.acceptable)
        return [pool for pool in pools if (pool.offer.type.name, pool.place) not in avoided]

    def _is_cheaper_replacement(self, pool: Pool, rental: Rental) -> bool:
        """Return whether an affordable spot pool can hold a rental's trials and cost less."""
        launch = rental.launch
        old_cost = (launch.price_usd_h + launch.extras_usd_h) * self._ranking.trial_s(launch.gpu)
        new_cost = (pool.price_usd_h + pool.extras_usd_h) * self._trial_s(pool)
        # With `trial.gpus: auto`, an instance comes to hold more trials than its pool says.
        is_alike = pool.offer.type.name == launch.instance_type
        return (
            pool.is_spot
            and (is_alike or len(pool.slots) >= self._snapshot.running.get(rental.name, 0))
            and new_cost * (1 + self._ranking.wasted_share(pool)) < old_cost
            and self._can_pay(pool, self._slack.changeover_s)
        )

    def _trial_s(self, pool: Pool) -> float:
        return self._ranking.trial_s(pool.offer.type.gpu)

    def _can_pay(self, pool: Pool, work_s: float) -> bool:
        return self._price_usd(pool, work_s) <= self._slack.available_usd

    def _price_usd(self, pool: Pool, work_s: float) -> float:
        """Return the money that an instance needs to work for `work_s`.

        It includes the transfer of its data, and what its agent holds back for uploads.
        """
        transfer_usd = self._ranking.transfer_usd(pool, len(pool.slots) + 1, instances=1)
        return budget.price_of_work(pool, work_s, self._limits.grace_s) + transfer_usd

    def _launchable(self, pools: Sequence[Pool]) -> list[Pool]:
        """Return the pools that no refusal blocks and whose quota has room for an instance."""
        return [pool for pool in _unblocked(pools, self._refusals) if self._fits_quota(pool)]

    def _fits_quota(self, pool: Pool) -> bool:
        return fits_quota(pool, self._limits, self._vcpus_in_use[pool.quota])

    def _uncovered_trials(self) -> int:
        """Count the pending trials that no live slot will take before a new instance could."""
        snapshot = self._snapshot
        return snapshot.pending - sum(
            max(0, rental.launch.slots - snapshot.running.get(rental.name, 0))
            + self._slack.soon_taken(rental)
            for rental in snapshot.fleet
            if snapshot.takes_trials(rental, self._now)
        )

    def _choose(self, pools: Sequence[Pool], uncovered: int, vacancies: int) -> list[Pool]:
        """Return a pool for each instance to rent, and count their vCPUs against the quotas.

        It takes as many instances of the best pool as the trials fill. It then ranks the pools
        again for the trials that are left over, which may suit a smaller instance.
        """
        chosen: list[Pool] = []
        while uncovered > 0 and len(chosen) < vacancies:
            pools = [pool for pool in pools if self._fits_quota(pool)]
            if not pools:
                break
            best = self._ranking.ranked(pools, uncovered)[0]
            for _ in range(min(vacancies - len(chosen), max(1, uncovered // len(best.slots)))):
                if self._fits_quota(best):
                    chosen.append(best)
                    uncovered -= len(best.slots)
                    self._vcpus_in_use[best.quota] += best.offer.type.vcpus
        return chosen

    def _rents(self, chosen: list[Pool], replaced: Rental | None = None) -> list[Rent]:
        """Divide the money among the chosen instances, so that each gets the same time.

        If the money cannot pay for one trial on each, the last are dropped, but never the first.
        """
        if not chosen:
            return []
        others = [each for each in self._snapshot.fleet if each is not replaced]
        markets = [pool.market for pool in chosen] + [each.launch.market for each in others]
        money_usd = self.spendable_usd(markets.count("on-demand"))
        horizon_s = self.horizon_s()
        one_trial_usd = [self._price_usd(pool, self._trial_s(pool)) for pool in chosen]
        paid_for = sum(total_usd <= money_usd for total_usd in itertools.accumulate(one_trial_usd))
        chosen = chosen[: max(1, paid_for)]
        chosen_usd_h = sum(map(budget.ceiling_usd_h, chosen))
        taken_lanes = {each.launch.lane for each in self._snapshot.live if each is not replaced}
        free_lanes = (lane for lane in itertools.count() if lane not in taken_lanes)
        lanes = list(itertools.islice(free_lanes, len(chosen)))
        lane_count = max([*taken_lanes, *lanes]) + 1
        replaces = replaced.name if replaced else None
        rents = []
        for pool, lane in zip(chosen, lanes, strict=True):
            share_usd = money_usd * budget.ceiling_usd_h(pool) / chosen_usd_h
            if len(chosen) == 1:
                min_usd = budget.price_of_work(pool, timings.shortest_work_s, self._limits.grace_s)
                share_usd = max(share_usd, min_usd)
            share_usd = min(share_usd, self._price_usd(pool, horizon_s))
            stop_at = budget.stop_time(pool, share_usd, self._now)
            rents.append(Rent(pool, share_usd, stop_at, lane, lane_count, replaces))
        return rents


def _unblocked(pools: Sequence[Pool], refusals: Sequence[Refusal]) -> list[Pool]:
    return [pool for pool in pools if not any(refusal.blocks(pool) for refusal in refusals)]
