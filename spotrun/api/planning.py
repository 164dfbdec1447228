"""What a sweep would rent, why, and at what cost."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from spotrun import command
from spotrun.api import provisions
from spotrun.api.drafting import Draft
from spotrun.api.pricing import TABLE_PRICES, best_known_offers
from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import as_cloud_errors
from spotrun.cost.offers import Offer, reclaim_band
from spotrun.ledger import timing
from spotrun.report import wording
from spotrun.report.plan import Plan, PlannedPool, PlannedTrial
from spotrun.scheduler import budget
from spotrun.scheduler.advice import deadline_warning
from spotrun.scheduler.outlook import Outlook
from spotrun.scheduler.policy import decide
from spotrun.scheduler.pools import Pool
from spotrun.scheduler.ranking import Ranking
from spotrun.scheduler.snapshot import Rent, Snapshot
from spotrun.scheduler.supply import DEFAULT_DISK_GB, listed_offers, priced_pools
from spotrun.search.notes import search_notes
from spotrun.ship.selection import IGNORE_FILE
from spotrun.spec.slips import doubts

LIVE_PRICES = "current spot prices"


@as_cloud_errors()
def plan(
    spec: str | os.PathLike[str], *, overrides: Iterable[str] = (), offline: bool = False
) -> Plan:
    """What `submit` would run and rent. Prices are live if there is an account."""
    draft, cloud = Draft.load(spec, overrides), Cloud()
    offers, notes = best_known_offers(cloud, listed_offers(draft.source, cloud.region), offline)
    disk_gb = math.ceil(draft.source.spec.fleet.disk or DEFAULT_DISK_GB)
    return Planner(cloud, draft, offers, disk_gb).plan(notes)


class Planner:
    def __init__(self, cloud: Cloud, draft: Draft, offers: list[Offer], disk_gb: int) -> None:
        self._cloud = cloud
        self._draft = draft
        self._spec = draft.source.spec
        self._count = draft.trial_count
        # Counted at the bids, as the budget is.
        self._spent_usd = budget.spent_usd([each for each in draft.rentals if each.ended], now=0)
        deadline_at = draft.deadline_at(now := time.time())
        self._limits = replace(
            draft.limits,
            budget_usd=self._spec.budget - self._spent_usd,
            deadline_at=None if deadline_at is None else round(deadline_at - now),
        )
        in_hand = [each for slots in draft.progress.running_s.values() for each in slots]
        progress = replace(
            draft.progress, running_s={}, waiting_s=[*in_hand, *draft.progress.waiting_s]
        )
        self._ranking = Ranking(self._limits, progress, draft.rentals, now)
        pools = self._ranking.ranked(priced_pools(draft.source, offers, disk_gb), self._count)
        self._start = Snapshot(self._limits, self._count, pools, progress=progress)
        self._outlook = Outlook(self._start, now=0)
        self._first = [each.pool for each in decide(self._start, now=0) if isinstance(each, Rent)]
        preferred = [pool for pool in pools if pool.is_spot] or pools
        timely = {pool.name for pool in self._outlook.timely(preferred)}
        self._pools = sorted(preferred, key=lambda pool: pool.name not in timely)

    def plan(self, notes: list[str]) -> Plan:
        draft, best, instances = self._draft, self._pools[0], self._instances()
        ranking = Ranking(replace(self._limits, max_instances=instances), self._start.progress)
        instance_s, wall_s = ranking.undisturbed(best, self._count)
        cost_usd = (best.price_usd_h + best.extras_usd_h) * instance_s / 3600
        cost_usd += ranking.transfer_usd(best, self._count)
        most_usd, most_s = self._at_worst(ranking)
        if draft.runs_to_budget:
            most_usd = self._limits.budget_usd
            most_s = most_usd / (instances * (best.price_usd_h + best.extras_usd_h)) * 3600
        known = ranking.knows_duration
        return Plan(
            name=draft.source.name,
            command=command.display(self._spec.trial_command, draft.trials[0].params),
            trial_count=self._count,
            trials=[PlannedTrial(id=trial.id, params=trial.params) for trial in draft.trials],
            pools=[self._planned(pool) for pool in self._pools],
            market=self._spec.fleet.market,
            prices=LIVE_PRICES if best.offer.zone else TABLE_PRICES,
            simulated=self._cloud.simulated,
            instances=instances,
            estimated_cost_usd=cost_usd if known else None,
            estimated_seconds=wall_s if known else None,
            estimated_cost_high_usd=max(cost_usd, most_usd) if known else None,
            estimated_high_seconds=max(wall_s, most_s) if known else None,
            deadline_seconds=self._limits.deadline_at,
            budget_usd=self._spec.budget,
            code_files=len(draft.selection.sizes),
            code_bytes=draft.selection.total_bytes,
            reasons=list(self._reasons()),
            notes=[*notes, *self._deadline_notes(most_usd), *self._notes(cost_usd if known else 0)],
        )

    def _instances(self) -> int:
        if count := max(len(self._first), sum(not each.ended for each in self._draft.rentals)):
            return count
        best = self._pools[0]
        least = budget.price_of_work(best, timing.SHORTEST_WORK_S, self._limits.grace_s)
        if least <= self._limits.budget_usd:  # so it would wait for a price to fall
            return self._ranking.instances(best, self._count)
        what, how = ("what is left ", " with --budget") if self._draft.rentals else ("", "")
        raise self._draft.source.document.error(
            ("budget",),
            f"{what}cannot pay for one {best.offer.type.name} to boot, work for a minute and "
            f"shut down. Raise it{how} to at least {wording.at_least(self._spent_usd + least)}.",
        )

    def _at_worst(self, ranking: Ranking) -> tuple[float, float]:
        """With no guessed speed, with reclaims, and at the bid or else on on-demand throughout."""
        best = self._pools[0]
        fallback = self._outlook.best("on-demand") if self._limits.falls_back else None
        stretch = 1 + self._ranking.wasted_share(best)
        instance_s, wall_s = ranking.undisturbed(best, self._count, surely=True)
        usd = (best.bid_usd_h + best.extras_usd_h) * instance_s * stretch / 3600
        if fallback:
            fallback_s = ranking.undisturbed(fallback, self._count, surely=True)[0]
            usd = max(usd, (fallback.price_usd_h + fallback.extras_usd_h) * fallback_s / 3600)
        # With a fallback, it waits for spot for as long as the deadline allows.
        seconds = (self._limits.deadline_at or 0) if fallback else 0
        return usd + ranking.transfer_usd(best, self._count), max(
            seconds, wall_s
        ) if seconds else wall_s * stretch

    def _planned(self, pool: Pool) -> PlannedPool:
        offer, ranking = pool.offer, self._ranking
        return PlannedPool(
            instance_type=offer.type.name,
            region=offer.region,
            zone=offer.zone,
            gpu=offer.type.gpu or None,
            gpus=offer.type.gpus,
            slots=len(pool.slots),
            spot_usd_h=offer.spot_usd_h,
            bid_usd_h=pool.bid_usd_h,
            on_demand_usd_h=offer.on_demand_usd_h,
            speed=ranking.trial_s("") / ranking.trial_s(offer.type.gpu),
            reclaimed=reclaim_band(offer),
            cost_per_trial_usd=ranking.cost_usd(pool, self._count) / self._count,
        )

    def _reasons(self) -> Iterator[str]:
        best, needs, limits = self._pools[0], self._spec.trial, self._limits

        def cost(pool: Pool) -> float:
            return self._ranking.cost_usd(pool, self._count)

        others = [pool for pool in self._pools if pool.offer.type != best.offer.type]
        if min(map(cost, self._pools)) < cost(best):
            yield f"{best.name} is the cheapest pool that is fast enough for the deadline."
        else:
            next_best = "".join(
                f" {each.offer.type.name} costs {cost(each) / cost(best) - 1:.0%} more."
                for each in others[:1]
            )
            yield (
                f"{best.name} has the lowest expected cost per finished trial, with start-up, "
                f"empty slots and reclaims.{next_best}"
            )
        if limits.speeds and not limits.speeds_are_stated:
            yield "GPU speeds are guessed from specifications, at half the gain. See `trial.speed`."
        elif needs.gpus and not needs.speed and others:
            yield "GPUs count as equally fast, as a trial may not fill one. See `trial.speed`."
        if limits.falls_back and self._first and not self._first[0].is_spot:
            yield "It starts on on-demand, until it is known that a reclaim would not make it late."

    def _deadline_notes(self, most_usd: float) -> Iterator[str]:
        limits = self._limits
        if limits.deadline_at is None:
            return
        if not self._ranking.knows_duration:
            yield "With no `trial.duration`, the deadline is planned for once a trial has finished."
        elif warning := deadline_warning(self._start, now=0):
            yield warning[1]
        elif self._spec.fleet.market != "on-demand" and not self._outlook.best("on-demand"):
            yield "`fleet` rules out on-demand, so the deadline rests on spot capacity."
        elif most_usd > limits.budget_usd:
            yield (
                f"If spot runs short, the deadline can take {wording.money(most_usd)}. The budget "
                "outranks it, so both cannot then hold, and the sweep will be late."
            )
        yield "The deadline is kept only while this command runs, as instances rent no others."

    def _notes(self, cost_usd: float) -> Iterator[str]:
        spec, selection, cloud = self._spec, self._draft.selection, self._cloud
        if not spec.fleet.regions and not cloud.configured_region and not self._draft.rentals:
            yield f"No region is set, so {cloud.region} is used. `fleet.regions` chooses others."
        if selection.left_out:
            yield (
                f"Left out, as virtual environments or .env files: {_some(selection.left_out)}. "
                f"A `!name` line in {IGNORE_FILE} ships one."
            )
        if outside := selection.links_to_outside():
            yield f"These links lead out of the shipped folder, and stay links: {_some(outside)}."
        names = list(dict.fromkeys(name for trial in self._draft.trials for name in trial.params))
        if unused := command.unused(spec.trial_command, names):
            yield f"Not in the command, so only in $SPOTRUN_PARAMS: {_some(unused)}."
        script = spec.program or ""
        is_local = script.endswith(".py") and not script.startswith(("/", "$"))
        if is_local and os.path.normpath(script) not in selection.sizes:
            yield f"`program` is {script}, which is not among the shipped files. Check `workdir`."
        yield from provisions.notes(self._draft.source, self._draft.data)
        yield from search_notes(spec, self._draft.trials)
        if cost_usd > self._limits.budget_usd:
            yield "The estimate is above the budget, so the sweep will probably stop unfinished."
        if seconds := spec.trial.keep_failed:
            kept = (
                f"An instance stays for {wording.duration(seconds)} after a failure, and is billed."
            )
            yield f"{kept} `spotrun ssh` logs in."
        yield from doubts(spec, self._draft.source.document)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
