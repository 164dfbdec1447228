"""Looks up the spot price at the start of each of an instance's later hours."""

from collections.abc import Iterable, Iterator

from spotrun.aws.cloud import Cloud
from spotrun.aws.market import price_history
from spotrun.cost.bill import unpriced_hours
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Priced
from spotrun.ledger.s3 import AWS_ERRORS


def later_prices(cloud: Cloud, rentals: Iterable[Rental], now: float) -> Iterator[Priced]:
    """Yields the prices that EC2 gives. Any other hour is billed at the last known price."""
    wanted = [
        (rental.launch, hour, rental.launched_at + 3600 * hour)
        for rental in rentals
        for hour in unpriced_hours(rental, now)
    ]
    for region in {launch.region for launch, _, _ in wanted}:
        here = [(launch, hour, at) for launch, hour, at in wanted if launch.region == region]
        types = {launch.instance_type for launch, _, _ in here}
        since = min(at for _, _, at in here)
        try:
            history = price_history(cloud, region, types, since, retry=False)
        except AWS_ERRORS:
            continue
        for launch, hour, start in here:
            changes = history.get((launch.instance_type, launch.zone), [])
            if before := [usd_h for at, usd_h in changes if at <= start]:
                # EC2 reclaims an instance rather than charge more than its bid.
                yield Priced(launch.rental, hour, min(before[-1], launch.bid_usd_h))
