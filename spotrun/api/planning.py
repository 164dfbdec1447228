"""Everything that can be checked and estimated without renting."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spotrun import command
from spotrun.aws import catalog
from spotrun.aws.cloud import Cloud
from spotrun.aws.market import live_offers
from spotrun.aws.meanings import as_cloud_errors, explain
from spotrun.cost.offers import Offer, Quota
from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.ledger.records import Job, TrialDefinition
from spotrun.ledger.store import AWS_ERRORS
from spotrun.report import wording
from spotrun.report.plan import Plan, PlannedPool, PlannedTrial
from spotrun.scheduler import budget
from spotrun.scheduler.policy import Limits, Rent, Snapshot, decide
from spotrun.scheduler.pools import ASSUMED_DURATION_S, Pool, Workload
from spotrun.scheduler.supply import DEFAULT_DISK_GB, listed_offers, priced_pools
from spotrun.search.grid import grid_trials
from spotrun.ship.selection import IGNORE_FILE, Selection, select_files
from spotrun.spec.load import SpecFile, load_spec
from spotrun.spec.slips import doubts

LIVE_PRICES = "current spot prices"
_TABLE_PRICES = f"regional averages of {catalog.AS_OF}"


@dataclass(frozen=True)
class Draft:
    """A spec that has passed the checks that need no account."""

    source: SpecFile
    trials: list[TrialDefinition]  # those to run now
    selection: Selection
    rentals: Sequence[Rental] = ()  # what a resumed sweep has rented so far
    measured_s: float | None = None  # and how long its trials take
    quotas: dict[Quota, int] = field(default_factory=dict)

    @classmethod
    def load(cls, spec: str | os.PathLike[str], overrides: Iterable[str]) -> "Draft":
        source = load_spec(Path(spec), overrides)
        draft = cls(source, grid_trials(source), select_files(source.workdir))
        draft._check_size()
        return draft

    @property
    def duration_s(self) -> float | None:
        return self.measured_s or self.source.spec.trial.duration

    @property
    def job(self) -> Job:
        spec = self.source.spec
        return Job(
            command=spec.trial_command,
            setup=spec.setup,
            env=spec.env,
            outputs=spec.outputs,
            metric_name=spec.metric.name if spec.metric else None,
            metric_goal=spec.metric.goal if spec.metric else "minimize",
            metric_pattern=spec.metric.pattern if spec.metric else None,
            timeout_s=spec.trial.timeout,
            retries=spec.trial.retries,
            grace_s=spec.trial.grace,
            checkpoint_every_s=spec.trial.checkpoint_every,
            stall_s=spec.trial.stall,
            keep_failed_s=spec.trial.keep_failed,
        )

    @property
    def limits(self) -> Limits:
        spec, fleet = self.source.spec, self.source.spec.fleet
        return Limits(
            budget_usd=spec.budget,
            grace_s=spec.trial.grace,
            max_instances=fleet.max_instances,
            duration_s=self.duration_s or ASSUMED_DURATION_S,
            any_pool_will_do=bool(fleet.max_price or fleet.instance_types or fleet.gpu),
            quotas=self.quotas,
        )

    def plan(
        self, cloud: Cloud, offers: list[Offer], disk_gb: int, prices: str, notes: list[str]
    ) -> Plan:
        spec, limits = self.source.spec, self.limits
        workload = limits.workload(len(self.trials))
        pools = workload.ranked(priced_pools(self.source, offers, disk_gb))
        instances = self._first_instances(pools)
        workload = Workload(len(self.trials), limits.duration_s, instances)
        cost_usd = workload.cost_usd(pools[0]) if self.duration_s else None
        return Plan(
            name=self.source.name,
            command=command.display(spec.trial_command, self.trials[0].params),
            trial_count=len(self.trials),
            trials=[PlannedTrial(id=trial.id, params=trial.params) for trial in self.trials],
            pools=[_planned(pool) for pool in pools],
            market=spec.fleet.market,
            prices=prices,
            simulated=cloud.simulated,
            instances=instances,
            estimated_cost_usd=cost_usd,
            estimated_seconds=workload.seconds(pools[0]) if self.duration_s else None,
            budget_usd=spec.budget,
            code_files=len(self.selection.sizes),
            code_bytes=self.selection.total_bytes,
            notes=[*notes, *self._notes(cloud, cost_usd)],
        )

    @property
    def _spent_usd(self) -> float:
        """Counted at the bids, as the budget is."""
        return budget.committed_usd([each for each in self.rentals if each.ended], now=0)

    def _first_instances(self, pools: list[Pool]) -> int:
        limits = replace(self.limits, budget_usd=self.limits.budget_usd - self._spent_usd)
        actions = decide(Snapshot(limits, len(self.trials), pools), now=0)
        count = sum(isinstance(action, Rent) for action in actions)
        if count := max(count, sum(not each.ended for each in self.rentals)):
            return count
        least = budget.price_of_work(pools[0], timing.SHORTEST_WORK_S, limits.grace_s)
        what, how = ("what is left ", " with --budget") if self.rentals else ("", "")
        raise self.source.document.error(
            ("budget",),
            f"{what}cannot pay for one {pools[0].offer.type.name} to boot, work for a minute and "
            f"shut down. Raise it{how} to at least {wording.at_least(self._spent_usd + least)}.",
        )

    def _check_size(self) -> None:
        total, limit = self.selection.total_bytes, self.source.spec.max_code_size * 2**30
        if total > limit:
            largest = self.selection.largest(5)
            raise self.source.document.error(
                ("max_code_size",),
                f"{self.source.workdir} holds {wording.size(total)} to ship, and the limit is "
                f"{wording.size(limit)}. Raise `max_code_size`, or list paths in {IGNORE_FILE}. "
                "The largest:"
                + "".join(f"\n  {wording.size(n):>9}  {path}" for path, n in largest),
            )

    def _notes(self, cloud: Cloud, cost_usd: float | None) -> Iterable[str]:
        spec, selection = self.source.spec, self.selection
        if not spec.fleet.regions and not cloud.configured_region and not self.rentals:
            yield f"No region is set, so {cloud.region} is used. `fleet.regions` chooses others."
        if selection.left_out:
            yield (
                f"Left out, as virtual environments or .env files: {_some(selection.left_out)}. "
                f"A `!name` line in {IGNORE_FILE} ships one."
            )
        if outside := selection.links_to_outside():
            yield f"These links lead out of the shipped folder, and stay links: {_some(outside)}."
        names = list(dict.fromkeys(name for trial in self.trials for name in trial.params))
        if unused := command.unused(spec.trial_command, names):
            yield f"Not in the command, so only in $SPOTRUN_PARAMS: {_some(unused)}."
        if cost_usd and cost_usd > spec.budget - self._spent_usd:
            yield "The estimate is above the budget, so the sweep will probably stop unfinished."
        if seconds := spec.trial.keep_failed:
            kept = (
                f"An instance stays for {wording.duration(seconds)} after a failure, and is billed."
            )
            yield f"{kept} `spotrun ssh` logs in."
        yield from doubts(spec)


@as_cloud_errors()
def plan(
    spec: str | os.PathLike[str], *, overrides: Iterable[str] = (), offline: bool = False
) -> Plan:
    """What `submit` would run and rent. Prices are live if there is an account."""
    draft = Draft.load(spec, overrides)
    cloud = Cloud()
    listed = listed_offers(draft.source, cloud.region)
    live: list[Offer] = []
    notes = []
    try:
        if not offline and cloud.has_credentials:
            live = live_offers(cloud, listed, retry=False)
    except AWS_ERRORS as error:
        notes.append(f"Current prices could not be read. {explain(error)}")
    disk_gb = math.ceil(draft.source.spec.fleet.disk or DEFAULT_DISK_GB)
    return draft.plan(cloud, live or listed, disk_gb, LIVE_PRICES if live else _TABLE_PRICES, notes)


def _planned(pool: Pool) -> PlannedPool:
    offer = pool.offer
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
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
