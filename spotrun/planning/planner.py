"""What a sweep would rent, why, and at what cost."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from spotrun import command
from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.backends.ec2.offers import DEFAULT_DISK_GB, container_gb, listed_offers, priced_pools
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.cost.offers import Offer, reclaim_band
from spotrun.models.plan import Plan, PlannedPool, PlannedTrial
from spotrun.planning.images import look_up_image, with_image
from spotrun.planning.line_endings import check_line_endings
from spotrun.planning.local import check_for_local, on_this_machine
from spotrun.planning.notes import plan_notes
from spotrun.planning.prepared import PreparedSweep
from spotrun.planning.prices import TABLE_PRICES, best_known_offers
from spotrun.policy import budget
from spotrun.policy.deadline import deadline_warning
from spotrun.policy.decide import decide
from spotrun.policy.pools import Pool
from spotrun.policy.ranking import Ranking
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Rent, Snapshot
from spotrun.report import wording
from spotrun.spec.load import SpecFile
from spotrun.timings import timings

LIVE_PRICES = "current spot prices"


@as_cloud_errors()
def plan(
    spec: str | os.PathLike[str], *, overrides: Iterable[str] = (), offline: bool = False
) -> Plan:
    """Show what `submit` would run and rent, and estimate the cost. Nothing is created or rented.

    Args:
        spec: The path of a spec file.
        overrides: Changes to the spec, each written as for `--set`, such as "budget=2".
        offline: Use the built-in prices. Otherwise prices are live if there are AWS credentials,
            and a region whose live prices cannot be read keeps the built-in ones.

    Returns:
        The trials, the pools with the best first, and the estimates. The estimates are None if
        the spec has no `trial.duration` or rents no instances.

    Raises:
        InputError: The spec, an override or the files to ship are invalid, no instance type suits
            the spec, or the budget cannot pay for one instance.
        CloudError: The AWS settings cannot be used, for example because the profile is unknown.
    """
    prepared = PreparedSweep.load(spec, overrides, offline=offline)
    if not (cloud := chosen_cloud()):
        return local_plan(prepared, [])[0]
    require_login_node(prepared.source)
    fleet = prepared.source.spec.fleet
    listed = listed_offers(prepared.source, cloud.region)
    offers, notes = best_known_offers(cloud, listed, offline) if listed else ([], [])
    image = None
    if listed and not notes and not offline and cloud.has_credentials:
        image, notes = look_up_image(cloud, fleet.image, listed)
    usual_gb = DEFAULT_DISK_GB + prepared.limits.data_gb + container_gb(prepared.source)
    disk_gb = fleet.disk or usual_gb
    planned = make_plan(cloud, prepared, offers, math.ceil(disk_gb), notes)
    return with_image(planned, fleet.image, image) if listed else planned


def local_plan(prepared: PreparedSweep, notes: list[str]) -> tuple[Plan, CheckedTarget]:
    checked, warnings = check_for_local(prepared)
    planned = make_plan(None, prepared, [], 0, [*notes, *warnings])
    return on_this_machine(planned, prepared, checked), checked


def require_login_node(source: SpecFile) -> None:
    if source.spec.fleet.slurm and not source.spec.fleet.slurm.login:
        message = "needs `login`, the cluster's login node. On that node itself, use --local."
        raise source.document.error(("fleet", "slurm"), message)


def make_plan(
    cloud: Cloud | None,
    prepared: PreparedSweep,
    offers: list[Offer],
    disk_gb: int,
    notes: list[str],
) -> Plan:
    spec = prepared.source.spec
    notes = [*prepared.notes, *notes, *check_line_endings(prepared.source, prepared.selection)]
    now = time.time()
    deadline_at = prepared.deadline_at(now)
    plan = Plan(
        name=prepared.source.name,
        command=command.display(spec.trial_command, prepared.trials[0].params),
        trial_count=prepared.trial_count,
        trials=[PlannedTrial(id=trial.id, params=trial.params) for trial in prepared.trials],
        pools=[],
        market=spec.fleet.market,
        prices=TABLE_PRICES,
        simulated=bool(cloud and cloud.simulated),
        instances=0,
        estimated_cost_usd=None,
        estimated_seconds=None,
        estimated_cost_high_usd=None,
        estimated_high_seconds=None,
        deadline_seconds=None if deadline_at is None else round(deadline_at - now),
        budget_usd=spec.budget,
        code_files=len(prepared.selection.sizes),
        code_bytes=prepared.selection.total_bytes,
        reasons=[],
        notes=notes,
        image=spec.container,
    )
    if cloud and spec.fleet.max_instances:
        deadline_s = None if prepared.runs_to_budget else plan.deadline_seconds
        plan = Planner(prepared, offers, disk_gb, deadline_s).complete(plan)
    return replace(plan, notes=[*plan.notes, *plan_notes(cloud, prepared)])


class Planner:
    """Estimates the instances, time and cost that a sweep needs, on a clock that starts at zero."""

    def __init__(
        self, prepared: PreparedSweep, offers: list[Offer], disk_gb: int, deadline_s: float | None
    ) -> None:
        self._prepared = prepared
        self._spec = prepared.source.spec
        self._count = prepared.trial_count
        # Past spending is counted at the bids, because that is how the budget counts it.
        self._spent_usd = budget.spent_usd([each for each in prepared.rentals if each.ended], now=0)
        self._spent_usd += prepared.s3_usd
        self._limits = replace(
            prepared.limits,
            budget_usd=self._spec.budget - self._spent_usd,
            deadline_at=deadline_s,
        )
        # Running trials are planned as if they were waiting, with the work that they have done.
        running_s = [each for slots in prepared.progress.running_s.values() for each in slots]
        progress = replace(
            prepared.progress, running_s={}, waiting_s=[*running_s, *prepared.progress.waiting_s]
        )
        self._ranking = Ranking(self._limits, progress, prepared.rentals, time.time())
        pools = self._ranking.ranked(priced_pools(prepared.source, offers, disk_gb), self._count)
        self._start = Snapshot(self._limits, self._count, pools, progress=progress)
        self._slack = Slack(self._start, now=0)
        actions = decide(self._start, now=0)
        self._first_pools = [action.pool for action in actions if isinstance(action, Rent)]
        preferred = [pool for pool in pools if pool.is_spot] or pools
        timely = {pool.name for pool in self._slack.timely(preferred)}
        self._pools = sorted(preferred, key=lambda pool: pool.name not in timely)

    def complete(self, plan: Plan) -> Plan:
        """Return the plan with its pools, estimates and reasons filled in."""
        best = self._pools[0]
        instances = self._instance_count()
        ranking = Ranking(replace(self._limits, max_instances=instances), self._start.progress)
        instance_s, wall_s = ranking.undisturbed(best, self._count)
        cost_usd = (best.price_usd_h + best.extras_usd_h) * instance_s / 3600
        cost_usd += ranking.transfer_usd(best, self._count)
        high_usd, high_s = self._high_estimate(ranking)
        if self._prepared.runs_to_budget:
            high_usd = self._limits.budget_usd + self._prepared.s3_usd
            high_s = high_usd / (instances * (best.price_usd_h + best.extras_usd_h)) * 3600
        known = ranking.knows_duration
        notes = [*plan.notes, *self._deadline_notes(high_usd)]
        if known and cost_usd > self._limits.budget_usd:
            notes.append(
                "The estimate is above the budget, so the sweep will probably stop unfinished."
            )
        return replace(
            plan,
            pools=[self._planned_pool(pool) for pool in self._pools],
            prices=LIVE_PRICES if best.offer.zone else TABLE_PRICES,
            instances=instances,
            estimated_cost_usd=cost_usd if known else None,
            estimated_seconds=wall_s if known else None,
            estimated_cost_high_usd=max(cost_usd, high_usd) if known else None,
            estimated_high_seconds=max(wall_s, high_s) if known else None,
            reasons=list(self._reasons()),
            notes=notes,
        )

    def _instance_count(self) -> int:
        live = sum(not r.ended and not r.launch.is_scheduler for r in self._prepared.rentals)
        if count := max(len(self._first_pools), live):
            return count
        best = self._pools[0]
        least = budget.price_of_work(best, timings.shortest_work_s, self._limits.grace_s)
        if least <= self._limits.budget_usd:  # The policy is only waiting for a price to fall.
            return self._ranking.instances(best, self._count)
        what, how = ("what is left ", " with --budget") if self._prepared.rentals else ("", "")
        raise self._prepared.source.document.error(
            ("budget",),
            f"{what}cannot pay for one {best.offer.type.name} to boot, work for a minute and "
            f"shut down. Raise it{how} to at least {wording.at_least(self._spent_usd + least)}.",
        )

    def _high_estimate(self, ranking: Ranking) -> tuple[float, float]:
        """Return the cost and the time with reclaims, and with no guessed gain in GPU speed.

        The cost is at the bid, or on on-demand throughout if that is allowed and costs more.
        """
        best = self._pools[0]
        fallback = self._slack.best("on-demand") if self._limits.falls_back else None
        stretch = 1 + self._ranking.wasted_share(best)
        instance_s, wall_s = ranking.undisturbed(best, self._count, surely=True)
        usd = (best.bid_usd_h + best.extras_usd_h) * instance_s * stretch / 3600
        if fallback:
            fallback_s = ranking.undisturbed(fallback, self._count, surely=True)[0]
            usd = max(usd, (fallback.price_usd_h + fallback.extras_usd_h) * fallback_s / 3600)
        usd += ranking.transfer_usd(best, self._count)
        if fallback and self._limits.deadline_at:
            # With a fallback, the sweep waits for spot for as long as the deadline allows.
            return usd, max(self._limits.deadline_at, wall_s)
        return usd, wall_s * stretch

    def _planned_pool(self, pool: Pool) -> PlannedPool:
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
            next_best = ""
            if others:
                extra = cost(others[0]) / cost(best) - 1
                next_best = f" {others[0].offer.type.name} costs {extra:.0%} more."
            yield (
                f"{best.name} has the lowest expected cost per finished trial, with start-up, "
                f"empty slots and reclaims.{next_best}"
            )
        if limits.speeds and not limits.speeds_are_stated:
            yield "GPU speeds are guessed from specifications, at half the gain. See `trial.speed`."
        elif needs.gpus and not needs.speed and others:
            yield "GPUs count as equally fast, as a trial may not fill one. See `trial.speed`."
        if limits.falls_back and self._first_pools and not self._first_pools[0].is_spot:
            yield "It starts on on-demand, until it is known that a reclaim would not make it late."

    def _deadline_notes(self, high_usd: float) -> Iterator[str]:
        limits = self._limits
        if limits.deadline_at is None:
            return
        if not self._ranking.knows_duration:
            yield "With no `trial.duration`, the deadline is planned for once a trial has finished."
        elif warning := deadline_warning(self._start, now=0):
            yield warning[1]
        elif self._spec.fleet.market != "on-demand" and not self._slack.best("on-demand"):
            yield "`fleet` rules out on-demand, so the deadline rests on spot capacity."
        elif high_usd > limits.budget_usd:
            yield (
                f"If spot runs short, the deadline can take {wording.money(high_usd)}. The budget "
                "takes priority, so both cannot then hold, and the sweep will be late."
            )
        if not self._prepared.is_remote:
            yield "The deadline is kept only while this command runs, unless it has --remote."
