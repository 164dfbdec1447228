"""What a sweep's summary makes of its telemetry, and of what it waits for."""

from dataclasses import replace

import pytest
from helpers import make_launch
from ledgers import sweep_of

from spotrun.ledger.records import (
    AgentPhase,
    Claim,
    End,
    Ended,
    Packed,
    Refused,
    TrialDefinition,
)
from spotrun.ledger.telemetry import Telemetry
from spotrun.sweeps.compare import compare_sweep

# As on a g4dn.xlarge, whose T4 is rated at 70 W.
USED = Telemetry(900, 1.0, 4, 2, 16, 0.18, 2, 15, 35, 1)
FOUR = [TrialDefinition(str(n), {"n": n}) for n in range(4)]


def hour_long(*more, used=USED, **changes):
    """Four trials in turn, on an instance that costs $1."""
    used = used and replace(used, **changes)
    ends = [
        End(str(n), 1, "a", 900 * n, 900 * n + 900, "succeeded", 0, {"loss": n}, telemetry=used)
        for n in range(4)
    ]
    launch = make_launch(slots=1, price_usd_h=1)
    return sweep_of(launch, *ends, Ended("a", 3600, "", True), *more, trials=FOUR)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "18% busy, and a trial used at most 2 GB of its 15. `trial.gpus: 0.25` would cost"),
        ({}, "about $0.3077 in place of $1.00"),
        ({"gpu_memory_peak_gb": 6}, "`trial.gpus: 0.5` would cost about $0.5714"),
        ({"memory_peak_gb": 6}, "`trial.gpus: 0.5`"),
        ({"cpus_used": 2}, "`trial.gpus: 0.5`"),
        ({"gpu_utilization": 0.5}, "`trial.gpus: 0.5`"),
        ({"gpu_memory_peak_gb": 9}, "$0.8200 paid for an idle GPU. Try a larger batch"),
        ({"gpu_memory_peak_gb": None}, "18% busy, so about $0.8200 paid for an idle GPU"),
        ({"cpus_used": 3.8}, "3.8 of its 4 CPUs, so the trials wait for their CPUs"),
        ({"gpu_utilization": 0, "gpu_memory_peak_gb": 0}, "did not use the GPU, and about $1.00"),
    ],
)
def test_an_idle_gpu_gets_the_advice_that_fits(changes, expected):
    (advice,) = hour_long(**changes).advice
    assert expected in advice


def test_trials_that_each_have_a_gpu_to_themselves_gain_nothing_by_packing():
    ends = [End(t.id, 1, "a", 0, 900, "succeeded", telemetry=USED) for t in FOUR]
    (advice,) = sweep_of(make_launch(), *ends, Ended("a", 900, "", True), trials=FOUR).advice
    assert "trial.gpus" not in advice


def test_a_trial_that_failed_as_it_started_gets_none():
    unused = replace(USED, gpu_utilization=0, gpu_memory_peak_gb=0)
    assert sweep_of(End("x", 1, "a", 0, 20, "failed", telemetry=unused)).advice == []


def test_a_busy_or_unmeasured_gpu_gets_none():
    assert hour_long(gpu_utilization=0.8).advice == []
    assert hour_long(gpu_utilization=None).advice == []
    unmeasured = hour_long(used=None)
    assert (unmeasured.advice, unmeasured.trials[0].gpu_utilization) == ([], None)


def test_a_trials_attempts_count_by_their_time_and_peaks_do_not_average():
    first = End("x", 1, "a", 0, 300, "lost", telemetry=replace(USED, seconds=300))
    used = replace(USED, gpu_utilization=0.98, gpu_memory_peak_gb=1, gpu_watts=None)
    trial = sweep_of(first, End("x", 2, "a", 0, 900, "succeeded", telemetry=used)).trials[0]
    assert (trial.gpu_utilization, trial.gpu_memory_peak_gb, trial.gpu_watts) == (0.78, 2, 35)


def test_measured_power_feeds_the_comparison_unless_it_is_given():
    def assumed(sweep, **options):
        return " ".join(compare_sweep(sweep, {}, gpu="RTX 4090", **options).assumptions)

    assert "It draws 450 W a GPU" in assumed(hour_long(gpu_watts=None))
    assert "It draws 225 W a GPU" in assumed(hour_long())
    assert "The T4 drew 35 W in this sweep, 50% of its rating" in assumed(hour_long())
    assert "It draws 300 W a GPU" in assumed(hour_long(), gpu_watts=300)


def test_the_summary_says_what_packing_saved():
    used = replace(USED, trials_per_gpu=4, seconds=3600)
    ends = [End(str(n), 1, "a", 0, 3600, "succeeded", telemetry=used) for n in range(4)]
    choices = [Packed("a", 9, 1, 4, [1, 2, 2.6, 3], "throughput"), Packed("a", 1, 1, 1, [1], None)]
    launch = make_launch(slots=1, price_usd_h=1)
    sweep = sweep_of(launch, *ends, *choices, Ended("a", 3600, "", True), trials=FOUR)
    assert (sweep.trials_per_gpu, sweep.packing_saved_usd) == (4, pytest.approx(2))
    assert sweep.packing.startswith("4 trials a GPU gave 3.0 times the throughput, and saved about")
    assert [trial.cost_usd for trial in sweep.trials] == pytest.approx([0.25] * 4)


def test_room_for_a_second_trial_that_never_came_is_no_overhead():
    sweep = hour_long(Packed("a", 30, 1, 2, [1], None))
    assert [trial.useful_usd for trial in sweep.trials] == pytest.approx([0.25] * 4)


WORKING = [make_launch(), AgentPhase("a", 1, "working")]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([make_launch()], "1 machine to boot"),
        ([make_launch(), AgentPhase("a", 1, "setup")], "1 machine to finish `setup`"),
        ([*WORKING, Claim("x", 1, "a", 2)], "a free slot, with 2 trials in the queue"),
        ([*WORKING, *(Claim(each, 1, "a", 2) for each in "xyz")], "the last 3 trials to end"),
        (
            [*WORKING, make_launch("b", at=5), Refused("b", "InsufficientInstanceCapacity")],
            "EC2, which refused a g4dn.xlarge 45s ago with InsufficientInstanceCapacity",
        ),
        ([make_launch(), Ended("a", 9, "", True)], None),
    ],
)
def test_a_running_sweep_says_what_it_waits_for(events, expected):
    assert sweep_of(*events, now=50).waiting_for == expected
