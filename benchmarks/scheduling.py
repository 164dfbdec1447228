"""spotrun's policy against the published ones, on recorded spot availability.

TRACES is a folder with the folders and the price file that the cases below name.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from baselines import Task, heuristic, optimum

import spotrun
from spotrun.replay.traces import read_traces

CHANGEOVER_S, START_EVERY_S = 720, 6 * 3600
ON_DEMAND_USD_H = 3.06  # a p3.2xlarge's, at the time of the traces
SERIES = ["Greedy", "Uniform Progress", "spotrun", "Optimum"]


@dataclass(frozen=True)
class Case:
    traces: str
    deadline_h: float
    trials: int = 1
    trial_h: float = 48
    instances: int = 1
    has_real_prices: bool = False
    estimate: float = 1  # of the true duration

    def __str__(self) -> str:
        notes = [f"{self.trials} trials"] * (self.trials > 1) + [
            "real prices"
        ] * self.has_real_prices
        notes += [f"estimate {1 - self.estimate:.0%} short"] * (self.estimate != 1)
        return ", ".join([self.traces, f"{self.deadline_h:g} h", *notes])


SETS = ["v100-9-zones", "v100-4-nodes", "k80-single", "k80-eight"]
SWEEP = partial(Case, "v100-4-nodes", 20, trials=64, trial_h=1, instances=4)
CASES = {
    "main": [Case(traces, hours) for traces in SETS for hours in (52, 60)],
    "harder": [
        SWEEP(),
        SWEEP(estimate=0.8),
        *(Case("v100-9-zones", hours, has_real_prices=True) for hours in (52, 60)),
        Case("v100-9-zones", 52, estimate=0.8),
        *(Case(traces, 60, estimate=0.8) for traces in SETS),
    ],
    # Lengths on which no constant was chosen.
    "other": [Case(t, hours, trial_h=work) for t in SETS for work, hours in [(12, 15), (96, 108)]],
}


def measure(folder: Path, case: Case) -> dict[str, tuple[float, int]]:
    """By policy: the cost in percent of on-demand's, and the number of late runs."""
    prices = folder / f"{case.traces}-prices.csv" if case.has_real_prices else None
    traces = read_traces(folder / case.traces, prices)
    work = case.trials / case.instances * case.trial_h * 3600 / traces.tick_s
    task = Task(
        traces,
        case.instances,
        round(work),
        round(work * case.estimate),
        int(case.deadline_h * 3600 / traces.tick_s),
        round(CHANGEOVER_S / traces.tick_s),
        ON_DEMAND_USD_H / 3,
        ON_DEMAND_USD_H,
    )
    starts = range(0, traces.ticks - task.deadline, round(START_EVERY_S / traces.tick_s))
    results = {}
    for name, uniform in [("Greedy", False), ("Uniform Progress", True)]:
        runs = [heuristic(task, start, uniform=uniform) for start in starts]
        results[name] = 100 * statistics.fmean(c for c, _ in runs), sum(late for _, late in runs)
    if case.instances == 1:
        results["Optimum"] = 100 * statistics.fmean(optimum(task, start) for start in starts), 0
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "sweep.yaml")
        spec.write_text(
            f"command: train\nparameters: {{n: {list(range(case.trials))}}}\n"
            f"trial: {{duration: {case.trial_h * case.estimate:g}h}}\n"
            f"fleet: {{max_instances: {case.instances}}}\n"
            f"deadline: {case.deadline_h:g}h\nbudget: 1000\n"
        )
        began = time.perf_counter()
        own = spotrun.simulate(
            spec,
            traces=folder / case.traces,
            start_every=START_EVERY_S,
            changeover=CHANGEOVER_S,
            actual_duration=case.trial_h * 3600,
            spot_price=None if prices else task.spot_usd_h,
            on_demand_price=ON_DEMAND_USD_H,
            prices=prices,
        )
    assert own.runs == len(starts)
    results["spotrun"] = 100 * own.cost_vs_on_demand, own.missed_deadlines
    return results | {"Runs": (own.runs, 0), "Seconds": (time.perf_counter() - began, 0)}


def report(cases: list[Case], results: list[dict[str, tuple[float, int]]]) -> None:
    print(f"| Case | Runs | {' | '.join(SERIES)} | Seconds |")
    for case, each in zip(cases, results, strict=True):
        cells = [
            f"{each[name][0]:.1f}" + f" ({each[name][1]} late)" * bool(each[name][1])
            if name in each
            else ""
            for name in SERIES
        ]
        print(f"| {case} | {each['Runs'][0]} | {' | '.join(cells)} | {each['Seconds'][0]:.0f} |")
    if all("Optimum" in each for each in results):
        gains = [each["Uniform Progress"][0] - each["spotrun"][0] for each in results]
        gaps = [each["Uniform Progress"][0] - each["Optimum"][0] for each in results]
        mean = statistics.fmean(gain / gap for gain, gap in zip(gains, gaps, strict=True))
        print(f"Gap closed: {mean:.0%} on average, {sum(gains) / sum(gaps):.0%} of the total.")


def draw(cases: list[Case], results: list[dict[str, tuple[float, int]]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = {"Greedy": "#c9c9c9", "Uniform Progress": "#8a8a8a", "spotrun": "#1f6fb2"}
    for place, (name, colour) in enumerate(colours.items()):
        extra = [each[name][0] - each["Optimum"][0] for each in results]
        bars = axes.bar(
            [n + (place - 1) * 0.28 for n in range(len(cases))],
            extra,
            0.28,
            color=colour,
            label=name,
        )
        axes.bar_label(bars, fmt="%.1f", fontsize=7)
    axes.set_xticks(
        range(len(cases)), [str(case).replace(", ", "\n") for case in cases], fontsize=8
    )
    axes.set_ylabel("Points of on-demand's cost")
    axes.set_title("Simulated cost above the optimum with foresight; lower is better", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", metavar="TRACES", type=Path)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--chart", type=Path, help="where to draw the main cases")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in [arguments.only] if arguments.only else CASES:
            results = list(pool.map(partial(measure, arguments.traces), CASES[name]))
            report(CASES[name], results)
            if name == "main" and arguments.chart:
                draw(CASES[name], results, arguments.chart)


if __name__ == "__main__":
    main()
