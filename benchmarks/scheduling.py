"""spotrun's policy against the published ones, on recorded spot availability.

TRACES is a folder with the folders and the price file that the cases below name.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from baselines import Task, heuristic, optimum

import spotrun
from spotrun.replay.traces import Traces, read_traces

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
    shows_progress: bool = True
    changeover_s: float = CHANGEOVER_S
    zones: str = ""  # Only the zones whose names start with this are used.
    is_reversed: bool = False  # The traces are played backwards.

    def __str__(self) -> str:
        notes = [f"{self.trials} trials"] * (self.trials > 1) + [
            "real prices"
        ] * self.has_real_prices
        notes += [f"estimate {1 - self.estimate:.0%} short"] * (self.estimate != 1)
        notes += ["no progress"] * (not self.shows_progress)
        notes += [f"{self.trial_h:g} h trial"] * (self.trials == 1 and self.trial_h != 48)
        if self.changeover_s != CHANGEOVER_S:
            notes.append(f"changeover {self.changeover_s / 60:g} min")
        notes += [self.zones] * bool(self.zones) + ["reversed"] * self.is_reversed
        return ", ".join([self.traces, f"{self.deadline_h:g} h", *notes])


SETS = ["v100-9-zones", "v100-4-nodes", "k80-single", "k80-eight", "v100-eight"]
MAIN = [Case(traces, hours) for traces in SETS for hours in (52, 60)]
SWEEP = partial(Case, "v100-4-nodes", 20, trials=64, trial_h=1, instances=4)
CASES = {
    "main": MAIN,
    "harder": [
        SWEEP(),
        SWEEP(estimate=0.8),
        SWEEP(estimate=0.8, shows_progress=False),
        *(Case("v100-9-zones", hours, has_real_prices=True) for hours in (52, 60)),
        *(replace(case, estimate=0.8) for case in MAIN),
        *(replace(case, estimate=0.8, shows_progress=False) for case in MAIN),
    ],
    # Cases on which no rule or constant was chosen.
    "other": [
        *(Case(t, hours, trial_h=work) for t in SETS for work, hours in [(12, 15), (96, 108)]),
        *(Case(traces, 55, is_reversed=True) for traces in SETS),
        *(Case(traces, 66, changeover_s=2400) for traces in SETS),
        *(Case("v100-9-zones", 56, zones=zones) for zones in ["us-east-1", "us-east-2b"]),
        Case("v100-9-zones", 54, zones="us-east-1c", changeover_s=390),
        *(Case(traces, 56, zones="us-west-2b") for traces in ["k80-eight", "v100-eight"]),
    ],
}


def chosen_traces(folder: Path, case: Case, prices: Path | None) -> Traces:
    traces = read_traces(folder / case.traces, prices)
    capacity = {
        zone: counts[::-1] if case.is_reversed else counts
        for zone, counts in traces.capacity.items()
        if zone.startswith(case.zones)
    }
    return replace(traces, capacity=capacity)


def write_traces(traces: Traces, folder: Path) -> None:
    for zone, counts in traces.capacity.items():
        trace = {"metadata": {"gap_seconds": traces.tick_s}, "data": counts}
        (folder / f"{zone}_trace.json").write_text(json.dumps(trace))


def measure(folder: Path, case: Case) -> dict[str, tuple[float, int]]:
    """By policy: the cost in percent of on-demand's, and the number of late runs."""
    prices = folder / f"{case.traces}-prices.csv" if case.has_real_prices else None
    traces = chosen_traces(folder, case, prices)
    work = case.trials / case.instances * case.trial_h * 3600 / traces.tick_s
    task = Task(
        traces,
        case.instances,
        round(work),
        round(work * case.estimate),
        int(case.deadline_h * 3600 / traces.tick_s),
        round(case.changeover_s / traces.tick_s),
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
        write_traces(traces, Path(scratch))
        began = time.perf_counter()
        own = spotrun.simulate(
            spec,
            traces=scratch,
            start_every=START_EVERY_S,
            changeover=case.changeover_s,
            actual_duration=case.trial_h * 3600,
            spot_price=None if prices else task.spot_usd_h,
            on_demand_price=ON_DEMAND_USD_H,
            prices=prices,
            progress=case.shows_progress,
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

    figure = Figure(figsize=(10, 3.8), layout="constrained")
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
