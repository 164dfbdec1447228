"""Brings the ledger up to date with EC2, and keeps track of broken instances."""

import math
import time
from dataclasses import replace
from functools import partial

from spotrun.aws.buckets import used_regions
from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import explain_early_end
from spotrun.aws.instances import InstanceStatus, describe_sweep_instances, terminate_instance
from spotrun.backends.ec2 import events
from spotrun.backends.ec2.backstops import remove_backstops
from spotrun.backends.ec2.outages import Outages
from spotrun.backends.ec2.repricing import later_prices
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import NEVER_RAN, RECLAIMED, TERMINATED, Ended, Event
from spotrun.ledger.sweep import Ledger
from spotrun.scheduler.observer import Observation, Observer

_REPRICING_S = 120


class Ec2Monitor:
    def __init__(self, cloud: Cloud, ledger: Ledger, observer: Observer | None = None) -> None:
        self.observer = observer or Observer(ledger)
        self.broken: dict[str, str] = {}  # what went wrong, by rental
        self.launched: set[str] = set()  # the rentals of this process
        self.outages = Outages()  # of the regions whose instances cannot be listed
        self.live: list[InstanceStatus] = []  # as of the last look
        self.newly_ended: list[Rental] = []  # found by the last look
        self._cloud = cloud
        self._ledger = ledger
        self._history = ledger.history
        self._regions: set[str] = set()
        self._polled: dict[str, list[InstanceStatus]] = {}  # by region, of those that answered
        self._were_down: set[str] = set()  # the regions that did not answer the poll before
        self._polls_everywhere = False
        self._priced_at = -math.inf

    def look(self) -> None:
        """Takes one look, for a command that runs no scheduler."""
        self.observer.look([self])

    def rentals(self) -> list[Rental]:
        """Where EC2 does not answer, a rental counts as ended once its watchdog must have ended it.

        That is never recorded, so EC2's own word stands when the region is back.
        """
        presumed = {each.rental: each for each in self.presumed_ends()}
        return [
            replace(each, ended=presumed[each.name]) if each.name in presumed else each
            for each in self._history.rentals()
        ]

    def presumed_ends(self) -> list[Ended]:
        unseen = [r for r in self._history.rentals() if r.launch.region in self.outages.errors]
        return list(events.presumed_ends(unseen, self.observer.looked_at))

    def poll(self) -> None:
        self._were_down = set(self.outages.errors)
        self._regions |= {rental.launch.region for rental in self._history.rentals()}
        if self._history.damaged and not self._polls_everywhere:  # a launch may be unreadable
            self._regions |= used_regions(self._ledger.bucket)
            self._polls_everywhere = True
        self._polled = {}
        for region in sorted(self._regions):
            ask = partial(describe_sweep_instances, self._cloud, self._ledger.manifest.id, region)
            statuses = self.outages.call(region, ask)
            if statuses is not None:
                self._polled[region] = statuses

    def observe(self, observation: Observation) -> None:
        watched = self._polled.keys() - self._were_down if observation.is_continuous else set()
        ended = self._record_starts_and_ends(observation, watched)
        if ended or time.monotonic() - self._priced_at > _REPRICING_S:
            self._priced_at = time.monotonic()
            in_reach = [r for r in self._history.rentals() if r.launch.region in self._polled]
            for price in later_prices(self._cloud, in_reach, observation.polled_at):
                self.observer.record(price)
        self.newly_ended = [each for each in self._history.rentals() if each.name in ended]
        for rental in self.newly_ended:
            self._note_if_broken(rental, was_watched=rental.launch.region in watched)
        remove_backstops(self._cloud, self.newly_ended)
        live = [each for statuses in self._polled.values() for each in statuses if not each.gone]
        self.live = self._end_unwanted(live)

    def _record_starts_and_ends(self, observation: Observation, watched: set[str]) -> set[str]:
        """Returns the rentals that have ended."""
        times = observation.began_at, observation.polled_at
        news: list[Event] = []
        for region, statuses in self._polled.items():
            here = [each for each in self._history.rentals() if each.launch.region == region]
            news += events.news(here, statuses, *times, watching=region in watched)
        ended = {event.rental for event in news if isinstance(event, Ended)}
        if any(each.name in ended and each.phase != "done" for each in self._history.rentals()):
            # Its last claims may be in no journal. Copying them here spares every reader a listing.
            news = [*self._ledger.read_claims(), *news]
        for event in news:
            self.observer.record(event)
        return ended

    def _note_if_broken(self, rental: Rental, *, was_watched: bool) -> None:
        assert rental.ended
        reason = rental.ended.reason
        ended_by_hand = reason == TERMINATED and not rental.dismissed
        if ended_by_hand or reason in (RECLAIMED, NEVER_RAN):
            self.broken.pop(rental.name, None)  # that end may be why its SSH or its agent failed
            return
        expected = rental.phase in ("done", "reclaimed") or rental.ended.at >= rental.stop_at
        slept_through_boot = not was_watched and not rental.agent
        excused = slept_through_boot or rental.dismissed or reason == events.FORGOTTEN
        if rental.name in self.launched and not expected and not excused:
            detail = rental.agent.detail if rental.agent and rental.phase == "crashed" else ""
            self.broken.setdefault(rental.name, detail or explain_early_end(reason))

    def _end_unwanted(self, statuses: list[InstanceStatus]) -> list[InstanceStatus]:
        """Terminates the instances that the ledger counts as ended, and returns the others."""
        if not self._live_names().issuperset(each.rental for each in statuses):
            self._ledger.read_journals()  # all of them, as another scheduler may have launched it
        live = self._live_names()
        for each in statuses:
            if each.rental in live:
                continue
            if termination := terminate_instance(self._cloud, each.region, each.id):
                for event in events.terminated(each, termination, self._ledger.store.now()):
                    self.observer.record(event)
        return [each for each in statuses if each.rental in live]

    def _live_names(self) -> set[str]:
        return {rental.name for rental in self._history.rentals() if not rental.ended}
