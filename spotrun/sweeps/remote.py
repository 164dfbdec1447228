"""Handing a sweep to a scheduler on an instance of its own, and taking it back."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pydantic import BaseModel

from spotrun.aws import catalog, roles
from spotrun.aws.buckets import used_regions
from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import DENIED_CODES, unless
from spotrun.aws.firewall import close_ssh_access
from spotrun.aws.instances import describe_sweep_instances, terminate_instance
from spotrun.aws.launches import RegionConfig
from spotrun.backends.ec2.backstops import Backstops
from spotrun.backends.ec2.checks.remote import RemotePlacement
from spotrun.backends.ec2.launcher import Launcher
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.backends.ec2.offers import priced_pools
from spotrun.backends.ec2.ssh_access import SshAccess
from spotrun.cost.offers import Offer, Quota
from spotrun.errors import CloudError, InputError
from spotrun.ledger.lease import taken_over
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Backstop, Dismissed, Launch, Refused, Started
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.policy import budget
from spotrun.policy.pools import Pool
from spotrun.policy.snapshot import Rent
from spotrun.report import wording
from spotrun.report.summary import summarise
from spotrun.ship.archives import pack_scheduler
from spotrun.sweeps.context import Callbacks, RunContext
from spotrun.timings import timings

REMOTE_CONFIG_FILE = "remote-config.json"

_MAX_BUDGET_SHARE = 0.25  # The scheduler gets at most this share of the money that is left.
_TEMPORARY_REFUSALS = ("not yet", "throttled", "outage")


class RemoteConfig(BaseModel):
    """The results of the checks, which the remote scheduler's role is not allowed to repeat."""

    region: str
    region_configs: dict[str, RegionConfig]
    offers: list[Offer]
    quotas: list[tuple[Quota, int]]
    disk_gb: int
    users_key: str


def live_scheduler(ledger: Ledger) -> Rental | None:
    rentals = ledger.history.rentals()
    return next((each for each in rentals if each.launch.is_scheduler and not each.ended), None)


def create_role(cloud: Cloud, remote: RemotePlacement) -> None:
    with unless(*DENIED_CODES):
        return roles.take_steps(cloud, remote.steps)
    fix = " && ".join(cloud.command("iam", call, **arguments) for call, arguments in remote.steps)
    raise CloudError(
        "These credentials may not create the remote scheduler's role, and nothing was rented. "
        f"Add --no-remote, or have an administrator run:\n  {fix}"
    )


