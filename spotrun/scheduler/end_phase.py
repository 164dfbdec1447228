"""Works out what is left of a pausing sweep's budget and time, and begins its end phase."""

import math
from dataclasses import replace

from spotrun.cost.bill import billed_hours, overdraft_usd
from spotrun.metrics.end_phase import Remaining, end_phase
from spotrun.policy import budget
from spotrun.policy.progress import progress_of
from spotrun.scheduler.context import SchedulerContext
from spotrun.timings import timings


def begin_end_phase_if_due(context: SchedulerContext, poll_s: float) -> None:
    history, job = context.ledger.history, context.ledger.settings.job
    if not job.pauses or history.stop or history.control.end_phase:
        return
    if phase := end_phase(history, job, _remaining(context, poll_s)):
        context.fence.change(lambda old: replace(old, end_phase=old.end_phase or phase))
        context.note_change()
        context.say_once(f"The {phase.cause} is nearly reached, so only the best trials go on.")


def _remaining(context: SchedulerContext, poll_s: float) -> Remaining:
    ledger, now = context.ledger, context.now()
    history, job = ledger.history, ledger.settings.job
    workers = [each for each in history.rentals() if not each.launch.is_scheduler]
    live = [each for each in workers if not each.ended]
    own_slots = sum(each.joined.slots for each in history.host_runs() if each.is_live(now))
    left = Remaining(
        max(1, own_slots + sum(each.launch.slots for each in live)),
        deadline_s=(ledger.settings.deadline_at or math.inf) - now,
        look_s=poll_s + timings.heartbeat_s / 6,  # Agents take a moment to hear of it.
    )
    if own_slots or not workers:
        return left  # The user's own machines go on when the money is spent.
    schedulers = [each for each in history.rentals() if each.launch.is_scheduler]
    usd = context.limits.budget_usd - budget.spent_usd(workers, now)
    usd -= budget.committed_usd(schedulers, now)
    usd -= budget.s3_usd(history, now, ledger.shipped_bytes, context.observer.unrecorded_usd)
    hours = sum(billed_hours(each, now) for each in workers)
    s3_usd_h = sum(overdraft_usd(each, now) for each in workers) / hours if hours else 0
    usd_h = max(map(budget.rental_ceiling_usd_h, live or workers[-1:])) + s3_usd_h
    machine_s = 3600 * usd / usd_h
    # Each instance keeps time to save and shut down, and one may have to be replaced.
    machine_s -= max(1, len(live)) * (job.grace_s + timings.save_s + timings.shutdown_s)
    machine_s -= progress_of(history, job, now).start_up_s
    # On several instances, each finalist may keep a whole one running.
    sharing = left.slots if len(live) == 1 else 1
    return replace(left, paid_s=machine_s, paid_work_s=machine_s * sharing)
