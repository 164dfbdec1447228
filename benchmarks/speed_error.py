"""How well specifications predict one GPU's training speed over another's.

Takes a CSV with the columns suite, gpu, precision, model and throughput_per_s. Every two GPUs that
ran a model in the same suite and precision give one measured ratio.
"""

import argparse
import csv
import statistics
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from spotrun.cost.gpu_names import find_gpu
from spotrun.cost.gpus import SPEED_MARGIN, speed_ratio


def misses(file: Path) -> dict[tuple[str, str], list[list[float]]]:
    """Measured over predicted ratios: by suite and precision, then for each pair, by model."""
    throughput = defaultdict(lambda: defaultdict(dict))
    with file.open(newline="", encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            by_model = throughput[row["suite"], row["precision"]][find_gpu(row["gpu"])]
            by_model[row["model"]] = float(row["throughput_per_s"])
    return {
        group: [
            [of[a][m] / of[b][m] / speed_ratio(a, b) for m in of[a].keys() & of[b].keys()]
            for a, b in combinations(of, 2)
        ]
        for group, of in sorted(throughput.items())
    }


def errors(ratios: list[float]) -> str:
    """The same whichever GPU of a pair comes first."""
    sizes = [max(ratio, 1 / ratio) - 1 for ratio in ratios]
    return f"{statistics.median(sizes):.0%} / {max(sizes):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("throughput", type=Path)
    if not (file := parser.parse_args().throughput).is_file():
        parser.error(f"{file} is not a file")
    print("| Suite | Precision | Pairs | Mean of the models | One model | Inside the range |")
    print("|---|---|---|---|---|---|")
    for (suite, precision), pairs in misses(file).items():
        means = [statistics.geometric_mean(pair) for pair in pairs if pair]
        singles = [ratio for pair in pairs for ratio in pair]
        inside = statistics.fmean(1 / SPEED_MARGIN <= ratio <= SPEED_MARGIN for ratio in singles)
        cells = [suite, precision.upper(), len(means), errors(means), errors(singles)]
        print("|", " | ".join(map(str, cells)), f"| {inside:.0%} |")


if __name__ == "__main__":
    main()
