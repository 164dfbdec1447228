"""Finds the offers that a spec may rent, or explains why there are none."""

import time
from dataclasses import dataclass, field

from spotrun.aws import catalog
from spotrun.aws.launches import LaunchRequest, RegionConfig
from spotrun.cost.offers import InstanceType, Offer, Quota
from spotrun.errors import suggest
from spotrun.policy.pools import Pool, make_pools, slots
from spotrun.spec.load import SpecFile
from spotrun.spec.model import Fleet

DEFAULT_DISK_GB = 100
_CONTAINER_GB = 50  # for a large image, packed and unpacked, and for what `setup` adds to it


@dataclass(frozen=True)
class AccountOffers:
    """What the account can rent for a sweep, in the regions that passed their checks."""

    source: SpecFile
    region_configs: dict[str, RegionConfig]
    offers: list[Offer]  # with their zones and prices when the account was checked
    quotas: dict[Quota, int]
    disk_gb: int
    checked_at: float = field(default_factory=time.time)
    is_inside: bool = False  # the scheduler is in the VPC, and uses private addresses


def launch_request_for(pool: Pool, rental: str) -> LaunchRequest:
    assert pool.offer.zone
    bid = pool.bid_usd_h if pool.is_spot else None
    return LaunchRequest(rental, pool.offer.type, pool.offer.zone, bid, pool.disk_gb)


def container_gb(source: SpecFile) -> int:
    """Returns how much larger the default disk is for the spec's `container`."""
    return _CONTAINER_GB if source.spec.container else 0


def allows(fleet: Fleet, kind: InstanceType) -> bool:
    if fleet.instance_types and kind.name not in fleet.instance_types:
        return False
    if fleet.gpu and kind.gpu not in [model.upper() for model in fleet.gpu]:
        return False
    return bool(fleet.instance_types or fleet.gpu) or not catalog.is_rented_only_by_name(kind)


def listed_offers(source: SpecFile, default_region: str) -> list[Offer]:
    """Returns the price table's offers that the fleet's filters allow and that a trial fits on.

    Args:
        source: The spec, with the positions that errors point to.
        default_region: The region to use if `fleet.regions` is empty.

    Raises:
        InputError: The spec names an unknown region, type or GPU, or no offer is left.
    """
    fleet, error = source.spec.fleet, source.document.error
    if not fleet.max_instances:
        return []
    types, by_region = catalog.instance_types(), catalog.offers_by_region()
    models = {kind.gpu.upper() for kind in types.values() if kind.gpus}
    regions = list(dict.fromkeys(fleet.regions or [default_region]))
    gpus = [model.upper() for model in fleet.gpu]
    for key, what, names, known in [
        ("regions", "a region", regions, list(by_region)),
        ("instance_types", "an instance type", fleet.instance_types, list(types)),
        ("gpu", "a GPU", gpus, sorted(models)),
    ]:
        for index, name in enumerate(names):
            if name not in known:
                hint = catalog.why_unsupported(name) or suggest(name, known)
                message = f"`{name}` is not {what} that spotrun can rent. {hint}"
                raise error(("fleet", key, index), message)
    for name in source.spec.trial.speed:
        if name.upper() not in models:
            raise error(("trial", "speed", name), f"is not a GPU. {suggest(name, sorted(models))}")
    offers = [offer for region in regions for offer in by_region[region]]
    allowed = [offer for offer in offers if allows(fleet, offer.type)]
    if not allowed:
        raise error(("fleet",), f"nothing in {', '.join(regions)} passes its filters. Widen them.")
    fitting = [offer for offer in allowed if slots(offer.type, source.spec.trial)]
    if not fitting:
        most = max((offer.type for offer in allowed), key=lambda kind: (kind.gpus, kind.vcpus))
        gpu = f"{most.gpus} {most.gpu} of {most.gpu_memory_gb:g}GB" if most.gpus else "no GPU"
        by_price = sorted(offers, key=lambda offer: offer.on_demand_usd_h)
        others = [offer.type.name for offer in by_price if slots(offer.type, source.spec.trial)]
        hint = f" {others[0]} would fit, if `fleet` named it." if others else ""
        raise error(
            ("trial",),
            f"fits on no instance type that `fleet` allows. The largest, {most.name}, has {gpu}, "
            f"{most.vcpus} vCPUs and {most.memory_gb:g}GB. Change `trial` or widen `fleet`; "
            f"`gpus: 0` rents only types with no GPU.{hint}",
        )
    return fitting


def pools_at_any_price(source: SpecFile, offers: list[Offer], disk_gb: int) -> list[Pool]:
    """Returns the pools of the market that the spec prefers, ignoring `fleet.max_price`."""
    market = source.spec.fleet.market.replace("auto", "spot")
    fleet = source.spec.fleet.model_copy(update={"max_price": None, "market": market})
    return make_pools(offers, source.spec.trial, fleet, disk_gb)


def priced_pools(source: SpecFile, offers: list[Offer], disk_gb: int) -> list[Pool]:
    """Returns the pools that are priced within `fleet.max_price`.

    Args:
        source: The spec, with the positions that errors point to.
        offers: Offers that a trial fits on.
        disk_gb: The root disk's size, which counts in the price.

    Raises:
        InputError: Every offer costs more.
    """
    if pools := make_pools(offers, source.spec.trial, source.spec.fleet, disk_gb):
        return pools
    cheapest = min(pools_at_any_price(source, offers, disk_gb), key=lambda pool: pool.price_usd_h)
    raise source.document.error(
        ("fleet", "max_price"),
        f"is below the lowest price, ${cheapest.price_usd_h:.4f} an hour for {cheapest.name}. "
        "Raise it.",
    )
