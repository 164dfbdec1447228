"""Instances are prepaid: money set aside at the bid buys each one a time to stop."""

from collections.abc import Iterable

from spotrun.cost.bill import billed_hours, is_free
from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.scheduler.pools import Pool

_REQUESTS_USD_H = 0.005  # an allowance for the ledger's heartbeats and polls


def ceiling_usd_h(pool: Pool) -> float:
    """The most that an hour of an instance can cost."""
    return pool.bid_usd_h + pool.extras_usd_h + _REQUESTS_USD_H


def rental_ceiling_usd_h(rental: Rental) -> float:
    bid = 0 if is_free(rental) else rental.launch.bid_usd_h
    return bid + rental.launch.extras_usd_h + _REQUESTS_USD_H


def price_of_work(pool: Pool, work_s: float, grace_s: float) -> float:
    """What must be set aside for an instance to boot, work this long, save and shut down."""
    seconds = timing.BOOT_S + work_s + grace_s + timing.SAVE_S + timing.SHUTDOWN_S
    return ceiling_usd_h(pool) * seconds / 3600


def stop_time(pool: Pool, reserved_usd: float, now: float) -> float:
    return now + reserved_usd / ceiling_usd_h(pool) * 3600 - timing.SHUTDOWN_S


def committed_usd(rentals: Iterable[Rental], now: float) -> float:
    """What live instances may yet cost, and what ended ones may have cost."""
    return sum(
        rental_ceiling_usd_h(each) * billed_hours(each, now) if each.ended else each.reserved_usd
        for each in rentals
    )


def spent_usd(rentals: Iterable[Rental], now: float) -> float:
    """Counted at the bids."""
    return sum(rental_ceiling_usd_h(each) * billed_hours(each, now) for each in rentals)


def available_usd(budget_usd: float, rentals: Iterable[Rental], now: float) -> float:
    return budget_usd - committed_usd(rentals, now)
