"""The reconciler: observe, decide, act. Killing it at any line leaves nothing billing for long."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence

from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import Sighting, sight_instances, terminate_instance
from spotrun.aws.meanings import explain
from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import Ended, Event, Stop
from spotrun.ledger.store import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.scheduler import sightings
from spotrun.scheduler.interrupts import Interrupts
from spotrun.scheduler.launcher import Launcher
from spotrun.scheduler.policy import Action, Fail, Limits, Pause, Rent, Snapshot, Terminate, decide
from spotrun.scheduler.refusals import Refusal

_FASTEST_POLL_S = 0.5
_SLOWEST_POLL_S = 15
_OUTAGE_S = 300
_NOT_THE_INSTANCES_FAULT = {
    "Server.SpotInstanceTermination",
    "Server.InsufficientInstanceCapacity",
    "Client.UserInitiatedShutdown",
    sightings.FORGOTTEN,
    "",
}


class Scheduler:
    """With no launcher it rents nothing, and sees a stopped sweep's instances to their end."""

    def __init__(
        self,
        cloud: Cloud,
        ledger: Ledger,
        limits: Limits,
        launcher: Launcher | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._cloud = cloud
        self._ledger = ledger
        self._history = ledger.history
        self._now = ledger.store.now
        self._limits = limits
        self._launcher = launcher
        self._say = say
        self._journal = Journal(ledger.store, keys.SCHEDULER + secrets.token_hex(4))
        self._interrupts = Interrupts()
        self._refusals: list[Refusal] = []
        self._broken: dict[str, str] = {}
        self._regions: set[str] = set()
        self._failure: str | None = None
        self._looked_at = 0.0
        self._acted_at = time.monotonic()

    def run(self, after_step: Callable[[], None] = lambda: None) -> None:
        """Returns when no instance is left and none will be rented."""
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
                after_step()
                # Polls cost money, so they slow down as the fleet settles.
                pause = (time.monotonic() - self._acted_at) / 60
                self._interrupts.sleep(min(max(pause, _FASTEST_POLL_S), _SLOWEST_POLL_S))
        if self._failure:
            raise CloudError(self._failure)

    def _weather(self, error: Exception, failures: int, failing_s: float) -> None:
        problem = str(error) if isinstance(error, CloudError) else explain(error)
        if failing_s > _OUTAGE_S or self._interrupts.count > 1:
            sweep = self._ledger.manifest.id
            raise CloudError(
                f"{problem} Any instances of {sweep} work on within the budget and then end "
                f"themselves. See `spotrun status {sweep}`, or `spotrun cancel {sweep}`."
            ) from error
        if failures == 1:
            self._say(f"{problem} Trying again.")

    def _step(self) -> bool:
        """Returns whether the scheduler's work is over."""
        if self._interrupts.count and not self._history.stop:
            self._say("Saving checkpoints and ending the instances. Ctrl-C again skips the saving.")
            self._stop(Stop(self._now(), "paused", "Interrupted."))
        self._observe()
        actions = decide(self._snapshot(), self._now())
        endings = [action for action in actions if isinstance(action, Terminate)]
        self._act(endings)
        if self._launcher and len(endings) < len(actions):
            # Look harder before spending or giving up: the journals lag the claims.
            self._ledger.read_claims()
            self._launcher.refresh()
            actions = decide(self._snapshot(), self._now())
            self._act([action for action in actions if not isinstance(action, Terminate)])
        snapshot = self._snapshot()
        over = (
            not snapshot.live and not snapshot.running and (snapshot.stop or not snapshot.pending)
        )
        if self._journal.due:
            self._journal.flush()
        return bool(over)

    def _observe(self) -> None:
        self._regions |= {rental.launch.region for rental in self._history.rentals()}
        # EC2 first, so that an ended instance's last words are read before it is judged.
        seen = sight_instances(self._cloud, self._ledger.manifest.id, self._regions)
        self._ledger.read_stop()
        self._ledger.read_journals()
        now = self._now()
        watching = now - self._looked_at < 2 * _SLOWEST_POLL_S
        self._looked_at = now
        for event in list(sightings.news(self._history.rentals(), seen, now, watching=watching)):
            if isinstance(event, Ended):
                self._ledger.read_claims()
                self._note_end(event)
            self._record(event)
        for lost in self._history.lost_attempts():
            self._record(self._ledger.end(lost))
        self._tend(seen)

    def _note_end(self, ended: Ended) -> None:
        rental = next(each for each in self._history.rentals() if each.name == ended.rental)
        finished = rental.agent and rental.agent.phase == "done"
        if not finished and ended.reason not in _NOT_THE_INSTANCES_FAULT:
            why = f"it ended early ({ended.reason}); `spotrun logs` may show why"
            self._broken.setdefault(rental.name, why)
        if self._launcher:
            self._launcher.abandon(rental.name)
        self._acted_at = time.monotonic()

    def _tend(self, seen: list[Sighting]) -> None:
        live = {rental.name for rental in self._history.rentals() if not rental.ended}
        for each in seen:
            if not each.gone and each.rental not in live:
                terminate_instance(self._cloud, each.region, each.id)  # written off, yet there
            elif self._launcher:
                self._launcher.ship_to(each)
        if self._launcher:
            self._broken |= self._launcher.failures

    def _snapshot(self) -> Snapshot:
        return Snapshot(
            limits=self._limits,
            pending=len(self._history.pending()),
            pools=self._launcher.pools if self._launcher else (),
            rentals=self._history.rentals(),
            running=Counter(claim.rental for claim in self._history.open_claims()),
            shipping=self._launcher.shipping if self._launcher else (),
            broken=self._broken,
            refusals=self._refusals,
            stop=self._history.stop,
            hurry=self._interrupts.count > 1,
        )

    def _act(self, actions: Sequence[Action]) -> None:
        for action in actions:
            self._acted_at = time.monotonic()
            match action:
                case Terminate():
                    self._terminate(action)
                case Rent():
                    if self._interrupts.count or not self._rent(action):
                        return
                case Pause():
                    self._stop(Stop(self._now(), "paused", action.reason))
                case Fail():
                    self._failure = action.reason
                    self._stop(Stop(self._now(), "failed", action.reason))

    def _terminate(self, action: Terminate) -> None:
        rental = action.rental
        assert rental.started
        if action.broken:
            self._broken[rental.name] = action.reason
            self._say(f"Ending {rental.started.instance_id}: {action.reason}")
        if self._launcher:
            self._launcher.abandon(rental.name)
        terminate_instance(self._cloud, rental.launch.region, rental.started.instance_id)

    def _rent(self, rent: Rent) -> bool:
        assert self._launcher
        self._regions.add(rent.pool.offer.region)
        refusal = self._launcher.launch(rent, self._record_now)
        if refusal:
            if refusal.message not in {each.message for each in self._refusals}:
                self._say(f"No {rent.pool.name} for now. {refusal.message}")
            self._refusals = [each for each in self._refusals if not each.expired(refusal.at)]
            self._refusals.append(refusal)
        return not refusal

    def _stop(self, stop: Stop) -> None:
        self._acted_at = time.monotonic()
        self._ledger.request_stop(stop)

    def _record(self, event: Event) -> None:
        self._history.apply([event])
        self._journal.append(event)

    def _record_now(self, event: Event) -> None:
        self._record(event)
        self._journal.flush()
