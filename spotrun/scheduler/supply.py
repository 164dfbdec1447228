"""What the spec may rent: offers that fit, their images and subnets, and why there are none."""

import math
from dataclasses import dataclass

from spotrun.aws import catalog
from spotrun.aws.cloud import Cloud
from spotrun.aws.images import Image, find_image
from spotrun.aws.market import live_offers
from spotrun.aws.network import Subnet, default_subnets
from spotrun.cost.offers import Offer
from spotrun.errors import CloudError, suggest
from spotrun.scheduler.pools import Pool, make_pools, slots
from spotrun.spec.load import SpecFile

DEFAULT_DISK_GB = 100
_FREE_DISK_GB = 25


@dataclass(frozen=True)
class Supply:
    """The account's side of a sweep, read before anything is created."""

    source: SpecFile
    listed: list[Offer]
    images: dict[str, Image]
    subnets: dict[str, dict[str, Subnet]]
    disk_gb: int

    @classmethod
    def survey(cls, cloud: Cloud, source: SpecFile, listed: list[Offer]) -> "Supply":
        fleet = source.spec.fleet
        regions = sorted({offer.region for offer in listed})
        images = {region: find_image(cloud, region, fleet.image) for region in regions}
        root_gb = max(image.root_gb for image in images.values())
        disk_gb = math.ceil(fleet.disk or max(DEFAULT_DISK_GB, root_gb + _FREE_DISK_GB))
        if disk_gb < root_gb:
            raise source.document.error(
                ("fleet", "disk"), f"the image alone takes {root_gb}GB. Ask for more than that."
            )
        subnets = {region: default_subnets(cloud, region) for region in regions}
        return cls(source, listed, images, subnets, disk_gb)

    def offers(self, cloud: Cloud) -> list[Offer]:
        offers = [o for o in live_offers(cloud, self.listed) if o.zone in self.subnets[o.region]]
        if not offers:
            raise CloudError(
                "EC2 lists no price for any fitting instance type in a zone with a default subnet. "
                "Add to `fleet.regions`."
            )
        return offers


def listed_offers(source: SpecFile, default_region: str) -> list[Offer]:
    """The price table's offers that the fleet's filters allow and that a trial fits on."""
    fleet, error = source.spec.fleet, source.document.error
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
                message = f"`{name}` is not {what} that spotrun can rent. {suggest(name, known)}"
                raise error(("fleet", key, index), message)
    allowed = [
        offer
        for region in regions
        for offer in by_region[region]
        if offer.type.name in (fleet.instance_types or types)
        and (not gpus or offer.type.gpu in gpus)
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


def priced_pools(source: SpecFile, offers: list[Offer], disk_gb: int) -> list[Pool]:
    """Never empty."""
    needs, fleet = source.spec.trial, source.spec.fleet
    if pools := make_pools(offers, needs, fleet, disk_gb):
        return pools
    at_any_price = make_pools(offers, needs, fleet.model_copy(update={"max_price": None}), disk_gb)
    cheapest = min(at_any_price, key=lambda pool: pool.price_usd_h)
    raise source.document.error(
        ("fleet", "max_price"),
        f"is below the lowest price, ${cheapest.price_usd_h:.4f} an hour for {cheapest.name}. "
        "Raise it.",
    )
