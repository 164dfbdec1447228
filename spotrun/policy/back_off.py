"""Decides how long to stay on on-demand after a spot pool has reclaimed an instance early.

A move back to spot costs a start-up on two instances, and a changeover when it ends. Capacity comes
and goes in bursts, so a move into a pool that has just failed is unlikely to earn that back.
"""

from collections import Counter
from collections.abc import Iterable

from spotrun.ledger.machines import Rental

_EARLY_CHANGEOVERS = 2  # An instance that lasts no longer than this has been reclaimed early.
_LONGEST_CHANGEOVERS = 16


def backed_off(rentals: Iterable[Rental], changeover_s: float, now: float) -> set[tuple[str, str]]:
    """Return the instance type and zone of each pool that must not replace on-demand yet.

    The wait is two changeovers, and doubles with each early reclaim in a row.
    """
    in_a_row: Counter[tuple[str, str]] = Counter()
    until: dict[tuple[str, str], float] = {}
    for rental in rentals:
        launch = rental.launch
        if launch.market != "spot":
            continue
        pool = launch.instance_type, launch.zone
        ended_at = rental.ended.at if rental.ended else now
        if rental.is_reclaimed and ended_at - launch.at <= _EARLY_CHANGEOVERS * changeover_s:
            in_a_row[pool] += 1
            until[pool] = ended_at + min(2 ** in_a_row[pool], _LONGEST_CHANGEOVERS) * changeover_s
        else:
            in_a_row[pool] = 0
    return {pool for pool, at in until.items() if now < at}
