"""Turns EC2's list of instances into events for the ledger."""

import math
from collections.abc import Iterator

from spotrun.aws.instances import InstanceStatus, Termination
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import TERMINATED, Ended, Event, Refused, Started
from spotrun.timings import timings

FORGOTTEN = "forgotten"
_REMEMBERED_S = 1800  # a terminated instance stays on the list for about an hour


def news(
    rentals: list[Rental],
    statuses: list[InstanceStatus],
    asked_at: float,
    now: float,
    *,
    watching: bool,
) -> Iterator[Event]:
    """Yields the starts, ends and failed launches that the ledger does not have yet.

    Args:
        rentals: One region's rentals.
        statuses: That region's instances, as of some time between `asked_at` and `now`.
        asked_at: When EC2 was asked.
        now: When it had answered, which may be much later.
        watching: Whether the last look was moments ago, so that any new end has just happened.
    """
    by_rental = {status.rental: status for status in statuses}
    for rental in rentals:
        if rental.ended:
            continue
        age = asked_at - rental.launched_at
        latest = min(math.ceil(now), rental.latest_end)
        if status := by_rental.get(rental.name):
            if not rental.started:
                yield Started(rental.name, status.id, status.launched_at)
            if status.gone and status.ended_at is not None:
                # EC2 drops the fraction of the second.
                yield Ended(rental.name, status.ended_at + 1, status.end_reason, True)
            elif status.gone:
                at = math.ceil(now) if watching else latest  # EC2 bills by the whole second.
                yield Ended(rental.name, at, status.end_reason, watching)
        elif rental.launch.at > asked_at:
            continue  # the list is older than the launch
        elif not (rental.started or rental.agent) and timings.invisible_s < age < _REMEMBERED_S:
            yield Refused(rental.name, "NeverAppeared")
        elif rental.agent_left:
            yield Ended(rental.name, rental.latest_end, FORGOTTEN, False)
        elif asked_at >= rental.latest_end or (
            age > timings.invisible_s and not rental.is_heard(now)
        ):
            yield Ended(rental.name, latest, FORGOTTEN, False)


def terminated(status: InstanceStatus, termination: Termination, now: float) -> list[Event]:
    """Returns the events of an instance that this process has just terminated.

    `status` may be old, as when the laptop has slept. The instance may then have ended long ago,
    and `now` is only an upper bound.
    """
    return [
        Started(status.rental, status.id, status.launched_at),
        Ended(status.rental, math.ceil(now), TERMINATED, termination.was_running),
    ]


def presumed_ends(rentals: list[Rental], now: float) -> Iterator[Ended]:
    """Yields the ends that the watchdogs must have caused by now, for when EC2 cannot be asked."""
    for rental in rentals:
        if not rental.ended and rental.latest_end <= now:
            yield Ended(rental.name, rental.latest_end, FORGOTTEN, False)
