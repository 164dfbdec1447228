import sys

import pytest
from chaos import run_seed
from chaos_sweeps import Setting
from local_chaos import run_local_seed

pytestmark = [pytest.mark.waits, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]


@pytest.mark.parametrize("seed", [1, pytest.param(6, marks=pytest.mark.slow)])
def test_nothing_is_lost_leaked_or_overspent(tmp_path, seed):
    assert run_seed(seed, tmp_path)["budget_used"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 5])
def test_nothing_is_lost_while_trials_are_paused_and_resumed(tmp_path, seed):
    outcome = run_seed(seed, tmp_path)
    assert outcome["ends"]["paused"] and outcome["budget_used"] <= 1


@pytest.mark.slow
def test_a_local_sweep_loses_nothing_to_any_fault(tmp_path):
    faults = ["kill_agent", "freeze_scheduler", "freeze_agent", "ctrl_c", "power_cut"]
    assert run_local_seed(1, tmp_path, faults)["ends"]["lost"]


@pytest.mark.slow
def test_the_check_fails_with_the_budget_not_enforced(tmp_path):
    with pytest.raises(AssertionError, match="over the budget"):
        run_seed(6, tmp_path, setting=Setting(is_tight=True, is_dark=True), without="stop_times")


@pytest.mark.slow
def test_the_check_fails_with_the_lease_not_enforced(tmp_path):
    with pytest.raises(AssertionError, match="a stale scheduler"):
        run_seed(1, tmp_path, setting=Setting(), faults=["freeze_scheduler"], without="lease")
