"""The reconciler: observe, decide, act. Killing it at any line leaves nothing billing for long."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import terminate_instance
from spotrun.aws.meanings import explain
from spotrun.errors import CloudError
from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import NEVER_RAN, Dismissed, Launch, Refused, Started, Stop
from spotrun.ledger.store import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.scheduler.advice import deadline_warning
from spotrun.scheduler.interrupts import Interrupts
from spotrun.scheduler.launcher import Launcher
from spotrun.scheduler.observer import Observer
from spotrun.scheduler.owned import OwnedFleet
from spotrun.scheduler.policy import can_be_left, decide, for_schedulers
from spotrun.scheduler.progress import progress_of
from spotrun.scheduler.refusals import Refusal
from spotrun.scheduler.searching import Search
from spotrun.scheduler.snapshot import (
    Action,
    Extend,
    Fail,
    Limits,
    Pause,
    Release,
    Rent,
    Snapshot,
    Terminate,
)

_FASTEST_POLL_S = 0.5
_OUTAGE_S = 300


@dataclass(frozen=True)
class Mandate:
    """What lets a scheduler spend."""

    lease: Lease
    launcher: Launcher
    search: Search
    detach: bool = False  # leave once every instance has its agent
    owned: OwnedFleet | None = None
    own_rental: str | None = None  # the instance that this scheduler runs on


class Scheduler:
    """With no mandate it rents nothing, and sees a stopped or finished sweep to its end."""

    def __init__(
        self,
        cloud: Cloud,
        ledger: Ledger,
        limits: Limits,
        mandate: Mandate | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._cloud = cloud
        self._ledger = ledger
        self._history = ledger.history
        self._now = ledger.store.now
        self._limits = limits
        self._mandate = mandate
        self._say = say
        self._owned = mandate.owned if mandate else None
        self._own_rental = mandate.own_rental if mandate else None
        self._left_to_owned = 0  # of the pending trials
        self._observer = Observer(
            cloud, ledger, knows_every_agent=bool(mandate and not self._owned)
        )
        self._interrupts = Interrupts()
        self._refusals: list[Refusal] = []
        self._said: set[str] = set()
        self._failure: Exception | None = None
        self._acted_at = time.monotonic()

    def run(self, after_step: Callable[[], None] = lambda: None) -> None:
        """Returns when no instance is left and none will be rented, or on detaching."""
        failures, failing_since = 0, 0.0
        with self._interrupts.caught():
            while True:
                try:
                    if self._step():
                        break
                    failures = 0
                except (*AWS_ERRORS, CloudError) as error:
                    failing_since = failing_since if failures else time.monotonic()
                    failures += 1
                    self._weather(error, failures, time.monotonic() - failing_since)
                self._call_back(after_step)
                self._interrupts.sleep(self._poll_s())
        if self._failure:
            raise self._failure

    def _poll_s(self) -> float:
        """Polls cost money, so they slow down as the fleet settles."""
        pause = min((time.monotonic() - self._acted_at) / 60, timing.HEARTBEAT_S / 2)
        longest = self._mandate.search.longest_poll_s if self._mandate else pause
        return max(min(pause, longest), _FASTEST_POLL_S)

    def _call_back(self, callback: Callable[[], None]) -> None:
        """The caller's error is raised once the sweep has been brought to a stop."""
        try:
            callback()
        except Exception as error:
            self._failure = self._failure or error

    def _say_once(self, message: str, topic: str = "") -> None:
        if (topic or message) not in self._said:
            self._said.add(topic or message)
            self._call_back(lambda: self._say(message))

    def _weather(self, error: Exception, failures: int, failing_s: float) -> None:
        problem = str(error) if isinstance(error, CloudError) else explain(error)
        if failing_s > _OUTAGE_S or self._interrupts.count > 1:
            sweep = self._ledger.manifest.id
            raise CloudError(
                f"{problem} Any instances of {sweep} work on within the budget and then end "
                f"themselves. See `spotrun status {sweep}`, then `resume` or `cancel` it."
            ) from error
        if failures == 1:
            self._call_back(lambda: self._say(f"{problem} Trying again."))

    def _step(self) -> bool:
        """Returns whether the scheduler's work is over."""
        if (self._interrupts.count or self._failure) and self._mandate and not self._history.stop:
            self._say_once(
                "Saving checkpoints and ending the instances. Ctrl-C again skips the saving."
            )
            self._stop(Stop(self._now(), "paused", "Interrupted."))
        self._observe()
        history = self._history
        if not self._mandate and not history.stop and (history.pending() or history.open_claims()):
            return True  # it has been resumed
        if self._mandate:
            self._mandate.search.top_up(self._now(), self._poll_s())
        if self._owned:
            self._fill_owned(self._owned)
        actions = decide(snapshot := self._snapshot(), self._observer.looked_at)
        endings = [action for action in actions if isinstance(action, Terminate)]
        self._act(
            [
                *endings,
                *for_schedulers(snapshot, self._own_rental, bool(self._mandate), self._now()),
            ]
        )
        detaching = self._mandate and self._plan_ahead(
            self._mandate, snapshot, len(endings) < len(actions)
        )
        if self._observer.journal.due:
            self._observer.journal.flush()
        is_busy = (
            history.open_claims()
            or any(not each.ended and each.name != self._own_rental for each in history.rentals())
            or any(each.is_live(self._now()) for each in history.stints())
        )
        return bool(detaching or (not is_busy and (history.stop or not history.pending())))

    def _pending(self) -> int:
        return len(self._history.pending()) + (self._mandate.search.to_come if self._mandate else 0)

    def _fill_owned(self, owned: OwnedFleet) -> None:
        pending = self._pending()
        self._left_to_owned = owned.take(pending, self._limits, self._now())
        for message in owned.news():
            self._say_once(message)
        is_stuck = pending and not self._limits.max_instances and not self._history.stop
        if is_stuck and not owned.may_go_on(self._now()):
            self._act([Fail(owned.trouble or "")])

    def _observe(self) -> None:
        seen, newly_ended = self._observer.look()
        if newly_ended:
            self._acted_at = time.monotonic()
        if not self._mandate:
            return
        self._mandate.lease.check()
        launcher = self._mandate.launcher
        for rental in newly_ended:
            launcher.abandon(rental.name)
            self._mention_if_broken(rental)
            if rental.ended and rental.ended.reason == NEVER_RAN:
                self._rest_pool_of(rental, launcher)
        for each in seen:
            launcher.ship_to(each)
        live = {each.rental for each in seen}
        self._observer.broken |= {
            name: why for name, why in launcher.failures.items() if name in live
        }

        if any(not each.agent and not each.ended for each in self._history.rentals()):
            launcher.access.follow()

    def _mention_if_broken(self, rental: Rental) -> None:
        if rental.started and (why := self._observer.broken.get(rental.name)):
            self._say_once(f"Gave up on {rental.started.instance_id}: {why}.", topic=rental.name)

    def _rest_pool_of(self, rental: Rental, launcher: Launcher) -> None:
        where = rental.launch.instance_type, rental.launch.zone, rental.launch.market
        for pool in launcher.pools:
            if (pool.offer.type.name, pool.offer.zone, pool.market) == where:
                self._note(
                    Refusal(pool, self._now(), "capacity", "EC2 took one back at its start.")
                )

    def _plan_ahead(self, mandate: Mandate, snapshot: Snapshot, wants_to_act: bool) -> bool:
        """Spends, or gives up. Returns whether it is time to detach."""
        if snapshot.stop:
            are_kept = {each.phase for each in snapshot.live} == {"kept"}
            return mandate.detach and are_kept and snapshot.stop.state == "failed"
        if warning := deadline_warning(snapshot, self._now()):
            self._say_once(warning[1], topic=warning[0])
        may_rent = snapshot.pending or self._limits.falls_back
        if wants_to_act or (may_rent and mandate.launcher.has_old_prices):
            self._spend(mandate.launcher)
            if not self._owned or self._snapshot().live:
                return False
        if snapshot.pending and not snapshot.pools:
            self._say_once("Every price is above `fleet.max_price`. Waiting for one to fall.")
        if not mandate.detach:
            return False
        snapshot = self._snapshot()
        if self._owned and not self._owned.can_be_left:
            return False
        is_all_owned = self._owned and not snapshot.live and self._owned.is_under_way(self._now())
        if not can_be_left(snapshot, self._now()) and not is_all_owned:
            if any(each.retired for each in snapshot.live):
                self._say_once("Detaching once the earlier instances have been replaced.")
            return False
        actions = decide(replace(snapshot, detaching=True), self._now())
        self._act([action for action in actions if isinstance(action, Extend)])
        return True

    def _spend(self, launcher: Launcher) -> None:
        """After a refusal it decides again at once, and so tries the next pool."""
        give_up_at = time.monotonic() + timing.HEARTBEAT_S / 6  # the others need looking after
        while True:
            launcher.refresh()
            actions = decide(self._snapshot(), self._now())
            was_refused = not self._act([a for a in actions if not isinstance(a, Terminate)])
            if not was_refused or self._interrupts.count or time.monotonic() > give_up_at:
                return

    def _snapshot(self) -> Snapshot:
        launcher, rentals = (
            self._mandate.launcher if self._mandate else None,
            self._history.rentals(),
        )
        names = {each.name for each in rentals}
        return Snapshot(
            limits=self._limits,
            pending=max(0, self._pending() - self._left_to_owned),
            pools=launcher.pools if launcher else (),
            rentals=rentals,
            running=Counter(c.rental for c in self._history.open_claims() if c.rental in names),
            shipping=launcher.shipping if launcher else (),
            adopted=names - self._observer.launched,
            broken=self._observer.broken,
            refusals=self._refusals,
            stop=self._history.stop,
            interrupted=bool(self._interrupts.count or self._failure),
            hurry=self._interrupts.count > 1,
            progress=progress_of(self._history, self._ledger.settings.job, self._now()),
        )

    def _act(self, actions: Sequence[Action]) -> bool:
        """Returns whether it got through them all."""
        for action in actions:
            match action:
                case Terminate():
                    self._terminate(action)
                case Rent():
                    if self._interrupts.count or not self._rent(action):
                        return False
                case Release():
                    self._say_once("Leaving on-demand, so that the budget can finish the sweep.")
                    self._ledger.release(action.rental.name)
                case Extend():
                    self._extend(action)
                case Pause() | Fail() if self._owned and self._owned.may_go_on(self._now()):
                    self._say_once(f"{action.reason} Your own machines carry on.")
                case Pause():
                    self._stop(Stop(self._now(), "paused", action.reason))
                case Fail():
                    self._failure = CloudError(action.reason)
                    self._stop(Stop(self._now(), "failed", action.reason))
        return True

    def _terminate(self, action: Terminate) -> None:
        rental = action.rental
        assert rental.started
        instance = rental.started.instance_id
        if action.broken:
            self._observer.broken[rental.name] = action.reason
            self._mention_if_broken(rental)
        if not rental.dismissed:
            self._acted_at = time.monotonic()
            self._observer.record(Dismissed(rental.name, action.reason))
        if self._mandate:
            self._mandate.launcher.abandon(rental.name)
        try:
            terminate_instance(self._cloud, rental.launch.region, instance)
        except AWS_ERRORS as error:
            message = f"{explain(error)} {instance} bills until EC2 or its watchdog ends it."
            self._say_once(message, topic=instance)

    def _rent(self, rent: Rent) -> bool:
        assert self._mandate
        if refusal := self._mandate.launcher.launch(rent, self._mandate.lease, self._record_launch):
            self._note(refusal)
        else:
            self._acted_at = time.monotonic()
            self._mention_market(rent)
        return not refusal

    def _mention_market(self, rent: Rent) -> None:
        if rent.replaces:
            self._say_once(f"Going back to spot, on {rent.pool.name}.", f"back {rent.replaces}")
        elif self._limits.falls_back and not rent.pool.is_spot:
            why = "to keep the deadline" if self._limits.deadline_at else "as there is no spot"
            self._say_once(f"Renting {rent.pool.name}, {why}.", f"on-demand {rent.stop_at // 600}")

    def _record_launch(self, event: Launch | Refused | Started) -> None:
        self._observer.launched.add(event.rental)
        self._observer.record(event)
        if not isinstance(event, Refused):  # which can wait for the next launch's record
            self._observer.journal.flush()

    def _note(self, refusal: Refusal) -> None:
        if refusal.headline not in self._said:
            self._acted_at = time.monotonic()
        self._say_once(f"{refusal.headline} {refusal.message}".strip(), refusal.headline)
        self._refusals = [each for each in self._refusals if not each.expired(refusal.at)]
        self._refusals.append(refusal)

    def _extend(self, action: Extend) -> None:
        assert self._mandate
        more = {action.rental.name: action.extension}
        self._mandate.lease.change(lambda old: replace(old, extensions=old.extensions | more))

    def _stop(self, stop: Stop) -> None:
        self._acted_at = time.monotonic()
        self._ledger.request_stop(stop)
