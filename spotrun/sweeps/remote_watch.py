"""Following a sweep while a remote scheduler runs it."""

import math
import time

from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import explain
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.files import LogReader
from spotrun.ledger.lease import taken_over, until_next_resume
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import TERMINATED, Stop
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.sweep import Ledger
from spotrun.policy.budget import MARGIN_USD
from spotrun.report.summary import summarise
from spotrun.scheduler.observer import Observer
from spotrun.sweeps.context import Callbacks
from spotrun.timings import timings

# The budget counts the watcher's own S3 requests only once they are recorded in a journal.
_MAX_UNRECORDED_USD = MARGIN_USD / 5


def watch(cloud: Cloud, ledger: Ledger, scheduler: str, callbacks: Callbacks) -> None:
    """Return once the sweep is over, or raise if the scheduler's rental ends before that.

    Ctrl-C pauses the sweep, as it does with a local scheduler.
    """
    watcher = _Watcher(cloud, ledger, scheduler, callbacks)
    failing_since: float | None = None
    while True:
        try:
            if watcher.step():
                watcher.fence.confirm()  # The process may have been frozen in the step.
                break
            failing_since = None
        except AWS_ERRORS as error:
            message = f"{explain(error)} The remote scheduler carries on."
            if failing_since is None:
                failing_since = time.monotonic()
                callbacks.say(message)
            elif time.monotonic() - failing_since > timings.outage_s:
                raise CloudError(f"{message} See `spotrun status {ledger.manifest.id}`.") from error
        except KeyboardInterrupt:
            if ledger.history.stop:
                raise
            watcher.fence.request_stop(Stop(ledger.store.now(), "paused", "Interrupted."))
            callbacks.say("Saving checkpoints and ending the instances. That needs no laptop.")


class _Watcher:
    def __init__(self, cloud: Cloud, ledger: Ledger, scheduler: str, callbacks: Callbacks) -> None:
        self.fence = until_next_resume(ledger)
        self._ledger = ledger
        self._scheduler = scheduler
        self._callbacks = callbacks
        self._observer = Observer(ledger, self.fence)
        self._monitor = Ec2Monitor(cloud, ledger, self._observer)
        self._log = LogReader(ledger.store, keys.instance_log(scheduler))
        self._began_at = time.monotonic()
        self._log_read_at = -math.inf

    def step(self) -> bool:
        """Wait, report the progress, and return whether the sweep is over."""
        ledger = self._ledger
        minutes = (time.monotonic() - self._began_at) / 60
        time.sleep(min(max(1, minutes), timings.heartbeat_s / 2))  # Poll less often as time passes.
        self._monitor.look()
        if self._monitor.newly_ended or self._observer.unrecorded_usd > _MAX_UNRECORDED_USD:
            self._observer.journal.flush()
        if time.monotonic() > self._log_read_at + timings.heartbeat_s / 2:
            self._log_read_at = time.monotonic()
            for chunk in self._log.read_new():
                self._callbacks.say(chunk.decode(errors="replace").strip())
        self._callbacks.update(summarise(ledger, ledger.store.now()))
        return self._is_over()

    def _is_over(self) -> bool:
        history, now = self._ledger.history, self._observer.looked_at
        # An instance that outlives its watchdog is not waited for. Its backstop or `gc` ends it.
        live = {r.name for r in self._monitor.rentals() if not r.ended and now < r.latest_end}
        if self._scheduler in live:
            return False
        for rental in history.rentals():
            if rental.name == self._scheduler:
                self._raise_if_cut_short(rental)
        history.apply(self._monitor.presumed_ends())
        return not live

    def _raise_if_cut_short(self, rental: Rental) -> None:
        history, sweep = self._ledger.history, self._ledger.manifest.id
        if rental.agent and rental.phase == "crashed":
            raise CloudError(rental.agent.detail)
        is_unfinished = history.pending() or history.open_claims() or history.may_grow
        if history.stop or rental.phase == "done" or not is_unfinished:
            return
        if rental.dismissed:
            raise taken_over(sweep)
        raise CloudError(
            f"The remote scheduler ended before {sweep} had finished: {_why_it_ended(rental)}. Any "
            "instances work on and end themselves, but none is replaced. To carry on, run "
            f"`spotrun resume {sweep}`."
        )


def _why_it_ended(rental: Rental) -> str:
    if not rental.ended:
        return "it went silent"
    if rental.ended.at >= rental.stop_at:
        return "its share of the budget was spent"
    if rental.ended.reason == TERMINATED:
        return "someone terminated its instance"
    return f"its instance ended ({rental.ended.reason or 'for no stated reason'})"
