"""The market's prices: live with an account, and otherwise from the package's table."""

from collections.abc import Callable, Iterable

from spotrun.aws import catalog
from spotrun.aws.cloud import FALLBACK_REGION, Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors, explain
from spotrun.aws.market import live_offers
from spotrun.cost.offers import Offer, reclaim_band
from spotrun.errors import InputError, suggest
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.models.simulation import Price
from spotrun.spec.config import load_config
from spotrun.spec.load import assignments

TABLE_PRICES = f"regional averages of {catalog.AS_OF}"


@as_cloud_errors()
def prices(
    *,
    regions: Iterable[str] = (),
    gpus: Iterable[str] = (),
    offline: bool = False,
    on_message: Callable[[str], None] = lambda _: None,
) -> list[Price]:
    """List the GPU instances that spotrun can rent, with their prices.

    Args:
        regions: Region names, or "all". The default is `fleet.regions` in your defaults file, or
            else your AWS region.
        gpus: GPU models, such as "T4". The default is every model.
        offline: Use the built-in prices. Otherwise prices are live if there are AWS credentials.
        on_message: Receives a note if live prices cannot be read in some regions. Those regions
            keep the built-in prices.

    Returns:
        The prices, with the cheapest spot GPU-hour first. A live price is for one zone, and a
        built-in price is a regional average with no zone.

    Raises:
        InputError: A region or a GPU is unknown.
        CloudError: The AWS settings cannot be used, for example because the profile is unknown.
    """
    cloud = chosen_cloud()
    by_region = catalog.offers_by_region()
    models = sorted({kind.gpu for kind in catalog.instance_types().values() if kind.gpus})
    regions = _names(regions) or usual_regions(cloud)
    if "all" in regions:
        regions = list(by_region)
    gpus = [each.upper() for each in _names(gpus)] or models
    _check_known("a region", regions, list(by_region))
    _check_known("a GPU", gpus, models)
    listed = [offer for region in regions for offer in by_region[region] if offer.type.gpu in gpus]
    offers, notes = best_known_offers(cloud, listed, offline)
    for note in notes:
        on_message(note)
    offers.sort(key=lambda each: (each.spot_usd_h / each.type.gpus, each.region, each.zone or ""))
    return [_price(each) for each in offers]


def usual_regions(cloud: Cloud | None) -> list[str]:
    return load_config().fleet.regions or [cloud.region if cloud else FALLBACK_REGION]


def best_known_offers(
    cloud: Cloud | None, listed: list[Offer], offline: bool
) -> tuple[list[Offer], list[str]]:
    """Return the offers at live prices where those can be read, and a note if some cannot."""
    if offline or not cloud or not cloud.has_credentials:
        return listed, []
    offers, failures = [], {}
    for region in dict.fromkeys(each.region for each in listed):
        here = [each for each in listed if each.region == region]
        try:
            offers += live_offers(cloud, here, retry=False) or here
        except AWS_ERRORS as error:
            offers += here
            failures[region] = explain(error)
    if not failures:
        return offers, []
    why = next(iter(failures.values()))
    return offers, [f"Current prices could not be read in {', '.join(failures)}. {why}"]


def _check_known(what: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            hint = suggest(name, known)
            raise InputError(f"`{name}` is not {what} that spotrun can rent. {hint}")


def _names(given: Iterable[str]) -> list[str]:
    """Split the items at commas, and drop blanks and repeats."""
    parts = (part.strip() for each in assignments(given) for part in each.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def _price(offer: Offer) -> Price:
    kind = offer.type
    return Price(
        instance_type=kind.name,
        region=offer.region,
        zone=offer.zone,
        gpu=kind.gpu,
        gpus=kind.gpus,
        gpu_memory_gb=kind.gpu_memory_gb,
        vcpus=kind.vcpus,
        memory_gb=kind.memory_gb,
        spot_usd_h=offer.spot_usd_h,
        on_demand_usd_h=offer.on_demand_usd_h,
        reclaimed=reclaim_band(offer),
    )
