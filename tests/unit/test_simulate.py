"""The real policy in made-up markets, on a virtual clock."""

import json
import random

import pytest
from helpers import project, write
from hypothesis import given, settings
from hypothesis import strategies as st

import spotrun
from spotrun.replay.run import Run

SPEC = """
    command: train
    trial: {duration: 10h}
    fleet: {max_instances: 1}
    deadline: 14h
    budget: 1000
"""
TICKS_AN_HOUR = 6


def hours(*periods):
    """Capacity from pairs of how many instances and for how long."""
    return [count for count, length in periods for _ in range(round(length * TICKS_AN_HOUR))]


def market(folder, **zones):
    files = {
        f"traces/{zone.replace('_', '-')}_v100_1.json": {
            "metadata": {"gap_seconds": 600},
            "data": data,
        }
        for zone, data in zones.items()
    }
    return write(folder, {name: json.dumps(each) for name, each in files.items()}) / "traces"


def simulate(folder, capacity, *overrides, **options):
    zones = capacity if isinstance(capacity, dict) else {"us_east_1a": capacity}
    usual = {"start_every": "999h", "changeover": "10m", "spot_price": 1, "on_demand_price": 3}
    spec = project(folder, SPEC)
    return spotrun.simulate(
        spec, traces=market(folder, **zones), overrides=overrides, **usual | options
    )


def trials(count):
    return f"parameters.n={list(range(count))}"


def test_with_no_spot_capacity_the_deadline_is_met_at_the_on_demand_cost(tmp_path):
    never = simulate(tmp_path, hours((0, 30)), "deadline=20h")
    assert (never.missed_deadlines, never.cost_vs_on_demand) == (0, pytest.approx(1))
    assert 15 * 3600 < never.seconds <= 17.5 * 3600  # it waited, but kept time for an overrun


def test_a_short_spot_shortage_is_waited_out_and_a_long_one_uses_on_demand(tmp_path):
    short = simulate(tmp_path, hours((1, 3), (0, 1), (1, 20)))
    assert (short.on_demand_share, short.reclaims) == (0, 1)
    assert short.cost_usd == pytest.approx(10 + 20 / 60)
    long = simulate(tmp_path, hours((1, 1), (0, 7), (1, 20)))
    assert long.missed_deadlines == 0
    assert 3 <= long.cost_usd * long.on_demand_share / 3 < 6  # hours on it, of the 3 that it must


@pytest.mark.parametrize("start_up_min", [10, 20])  # At 10 it is gone just as it would be ready.
def test_spot_that_dies_while_starting_costs_no_progress(tmp_path, start_up_min):
    flickering = hours(*[(0, 1), (1, 1 / 6)] * 20)
    result = simulate(tmp_path, flickering, "deadline=11h30m", changeover=60 * start_up_min)
    assert result.missed_deadlines == 0
    assert result.cost_usd * result.on_demand_share == pytest.approx(3 * (10 + start_up_min / 60))
    assert result.reclaims > 3


def test_flickering_spot_does_not_use_up_the_slack_that_steady_spot_needs(tmp_path):
    capacity = hours(*[(0, 1 / 6), (1, 1 / 3)] * 8, (1, 20))
    result = simulate(tmp_path, capacity, "deadline=11h15m")
    assert result.missed_deadlines == 0
    assert result.cost_usd * result.on_demand_share / 3 < 7  # hours on on-demand


def test_the_policy_does_not_return_to_a_zone_that_reclaims_often(tmp_path):
    zones = {
        "us_east_1a": hours(*[(1, 1), (0, 1 / 6)] * 30),
        "us_east_2a": hours((1, 6), (0, 1 / 6), (1, 24)),
        "us_west_2a": hours((1, 30)),
    }
    assert simulate(tmp_path, zones).reclaims == 2  # and at hour 6 the first zone is up


def test_the_budget_takes_priority_over_the_deadline(tmp_path):
    result = simulate(tmp_path, hours((0, 9), (1, 30)), "budget=18")
    assert (result.unfinished, result.missed_deadlines) == (0, 1)
    assert result.on_demand_share > 0
    assert result.cost_usd <= 18


def test_a_fleet_uses_on_demand_only_for_what_spot_cannot_do(tmp_path):
    sweep = [trials(32), "trial.duration=1h", "fleet.max_instances=4"]
    assert simulate(tmp_path, hours((3, 30)), *sweep).on_demand_share == 0
    scarce = simulate(tmp_path, hours((1, 30)), *sweep)
    on_spot = scarce.cost_usd * (1 - scarce.on_demand_share)
    assert (scarce.missed_deadlines, on_spot >= 12) == (0, True)


def test_a_measured_duration_replaces_a_wrong_estimate_in_time_for_the_deadline(tmp_path):
    sweep = [trials(10), "trial.duration=30m"]
    result = simulate(tmp_path, hours((1, 1.5), (0, 30)), *sweep, actual_duration="1h")
    assert (result.missed_deadlines, result.on_demand_share > 0) == (0, True)


