"""Keeps a sweep within its budget by reserving the money for each instance in advance.

An instance's share of the budget, divided by the most that an hour of it can cost, gives the time
at which it must stop.
"""

from collections.abc import Iterable

from spotrun.cost import bill
from spotrun.cost.bill import billed_hours, is_free, overdraft_usd
from spotrun.ledger.history import History
from spotrun.ledger.machines import Rental
from spotrun.ledger.usage import AGENTS_SHARE, ALLOWANCE_USD_H, Usage
from spotrun.policy.pools import Pool
from spotrun.timings import timings

MARGIN_USD = Usage(writes=100).requests_usd
"""This pays for the S3 requests that a scheduler makes before it next counts them."""


def burst_usd() -> float:
    """Return the most that bursting its two vCPUs can cost while a remote scheduler installs."""
    return 2 * 0.04 * (timings.boot_s + timings.silence_s) / 3600


def ceiling_usd_h(pool: Pool) -> float:
    """Return the most that an hour can cost: the bid, the disk, the address and S3 requests."""
    return pool.bid_usd_h + pool.extras_usd_h + ALLOWANCE_USD_H


def rental_ceiling_usd_h(rental: Rental) -> float:
    """Return a rental's `ceiling_usd_h`, leaving out the bid if EC2 has waived the charge."""
    bid_usd_h = 0 if is_free(rental) else rental.launch.bid_usd_h
    return bid_usd_h + rental.launch.extras_usd_h + ALLOWANCE_USD_H


def price_of_work(pool: Pool, work_s: float, grace_s: float) -> float:
    """Return the USD to reserve for an instance to boot, work for `work_s`, save and shut down."""
    seconds = timings.boot_s + work_s + grace_s + timings.save_s + timings.shutdown_s
    return ceiling_usd_h(pool) * seconds / 3600


def stop_time(pool: Pool, reserved_usd: float, now: float) -> float:
    """Return when an instance launched now must power off, to cost at most `reserved_usd`."""
    return now + reserved_usd / ceiling_usd_h(pool) * 3600 - timings.shutdown_s


def committed_usd(rentals: Iterable[Rental], now: float) -> float:
    """Return the shares of the live instances, plus the most that the ended ones have cost."""
    return sum(
        _used_usd(each, now) if each.ended else each.reserved_usd + _rental_burst_usd(each)
        for each in rentals
    )


def spent_usd(rentals: Iterable[Rental], now: float) -> float:
    """Return the most that the rentals have cost so far, counting their time at their bids."""
    return sum(_used_usd(each, now) for each in rentals)


def available_usd(budget_usd: float, rentals: Iterable[Rental], now: float) -> float:
    """Return the part of `budget_usd` that is not committed. It can be negative."""
    return budget_usd - committed_usd(rentals, now)


def paid_until(rental: Rental, now: float) -> float:
    """Return the stop time, brought forward to pay for S3 use beyond the agent's allowance."""
    return rental.stop_at - 3600 * overdraft_usd(rental, now) / rental_ceiling_usd_h(rental)


def s3_usd(history: History, now: float, code_bytes: int, unrecorded_usd: float = 0) -> float:
    """Return what S3 has cost beyond the allowance that the instances' shares include.

    It counts storage, and the requests of schedulers and of agents on the user's own machines.
    `unrecorded_usd` is the cost of the caller's requests that are not in the ledger yet.
    """
    rentals = history.rentals()
    paid_hours = sum(
        billed_hours(each, now) if each.ended else each.reserved_usd / rental_ceiling_usd_h(each)
        for each in rentals
    )
    allowed_usd = (1 - AGENTS_SHARE) * ALLOWANCE_USD_H * paid_hours
    requests_usd = bill.schedulers_requests_usd(history) + unrecorded_usd + MARGIN_USD
    trial_bytes = sum(bill.stored_bytes(history.attempts(t)) for t in history.attempted_trials())
    storage_usd = bill.storage_usd(trial_bytes + code_bytes, bill.active_hours(rentals, now))
    return max(0.0, requests_usd + storage_usd - allowed_usd)


def _used_usd(rental: Rental, now: float) -> float:
    time_usd = rental_ceiling_usd_h(rental) * billed_hours(rental, now)
    return time_usd + overdraft_usd(rental, now) + _rental_burst_usd(rental)


def _rental_burst_usd(rental: Rental) -> float:
    return burst_usd() if rental.launch.is_scheduler else 0.0
