"""How long `bayes` takes to propose a trial, and its peak memory, by the trials behind it."""

import resource
import statistics
import sys
import time

from spotrun.search.outcomes import Outcome
from spotrun.search.trials import next_trials
from spotrun.spec.model import Spec

LIMIT_S, LIMIT_AT = 0.5, 1000
RUNNING, REPEATS = 16, 5
PARAMETERS = {
    **{f"x{i}": {"min": 0.0, "max": 1.0} for i in range(6)},
    "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1},
    "layers": {"min": 1, "max": 12},
    "width": [64, 128, 256, 512],
    "optimizer": ["sgd", "adam", "lion"],
}


def spec(method: str) -> Spec:
    written = {"command": "train", "parameters": PARAMETERS, "metric": {"name": "loss"}}
    return Spec.model_validate(written | {"method": method})


def seconds_with(count: int) -> float:
    """The median time of a proposal, which fits the model anew."""
    trials = next_trials(spec("random"), [], count + RUNNING)
    outcomes = [Outcome(each, "running") for each in trials[count:]]
    for each in trials[:count]:
        loss = sum((each.params[f"x{i}"] - 0.3) ** 2 for i in range(3)) + 1 / each.params["layers"]
        outcomes.append(Outcome(each, "succeeded", loss))
    bayes, times = spec("bayes"), []
    for _ in range(REPEATS):
        began = time.perf_counter()
        next_trials(bayes, outcomes, 1)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    print("| Trials | Seconds for a proposal | Peak memory of the process |\n|---|---|---|")
    seconds = {}
    for count in (100, LIMIT_AT, 10_000):
        seconds[count] = seconds_with(count)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # as Linux counts it
        print(f"| {count:,} | {seconds[count]:.2f} | {peak_mb:.0f} MB |")
    is_missed = seconds[LIMIT_AT] >= LIMIT_S
    print(f"\nTarget of {LIMIT_S} s with {LIMIT_AT:,} trials: {'MISSED' if is_missed else 'met'}")
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
