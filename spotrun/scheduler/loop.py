"""The loop that observes a sweep and has its back ends act.

It may be killed at any line, and nothing then stays billing for long.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from spotrun.aws.errors import explain
from spotrun.errors import CloudError
from spotrun.ledger.errors import STORE_ERRORS
from spotrun.scheduler.backend import Backend, Demand
from spotrun.scheduler.context import SchedulerContext
from spotrun.scheduler.end_phase import begin_end_phase_if_due
from spotrun.scheduler.trial_feed import TrialFeed
from spotrun.timings import timings

_FASTEST_POLL_S = 0.5
_SLOWEST_FREE_POLL_S = 2
_PAUSING = "Saving checkpoints and ending the instances. Ctrl-C again skips the saving."
_PAUSING_HERE = "Stopping the trials and saving their checkpoints."


class Scheduler:
    def __init__(
        self,
        context: SchedulerContext,
        backends: Sequence[Backend],
        trial_feed: TrialFeed | None = None,
        *,
        detach: bool = False,
    ) -> None:
        """With no `trial_feed`, it only ends the machines of a stopped or finished sweep."""
        self._context = context
        self._history = context.ledger.history
        self._backends = backends
        self._trial_feed = trial_feed
        self._wants_to_detach = detach

    def run(
        self, after_step: Callable[[], None] = lambda: None, *, catch_signals: bool = True
    ) -> None:
        """Returns when no machine is left and none will be started, or on detaching.

        Args:
            after_step: Is called after each step but the last. An error from it pauses the sweep,
                and is raised once the machines have ended.
            catch_signals: Whether Ctrl-C and SIGTERM pause the sweep.

        Raises:
            TakenOver: Another process now decides for the sweep.
            CloudError: The sweep has failed, or AWS has been out of reach for too long.
        """
        try:
            with self._context.interrupts.caught() if catch_signals else nullcontext():
                self._repeat_steps(after_step)
            for backend in self._backends:
                backend.finish()
        finally:
            for backend in self._backends:
                backend.close()
        if self._context.failure:
            raise self._context.failure

    def _repeat_steps(self, after_step: Callable[[], None]) -> None:
        failing_since: float | None = None
        while True:
            try:
                is_done = self._step()
                if is_done:
                    self._context.fence.confirm()  # the process may have been frozen in the step
                self._context.answer_agents()
                if is_done:
                    return
                failing_since = None
            except (*STORE_ERRORS, CloudError) as error:
                is_first = failing_since is None
                failing_since = failing_since or time.monotonic()
                self._report_or_give_up(error, time.monotonic() - failing_since, is_first)
            self._context.call_back(after_step)
            self._context.interrupts.sleep(self._poll_s())

    def _step(self) -> bool:
        """Returns whether the scheduler's work is over."""
        context, history = self._context, self._history
        if context.is_interrupted and self._trial_feed and not history.stop:
            context.say_once(_PAUSING_HERE if context.ledger.manifest.is_local else _PAUSING)
            context.pause("Interrupted.")
        knows_every_agent = all(backend.knows_its_agents for backend in self._backends)
        context.observer.look(self._backends, knows_every_agent=knows_every_agent)
        if self._trial_feed:
            begin_end_phase_if_due(context, self._poll_s())
            self._trial_feed.top_up(context.now(), self._poll_s())
        elif not history.stop and (history.pending() or history.open_claims()):
            return True  # it has been resumed
        self._offer_pending_trials()
        is_detaching = self._wants_to_detach and self._can_detach()
        if is_detaching:
            for backend in self._backends:
                backend.detach()
        context.observer.send_heartbeat()
        if is_detaching or self._is_over():
            return True
        for backend in self._backends:
            backend.check_health()
        return False

    def _offer_pending_trials(self) -> None:
        pending = len(self._history.pending())
        if self._trial_feed:
            pending += self._trial_feed.to_come
        for index, backend in enumerate(self._backends):
            others_can_go_on = any(each.can_go_on() for each in self._backends[:index])
            taken = backend.scale(Demand(pending, others_can_go_on))
            pending = max(0, pending - taken)

    def _can_detach(self) -> bool:
        states = set()
        for backend in self._backends:
            states.add(backend.detach_state())
            if "not ready" in states:
                return False
        return "under way" in states

    def _is_over(self) -> bool:
        history = self._history
        if history.open_claims() or any(backend.is_busy() for backend in self._backends):
            return False
        if any(each.is_live(self._context.now()) for each in history.host_runs()):
            return False
        return bool(history.stop) or not history.pending()

    def _poll_s(self) -> float:
        """Polls cost money, so they slow down as the fleet settles."""
        pause_s = min((time.monotonic() - self._context.changed_at) / 60, timings.heartbeat_s / 2)
        if self._context.ledger.manifest.is_local:
            pause_s = min(pause_s, _SLOWEST_FREE_POLL_S)
        if self._trial_feed:
            pause_s = min(pause_s, self._trial_feed.longest_poll_s)
        return max(pause_s, _FASTEST_POLL_S)

    def _report_or_give_up(self, error: Exception, failing_s: float, is_first: bool) -> None:
        context = self._context
        problem = str(error) if isinstance(error, CloudError) else explain(error)
        if failing_s > timings.outage_s or context.interrupts.count > 1:
            sweep = context.ledger.manifest.id
            raise CloudError(
                f"{problem} Any instances of {sweep} work on within the budget and then end "
                f"themselves. See `spotrun status {sweep}`, then `resume` or `cancel` it."
            ) from error
        if is_first:
            context.call_back(lambda: context.say(f"{problem} Trying again."))
