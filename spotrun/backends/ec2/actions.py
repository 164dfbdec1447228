"""Carries out the policy's actions, and tells the user of them."""

from collections.abc import Sequence
from dataclasses import replace

from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import explain
from spotrun.aws.instances import terminate_instance
from spotrun.backends.ec2.backstops import Backstops
from spotrun.backends.ec2.launcher import Launcher
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Dismissed, Launch, Refused, Started
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.policy.refusals import Refusal, with_refusal
from spotrun.policy.snapshot import Action, Extend, Fail, Pause, Release, Rent, Terminate
from spotrun.scheduler.context import SchedulerContext


class ActionRunner:
    def __init__(
        self,
        context: SchedulerContext,
        cloud: Cloud,
        monitor: Ec2Monitor,
        launcher: Launcher | None,
    ) -> None:
        self.refusals: list[Refusal] = []
        self.backstops = Backstops(
            cloud, context.ledger, context.observer.record, context.say_once, context.fence
        )
        self._context = context
        self._cloud = cloud
        self._monitor = monitor
        self._launcher = launcher

    def run(self, actions: Sequence[Action], *, others_can_go_on: bool = False) -> bool:
        """Returns False if it stopped at a launch, because of a refusal or an interrupt."""
        context = self._context
        self._release([each.rental for each in actions if isinstance(each, Terminate)])
        for action in actions:
            match action:
                case Terminate():
                    self._terminate(action)
                case Rent():
                    if context.interrupts.count or not self._rent(action):
                        return False
                case Release():
                    context.say_once("Leaving on-demand, so that the budget can finish the sweep.")
                    context.fence.release([action.rental.name])
                case Extend():
                    self._extend(action)
                case Pause(includes_own_machines=False) | Fail() if others_can_go_on:
                    context.say_once(f"{action.reason} Your own machines carry on.")
                case Pause():
                    context.pause(action.reason)
                case Fail():
                    context.fail(action.reason)
        return True

    def provide_backstops(self) -> None:
        down = self._monitor.outages.errors
        rentals = self._context.ledger.history.rentals()
        in_reach = [each for each in rentals if each.launch.region not in down]
        self.backstops.provide(in_reach, self._context.now())

    def mention_if_broken(self, rental: Rental) -> None:
        why = self._monitor.broken.get(rental.name)
        if rental.started and why:
            self._context.say_once(f"Gave up on {rental.started.instance_id}: {why}.", rental.name)

    def note_refusal(self, refusal: Refusal) -> None:
        if not self._context.has_said(refusal.headline):
            self._context.note_change()
        self._context.say_once(f"{refusal.headline} {refusal.message}".strip(), refusal.headline)
        self.refusals = with_refusal(self.refusals, refusal)

    def _release(self, to_terminate: list[Rental]) -> None:
        """Tells a later scheduler which instances are being ended, so that it does not adopt them.

        It would not adopt one whose agent has left anyway.
        """
        if names := [each.name for each in to_terminate if not (each.agent_left or each.dismissed)]:
            self._context.fence.release(names)

    def _terminate(self, action: Terminate) -> None:
        rental = action.rental
        assert rental.started
        instance = rental.started.instance_id
        if action.broken:
            self._monitor.broken[rental.name] = action.reason
            self.mention_if_broken(rental)
        if not rental.dismissed:
            self._context.note_change()
            self._context.observer.record(Dismissed(rental.name, action.reason))
        if self._launcher:
            self._launcher.abandon(rental.name)
        if rental.launch.region in self._monitor.outages.errors:
            return  # its agent or its watchdog ends it
        try:
            terminate_instance(self._cloud, rental.launch.region, instance)
        except AWS_ERRORS as error:
            message = f"{explain(error)} {instance} bills until EC2 or its watchdog ends it."
            self._context.say_once(message, topic=instance)

    def _rent(self, rent: Rent) -> bool:
        assert self._launcher
        if refusal := self._launcher.launch(rent, self._context.fence, self._record_launch):
            self.note_refusal(refusal)
            return False
        self._context.note_change()
        self._mention_market(rent)
        self.provide_backstops()
        return True

    def _mention_market(self, rent: Rent) -> None:
        limits, say_once = self._context.limits, self._context.say_once
        if rent.replaces:
            say_once(f"Going back to spot, on {rent.pool.name}.", f"back {rent.replaces}")
        elif limits.falls_back and not rent.pool.is_spot:
            why = "to keep the deadline" if limits.deadline_at else "as there is no spot"
            say_once(f"Renting {rent.pool.name}, {why}.", f"on-demand {rent.stop_at // 600}")

    def _record_launch(self, event: Launch | Refused | Started) -> None:
        self._monitor.launched.add(event.rental)
        self._context.observer.record(event)
        if not isinstance(event, Refused):  # a refusal can wait for the next launch's record
            self._context.observer.journal.flush()

    def _extend(self, action: Extend) -> None:
        self._context.fence.confirm()
        if self.backstops.move(action.rental, action.extension.stop_at):
            more = {action.rental.name: action.extension}
            self._context.fence.change(lambda old: replace(old, extensions=old.extensions | more))
