"""The `Backend` for EC2: it gives the policy a snapshot of the sweep, and acts on the answer."""

import time
from collections import Counter
from dataclasses import replace

from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import explain
from spotrun.backends.ec2.actions import ActionRunner
from spotrun.backends.ec2.launcher import Launcher
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import AWAITS_IMAGE, NEVER_RAN, Launch
from spotrun.policy import budget
from spotrun.policy.deadline import deadline_warning
from spotrun.policy.decide import can_be_left, decide, for_schedulers
from spotrun.policy.progress import progress_of
from spotrun.policy.refusals import Refusal
from spotrun.policy.snapshot import Extend, Snapshot, Terminate
from spotrun.scheduler.backend import Backend, Demand, DetachState
from spotrun.scheduler.context import SchedulerContext
from spotrun.scheduler.observer import Observation
from spotrun.timings import timings


class Ec2Backend(Backend):
    def __init__(
        self,
        context: SchedulerContext,
        cloud: Cloud,
        launcher: Launcher | None = None,
        own_rental: str | None = None,
    ) -> None:
        """With no `launcher` it only ends instances. A remote scheduler runs on `own_rental`."""
        self.knows_its_agents = launcher is not None
        self.unconfirmed: str | None = None  # a message, if EC2 has not confirmed every end
        self._context = context
        self._history = context.ledger.history
        self._launcher = launcher
        self._own_rental = own_rental
        self._monitor = Ec2Monitor(cloud, context.ledger, context.observer)
        self._actions = ActionRunner(context, cloud, self._monitor, launcher)
        self._demand = Demand(0, others_can_go_on=False)
        self._needs_a_launch = False  # when this step began, trials waited and no instance was live
        self._is_changing = False  # in this step, the policy asked for more than terminations
        self._has_pulled = False  # an instance has had the image of the spec's `container`

    def poll(self) -> None:
        self._monitor.poll()

    def observe(self, observation: Observation) -> None:
        monitor, launcher = self._monitor, self._launcher
        monitor.observe(observation)
        if monitor.newly_ended:
            self._context.note_change()
        if not launcher:
            return
        self._actions.provide_backstops()
        for rental in monitor.newly_ended:
            launcher.abandon(rental.name)
            self._actions.mention_if_broken(rental)
            if rental.ended and rental.ended.reason == NEVER_RAN:
                self._skip_pool_of(rental.launch, launcher)
        for status in monitor.live:
            launcher.ship_to(status)
        live = {status.rental for status in monitor.live}
        monitor.broken |= {name: why for name, why in launcher.failures.items() if name in live}
        if any(not each.agent and not each.ended for each in self._history.rentals()):
            launcher.access.refresh()

    def scale(self, demand: Demand) -> int:
        context, launcher = self._context, self._launcher
        self._demand = demand
        snapshot = self._snapshot()
        actions = decide(snapshot, context.observer.looked_at)
        terminations = [action for action in actions if isinstance(action, Terminate)]
        self._is_changing = len(terminations) < len(actions)
        self._needs_a_launch = bool(snapshot.pending and not snapshot.live and not snapshot.stop)
        remote = for_schedulers(snapshot, self._own_rental, bool(launcher), context.now())
        self._actions.run([*terminations, *remote])
        if not launcher or snapshot.stop:
            return demand.pending
        if warning := deadline_warning(snapshot, context.now()):
            topic, message = warning
            context.say_once(message, topic)
        may_rent = snapshot.pending or context.limits.falls_back
        if self._is_changing or (may_rent and launcher.prices.are_old):
            self._spend(launcher)
        if snapshot.pending and not snapshot.pools and not self._is_changing:
            context.say_once("Every price is above `fleet.max_price`. Waiting for one to fall.")
        return demand.pending

    def can_go_on(self) -> bool:
        return bool(self._launcher and self._context.limits.max_instances)

    def is_busy(self) -> bool:
        rentals = self._monitor.rentals()
        return any(not each.ended and each.name != self._own_rental for each in rentals)

    def detach_state(self) -> DetachState:
        snapshot = self._snapshot()
        if snapshot.stop:
            are_kept = {each.phase for each in snapshot.live} == {"kept"}
            return "under way" if are_kept and snapshot.stop.state == "failed" else "not ready"
        if self._actions.backstops.are_awaited or (self._is_changing and snapshot.live):
            return "not ready"
        if not snapshot.live:
            return "idle"
        if can_be_left(snapshot, self._context.now()):
            return "under way"
        if snapshot.image_in_doubt:
            self._context.say_once("Detaching once an instance has pulled the container's image.")
        elif any(each.retired for each in snapshot.live):
            self._context.say_once("Detaching once the earlier instances have been replaced.")
        return "not ready"

    def detach(self) -> None:
        """Hands out the rest of the budget, as nobody will be there to do that later."""
        actions = decide(replace(self._snapshot(), detaching=True), self._context.now())
        self._actions.run([action for action in actions if isinstance(action, Extend)])

    def check_health(self) -> None:
        outages = self._outages()
        regions = self._launcher.access.region_configs.keys() if self._launcher else set()
        fatal = outages if self._needs_a_launch else self._monitor.outages.errors
        if regions and regions <= fatal.keys() and not self._demand.others_can_go_on:
            raise fatal[min(regions)]
        for region, error in outages.items():
            message = f"{region} is skipped until it answers. {explain(error)}"
            self._context.say_once(message, topic=f"outage {region}")

    def finish(self) -> None:
        presumed = self._monitor.presumed_ends()
        self._history.apply(presumed)
        if presumed:
            regions = ", ".join(sorted(self._monitor.outages.errors))
            self.unconfirmed = (
                f"EC2 does not answer in {regions}, so it has not confirmed that the instances "
                "there have ended. Their own timers should have ended them. Run `spotrun gc` "
                "later, to be sure."
            )
            self._context.say_once(self.unconfirmed)

    def _spend(self, launcher: Launcher) -> None:
        """Acts on fresh prices. After a refusal it decides again, and so tries the next pool."""
        give_up_at = time.monotonic() + timings.heartbeat_s / 6  # live instances need the loop too
        while True:
            launcher.refresh()
            actions = decide(self._snapshot(), self._context.now())
            spending = [action for action in actions if not isinstance(action, Terminate)]
            if self._actions.run(spending, others_can_go_on=self._demand.others_can_go_on):
                return
            if self._context.interrupts.count or time.monotonic() > give_up_at:
                return
            if self._actions.refusals[-1].kind == "unanswered":
                return  # the next look shows whether the whole region is down

    def _skip_pool_of(self, launch: Launch, launcher: Launcher) -> None:
        where = launch.instance_type, launch.zone, launch.market
        for pool in launcher.prices.pools:
            if (pool.offer.type.name, pool.offer.zone, pool.market) == where:
                why = "EC2 took one back at its start."
                self._actions.note_refusal(Refusal(pool, self._context.now(), "capacity", why))

    def _outages(self) -> dict[str, Exception]:
        """The error of each region where instances cannot be listed, or no launch be prepared."""
        preparing = self._launcher.errors if self._launcher else {}
        return preparing | self._monitor.outages.errors

    def _snapshot(self) -> Snapshot:
        context, history, launcher = self._context, self._history, self._launcher
        rentals = self._monitor.rentals()
        now = context.now()
        pools = launcher.prices.pools if launcher else []
        outages = self._outages()
        down = {pool.offer.region: pool for pool in pools if pool.offer.region in outages}
        outage_refusals = [Refusal(pool, now, "outage", "") for pool in down.values()]
        names = {each.name for each in rentals}
        pending = self._demand.pending
        if not history.may_grow:  # `metric.target` may have been reached since the step began
            pending = min(pending, len(history.pending()))
        code_bytes = context.ledger.shipped_bytes
        return Snapshot(
            limits=context.limits,
            pending=pending,
            pools=pools,
            rentals=rentals,
            running=Counter(each.rental for each in history.open_claims() if each.rental in names),
            shipping=launcher.shipping if launcher else (),
            adopted=names - self._monitor.launched,
            broken=self._monitor.broken,
            refusals=self._actions.refusals + outage_refusals,
            stop=history.stop,
            interrupted=context.is_interrupted,
            hurry=context.interrupts.count > 1,
            progress=progress_of(history, context.ledger.settings.job, now),
            s3_usd=budget.s3_usd(history, now, code_bytes, context.observer.unrecorded_usd),
            image_in_doubt=self._is_image_in_doubt(),
        )

    def _is_image_in_doubt(self) -> bool:
        """The user's own machines prove nothing, since they may have a login or a copy."""
        history = self._history
        if self._has_pulled or not self._context.ledger.settings.job.container:
            return False
        rentals = history.rentals()
        claimers = {each.rental for trial in history.trials for each in history.attempts(trial.id)}
        self._has_pulled = any(each.name in claimers or _has_image(each) for each in rentals)
        return not self._has_pulled


def _has_image(rental: Rental) -> bool:
    agent = rental.agent
    return bool(agent and agent.phase in ("setup", "working") and agent.detail != AWAITS_IMAGE)
