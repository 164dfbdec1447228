"""What the spec may rent: the offers that fit, and why there are none."""

import time
from dataclasses import dataclass, field

from spotrun.aws import catalog
from spotrun.aws.launches import Order, Site
from spotrun.cost.offers import Offer, Quota
from spotrun.errors import suggest
from spotrun.scheduler.pools import Pool, make_pools, slots
from spotrun.spec.load import SpecFile

DEFAULT_DISK_GB = 100


@dataclass(frozen=True)
class Supply:
    """The account's side of a sweep, in the regions where it can run."""

    source: SpecFile
    sites: dict[str, Site]
    offers: list[Offer]  # with their zones and prices when the account was checked
    quotas: dict[Quota, int]
    disk_gb: int
    checked_at: float = field(default_factory=time.time)
    is_inside: bool = False  # a remote scheduler reaches them by their private addresses


def order_for(pool: Pool, rental: str) -> Order:
    assert pool.offer.zone
    bid = pool.bid_usd_h if pool.is_spot else None
    return Order(rental, pool.offer.type, pool.offer.zone, bid, pool.disk_gb)


def listed_offers(source: SpecFile, default_region: str) -> list[Offer]:
    """The price table's offers that the fleet's filters allow and that a trial fits on."""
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
    allowed = [
        offer
        for region in regions
        for offer in by_region[region]
        if offer.type.name in (fleet.instance_types or types)
        and (not gpus or offer.type.gpu in gpus)
        # Code and wheels for x86 may not run on Arm, so it is rented only by name.
        and (offer.type.architecture == "x86_64" or fleet.instance_types or gpus)
    ]
    if not allowed:
        raise error(("fleet",), f"nothing in {', '.join(regions)} passes its filters. Widen them.")
    fitting = [offer for offer in allowed if slots(offer.type, source.spec.trial)]
    if not fitting:
        most = max((offer.type for offer in allowed), key=lambda kind: (kind.gpus, kind.vcpus))
        gpu = f"{most.gpus} {most.gpu} of {most.gpu_memory_gb:g}GB" if most.gpus else "no GPU"
        raise error(
            ("trial",),
            f"fits on no instance type that `fleet` allows. The largest, {most.name}, has {gpu}, "
            f"{most.vcpus} vCPUs and {most.memory_gb:g}GB. Change `trial` or widen `fleet`; "
            "`gpus: 0` rents only types with no GPU.",
        )
    return fitting


def pools_at_any_price(source: SpecFile, offers: list[Offer], disk_gb: int) -> list[Pool]:
    """In the market that the spec prefers."""
    market = source.spec.fleet.market.replace("auto", "spot")
    fleet = source.spec.fleet.model_copy(update={"max_price": None, "market": market})
    return make_pools(offers, source.spec.trial, fleet, disk_gb)


def priced_pools(source: SpecFile, offers: list[Offer], disk_gb: int) -> list[Pool]:
    """Never empty."""
    needs, fleet = source.spec.trial, source.spec.fleet
    if pools := make_pools(offers, needs, fleet, disk_gb):
        return pools
    cheapest = min(pools_at_any_price(source, offers, disk_gb), key=lambda pool: pool.price_usd_h)
    raise source.document.error(
        ("fleet", "max_price"),
        f"is below the lowest price, ${cheapest.price_usd_h:.4f} an hour for {cheapest.name}. "
        "Raise it.",
    )
