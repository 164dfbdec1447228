"""Says what `trial.gpus: auto` chose, and what that saved."""

from dataclasses import replace

from spotrun.cost import bill
from spotrun.cost.shares import lost_seconds
from spotrun.ledger.history import History
from spotrun.ledger.records import End
from spotrun.models.sweep import Sweep
from spotrun.report.wording import counted, duration, money

_LIMITS = {
    None: "No more were tried",
    "throughput": "One more did not raise the throughput",
    "GPU memory": "The GPU's memory has room for no more",
    "main memory": "The main memory has room for no more",
    "CPUs": "The CPUs have room for no more",
    "failures": "With more, a trial ran out of memory or time",
    "unmeasured": "No trial's GPU memory has been measured",
    "most": "That is the most that spotrun tries",
}


def with_packing(sweep: Sweep, history: History, now: float) -> Sweep:
    if not history.packed:
        return sweep
    best = max(history.packed.values(), key=lambda each: (len(each.speedups), each.at))
    count, saved_usd, saved_s = len(best.speedups), 0.0, 0.0
    usd_h = {r.name: r.launch.price_usd_h + r.launch.extras_usd_h for r in history.rentals()}
    for trial in history.attempted_trials():
        for attempt in history.attempts(trial):
            packed, used = history.packed.get(attempt.rental), history.telemetry_of(attempt)
            if packed and used and used.trials_per_gpu:
                ran_s = bill.attempt_seconds(attempt, now)
                is_crowded_out = isinstance(attempt, End) and attempt.needs_own_gpu
                kept_s = ran_s - lost_seconds(attempt) if is_crowded_out else ran_s
                speedup = _speedup(packed.speedups, used.trials_per_gpu)
                seconds = (kept_s * speedup - ran_s) / used.trials_per_gpu
                saved_s += seconds
                saved_usd += seconds / 3600 * usd_h.get(attempt.rental, 0) / packed.gpus
    words = f"{counted(count, 'trial')} a GPU"
    if count > 1:
        amount = f"{duration(abs(saved_s))} of GPU time"
        amount = f"{money(abs(saved_usd))} and {amount}" if saved_usd else amount
        outcome = "and saved" if saved_s >= 0 else "but trials that had to run again lost"
        words += f" gave {best.speedups[-1]:.1f} times the throughput, {outcome} about {amount}"
    if best.slots < count * best.gpus:
        words += f". It then went back to {best.slots // best.gpus}"
    words += f". {_LIMITS.get(best.limit, _LIMITS[None])}."
    return replace(sweep, packing=words, trials_per_gpu=count, packing_saved_usd=saved_usd)


def _speedup(speedups: list[float], trials: float) -> float:
    """A mean number of trials lies between two that were measured."""
    below = min(max(1, int(trials)), len(speedups))
    low, high = speedups[below - 1], speedups[min(below, len(speedups) - 1)]
    return low + (high - low) * (trials % 1)
