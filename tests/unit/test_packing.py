"""`trial.gpus: auto`, on a virtual clock and a GPU whose throughput saturates."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from spotrun.agent.packing import Packing, Running
from spotrun.ledger.records import Needs
from spotrun.ledger.telemetry import Telemetry

SMALL = Telemetry(60, 0.3, 4, 1, 16, None, 1, 15)


@dataclass
class Trial:
    name: str
    speed: float
    starting_s: int
    age_s: int = 0
    work: float = 0
    stepped_at: float = 0


def packed(
    busy,
    used=SMALL,
    steps=2000,
    shows_steps=True,
    stated=None,
    penalty=0.0,
    seed=0,
    start_s=20,
    start_gb=0,
):
    """Runs an hour. One trial keeps the GPU `busy` of the time, and trials differ in speed."""
    packing, chance = Packing(1, 16, 64, stated or Needs()), random.Random(seed)
    names, trials = itertools.count(), []
    for now in range(1, 3600):
        while len(trials) < packing.per_gpu:
            trials.append(Trial(str(next(names)), chance.uniform(0.5, 4), start_s))
        active = [each for each in trials if not each.starting_s]
        load = busy * len(active)
        for each in trials:
            if each.starting_s:
                each.starting_s -= 1
                continue
            before = int(each.work)
            slowdown = max(1, load) * (1 + penalty * (len(active) - 1))
            each.work += each.speed / slowdown * chance.uniform(0.9, 1.1)
            each.stepped_at = now if int(each.work) > before else each.stepped_at
        trials = [each for each in trials if each.work < steps]
        seen = []
        for each in trials:
            each.age_s += 1
            held_gb = start_gb if each.starting_s else used.gpu_memory_peak_gb
            prepared = 1000 * min(each.age_s, start_s)  # Its first bar counts examples.
            steps_shown = (prepared + int(each.work)) * shows_steps
            at = now if each.starting_s else each.stepped_at
            telemetry = replace(used, seconds=each.age_s, gpu_memory_peak_gb=held_gb)
            seen.append(Running(each.name, "0", steps_shown, at, min(1, load), telemetry))
        packing.observe(seen, now)
    return packing


@pytest.mark.parametrize("shows_steps", [True, False])
@pytest.mark.parametrize(("busy", "best"), [(1, 1), (0.97, 1), (0.5, 2), (0.33, 3), (0.25, 4)])
@pytest.mark.parametrize("seed", range(2))
def test_it_stops_where_the_throughput_saturates(busy, best, shows_steps, seed):
    packing = packed(busy, shows_steps=shows_steps, seed=seed)
    assert (packing.per_gpu, packing.limit) == (best, "throughput")
    assert packing.speedups[-1] == pytest.approx(min(best, 1 / busy), rel=0.12)


def test_it_goes_back_if_sharing_slows_the_trials_although_the_gpu_looks_busier():
    assert packed(0.3, penalty=1).per_gpu == 1


@pytest.mark.parametrize("start_s", [40, 300])
@pytest.mark.parametrize("start_gb", [0, 0.5])
def test_a_bar_for_preparing_the_data_is_not_taken_for_training(start_s, start_gb):
    start = {"start_s": start_s, "start_gb": start_gb, "steps": 10_000}
    assert packed(0.5, **start).speedups == pytest.approx([1, 2], rel=0.1)
    assert packed(0.5, replace(SMALL, gpu_memory_peak_gb=9), **start).speedups == [1]


def test_short_trials_are_packed_too():
    assert packed(0.5, steps=60).per_gpu == 2


@pytest.mark.parametrize(
    ("changes", "stated", "expected"),
    [
        ({"gpu_memory_peak_gb": 4}, Needs(), (3, "GPU memory")),
        ({"gpu_memory_peak_gb": 14}, Needs(), (1, "GPU memory")),
        ({}, Needs(gpu_memory_gb=7), (2, "GPU memory")),
        ({"memory_peak_gb": 20}, Needs(), (2, "main memory")),
        ({"cpus_used": 6}, Needs(), (3, "CPUs")),
        ({}, Needs(cpus=8), (2, "CPUs")),
        ({"gpu_memory_gb": None}, Needs(), (1, "unmeasured")),
        ({}, Needs(), (8, "most")),
    ],
)
def test_it_keeps_within_what_the_machine_has(changes, stated, expected):
    packing = packed(0.05, replace(SMALL, **changes), stated=stated)
    assert (packing.per_gpu, packing.limit) == expected


def test_a_failure_lowers_it_unless_the_trial_fails_alone_too():
    packing = packed(0.25)
    packing.note_failure("3", among=4)
    assert (packing.per_gpu, packing.limit) == (3, "failures")
    packing.note_failure("3", among=1)
    assert packing.per_gpu == 4
