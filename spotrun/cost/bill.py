"""What AWS charges for a sweep, item by item."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from spotrun.cost.offers import HOURS_A_MONTH, PUBLIC_ADDRESS_USD_H, S3_USD_GB_MONTH, extras_usd_h
from spotrun.ledger.history import History
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import NEVER_RAN, RECLAIMED, Claim, End
from spotrun.ledger.usage import GB, Usage
from spotrun.timings import timings


@dataclass(frozen=True)
class Charges:
    """The charges for one instance, in USD."""

    compute: float
    disk: float
    address: float
    requests: float
    transfer: float

    @property
    def machine(self) -> float:
        return self.compute + self.disk + self.address


def billed_hours(rental: Rental, now: float) -> float:
    until = rental.ended.at if rental.ended else now
    return max(timings.shortest_billed_s, until - rental.launched_at) / 3600


def is_free(rental: Rental) -> bool:
    """EC2 waives an instance that it reclaims in its first hour, but not its disk or address."""
    ended = rental.ended
    if not ended or not ended.observed:
        return False
    in_first_hour = ended.at - rental.launched_at < 3600
    return ended.reason == NEVER_RAN or (ended.reason == RECLAIMED and in_first_hour)


def unpriced_hours(rental: Rental, now: float) -> list[int]:
    """Return the hours of a spot rental that have begun but have no recorded price."""
    begun = math.ceil(billed_hours(rental, now)) if rental.launch.market == "spot" else 0
    return [hour for hour in range(1, begun) if hour not in rental.later_prices]


def charges(rental: Rental, now: float) -> Charges:
    launch, usage, hours = rental.launch, rental.usage, billed_hours(rental, now)
    non_disk_usd_h = launch.extras_usd_h - extras_usd_h(launch.region, launch.disk_gb, False)
    address_usd_h = PUBLIC_ADDRESS_USD_H if non_disk_usd_h > PUBLIC_ADDRESS_USD_H / 2 else 0.0
    return Charges(
        compute=0.0 if is_free(rental) else _compute_usd(rental, hours),
        disk=(launch.extras_usd_h - address_usd_h) * hours,
        address=address_usd_h * hours,
        requests=usage.requests_usd if usage else 0.0,
        transfer=usage.transfer_usd(launch.transfer_usd_gb) if usage else 0.0,
    )


def overdraft_usd(rental: Rental, now: float) -> float:
    if not rental.usage:
        return 0.0
    return rental.usage.overdraft_usd(rental.launch.transfer_usd_gb, billed_hours(rental, now))


def schedulers_requests_usd(history: History) -> float:
    agents = {rental.name for rental in history.rentals()}
    usages = (usage for writer, usage in history.usage.items() if writer not in agents)
    # Add the counts, since a sum of floats would depend on the order of reading the journals.
    return sum(usages, Usage()).requests_usd


def stored_bytes(attempts: Iterable[Claim | End]) -> int:
    """Return the bytes that one trial has in S3. Each checkpoint replaces the earlier ones."""
    ends = [each for each in attempts if isinstance(each, End)]
    checkpoints = [end.checkpoint_bytes for end in ends if end.checkpoint_bytes]
    return sum(end.stored_bytes for end in ends) + sum(checkpoints[-1:])


def storage_usd(size: float, hours: float = HOURS_A_MONTH) -> float:
    return size / GB * S3_USD_GB_MONTH * hours / HOURS_A_MONTH


def active_hours(rentals: Iterable[Rental], now: float) -> float:
    """Return the hours in which the sweep had an instance. Its bill counts storage for these."""
    total, covered_until = 0.0, -math.inf
    for rental in sorted(rentals, key=lambda each: each.launched_at):
        end = rental.launched_at + 3600 * billed_hours(rental, now)
        total += max(0.0, end - max(rental.launched_at, covered_until))
        covered_until = max(covered_until, end)
    return total / 3600


def attempt_seconds(attempt: Claim | End, now: float) -> float:
    return max(0.0, (attempt.ended_at if isinstance(attempt, End) else now) - attempt.started_at)


def _compute_usd(rental: Rental, hours: float) -> float:
    """Each hour is charged by the second, at the price at its start or else the last one known."""
    total, usd_h = 0.0, rental.launch.price_usd_h
    for hour in range(math.ceil(hours)):
        usd_h = rental.later_prices.get(hour, usd_h)
        total += usd_h * min(1, hours - hour)
    return total
