"""Keeps a schedule in AWS that ends each instance soon after its stop time, if nothing else has."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from botocore.exceptions import ClientError

from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import DENIED_CODES, explain
from spotrun.aws.schedules import delete_backstop, put_backstop
from spotrun.backends.ec2.outages import Outages
from spotrun.ledger.lease import Fence, TakenOver
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Backstop
from spotrun.ledger.s3 import AWS_ERRORS, error_code
from spotrun.ledger.sweep import Ledger
from spotrun.timings import timings


class Backstops:
    """Creates and moves backstops. A sweep runs without them if the account denies them."""

    def __init__(
        self,
        cloud: Cloud,
        ledger: Ledger,
        record: Callable[[Backstop], None],
        say: Callable[[str, str], None] = lambda *_: None,
        fence: Fence | None = None,
    ) -> None:
        """`say` takes a message, and a topic so that each problem is reported once."""
        self.are_awaited = False  # one is missing, and is likely to be made soon
        self._cloud = cloud
        self._ledger = ledger
        self._fence = fence
        self._record = record
        self._say = say
        self._outages = Outages()
        self._denied: set[str] = set()  # regions
        self._failing_since: dict[str, float] = {}  # by region

    def provide(self, rentals: Iterable[Rental], now: float) -> None:
        """Creates a backstop for each live instance that has none."""
        self.are_awaited = False
        for rental in rentals:
            lacks_one = rental.started and not rental.ended and rental.backstop_at is None
            if not lacks_one or rental.is_leaving or rental.stop_at <= now:
                continue
            if not self._put(rental, rental.stop_at):
                self._note_failure(rental.launch.region)

    def move(self, rental: Rental, stop_at: float) -> bool:
        """Returns whether the instance may now be given that stop time."""
        if rental.backstop_at is None or rental.backstop_at >= stop_at + timings.backstop_s - 1:
            return True
        if self._put(rental, stop_at):
            return True
        why = explain(self._outages.errors[rental.launch.region])
        self._say(f"An instance gets no more time until its backstop can be moved. {why}", "move")
        return False

    def _put(self, rental: Rental, stop_at: float) -> bool:
        if not self._send(rental, stop_at):
            return False
        try:
            if self._fence:
                self._fence.confirm()
        except TakenOver:
            # If this process was frozen, it may have overwritten its successor's later time.
            extension = self._ledger.history.control.extensions.get(rental.name)
            if extension and extension.stop_at > stop_at:
                self._send(rental, extension.stop_at)
            raise
        return True

    def _send(self, rental: Rental, stop_at: float) -> bool:
        region, at = rental.launch.region, stop_at + timings.backstop_s

        def put(_: bool) -> bool:
            assert rental.started
            exists = rental.backstop_at is not None
            put_backstop(self._cloud, region, rental.started.instance_id, at, exists=exists)
            return True

        if region in self._denied or not self._outages.call(region, put):
            error = self._outages.errors[region]
            if isinstance(error, ClientError) and error_code(error) in DENIED_CODES:
                self._denied.add(region)
            return False
        self._failing_since.pop(region, None)
        self._record(Backstop(rental.name, at))
        return True

    def _note_failure(self, region: str) -> None:
        """Reports a denial at once. Other errors get time to pass, as a new role causes some."""
        failing_s = time.monotonic() - self._failing_since.setdefault(region, time.monotonic())
        if region not in self._denied and failing_s < timings.propagation_s:
            self.are_awaited = True
            return
        self._say(
            f"Instances in {region} have no backstop, so only their own timers end them. "
            f"{explain(self._outages.errors[region])} `spotrun doctor` gives the fix.",
            f"backstop {region}",
        )


def remove_backstops(cloud: Cloud, ended: Iterable[Rental]) -> None:
    """Ignores errors, as a leftover backstop does no harm and deletes itself when it fires."""
    for rental in ended:
        if rental.started and rental.backstop_at:
            with suppress(*AWS_ERRORS):
                delete_backstop(cloud, rental.launch.region, rental.started.instance_id)
