"""Peak memory and time of `results --history`, for a million values. Needs Linux.

Each sweep really runs, with --local, and its trials write their values to $SPOTRUN_METRICS or print
them. The command's output is read from a pipe, and its rows are counted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT_MB = 300
SPOTRUN = [sys.executable, "-m", "spotrun"]
# The trials, the metrics in each row, and whether they are printed.
SHAPES = {
    "1 trial, 1 metric": (1, 1, False),
    "100 trials, 10 metrics": (100, 10, False),
    "1 trial, 1 printed metric": (1, 1, True),
}
TRAIN = """
import json, os, random, sys

steps, metrics, is_printed = map(int, sys.argv[1:])
with open(os.environ["SPOTRUN_METRICS"], "w") as file:
    for step in range(steps):
        if is_printed:
            print(f"loss_0={random.random()}")
        else:
            row = {f"loss_{number}": random.random() for number in range(metrics)}
            print(json.dumps({"step": step} | row), file=file)
"""


def run_sweep(folder: Path, trials: int, steps: int, metrics: int, is_printed: bool) -> None:
    spec = {
        "command": f"python -S train.py {steps} {metrics} {is_printed:d}",
        "parameters": {"n": list(range(trials))},
        "metric": {"name": "loss_0"},
    }
    (folder / "train.py").write_text(TRAIN)
    (folder / "sweep.yaml").write_text(json.dumps(spec))
    argv = [*SPOTRUN, "submit", str(folder / "sweep.yaml"), "--local", "--yes"]
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def measure(*flags: str) -> tuple[float, float, int]:
    """Returns the peak resident megabytes, the processor seconds and the number of lines."""
    argv = [*SPOTRUN, "results", "--history", "--local", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        assert process.stdout
        lines = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=1_000_000)
    values, peaks = parser.parse_args().values, []
    print("| Sweep | Rows | CSV | JSON | Table |\n|---|---|---|---|---|")
    for title, (trials, metrics, is_printed) in SHAPES.items():
        steps = values // trials // metrics
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as code:
            os.environ["SPOTRUN_HOME"] = home
            run_sweep(Path(code), trials, steps, metrics, is_printed)
            figures = [measure("--csv"), measure("--json"), measure()]
        assert [lines - trials * steps for _, _, lines in figures] == [1, 2, 1]
        peaks += [peak for peak, _, _ in figures]
        cells = " | ".join(f"{peak:.0f} MB, {seconds:.0f} s" for peak, seconds, _ in figures)
        print(f"| {title} | {trials * steps:,} | {cells} |", flush=True)
    sys.exit(max(peaks) > LIMIT_MB)


if __name__ == "__main__":
    main()
