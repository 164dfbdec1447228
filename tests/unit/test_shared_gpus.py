from spotrun.agent.shared_gpus import SharedGpus
from spotrun.agent.slots import Slot


def slots(*gpus):
    return [Slot([str(number) for number in each], port=0) for each in gpus]


def test_a_gpu_in_use_goes_to_the_waiting_sweep_when_its_trial_ends(tmp_path):
    first, second, both = SharedGpus(tmp_path), SharedGpus(tmp_path), slots([0], [1])
    assert first.usable(both) == both
    first.release_all_but({"0"}, wants_more=False)
    assert (second.usable(both), second.is_waiting) == (both[1:], True)
    second.release_all_but({"1"}, wants_more=True)

    assert first.usable(both[:1]) == []  # Its trial has ended, and it may not start another.
    first.release_all_but(set(), wants_more=True)
    assert second.usable(both[:1]) == both[:1]


def test_packed_trials_drain_from_a_gpu_that_another_sweep_waits_for(tmp_path):
    packed, whole, halves = SharedGpus(tmp_path), SharedGpus(tmp_path), slots([0], [0])
    assert packed.usable(halves) == halves
    packed.release_all_but({"0"}, wants_more=False)
    assert whole.usable(slots([0])) == []
    whole.release_all_but(set(), wants_more=True)
    assert packed.usable(halves[:1]) == []
    packed.release_all_but({"0"}, wants_more=True)
    assert whole.usable(slots([0])) == []
    packed.release_all_but(set(), wants_more=True)
    assert whole.usable(slots([0])) == slots([0])


def test_a_trial_that_takes_two_gpus_is_not_starved_by_small_ones(tmp_path):
    small, wide, singles = SharedGpus(tmp_path), SharedGpus(tmp_path), slots([0], [1])
    small.usable(singles)
    small.release_all_but({"0", "1"}, wants_more=False)
    for ended, still_busy in [(singles[:1], {"1"}), (singles, set())]:
        assert wide.usable(slots([0, 1])) == []
        wide.release_all_but(set(), wants_more=True)
        assert small.usable(ended) == []
        small.release_all_but(still_busy, wants_more=True)
    assert wide.usable(slots([0, 1])) == slots([0, 1])


def test_a_sweep_with_nothing_left_to_run_leaves_the_queue(tmp_path):
    first, second, one = SharedGpus(tmp_path), SharedGpus(tmp_path), slots([0])
    first.usable(one)
    first.release_all_but({"0"}, wants_more=False)
    second.usable(one)
    second.release_all_but(set(), wants_more=False)
    assert (second.is_waiting, first.usable(one)) == (False, one)
