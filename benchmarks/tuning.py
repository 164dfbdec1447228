"""How much training each way of searching needs to match 100 full trainings at random points.

FOLDER has an .npz file for each task, with `configs` (N x D), their ranges `low`, `high` and `log`,
`curves` (N x T), `step_cost` (N), `goal` and `surrogate`. docs/search.md gives the protocol.
"""

import argparse
import json
import multiprocessing
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from tuning_replay import OptunaReplay, Replay, SpotrunReplay, Task

DEFAULT_METHODS = ["random+hyperband", "bayes+hyperband", "bayes+pause"]
METHODS = [*DEFAULT_METHODS, "random", "bayes", "random+pause", "optuna"]
HIGH_OVERHEAD = 0.05
RANDOM_SEEDS_FACTOR = 3  # Random searches are quick to replay, so they get more seeds.
TARGET_SEEDS, TARGET_TRIALS = 200, 100
BOOTSTRAP_DRAWS = 200
REGRETS = "seen_10", "seen_20", "finished_10", "finished_20"


def longest_budget(method: str, overhead: float) -> int:
    """The budget of the runs that the cost to match is read from."""
    if method == "random":
        return 120
    return 40 if method.startswith("random") or overhead >= HIGH_OVERHEAD else 20


def target_of(task: Task) -> float:
    regrets = []
    for seed in range(TARGET_SEEDS):
        used = np.zeros(len(task.points), dtype=bool)
        points = task.random(seed).random((TARGET_TRIALS, task.points.shape[1]))
        rows = [task.take_nearest(point, used) for point in points]
        regrets.append(task.regret(task.best_so_far[rows, -1].min()))
    return float(np.mean(regrets))


def measure(method: str, options: argparse.Namespace, task: Task, seed: int) -> np.ndarray:
    """Returns the four REGRETS, and then the Seen regret at each tenth of a unit spent."""

    def replay(budget: float) -> Replay:
        if method == "optuna":
            return OptunaReplay(task, options.overhead, budget, seed)
        return SpotrunReplay(task, options.overhead, budget, seed, method, options.queued)

    longest = longest_budget(method, options.overhead)
    if "pause" in method:  # It looks at its budget, so each budget needs a run of its own.
        runs = {budget: replay(budget).run() for budget in {10, 20, longest}}
    else:
        runs = dict.fromkeys([10, 20, longest], replay(longest).run())
    seen = [runs[budget][0][10 * budget] for budget in (10, 20)]
    finished = [runs[budget][1][10 * budget] for budget in (10, 20)]
    return np.concatenate([seen, finished, runs[longest][0]])


def cost_to_match(seen: np.ndarray, target: float) -> float:
    matched = np.flatnonzero(seen <= target)
    return matched[0] / 10 if len(matched) else np.inf


def figures(runs: np.ndarray, target: float) -> dict:
    """`runs` has what `measure` returned, by task and seed."""
    tasks, seeds, _ = runs.shape
    regrets, seen = runs[..., : len(REGRETS)], runs[..., len(REGRETS) :]
    draws = np.random.default_rng(0).integers(seeds, size=(BOOTSTRAP_DRAWS, tasks, seeds, 1))
    redrawn = (np.take_along_axis(seen, each, axis=1).mean(axis=(0, 1)) for each in draws)
    costs = [cost_to_match(each, target) for each in redrawn]
    low, high = np.quantile(costs, [0.16, 0.84], method="nearest")
    errors = [None] * len(REGRETS)
    if seeds > 1:
        errors = (np.sqrt(regrets.var(axis=1, ddof=1).sum(axis=0) / seeds) / tasks).tolist()
    return {
        "cost_to_match": or_never(cost_to_match(seen.mean(axis=(0, 1)), target)),
        **dict(zip(REGRETS, regrets.mean(axis=(0, 1)).tolist(), strict=True)),
        "cost_to_match_range": [or_never(low), or_never(high)],
        "standard_errors": dict(zip(REGRETS, errors, strict=True)),
        "seeds": seeds,
    }


def or_never(cost: float) -> float | None:
    return float(cost) if cost < np.inf else None


def print_table(title: str, group: dict, overhead: float) -> None:
    print(f"\n{title}. The target is {group['target']:.3f}.\n")
    print("| Method | Seeds | Seen, 10 | Seen, 20 | Finished, 10 | Finished, 20 | Cost to match |")
    print("|---|---|---|---|---|---|---|")
    for method, found in group["methods"].items():
        errors = found["standard_errors"]
        cells = [f"{found[e]:.3f}" + (f" ± {errors[e]:.3f}" if errors[e] else "") for e in REGRETS]
        costs = found["cost_to_match"], *found["cost_to_match_range"]
        never = f">{longest_budget(method, overhead)}"
        cost, low, high = (never if e is None else e for e in costs)
        print(f"| `{method}` | {found['seeds']} | {' | '.join(cells)} | {cost} ({low} to {high}) |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--overhead", type=float, default=0.02, help="of a start, in trainings")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=DEFAULT_METHODS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--queued", type=int, default=0, help="trials that are chosen ahead")
    parser.add_argument("--jobs", type=int, default=min(4, multiprocessing.cpu_count()))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tasks = [Task(file) for file in sorted(options.folder.glob("*.npz"))]
    if not tasks or options.seeds < 1:
        sys.exit(
            f"There is nothing to replay. {options.folder} needs .npz files, and --seeds 1 up."
        )
    targets = np.array([target_of(task) for task in tasks])
    runs = {}
    for method in options.methods:
        count = options.seeds * (RANDOM_SEEDS_FACTOR if method.startswith("random") else 1)
        seeds = range(options.first_seed, options.first_seed + count)
        with multiprocessing.Pool(options.jobs) as pool:
            found = pool.starmap(partial(measure, method, options), product(tasks, seeds))
        runs[method] = np.reshape(found, (len(tasks), count, -1))
    is_surrogate = np.array([task.is_surrogate for task in tasks])
    chosen = {
        "all": np.ones(len(tasks), dtype=bool),
        "real": ~is_surrogate,
        "surrogate": is_surrogate,
    }
    groups = {}
    for name, is_in in chosen.items():
        if is_in.any():
            target = float(targets[is_in].mean())
            methods = {method: figures(each[is_in], target) for method, each in runs.items()}
            groups[name] = {"tasks": int(is_in.sum()), "target": target, "methods": methods}
    if options.json:
        print(json.dumps(groups.pop("all") | groups, indent=2))
        return
    for name, group in groups.items():
        print_table(f"{name.capitalize()} tasks ({group['tasks']})", group, options.overhead)


if __name__ == "__main__":
    main()
