"""Instances are prepaid: money set aside at the bid buys each one a time to stop."""

from collections.abc import Iterable

from spotrun.cost.bill import billed_hours, is_free, overdraft_usd
from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.ledger.usage import ALLOWANCE_USD_H
from spotrun.scheduler.pools import Pool


def ceiling_usd_h(pool: Pool) -> float:
    """The most that an hour of an instance can cost."""
    return pool.bid_usd_h + pool.extras_usd_h + ALLOWANCE_USD_H


def rental_ceiling_usd_h(rental: Rental) -> float:
    bid = 0 if is_free(rental) else rental.launch.bid_usd_h
    return bid + rental.launch.extras_usd_h + ALLOWANCE_USD_H


def price_of_work(pool: Pool, work_s: float, grace_s: float) -> float:
    """What must be set aside for an instance to boot, work this long, save and shut down."""
    seconds = timing.BOOT_S + work_s + grace_s + timing.SAVE_S + timing.SHUTDOWN_S
    return ceiling_usd_h(pool) * seconds / 3600


def stop_time(pool: Pool, reserved_usd: float, now: float) -> float:
    return now + reserved_usd / ceiling_usd_h(pool) * 3600 - timing.SHUTDOWN_S


def committed_usd(rentals: Iterable[Rental], now: float) -> float:
    """What live instances may yet cost, and what ended ones may have cost."""
    return sum(_used_usd(each, now) if each.ended else each.reserved_usd for each in rentals)


def spent_usd(rentals: Iterable[Rental], now: float) -> float:
    """Counted at the bids."""
    return sum(_used_usd(each, now) for each in rentals)


def available_usd(budget_usd: float, rentals: Iterable[Rental], now: float) -> float:
    return budget_usd - committed_usd(rentals, now)


def paid_until(rental: Rental, now: float) -> float:
    """The stop time, less the time that its use of S3 has eaten."""
    return rental.stop_at - 3600 * overdraft_usd(rental, now) / rental_ceiling_usd_h(rental)


def _used_usd(rental: Rental, now: float) -> float:
    return rental_ceiling_usd_h(rental) * billed_hours(rental, now) + overdraft_usd(rental, now)
