"""Rules of thumb for sizing a machine, after Tim Dettmers's hardware guides of 2015."""

from collections.abc import Sequence
from itertools import pairwise

CPU_WATTS = 150
OTHER_WATTS = (100, 300)  # the other parts, and room for peaks
THREADS_A_GPU = 2
BYTES_A_VALUE = 12  # three floats: itself, its gradient, and its momentum or error


def power_supply_watts(gpus: int, gpu_watts: float, cpu_watts: float) -> tuple[float, float]:
    least, most = (gpus * gpu_watts + cpu_watts + other for other in OTHER_WATTS)
    return least, most


def training_memory_gb(layers: Sequence[int], batch: int) -> float:
    """Of a dense network with these units in its layers, input first. In GiB."""
    weights = sum(below * above for below, above in pairwise(layers))
    return BYTES_A_VALUE * (weights + batch * sum(layers)) / 2**30


def host_price_usd(gpus: int) -> float:
    """A guess at everything but the cards. More of them need a larger board, supply and RAM."""
    return 600 + 400 * gpus


def idle_watts(gpus: int) -> float:
    return 50 + 20 * gpus
