"""Current spot prices, zone by zone."""

from dataclasses import replace
from datetime import datetime, timezone

from spotrun.aws.cloud import Cloud
from spotrun.cost.offers import Offer


def live_offers(cloud: Cloud, listed: list[Offer], *, retry: bool = True) -> list[Offer]:
    """Each listed offer in every zone that has a spot price for it now."""
    live: dict[tuple[str, str], Offer] = {}
    for region in sorted({offer.region for offer in listed}):
        by_type = {offer.type.name: offer for offer in listed if offer.region == region}
        pages = (
            cloud.ec2(region, retry=retry)
            .get_paginator("describe_spot_price_history")
            .paginate(
                InstanceTypes=sorted(by_type),  # type: ignore[arg-type]
                ProductDescriptions=["Linux/UNIX"],
                # The history includes the last change before its start: the current price.
                StartTime=datetime.now(timezone.utc),
            )
        )
        changes = [change for page in pages for change in page["SpotPriceHistory"]]
        for change in sorted(changes, key=lambda change: change["Timestamp"]):
            name, zone = change["InstanceType"], change["AvailabilityZone"]
            price = float(change["SpotPrice"])
            live[name, zone] = replace(by_type[name], zone=zone, spot_usd_h=price)
    return list(live.values())
