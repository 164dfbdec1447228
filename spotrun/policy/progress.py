"""Measures the trials' times, their checkpoints and the start-up time from a sweep's history."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from spotrun.ledger.history import History
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Claim, End, Job
from spotrun.ledger.usage import GB
from spotrun.policy.snapshot import Estimate, Progress, StartedTrial
from spotrun.timings import timings

_GUESSED_SETUP_S = 180
_SHORTEST_TRIAL_S = 0.01
_RECENT_START_UPS = 5  # The slowest of these is the estimate for the next one.


def first_guess(job: Job) -> Progress:
    """Return the estimates for a sweep that has no history yet."""
    return Progress(start_up_s=timings.boot_s + (_GUESSED_SETUP_S if job.setup else 0))


def progress_of(history: History, job: Job, now: float) -> Progress:
    """Return the sweep's measurements so far.

    A trial's work is the time of its last attempt, plus the time that each earlier attempt had
    saved in a checkpoint.
    """
    rentals = {rental.name: rental for rental in history.rentals()}
    finished_s, running_s = defaultdict(list), defaultdict(list)
    waiting_s, started = [], []
    unsaved_s: dict[str, float] = {}
    first_trial_at: dict[str, float] = {}
    has_saved = False
    for trial in history.trials:
        if not (attempts := history.attempts(trial.id)):
            continue
        saved_s = [max(0, (history.last_save_of(a) or 0) - a.started_at) for a in attempts]
        has_saved = has_saved or any(saved_s)
        for each in attempts:
            first_trial_at[each.rental] = min(each.started_at, first_trial_at.get(each.rental, now))
        last = attempts[-1]
        earlier_s = sum(saved_s[:-1])
        if isinstance(last, Claim):
            if last.rental in rentals:  # Otherwise it runs on one of the user's own machines.
                ran_s = max(0, now - last.started_at)
                running_s[last.rental].append(earlier_s + ran_s)
                unsaved_s[last.rental] = max(unsaved_s.get(last.rental, 0), ran_s - saved_s[-1])
                estimates = _estimates(history, attempts, saved_s, rentals, now)
                started.append(StartedTrial(earlier_s + ran_s, estimates))
        elif last.reason == "succeeded" and last.rental in rentals:
            gpu = rentals[last.rental].launch.gpu
            finished_s[gpu].append(earlier_s + last.ended_at - last.started_at)
        elif history.state(trial.id) == "pending":
            estimates = _estimates(history, attempts, saved_s, rentals, now)
            started.append(StartedTrial(sum(saved_s), estimates))
            if any(saved_s):
                waiting_s.append(sum(saved_s))
    used = [rental for rental in rentals.values() if rental.name in first_trial_at]
    start_ups_s = [first_trial_at[rental.name] - rental.launch.at for rental in used]
    mean_s = {gpu: statistics.fmean(times_s) for gpu, times_s in finished_s.items()}
    return Progress(
        measured_s={gpu: max(_SHORTEST_TRIAL_S, each) for gpu, each in mean_s.items()},
        running_s=running_s,
        waiting_s=waiting_s,
        unsaved_s=unsaved_s,
        save_every_s=job.checkpoint_every_s + timings.heartbeat_s if has_saved else None,
        largest_upload_gb=history.largest_upload / GB,
        start_up_s=max(start_ups_s[-_RECENT_START_UPS:], default=first_guess(job).start_up_s),
        started=started,
    )


def _estimates(
    history: History,
    attempts: Sequence[Claim | End],
    saved_s: Sequence[float],
    rentals: Mapping[str, Rental],
    now: float,
) -> list[Estimate]:
    """Return a trial's length by each of its attempts on EC2 that showed its progress."""
    estimates = []
    earlier_s = 0.0
    for attempt, own_saved_s in zip(attempts, saved_s, strict=True):
        ends_at = history.expected_end_of(attempt)
        if ends_at is not None and math.isfinite(ends_at) and attempt.rental in rentals:
            ran_s = (attempt.ended_at if isinstance(attempt, End) else now) - attempt.started_at
            length_s = earlier_s + ends_at - attempt.started_at
            estimates.append(Estimate(length_s, ran_s, rentals[attempt.rental].launch.gpu))
        earlier_s += own_saved_s
    return estimates