@pytest.mark.parametrize(
    "spot_h", [0, 2]
)  # With none, the trial must start before it shows a pace.
def test_a_long_trials_progress_makes_up_for_a_short_duration(tmp_path, spot_h):
    arguments = tmp_path, hours((1, spot_h), (0, 30)), "trial.duration=8h", "deadline=11h"
    assert simulate(*arguments, actual_duration="10h").missed_deadlines == 0
    blind = simulate(*arguments, actual_duration="10h", progress=False)
    assert blind.missed_deadlines == bool(spot_h)


def test_a_long_trial_with_no_checkpoints_runs_on_demand(tmp_path):
    result = simulate(tmp_path, hours((1, 9), (0, 30)), lost_work="all")
    assert (result.missed_deadlines, result.on_demand_share) == (0, 1)


def test_a_fixed_market_is_obeyed_and_auto_with_no_deadline_never_waits(tmp_path):
    late = hours((0, 6), (1, 30))
    spot = simulate(tmp_path, late, "fleet.market=spot")
    assert (spot.on_demand_share, spot.missed_deadlines) == (0, 1)
    assert simulate(tmp_path, late, "fleet.market=on-demand").on_demand_share == 1
    auto = simulate(tmp_path, late, "fleet.market=auto", "deadline=null")
    assert (auto.seconds < 10.5 * 3600, 0 < auto.on_demand_share < 1) == (True, True)


def test_recorded_prices_are_billed_and_decide_the_zone(tmp_path):
    rows = ["00:00,us-east-1a,1", "00:00,us-east-1b,0.5", "05:00,us-east-1b,0.6"]
    table = "timestamp,zone,spot_usd_h\n" + "".join(f"2023-01-01 {row}\n" for row in rows)
    prices, zones = write(tmp_path, {"p.csv": table}) / "p.csv", ["us_east_1a", "us_east_1b"]
    result = simulate(
        tmp_path, dict.fromkeys(zones, hours((1, 30))), spot_price=None, prices=prices
    )
    assert result.cost_usd == pytest.approx(5 * 0.5 + (5 + 10 / 60) * 0.6)


def random_market(seed, most):
    generator = random.Random(seed)

    def zone():
        periods = [
            (generator.choice([0, 0, 1, most]), generator.expovariate(0.7)) for _ in range(60)
        ]
        return (hours(*periods) + hours((0, 50)))[: 50 * TICKS_AN_HOUR]

    return {"us_east_1a": zone(), "us_west_2a": zone()}


@settings(max_examples=40)
@given(
    st.integers(),
    st.integers(1, 4),
    st.integers(1, 12),
    st.sampled_from([1, 0.5]),
    st.floats(0, 5),
    st.sampled_from([0, "20m", "all"]),
)
def test_a_deadline_that_on_demand_can_meet_is_met(
    tmp_path_factory, seed, instances, count, gpus, spare_h, lost_work
):
    rounds = -(-count // (instances * int(1 / gpus)))
    sweep = [trials(count), "trial.duration=90m", f"trial.gpus={gpus}"]
    sweep += [f"fleet.max_instances={instances}", f"deadline={rounds * 1.5 + 0.17 + spare_h:.3f}h"]
    folder, capacity = tmp_path_factory.mktemp("run"), random_market(seed, instances)
    result = simulate(folder, capacity, *sweep, start_every="9h", lost_work=lost_work)
    assert (result.missed_deadlines, result.unfinished) == (0, 0)


@settings(max_examples=25)
@given(st.integers(), st.floats(3, 60))
def test_the_cost_stays_within_the_budget_in_any_market(tmp_path_factory, seed, budget):
    sweep = [trials(9), "trial.duration=3h", "fleet.max_instances=3", f"budget={budget:.2f}"]
    result = simulate(tmp_path_factory.mktemp("run"), random_market(seed, 3), *sweep)
    assert 0 < result.cost_usd <= round(budget, 2)


def test_the_ticks_that_are_skipped_change_nothing(tmp_path, monkeypatch):
    arguments = (
        tmp_path,
        random_market(1, 3),
        trials(9),
        "trial.duration=3h",
        "fleet.max_instances=3",
    )
    quick = simulate(*arguments, start_every="6h")
    monkeypatch.setattr(Run, "_is_settled", lambda _: False)
    assert simulate(*arguments, start_every="6h") == quick


@pytest.mark.parametrize(
    ("capacity", "options", "complaint"),
    [
        ([1] * 9, {}, "The traces last 1h30m"),
        (["up"], {}, "is not a trace"),
        ({}, {}, "holds no traces"),
        ([1] * 99, {"changeover": "12"}, "--changeover: `12` is not a duration"),
        ([1] * 99, {"start_every": "0s"}, "--start-every is too short"),
        ([1] * 99, {"spot_price": float("nan")}, "--spot-price must be above 0"),
        ([1] * 99, {"spot_price": None, "prices": __file__}, "is not a table of prices"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_bad_traces_prices_or_options_are_input_errors(tmp_path, capacity, options, complaint):
    with pytest.raises(spotrun.InputError, match=complaint):
        simulate(tmp_path, capacity, **options)


def test_a_sweep_that_rents_nothing_cannot_be_simulated(tmp_path):
    text = "command: echo\ntrial: {duration: 1h}\nfleet: {max_instances: 0, hosts: box}"
    with pytest.raises(spotrun.InputError, match="only renting is simulated"):
        spotrun.simulate(project(tmp_path, text), traces=tmp_path)
