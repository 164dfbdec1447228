"""Says what an idle GPU cost, and what would help."""

from itertools import accumulate

from spotrun.ledger.records import GOOD_ENDS
from spotrun.ledger.telemetry import IN_USE_GB, Telemetry
from spotrun.models.sweep import Sweep
from spotrun.report.wording import duration, money

_LEAST_MEASURED_S = 3
_LONGEST_START_S = 600  # Until then, a trial may still be preparing its data.
_WELL_USED = 0.6
_UNUSED = 0.02
_NEARLY_ALL = 0.85
_FULLY_BUSY = 0.9
_ADDED_WORK = 0.75  # A guess at what one more trial on a GPU adds, in trials that run alone.
_LEAST_SPEEDUP = 1.3
_PACKINGS = (2, 4, 8)


def advice(sweep: Sweep, used: Telemetry, gpus: object) -> list[str]:
    """`used` sums up every attempt, and `gpus` is the spec's `trial.gpus` as it was written."""
    busy, peak_gb = used.gpu_utilization, used.gpu_memory_peak_gb
    if busy is None or busy >= _WELL_USED or used.seconds < _LEAST_MEASURED_S:
        return []
    measured = [trial for trial in sweep.trials if trial.gpu_utilization is not None]
    if not any(t.state in GOOD_ENDS or t.run_seconds > _LONGEST_START_S for t in measured):
        return []
    if busy < _UNUSED and (peak_gb or 0) < IN_USE_GB:
        return [
            f"The trials did not use the GPU, and {_idle(sweep, 0)} Check that the script moves "
            "its model there, or set `trial.gpus: 0`."
        ]
    seen = f"The GPU was {busy:.0%} busy"
    if used.cpus and (used.cpus_used or 0) >= _NEARLY_ALL * used.cpus:
        more = "" if sweep.local else f", or ask for more with `trial.cpus: {round(2 * used.cpus)}`"
        return [
            f"{seen} while a trial used {used.cpus_used:.1f} of its {used.cpus:.3g} CPUs, so the "
            f"trials wait for their CPUs, and {_idle(sweep, busy)} Do less in the data "
            f"loader{more}."
        ]
    if peak_gb is not None and used.gpu_memory_gb:
        seen += f", and a trial used at most {peak_gb:.2g} GB of its {used.gpu_memory_gb:.0f}"
    is_several = isinstance(gpus, int | float) and gpus > 1
    count, speedup = (1, 1.0) if is_several or sweep.packing else _best_packing(sweep, used)
    if speedup >= _LEAST_SPEEDUP:
        return [
            f"{seen}. `trial.gpus: {1 / count:g}` would {_when_packed(sweep, speedup)}, at a "
            "guess. `trial.gpus: auto` measures what pays."
        ]
    fix = "fewer `trial.gpus`" if is_several else "a larger batch or more data-loader workers"
    return [f"{seen}, so {_idle(sweep, busy)} Try {fix}."]


def _best_packing(sweep: Sweep, used: Telemetry) -> tuple[int, float]:
    """Returns the trials for a GPU that the measurements leave room for, and the likely gain."""
    now, best = used.trials_per_gpu or 1, (1, 1.0)
    if used.gpu_memory_peak_gb is None or not used.gpu_memory_gb:
        return best
    gpus = max(1, _most_at_once(sweep) / now)
    for count in _PACKINGS:
        times = count / now
        has_room = (
            count * used.gpu_memory_peak_gb <= _NEARLY_ALL * used.gpu_memory_gb
            and times * (used.memory_peak_gb or 0) <= _NEARLY_ALL * (used.memory_gb or 0)
            # A trial is given a whole CPU, however little it uses.
            and times * max(1, _NEARLY_ALL * (used.cpus_used or 0)) <= (used.cpus or 0)
            and count <= len(sweep.trials) / gpus
        )
        most = _FULLY_BUSY / max(used.gpu_utilization or 0, _UNUSED)
        speedup = min(most, 1 + _ADDED_WORK * (times - 1))
        if has_room and speedup >= _LEAST_SPEEDUP * best[1]:
            best = count, speedup
    return best


def _most_at_once(sweep: Sweep) -> int:
    attempts = [each for trial in sweep.trials for each in trial.attempts]
    starts = [(each.started_at, 1) for each in attempts]
    ends = [(each.ended_at, -1) for each in attempts if each.ended_at]
    return max(accumulate(change for _, change in sorted(starts + ends)), default=0)


def _when_packed(sweep: Sweep, speedup: float) -> str:
    running_usd = _running_usd(sweep)
    if not running_usd:
        return f"take about {1 / speedup:.0%} of the time"
    usd = sweep.cost_usd - running_usd * (1 - 1 / speedup)
    return f"cost about {money(usd)} in place of {money(sweep.cost_usd)}"


def _idle(sweep: Sweep, busy: float) -> str:
    if running_usd := _running_usd(sweep):
        return f"about {money(running_usd * (1 - busy))} paid for an idle GPU."
    idle_s = (1 - busy) * sum(trial.run_seconds for trial in sweep.trials)
    return f"it was idle for {duration(idle_s)} of the trials' time."


def _running_usd(sweep: Sweep) -> float:
    return sum(trial.useful_usd + trial.lost_usd for trial in sweep.trials)
