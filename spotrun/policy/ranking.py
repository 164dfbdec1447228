"""Estimates what the trials would cost on each pool.

The estimates start from the spec and the built-in tables, and follow the sweep's own measurements
once it has some.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from spotrun.cost.offers import TRANSFER_USD_GB
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import RECLAIMED
from spotrun.policy.pools import Pool
from spotrun.policy.refusals import Refusal
from spotrun.policy.snapshot import Limits, Progress

ASSUMED_DURATION_S = 600
MAX_COST_RATIO = 3  # A pool may cost this many times as much as the best in its market.
# The Spot Advisor gives an order and no rate. Each band is taken to halve an instance's life.
_LONGEST_LIFE_S = 48 * 3600
_MIDDLE_RANK = 2
_NEIGHBOURS_WEIGHT = 0.5  # A region's zones tend to run out of capacity together.
_SHORTAGE_WEIGHT = 0.5  # A pool that has been out of capacity counts this many more reclaims.
_ASSUMED_SAVE_EVERY_S = 3600  # Before any checkpoint, trials are assumed to save this often.
_AVOID_S = 3600  # A pool that reclaimed two instances in this time is a last resort.


@dataclass
class _SpotHistory:
    reclaimed_at: list[float] = field(default_factory=list)
    lifetimes_s: list[float] = field(default_factory=list)
    refused_in: set[str] = field(default_factory=set)  # The zones that have had no capacity.


class Ranking:
    def __init__(
        self,
        limits: Limits,
        progress: Progress | None = None,
        rentals: Sequence[Rental] = (),
        now: float = 0,
        refusals: Sequence[Refusal] = (),
    ) -> None:
        self._limits = limits
        self._progress = progress or Progress()
        self._rentals = rentals
        self._now = now
        self._refusals = refusals
        self.knows_duration = bool(self._progress.measured_s or limits.duration_s)

    def trial_s(self, gpu: str, *, surely: bool = False) -> float:
        """Return one trial's time on a GPU model: its measured mean, or else an estimate.

        With `surely`, the estimate ignores a GPU speed that spotrun has only guessed.
        """
        limits = self._limits
        speed = limits.speeds.get(gpu, 1) if limits.speeds_are_stated or not surely else 1
        return self._progress.measured_s.get(gpu) or self._base_trial_s / speed

    def instances(self, pool: Pool, trials: int) -> int:
        """Return how many instances the trials would fill, up to `max_instances`."""
        return min(self._limits.max_instances, math.ceil(trials / len(pool.slots)))

    def undisturbed(self, pool: Pool, trials: int, *, surely: bool = False) -> tuple[float, float]:
        """Return the instance-seconds and the wall-clock seconds that trials take with no reclaims.

        Both include start-up, and the slots that the last trials leave empty.
        """
        batches = math.ceil(trials / len(pool.slots))  # A batch fills one instance's slots.
        instances = self.instances(pool, trials)
        trial_s = self.trial_s(pool.offer.type.gpu, surely=surely)
        instance_s = batches * trial_s + instances * self._progress.start_up_s
        wall_s = self._progress.start_up_s + math.ceil(batches / instances) * trial_s
        return instance_s, wall_s

    def wasted_share(self, pool: Pool) -> float:
        """Return the seconds that reclaims are expected to add to each second of work.

        A reclaim costs a start-up, the time to react, and on average half the time between saves.
        """
        if not pool.is_spot:
            return 0
        progress = self._progress
        every_s = _ASSUMED_SAVE_EVERY_S if progress.save_every_s is None else progress.save_every_s
        unsaved_s = min(self.trial_s(pool.offer.type.gpu), every_s)
        return (progress.start_up_s + progress.reaction_s + unsaved_s / 2) / self.life_s(pool)

    def transfer_usd(self, pool: Pool, trials: int, instances: int | None = None) -> float:
        """Return the cost of moving uploads and data between a pool's region and the bucket's."""
        limits = self._limits
        if limits.bucket_region in (None, pool.offer.region):
            return 0
        uploads_gb = trials * max(limits.uploads_gb, self._progress.largest_upload_gb)
        fetched_gb = (instances or self.instances(pool, trials)) * limits.data_gb
        return (uploads_gb + fetched_gb + trials * limits.parent_gb) * TRANSFER_USD_GB

    def cost_usd(self, pool: Pool, trials: int) -> float:
        """Return the expected cost of finishing `trials` trials, with reclaims and transfer."""
        billed_s = self.undisturbed(pool, trials)[0] * (1 + self.wasted_share(pool))
        rent_usd = (pool.price_usd_h + pool.extras_usd_h) * billed_s / 3600
        return rent_usd + self.transfer_usd(pool, trials)

    def ranked(self, pools: Iterable[Pool], trials: int) -> list[Pool]:
        return sorted(pools, key=lambda pool: (self.cost_usd(pool, trials), pool.name))

    def acceptable(self, pools: Sequence[Pool], trials: int) -> Sequence[Pool]:
        """Drop the pools that cost far more than the best in their market, unless any pool will do.

        Someone who approved a plan for T4s should not find the budget spent on H100s.
        """
        if self._limits.any_pool_will_do:
            return pools
        costs = [(pool, self.cost_usd(pool, trials)) for pool in pools]
        markets = {pool.market for pool in pools}
        lowest_usd = {m: min(usd for pool, usd in costs if pool.market == m) for m in markets}
        return [pool for pool, usd in costs if usd <= MAX_COST_RATIO * lowest_usd[pool.market]]

    def steadiest(self, pools: Sequence[Pool]) -> Sequence[Pool]:
        """Drop the pools that have recently reclaimed two instances, unless no other is left."""

        def is_avoided(pool: Pool) -> bool:
            history = self._spot_history[pool.offer.type.name, pool.place]
            recent_reclaims = sum(self._now - at < _AVOID_S for at in history.reclaimed_at)
            return pool.is_spot and recent_reclaims >= 2

        return [pool for pool in pools if not is_avoided(pool)] or pools

    def life_s(self, pool: Pool) -> float:
        """Return a spot instance's expected time until it is reclaimed.

        It is the time that the sweep's instances of this type have run, divided by their reclaims.
        The Spot Advisor's band counts as one more instance that ran until it was reclaimed. A
        refusal for lack of capacity counts as part of a reclaim, since both come from a shortage.
        """
        offer = pool.offer
        rank = _MIDDLE_RANK if offer.reclaim_rank is None else offer.reclaim_rank
        reclaims = 1.0
        lived_s = _LONGEST_LIFE_S / 2.0**rank
        # The region's history includes the zone's, so the zone's own instances count in full.
        weights = [(offer.region, _NEIGHBOURS_WEIGHT), (offer.zone, 1 - _NEIGHBOURS_WEIGHT)]
        for place, weight in weights:
            history = self._spot_history[offer.type.name, place]
            reclaims += weight * len(history.reclaimed_at)
            reclaims += weight * _SHORTAGE_WEIGHT * len(history.refused_in)
            lived_s += weight * sum(history.lifetimes_s)
        return lived_s / reclaims

    @cached_property
    def _base_trial_s(self) -> float:
        """One trial's time on a GPU with a speed of 1."""
        speeds = self._limits.speeds
        if measured_s := self._progress.measured_s:
            return statistics.fmean(each * speeds.get(gpu, 1) for gpu, each in measured_s.items())
        return self._limits.duration_s or ASSUMED_DURATION_S

    @cached_property
    def _spot_history(self) -> defaultdict[tuple[str, str | None], _SpotHistory]:
        """The history of the sweep's spot instances, by type and zone and by type and region."""
        histories: defaultdict[tuple[str, str | None], _SpotHistory] = defaultdict(_SpotHistory)
        for rental in self._rentals:
            launch, ended = rental.launch, rental.ended
            if launch.market == "spot":
                lived_s = max(0, (ended.at if ended else self._now) - launch.at)
                for place in {launch.zone, launch.region}:
                    history = histories[launch.instance_type, place]
                    history.lifetimes_s.append(lived_s)
                    if ended and ended.reason == RECLAIMED:
                        history.reclaimed_at.append(ended.at)
        for pool in (each.pool for each in self._refusals if each.is_spot_shortage):
            for place in {pool.place, pool.offer.region}:
                histories[pool.offer.type.name, place].refused_in.add(pool.place)
        return histories
