"""How fast each rentable GPU trains, going by its specifications."""

import math
from collections.abc import Iterable

# Memory bandwidth in GB/s and dense FP16 TFLOPS, from Wikipedia, Epoch AI and
# stas00/ml-engineering. The A100 is the 40GB one, and the T4G is taken to be a T4.
_SPECIFICATIONS = {
    "T4": (320, 64.8),
    "T4G": (320, 64.8),
    "A10G": (600, 70),
    "L4": (300, 121),
    "L40S": (864, 362),
    "A100": (1555, 312),
    "H100": (3350, 989.4),
    "H200": (4800, 989.5),
    "B200": (8000, 2250),
}


def likely_speeds(models: Iterable[str]) -> dict[str, float]:
    """Relative to the slowest. Only half of the gain counts, as few models get all of it."""
    scores = {each: math.sqrt(math.prod(_SPECIFICATIONS[each])) for each in models}
    return {model: (1 + score / min(scores.values())) / 2 for model, score in scores.items()}
