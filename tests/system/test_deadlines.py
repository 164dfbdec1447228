"""Failover and deadlines in the sandbox, and what a sweep learns from its ledger."""

import pytest
from accounts import RUN
from helpers import all_terminated, ends, log_of, make_launch, project

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.ledger.history import History
from spotrun.ledger.records import Claim, End, Job, TrialDefinition
from spotrun.planning.stored import open_ledger
from spotrun.policy.progress import progress_of
from spotrun.sandbox import control

NO_SPOT = RUN | {
    "code": "InsufficientInstanceCapacity",
    "having": "InstanceMarketOptions.MarketType",
}
# The first attempt saves and then waits to be stopped. The next one finishes.
TRAIN = """
    import os, pathlib, time

    state = pathlib.Path(os.environ["SPOTRUN_CHECKPOINT"], "state")
    print("resumed" if state.exists() else "started")
    if not state.exists():
        state.write_text("saved")
        time.sleep(999)
"""


def test_a_sweep_survives_its_region_running_out_of_capacity(tmp_path, inject):
    def exhaust_region(sweep):
        if not exhausted and sweep.trials[0].state == "running":
            exhausted.append(sweep.instances[0].zone[:-1])
            inject(NO_SPOT | {"region": exhausted[0]})
            control.reclaim(sweep.instances[0].id, 0)

    exhausted, messages = [], []
    text = """
        command: test $SPOTRUN_ATTEMPT = 2 || sleep 999
        fleet: {regions: [us-east-1, us-west-2], instance_types: g4dn.xlarge}
    """
    sweep = spotrun.submit(
        project(tmp_path, text), on_update=exhaust_region, on_message=messages.append
    )
    assert ends(sweep) == [["lost", "succeeded"]]
    assert [each.zone.startswith(exhausted[0]) for each in sweep.instances] == [True, False]


def test_a_deadline_is_met_on_on_demand_when_there_is_no_spot(tmp_path, inject):
    inject(NO_SPOT)
    # So near that it can wait for spot for only a few seconds.
    text = "command: echo\nparameters: {n: [1, 2, 3]}\ntrial: {duration: 5s}\ndeadline: 705s"
    messages, fleet = [], "fleet={max_instances: 1, instance_types: g4dn.xlarge}"
    sweep = spotrun.submit(project(tmp_path, text), overrides=[fleet], on_message=messages.append)
    assert (sweep.succeeded, [each.market for each in sweep.instances]) == (True, ["on-demand"])
    assert sweep.instances[0].ended_at < sweep.deadline
    assert sweep.deadline.timestamp() - sweep.created_at.timestamp() == pytest.approx(705, abs=1)
    assert "to keep the deadline" in messages[-1]
    assert sweep.cost_usd == pytest.approx(sweep.on_demand_cost_usd)
    assert spotrun.resume().deadline == sweep.deadline


def test_a_trial_goes_back_to_spot_with_its_checkpoint(tmp_path, sandbox):
    text = """
        command: python -S train.py
        trial: {duration: 2h, checkpoint_every: 1s}
        fleet: {max_instances: 1, instance_types: g4dn.xlarge}
        deadline: 3h
    """
    plans = []
    sweep = spotrun.submit(
        project(tmp_path, text, train=TRAIN), confirm=lambda p: not plans.append(p)
    )
    assert "It starts on on-demand" in plans[0].reasons[-1]
    assert [each.market for each in sweep.instances] == ["on-demand", "spot"]
    assert ends(sweep) == [["interrupted", "succeeded"]]
    assert log_of(sweep, "1").strip().endswith("resumed")
    assert all_terminated(sweep.id)


def test_a_sweep_keeps_within_its_allowance_of_s3_requests(tmp_path, sandbox):
    text = f"command: echo; sleep 1\nparameters: {{n: {list(range(16))}}}\ntrial: {{gpus: 0.25}}"
    before = control.costly_requests()
    fleet = "fleet={max_instances: 2, instance_types: g4dn.xlarge}"
    sweep = spotrun.submit(project(tmp_path, text), overrides=[fleet])
    minutes = (
        sum((each.ended_at - each.launched_at).total_seconds() for each in sweep.instances) / 60
    )
    made = control.costly_requests() - before
    assert 3 * 16 < made <= 8 * 16 + 6 * minutes
    # The bill misses only the creation of the bucket and the scheduler's last two requests.
    usage = open_ledger(Cloud(), sweep.id)
    usage.read_journals()
    assert made - 10 <= sum(each.writes for each in usage.history.usage.values()) <= made


def test_only_saved_work_counts_towards_a_trials_length():
    history = History([TrialDefinition(name, {}) for name in "abcd"], retries=0)
    history.apply(
        [
            make_launch("r", gpu="T4"),
            End("a", 1, "r", 200, 500, "lost", saved_at=400),
            End("a", 2, "r", 600, 900, "succeeded"),
            End("b", 1, "r", 200, 500, "interrupted", saved_at=450),
            End("c", 1, "r", 200, 500, "lost"),
            Claim("c", 2, "r", 700),
        ]
    )
    history.saved_at["r"] = {"c": 960}
    progress = progress_of(history, Job("train"), now=1000)
    assert (progress.measured_s, progress.waiting_s) == ({"T4": 500}, [250])
    assert (progress.running_s, progress.unsaved_s) == ({"r": [300]}, {"r": 40})
    assert (progress.start_up_s, progress.save_every_s) == (200, 90)
