"""Carries out a decision to rent: records it, launches, and ships to the instance."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from spotrun.agent.assignment import Assignment
from spotrun.aws import network
from spotrun.aws.cloud import Cloud, is_loopback
from spotrun.aws.images import USER
from spotrun.aws.instances import LaunchRefused, Sighting, Site, run_instance
from spotrun.aws.user_data import user_data
from spotrun.errors import CloudError
from spotrun.ledger import keys, timing
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Event, Launch, Refused, Started
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.scheduler.policy import Rent
from spotrun.scheduler.pools import Pool, make_pools
from spotrun.scheduler.refusals import Refusal
from spotrun.scheduler.supply import Supply
from spotrun.ship.keys import KeyPair
from spotrun.ship.ssh import Cargo, Host, ShippingFailed, ship

_FRESH_S = 120
_NOT_YET_TRIES = 60  # about three minutes of them


@dataclass
class _Shipment:
    assignment: Assignment
    host_key: str
    abandoned: threading.Event = field(default_factory=threading.Event)
    thread: threading.Thread | None = None
    delivered_at: float = 0.0

    @property
    def under_way(self) -> bool:
        """Also for a moment after delivery, while the agent starts."""
        just_delivered = time.time() - self.delivered_at < timing.STALE_S
        return just_delivered or bool(self.thread and self.thread.is_alive())


def open_sites(cloud: Cloud, supply: Supply, bucket: Store) -> dict[str, Site]:
    for region in supply.subnets:
        bucket.write(keys.REGIONS + region, b"")  # so that `gc` knows where to look
    return _sites(cloud, supply, bucket.bucket)


def _sites(cloud: Cloud, supply: Supply, bucket: str) -> dict[str, Site]:
    address = network.own_address()
    sites = {}
    for region, subnets in supply.subnets.items():
        vpc = next(iter(subnets.values())).vpc
        group = network.ensure_ssh_access(cloud, region, vpc, address)
        sites[region] = Site(bucket, supply.images[region], subnets, group)
    return sites


class Launcher:
    def __init__(
        self, cloud: Cloud, ledger: Ledger, supply: Supply, sites: dict[str, Site], cargo: Cargo
    ) -> None:
        self._cloud = cloud
        self._ledger = ledger
        self._supply = supply
        self._sites = sites
        self._cargo = cargo
        self._simulated = cloud.simulated
        self._shipments: dict[str, _Shipment] = {}
        self._not_yets = 0
        self._fresh_at = 0.0
        self._failures: dict[str, str] = {}
        self._read_prices()

    @property
    def shipping(self) -> set[str]:
        return {name for name, s in self._shipments.items() if s.under_way}

    @property
    def failures(self) -> dict[str, str]:
        return self._failures.copy()

    def refresh(self) -> None:
        """Prices move, and so do laptops."""
        if self._ledger.store.now() - self._fresh_at > _FRESH_S:
            with suppress(CloudError):  # the address has most likely not changed
                self._sites = _sites(self._cloud, self._supply, self._ledger.store.bucket)
            self._read_prices()

    def launch(self, rent: Rent, lease: Lease, record: Callable[[Event], None]) -> Refusal | None:
        """`record` must put its event in the ledger before it returns."""
        manifest, store = self._ledger.manifest, self._ledger.store
        site, host_key = self._sites[rent.pool.offer.region], KeyPair.generate()
        launch = self._describe(rent, site, host_key)
        is_wanted = False
        try:
            record(launch)
            # `cancel` and `resume` write, then read the launches: one side sees the other.
            stop = self._ledger.read_control().stop
            lease.check()
            is_wanted = not stop
        finally:
            if not is_wanted:
                record(Refused(launch.rental, "NeverAsked"))
        if stop:
            return None
        assignment = Assignment(
            bucket=store.bucket,
            bucket_region=store.region,
            sweep=manifest.id,
            rental=launch.rental,
            job=self._ledger.settings.job,
            slots=rent.pool.slots,
            lane=rent.lane,
            lanes=rent.lanes,
            stop_at=rent.stop_at,
        )
        self._shipments[launch.rental] = _Shipment(assignment, host_key.public)
        script = user_data(
            host_key.private, host_key.public, self._cargo.client_key.public, rent.stop_at
        )
        try:
            seen = run_instance(self._cloud, manifest.id, launch, site, script)
        except LaunchRefused as refused:
            del self._shipments[launch.rental]
            record(Refused(launch.rental, refused.code))
            if refused.code == "InvalidGroup.NotFound":
                self._fresh_at = 0.0  # it may have been deleted, and a refresh makes it again
            self._not_yets += refused.kind == "not yet"
            kind = "fatal" if self._not_yets > _NOT_YET_TRIES else refused.kind
            return Refusal(rent.pool, store.now(), kind, str(refused))
        self._not_yets = 0
        if not seen:
            return Refusal(rent.pool, store.now(), "capacity", "EC2 did not answer the launch.")
        record(Started(launch.rental, seen.id, seen.launched_at))
        return None

    def ship_to(self, seen: Sighting) -> None:
        """Starts shipping in the background, once the instance has an address."""
        shipment = self._shipments.get(seen.rental)
        if shipment and not shipment.thread and seen.address and not seen.gone:
            host = Host(seen.address, seen.ssh_port, USER, shipment.host_key)
            shipment.thread = threading.Thread(
                target=self._ship, args=[host, shipment], daemon=True
            )
            shipment.thread.start()

    def abandon(self, rental: str) -> None:
        if shipment := self._shipments.pop(rental, None):
            shipment.abandoned.set()

    def _ship(self, host: Host, shipment: _Shipment) -> None:
        try:
            if self._simulated and not is_loopback(host.address):
                # Plain moto makes up addresses that belong to real machines.
                raise ShippingFailed(f"a local EC2 gave the address {host.address}. Use --sandbox.")
            ship(host, self._cargo, shipment.assignment, timing.SILENCE_S, shipment.abandoned)
            shipment.delivered_at = time.time()
        except ShippingFailed as error:
            if not shipment.abandoned.is_set():
                self._failures[shipment.assignment.rental] = str(error)

    def _read_prices(self) -> None:
        spec, offers = self._supply.source.spec, self._supply.offers(self._cloud)
        self.pools: list[Pool] = make_pools(offers, spec.trial, spec.fleet, self._supply.disk_gb)
        self._fresh_at = self._ledger.store.now()

    def _describe(self, rent: Rent, site: Site, host_key: KeyPair) -> Launch:
        pool, offer = rent.pool, rent.pool.offer
        assert offer.zone
        return Launch(
            rental=f"{self._ledger.manifest.id}-{secrets.token_hex(4)}",
            at=self._ledger.store.now(),
            instance_type=offer.type.name,
            region=offer.region,
            zone=offer.zone,
            zone_id=site.subnets[offer.zone].zone_id,
            market=pool.market,
            image_id=site.image.id,
            slots=len(pool.slots),
            lane=rent.lane,
            price_usd_h=pool.price_usd_h,
            bid_usd_h=pool.bid_usd_h,
            on_demand_usd_h=offer.on_demand_usd_h,
            disk_gb=pool.disk_gb,
            extras_usd_h=pool.extras_usd_h,
            reserved_usd=rent.reserved_usd,
            stop_at=rent.stop_at,
            host_key=host_key.public,
        )