class RemoteLauncher:
    """Rents the remote scheduler's instance, and hands the sweep over to it."""

    def __init__(self, run: RunContext, remote: RemotePlacement, callbacks: Callbacks) -> None:
        assert run.aws
        self._run = run
        self._aws = aws = run.aws
        self._callbacks = callbacks
        self._monitor = Ec2Monitor(aws.cloud, run.ledger)
        self._observer = self._monitor.observer
        self._backstops = Backstops(aws.cloud, run.ledger, self._record)
        self._region_config = remote.region_config
        region = remote.region_config.region
        config = RemoteConfig(
            region=region,
            region_configs=aws.offers.region_configs,
            offers=aws.offers.offers,
            quotas=list(aws.offers.quotas.items()),
            disk_gb=aws.offers.disk_gb,
            users_key=run.bundle.client_key.public,
        )
        bundle = replace(run.bundle, agent=run.bundle.agent.with_name("scheduler.tar.gz"))
        pack_scheduler(bundle.agent, {REMOTE_CONFIG_FILE: config.model_dump_json().encode()})
        offers = replace(aws.offers, region_configs={region: remote.region_config}, offers=[])
        access = SshAccess(aws.cloud, offers.region_configs, bundle.client_key)
        self._launcher = Launcher(aws.cloud, run.ledger, offers, access, bundle)

    def launch(self) -> None:
        """Try each zone, and wait while EC2 does not know the new role. Hold the lease for this."""
        give_up_at = time.monotonic() + timings.propagation_s
        zones = sorted(self._region_config.subnets)
        with self._ended_on_failure():
            while True:
                refusal = self._launcher.launch(self._rent(zones[0]), self._run.lease, self._record)
                if not refusal or refusal.kind == "unanswered":
                    return
                self._observer.journal.flush()
                if refusal.kind in _TEMPORARY_REFUSALS and time.monotonic() < give_up_at:
                    time.sleep(3)
                    continue
                del zones[0]
                if not zones:
                    raise CloudError(f"The remote scheduler was refused. {refusal.message}")

    def hand_over(self) -> str:
        """Wait for the scheduler to take the lease. Return its rental, or "" after a stop."""
        ledger, say = self._run.ledger, self._callbacks.say
        say("Starting the remote scheduler. Keep this running until it has taken over.")
        with self._ended_on_failure():
            while not ledger.history.stop:
                rental = self._look_and_ship()
                self._callbacks.update(summarise(ledger, ledger.store.now()))
                if rental and rental.dismissed:
                    raise taken_over(ledger.manifest.id)
                if rental and rental.agent:
                    say("The remote scheduler has taken over.")
                    return rental.name
                why = next(iter(self._launcher.failures.values()), None)
                if why or not rental or rental.ended or ledger.store.now() > rental.latest_end:
                    raise CloudError(
                        f"The remote scheduler did not start: {why or 'it ended'}. "
                        f"`spotrun resume {ledger.manifest.id}` tries again."
                    )
                self._backstops.provide([rental], ledger.store.now())
                time.sleep(1)
        end_scheduler(self._aws.cloud, ledger, self._monitor.launched)
        return ""

    def _look_and_ship(self) -> Rental | None:
        """Send the code to the instance once it is up, and return its rental."""
        self._monitor.look()
        for status in self._monitor.live:
            self._launcher.ship_to(status)
        rentals = self._run.ledger.history.rentals()
        return next((r for r in reversed(rentals) if r.name in self._monitor.launched), None)

    @contextmanager
    def _ended_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(*AWS_ERRORS):  # If this fails, the instance's watchdog ends it.
                end_scheduler(self._aws.cloud, self._run.ledger, self._monitor.launched)
            raise

    def _record(self, event: Launch | Refused | Started | Backstop) -> None:
        self._monitor.launched.add(event.rental)
        self._observer.record(event)
        self._observer.journal.flush()

    def _rent(self, zone: str) -> Rent:
        """Reserve money for as long as the budget could keep one worker, or until the deadline."""
        ledger, offers, config = self._run.ledger, self._aws.offers, self._region_config
        now = ledger.store.now()
        offer = replace(catalog.scheduler_offer(config.region), zone=zone)
        offer = replace(offer, on_demand_usd_h=self._launcher.prices.on_demand_usd_h(offer))
        code_gb = 2 * self._run.prepared.selection.total_bytes // 2**30
        disk_gb = config.images["arm64"].root_gb + code_gb
        pool = Pool(offer, "on-demand", [], offer.on_demand_usd_h, disk_gb, config.is_private)
        workers = priced_pools(offers.source, offers.offers, offers.disk_gb)
        rentals, budget_usd = ledger.history.rentals(), ledger.settings.budget_usd
        unrecorded_usd = self._observer.unrecorded_usd
        s3_usd = budget.s3_usd(ledger.history, now, ledger.shipped_bytes, unrecorded_usd)
        kept_usd = budget.burst_usd() + s3_usd
        left_usd = budget_usd - kept_usd - budget.spent_usd(rentals, now)
        hours = left_usd / (min(map(budget.ceiling_usd_h, workers)) + budget.ceiling_usd_h(pool))
        until_deadline_s = (ledger.settings.deadline_at or now) - now
        wanted_usd = budget.price_of_work(pool, max(3600 * hours, until_deadline_s), 0)
        least_usd = budget.price_of_work(pool, timings.shortest_remote_s, 0)
        usd = max(least_usd, min(wanted_usd, _MAX_BUDGET_SHARE * left_usd))
        available = budget.available_usd(budget_usd - kept_usd, rentals, now)
        usd = min(usd, available)
        if usd < least_usd:
            raise InputError(
                "The budget has nothing left for a remote scheduler. Give `resume --budget` at "
                f"least {wording.at_least(budget_usd - available + wanted_usd)}, or --no-remote."
            )
        return Rent(pool, usd, budget.stop_time(pool, usd, now), 0, 1)


def end_scheduler(cloud: Cloud, ledger: Ledger, names: Collection[str]) -> None:
    """End these rentals and wait for that, so that their unused money returns to the budget."""

    def live() -> Rental | None:
        rentals = ledger.history.rentals()
        return next((each for each in rentals if each.name in names and not each.ended), None)

    monitor = Ec2Monitor(cloud, ledger)
    observer = monitor.observer
    give_up_at = time.monotonic() + timings.stale_s
    monitor.look()
    with closing_ssh_access(cloud, ledger, live()):
        while rental := live():
            if time.monotonic() >= give_up_at:
                break
            if rental.started and not rental.dismissed:
                observer.record(Dismissed(rental.name, "it is needed no more"))
                observer.journal.flush()  # A watcher must learn the reason before it sees the end.
            if rental.started:
                with suppress(*AWS_ERRORS):
                    terminate_instance(cloud, rental.launch.region, rental.started.instance_id)
            time.sleep(1)
            monitor.look()
    observer.journal.flush()


@contextmanager
def closing_ssh_access(cloud: Cloud, ledger: Ledger, rental: Rental | None) -> Iterator[None]:
    """Remove a remote scheduler's SSH rule after the block, as it may have no time to do so."""
    address = None
    if rental:
        with suppress(*AWS_ERRORS):
            seen = describe_sweep_instances(cloud, ledger.manifest.id, rental.launch.region)
            address = next((each.address for each in seen if each.rental == rental.name), None)
    yield
    if address:
        close_ssh_access(cloud, used_regions(ledger.bucket), address)
