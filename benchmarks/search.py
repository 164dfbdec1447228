"""How soon each way of searching comes near a full grid's best accuracy.

Real learning curves are replayed through spotrun's own choice of trials and its stopping rule,
on a virtual clock.
"""

import argparse
import heapq
import json
import math
import statistics
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from curves import EPOCHS, GRID, curves

from spotrun import resources
from spotrun.metrics.halving import rung_value, should_stop
from spotrun.search.outcomes import Outcome
from spotrun.search.trials import first_trials, next_trials
from spotrun.spec.load import SpecFile, load_spec

NEAR, SHARE = 0.5, 0.25  # points of accuracy; of the full grid's trial time
HALVING = {"type": "hyperband", "max_iter": EPOCHS, "s": 2}


class Replay:
    def __init__(self, source: SpecFile, table: dict[tuple, dict], slots: int) -> None:
        self._spec, self._table, self._slots = source.spec, table, slots
        self._outcomes = {each.id: Outcome(each, "pending") for each in first_trials(source)}
        self._epoch_ends: list[tuple[float, str, int]] = []
        self._rungs: dict[int, dict[str, float | None]] = defaultdict(dict)

    def finishes(self, most_s: float) -> list[tuple[float, float]]:
        """For each trial that ran to its end: the time all slots had used by then, and accuracy."""
        found = []
        self._fill_slots(now=0)
        while self._epoch_ends:
            now, trial, epoch = heapq.heappop(self._epoch_ends)
            if now * self._slots > most_s:
                break
            curve = self._curve(trial)
            logged = curve["accuracy"][:epoch]
            if epoch == EPOCHS:
                found.append((now * self._slots, logged[-1]))
            elif not self._falls_behind(trial, logged):
                heapq.heappush(self._epoch_ends, (now + curve["epoch_s"], trial, epoch + 1))
                continue
            state = "succeeded" if epoch == EPOCHS else "stopped"
            self._outcomes[trial] = Outcome(self._outcomes[trial].definition, state, logged[-1])
            self._fill_slots(now)
        return found

    def _curve(self, trial: str) -> dict:
        return self._table[tuple(self._outcomes[trial].definition.params.values())]

    def _falls_behind(self, trial: str, logged: list[float]) -> bool:
        rule = self._spec.early_terminate
        if not rule or len(logged) not in rule.brackets:
            return False
        peers = self._rungs[len(logged)]
        peers[trial] = rung_value(logged, len(logged), "maximize", rule.strict)
        return should_stop(peers[trial], list(peers.values()), rule.eta, "maximize")

    def _fill_slots(self, now: float) -> None:
        """Keeps one trial queued ahead for each slot."""
        unfinished = sum(each.state in ("pending", "running") for each in self._outcomes.values())
        so_far = [
            replace(each, rungs={at: v[trial] for at, v in self._rungs.items() if trial in v})
            for trial, each in self._outcomes.items()
        ]
        more = next_trials(self._spec, so_far, 2 * self._slots - unfinished)
        self._outcomes |= {each.id: Outcome(each, "pending") for each in more}
        waiting = [each.definition for each in self._outcomes.values() if each.state == "pending"]
        for each in waiting[: self._slots - len(self._epoch_ends)]:
            self._outcomes[each.id] = Outcome(each, "running")
            heapq.heappush(self._epoch_ends, (now + self._curve(each.id)["epoch_s"], each.id, 1))


def source(method: str, stops_early: bool, seed: int) -> SpecFile:
    spec = {
        "program": "train.py",
        "method": method,
        "seed": seed,
        "parameters": GRID,
        "metric": {"name": "accuracy", "goal": "maximize"},
        "early_terminate": HALVING if stops_early else None,
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "sweep.yaml")).write_text(json.dumps(spec))
        return load_spec(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--cache", type=Path, default=resources.home() / "search-curves.json")
    options = parser.parse_args()
    table = curves(options.cache)
    finals = [each["accuracy"][-1] for each in table.values()]
    best, grid_s = max(finals), sum(each["epoch_s"] * EPOCHS for each in table.values())
    near = best - NEAR - 1e-9
    count = sum(each >= near for each in finals)
    print(
        f"{len(finals)} trials in {grid_s:.0f} s. Best {best:.1f}%, median "
        f"{statistics.median(finals):.1f}%; {count} are near the best."
        "\n\n| Method | Early stopping | Seeds near | Mean gap | Worst gap | Median time |"
        "\n|---|---|---|---|---|---|"
    )
    for method in ("bayes", "random", "grid"):
        for stops_early in (True, False):
            runs = [
                Replay(source(method, stops_early, seed), table, options.slots).finishes(
                    SHARE * grid_s
                )
                for seed in range(options.seeds)
            ]
            gaps = [best - max((accuracy for _, accuracy in run), default=0) for run in runs]
            times = [
                min((s for s, found in run if found >= near), default=math.inf) for run in runs
            ]
            share = statistics.median(times) / grid_s
            print(
                f"| `{method}` | {'yes' if stops_early else 'no'} "
                f"| {sum(map(math.isfinite, times))} of {len(runs)} | {statistics.fmean(gaps):.2f} "
                f"| {max(gaps):.1f} | {f'{share:.0%}' if share <= SHARE else f'over {SHARE:.0%}'} |"
            )


if __name__ == "__main__":
    main()
