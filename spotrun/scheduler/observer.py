"""Brings the ledger up to date with EC2, and keeps count of broken instances."""

import math
import secrets
import time

from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import Sighting, sight_instances, terminate_instance
from spotrun.aws.meanings import explain_early_end
from spotrun.ledger import keys, timing
from spotrun.ledger.history import Rental
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import NEVER_RAN, RECLAIMED, TERMINATED, Ended, Event, Started
from spotrun.ledger.sweep import Ledger
from spotrun.scheduler import sightings
from spotrun.scheduler.repricing import later_prices

_READS_A_LISTING = 12  # what it costs
_LISTING_S = 120


class Observer:
    def __init__(self, cloud: Cloud, ledger: Ledger, *, knows_every_agent: bool = False) -> None:
        """One that holds the lease, and only rents, need not list the journals to find them."""
        self._name = keys.SCHEDULER + secrets.token_hex(4)
        self.journal = Journal(ledger.store, self._name, 2 * timing.HEARTBEAT_S)
        self._knows_every_agent = knows_every_agent
        self._listed_at = self._priced_at = -math.inf
        self.broken: dict[str, str] = {}  # what went wrong, by rental
        self.launched: set[str] = set()  # the rentals of this process
        self.looked_at = 0.0  # the ledger is known to be up to date as of then
        self._cloud = cloud
        self._ledger = ledger
        self._history = ledger.history
        self._regions: set[str] = set()
        self._sighted_at = 0.0
        self._steady_since = 0.0

    def record(self, event: Event) -> None:
        self._history.apply([event])
        self.journal.append(event)

    def beat(self) -> None:
        if self.journal.due:
            self.journal.flush()
            self._history.heard_at[self._name] = self._ledger.store.now()

    def look(self) -> tuple[list[Sighting], list[Rental]]:
        """Returns the live instances, and the rentals that are newly found ended."""
        ledger, history = self._ledger, self._history
        self._regions |= {rental.launch.region for rental in history.rentals()}
        # Taken first, so that a laptop that sleeps in between does not blame agents for it.
        began_at = ledger.store.now()
        # EC2 first, so that an ended instance's last words are read before it is judged.
        seen = sight_instances(self._cloud, ledger.manifest.id, self._regions)
        sighted_at = ledger.store.now()
        ledger.read_control()
        self._read_journals()
        watching = sighted_at - self._sighted_at < timing.HEARTBEAT_S
        news = list(sightings.news(history.rentals(), seen, sighted_at, watching=watching))
        ended = {event.rental for event in news if isinstance(event, Ended)}
        if any(each.name in ended and each.phase != "done" for each in history.rentals()):
            # Its last second may be in no journal. With that here, readers need not look.
            news = [*ledger.read_claims(), *news]
        for event in news:
            self.record(event)
        if ended or time.monotonic() - self._priced_at > _LISTING_S:
            self._priced_at = time.monotonic()
            for price in later_prices(self._cloud, history.rentals(), sighted_at):
                self.record(price)
        newly_ended = [each for each in history.rentals() if each.name in ended]
        for rental in newly_ended:
            self._judge(rental, watching)
        self._steady_since = self._steady_since if watching else sighted_at
        self.looked_at, self._sighted_at = began_at, sighted_at
        # After an outage, agents get their turn before their silence is held against them.
        is_steady = began_at - self._steady_since > timing.STALE_S
        for lost in history.lost_attempts(began_at - timing.STALE_S if is_steady else 0):
            self.record(ledger.end(lost))
        return self._without_strays([each for each in seen if not each.gone]), newly_ended

    def _read_journals(self) -> None:
        live = [each for each in self._history.rentals() if not each.ended]
        is_few = len(live) <= _READS_A_LISTING and all(each.started for each in live)
        if self._knows_every_agent and is_few and time.monotonic() - self._listed_at < _LISTING_S:
            self._ledger.follow_journals([each.name for each in live])
        else:
            self._ledger.read_journals()
            self._listed_at = time.monotonic()

    def _judge(self, rental: Rental, watching: bool) -> None:
        assert rental.ended
        reason = rental.ended.reason
        ended_by_hand = reason == TERMINATED and not rental.dismissed
        if ended_by_hand or reason in (RECLAIMED, NEVER_RAN):
            self.broken.pop(rental.name, None)  # its SSH or its agent may have failed of that
            return
        expected = rental.phase in ("done", "reclaimed") or rental.ended.at >= rental.stop_at
        slept_through_boot = not watching and not rental.agent
        excused = slept_through_boot or rental.dismissed or reason == sightings.FORGOTTEN
        if rental.name in self.launched and not expected and not excused:
            why = explain_early_end(reason)
            self.broken.setdefault(rental.name, (rental.agent and rental.agent.detail) or why)

    def _without_strays(self, seen: list[Sighting]) -> list[Sighting]:
        """Ends the instances that the ledger has written off and that are there all the same."""
        live = {rental.name for rental in self._history.rentals() if not rental.ended}
        for each in seen:
            if each.rental not in live and terminate_instance(self._cloud, each.region, each.id):
                self.record(Started(each.rental, each.id, each.launched_at))
                self.record(Ended(each.rental, self._ledger.store.now(), TERMINATED, True))
        return [each for each in seen if each.rental in live]
