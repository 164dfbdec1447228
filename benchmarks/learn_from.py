"""How many trials `learn_from` saves, on tables of recorded learning curves.

Each task is an .npz file with `configs` (N x D), their ranges `low`, `high` and `log`, `curves`
(N x T) and `goal`. A trial gets the best value on the curve of the nearest row.
"""

import argparse
import math
from pathlib import Path
from random import Random

import numpy as np

from spotrun.ledger.records import Learned
from spotrun.search.learning import near_the_ranges
from spotrun.search.outcomes import Outcome
from spotrun.search.trials import next_trials
from spotrun.spec.model import Spec

EARLIER_TRIALS, TRIALS, SLOTS = 32, 32, 4
CASES = {
    "same": "The same ranges",
    "short": "The earlier trials were a fifth as long",
    "narrowed": "Each range is halved, around the earlier best",
    "widened": "The earlier sweep had the middle half of each range",
}


class Task:
    def __init__(self, file: Path) -> None:
        table = np.load(file)
        low, high, configs = (
            np.where(table["log"], np.log(np.maximum(table[key], 1e-30)), table[key])
            for key in ("low", "high", "configs")
        )
        self.points = (configs - low) / (high - low)
        sign = -1 if table["goal"] == "maximize" else 1
        self._curves = np.nan_to_num(sign * table["curves"], nan=math.inf, posinf=math.inf)
        self.steps = self._curves.shape[1]
        values = self._curves.min(axis=1)
        self._best, self._median = values.min(), np.median(values)

    def value(self, params: dict[str, float], steps: int) -> float:
        row = ((self.points - list(params.values())) ** 2).sum(axis=1).argmin()
        return float(self._curves[row, :steps].min())

    def regret(self, value: float) -> float:
        return min(1, (value - self._best) / (self._median - self._best))


def earlier_sweep(task: Task, case: str, seed: int) -> list[Learned]:
    random = Random(f"earlier {seed}")
    span = (0.25, 0.75) if case == "widened" else (0, 1)
    steps = task.steps // 5 if case == "short" else task.steps
    results = []
    for _ in range(EARLIER_TRIALS):
        params = {f"x{i}": random.uniform(*span) for i in range(task.points.shape[1])}
        results.append(Learned("earlier", params, task.value(params, steps)))
    return [each for each in results if math.isfinite(each.value)]


def ranges(case: str, earlier: list[Learned]) -> dict[str, dict[str, float]]:
    best = min(earlier, key=lambda each: each.value).params
    if case != "narrowed":
        return {name: {"min": 0.0, "max": 1.0} for name in best}
    centres = {name: min(max(value, 0.25), 0.75) for name, value in best.items()}
    return {name: {"min": each - 0.25, "max": each + 0.25} for name, each in centres.items()}


def regrets(task: Task, parameters: dict, learned: list[Learned], seed: int) -> list[float]:
    """After each trial, the regret of the best of this sweep's own trials."""
    written = {"command": "train", "method": "bayes", "seed": seed, "parameters": parameters}
    spec = Spec.model_validate(written | {"metric": {"name": "loss"}})
    learned = near_the_ranges(spec, learned)
    outcomes: list[Outcome] = []
    while len(outcomes) < TRIALS:
        for trial in next_trials(spec, outcomes, SLOTS, learned):
            outcomes.append(Outcome(trial, "succeeded", task.value(trial.params, task.steps)))
    return list(np.minimum.accumulate([task.regret(each.value) for each in outcomes]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    tasks = [Task(file) for file in sorted(options.folder.glob("*.npz"))]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        f"| Case | Regret after 8 trials, without and with | After {TRIALS} | Trials to match "
        f"{TRIALS} without |\n|---|---|---|---|"
    )
    for case, description in CASES.items():
        without, learning = [], []
        for task in tasks:
            for seed in seeds:
                earlier = earlier_sweep(task, case, seed)
                without.append(regrets(task, ranges(case, earlier), [], seed))
                learning.append(regrets(task, ranges(case, earlier), earlier, seed))
        cold, warm = np.mean(without, axis=0), np.mean(learning, axis=0)
        matched = next((n for n, each in enumerate(warm, start=1) if each <= cold[-1]), "never")
        print(
            f"| {description} | {cold[7]:.2f}, {warm[7]:.2f} | {cold[-1]:.2f}, {warm[-1]:.2f} "
            f"| {matched} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
