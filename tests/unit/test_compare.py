"""Renting against owning, with figures worked out by hand."""

import math
import re
import socket
from dataclasses import MISSING, fields
from datetime import datetime, timedelta, timezone

import ledgers
import pytest
from helpers import make_launch, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import spotrun
from spotrun import Attempt, Instance, Sweep, Trial
from spotrun.cost.ownership import Machine, Owning
from spotrun.ledger.records import End
from spotrun.sweeps.compare import compare_sweep

# $100 a month of wear, and $0.10 for a busy hour.
PLAIN = {
    "price": 3600,
    "resale": 0,
    "gpu_watts": 300,
    "idle_watts": 0,
    "efficiency": 1,
    "electricity": 0.2,
    "speed": 1,
}


def made(kind, **values):
    """With None in the fields that a comparison does not read."""
    return kind(**{f.name: None for f in fields(kind) if f.default is MISSING} | values)


def at(hours):
    return datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=hours)


def sweep_of(runs, cost_usd=1.0, market="spot", state="finished"):
    """Each run is a trial: its instance's type, and the hours at which it starts and ends."""
    trials = [
        made(
            Trial,
            id=str(number),
            run_seconds=3600 * (end - start),
            attempts=[
                made(Attempt, instance=kind, started_at=at(start), ended_at=at(end), lost_seconds=0)
            ],
        )
        for number, (kind, start, end) in enumerate(runs)
    ]
    instances = [
        made(
            Instance,
            id=kind,
            instance_type=kind,
            zone="us-east-1a",
            market=market,
            price_usd_h=0.526,
            launched_at=at(0),
            ended_at=at(max(end for where, _, end in runs if where == kind)),
        )
        for kind in {kind for kind, _, _ in runs}
    ]
    costs = {"cost_usd": cost_usd, "on_demand_cost_usd": 3 * cost_usd}
    return made(
        Sweep,
        hosts=[],
        id="s",
        state=state,
        simulated=False,
        trials=trials,
        instances=instances,
        **costs,
    )


def test_an_owned_machine_does_not_redo_what_a_reclaim_lost():
    lost = End("x", 1, "a", 0, 3600, "lost", saved_at=1800)
    sweep = ledgers.sweep_of(make_launch(), lost, End("x", 2, "a", 3600, 7200, "succeeded"))
    assert compare_sweep(sweep, {}).gpu_hours == approx(1.5)


def test_dettmers_160_experiments_cost_0_0094_each():
    runs = [("g4dn.12xlarge", n // 4 / 20, (n // 4 + 1) / 20) for n in range(160)]
    found = compare_sweep(sweep_of(runs, 1.50), {}, machine="digits-devbox", speed=1)
    assert round(found.spot.cost_per_trial_usd.likely, 4) == 0.0094
    assert (found.spot.seconds.likely, found.gpu_hours) == approx((7200, 8))
    assert (found.machine, found.price_usd) == ("DIGITS DevBox (4 x GTX Titan X)", 15_000)
    assert found.owned.seconds.likely == approx(7200)
    assert found.verdict.startswith("Rent: when busy 25% of the time, the $15,000 machine never")


@pytest.mark.parametrize(("watts", "kwh", "usd"), [(1000, 336, 67), (1500, 504, 101)])
def test_two_weeks_of_electricity_match_dettmers_figures(watts, kwh, usd):
    options = PLAIN | {"gpu_watts": watts - 200, "gpu_hours": 14 * 24}
    ideal, lossy = spotrun.compare(**options), spotrun.compare(**options | {"efficiency": "80%"})
    assert (ideal.energy_kwh.likely, round(ideal.electricity_usd.likely)) == (approx(kwh), usd)
    assert lossy.electricity_usd.likely == approx(1.25 * ideal.electricity_usd.likely)


def test_break_even_and_payback_match_a_worked_example():
    sweep = sweep_of([("g4dn.xlarge", 0, 10)], cost_usd=6)
    options = PLAIN | {"speed": 2, "resale": "50%", "idle_watts": 100}
    found = compare_sweep(sweep, {}, gpu_hours=500, **options)
    # Wear is $50 and idling $14.60 a month. A rented hour is half an hour of 400 W more: $0.04.
    assert (found.owned.fixed_usd_month, found.owned.usd_per_gpu_hour.low) == approx((64.6, 0.04))
    assert found.spot.break_even_gpu_hours.likely == approx(64.6 / (0.60 - 0.04))
    assert found.on_demand.break_even_gpu_hours.likely == approx(64.6 / (1.80 - 0.04))
    assert found.spot.payback_months.likely == approx(1800 / (300 - 14.6 - 20))
    assert found.owned.cost_per_trial_usd.likely == approx((64.6 + 20) / 500 * 10)
    assert found.owned.seconds.likely == approx(5 * 3600)
    assert re.fullmatch(r"Buy: at 500 GPU-hours a month, .* in 6\.8 months\.", found.verdict)


@settings(max_examples=50)
@given(price=st.floats(100, 1e4), rent=st.floats(0.01, 5), hours=st.floats(1, 5000))
def test_cost_break_even_and_payback_agree(price, rent, hours):
    watts = {"gpu_watts": 300, "system_watts": 200, "idle_watts": 90, "efficiency": 0.9}
    machine = Machine(gpus=2, price_usd=price, lifetime_years=3, resale=0.2, usd_kwh=0.3, **watts)
    owning = Owning(machine, capacity=1460)
    is_cheaper = owning.monthly_usd(hours, rent) < hours * rent
    assert (hours > owning.break_even_gpu_hours(rent)) == is_cheaper
    assert (owning.payback_months(hours, rent) < math.inf) == is_cheaper
    assert machine.usd_per_hour(0.5) * 365 == approx(owning.monthly_usd(730, rent))


def test_compare_by_gpu_hours_and_hardware_use_no_network(monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("it opened a socket"))
    assert "eu-west-1" in spotrun.compare(gpu_hours=50).assumptions[0]
    assert spotrun.hardware().region == "eu-west-1"


def test_with_no_account_the_error_offers_gpu_hours():
    with pytest.raises(spotrun.CloudError, match="--gpu-hours N` needs no sweep or account"):
        spotrun.compare()


def test_speed_is_a_range_unless_it_is_measured():
    guessed = spotrun.compare(gpu_hours=120, gpu="4090", rent="g4dn.xlarge")
    assert (guessed.speed.low, guessed.speed.high) == approx((4.005 / 1.5, 4.005 * 1.5), rel=1e-3)
    assert guessed.owned.cost_usd.low < guessed.owned.cost_usd.high
    even = guessed.spot.break_even_gpu_hours
    assert spotrun.compare(gpu_hours=even.likely, rent="T4").verdict.startswith("It is close")
    measured = spotrun.compare(gpu_hours=120, speed="2.5x").speed
    assert (measured.low, measured.high) == (2.5, 2.5)


def test_the_verdict_names_the_rented_gpu_on_which_it_depends():
    on_t4, on_l40s = (spotrun.compare(gpu_hours=200, rent=gpu).verdict for gpu in ("T4", "L40S"))
    assert on_t4.startswith("Rent") and "the T4 on spot" in on_t4
    assert on_l40s.startswith("Buy") and "the L40S on spot" in on_l40s


def test_the_verdict_goes_by_the_cheaper_provider():
    options = PLAIN | {"gpu_hours": 200, "rent": "L40S"}
    cheap = spotrun.compare(rent_price="$0.35", **options)
    assert cheap.other_provider.cost_usd.likely == approx(70)
    assert cheap.other_provider.break_even_gpu_hours.likely == approx(100 / (0.35 - 0.10))
    assert re.match(r"Rent: .* the other provider's L40S at \$0.35", cheap.verdict)
    dear = spotrun.compare(rent_price=9, **options)
    assert re.match("Buy.* the L40S on spot", dear.verdict)
    assert dear.spot == spotrun.compare(**options).spot


def test_a_price_that_may_be_for_the_card_to_buy_is_converted():
    found = spotrun.compare(rent_price=0.4, **PLAIN | {"gpu_hours": 200, "rent": "T4", "speed": 4})
    assert any("give --rent-price 0.10 instead" in each for each in found.warnings)


def test_the_other_provider_pays_for_a_sweep_s_idle_time_too():
    half_idle = sweep_of([("g4dn.xlarge", 1, 2)])
    assert compare_sweep(half_idle, {}, rent_price=1).other_provider.cost_usd.likely == approx(2)
    on_cpus = compare_sweep(sweep_of([("c6i.large", 0, 1)]), {}, rent_price=1)
    assert on_cpus.other_provider is None and "--rent-price is not used" in on_cpus.warnings[-1]


def test_hours_beyond_the_machine_are_rented():
    found = spotrun.compare(gpu_hours=1000, **PLAIN)
    assert found.owned.cost_usd.likely == approx(173 + 270 * found.spot.usd_per_gpu_hour.likely)
    assert any("can do 730 GPU-hours" in each for each in found.warnings)
    larger = spotrun.compare(gpu_hours=1000, count=2, **PLAIN)
    assert larger.owned.cost_usd.likely == approx(100 + 500 * 0.8 * 0.2)


def test_other_work_shares_the_machine_only_if_an_option_says_so():
    shared = spotrun.compare(gpu_hours=73, utilization="100%", **PLAIN)
    assert shared.owned.cost_usd.likely == approx(17.3)
    assert spotrun.compare(gpu_hours=5, machine="workstation").monthly_gpu_hours.high == 5


def test_too_little_memory_is_flagged():
    sweep = sweep_of([("g6.xlarge", 0, 1)])
    small = compare_sweep(sweep, {"trial": {"gpu_memory": "20GB"}}, gpu="3080")
    assert small.fits is False and "too little memory" in small.verdict
    unsure = compare_sweep(sweep, {}, gpu="3080")
    assert unsure.fits is None and "may not fit" in unsure.warnings[0]
    packed = {"trial": {"gpus": 0.25, "gpu_memory": "4GB"}}
    assert "2 trials at a time, not 4" in compare_sweep(sweep, packed, gpu="3080").warnings[0]


def test_packed_trials_share_their_gpu_hours():
    runs = [("g4dn.xlarge", 0, 1)] * 4 + [("g4dn.xlarge", 1, 2)]
    found = compare_sweep(sweep_of(runs), {"trial": {"gpus": 0.25}})
    assert found.gpu_hours == approx(2)
    assert (found.speed.low, found.owned.seconds.high) == approx((1, 7200))


def test_trials_of_several_gpus_need_a_machine_with_that_many():
    sweep, spec = sweep_of([("g4dn.12xlarge", 0, 1)] * 2), {"trial": {"gpus": 2}}
    found = compare_sweep(sweep, spec, speed=1)
    assert (found.machine, found.gpu_hours, found.owned.seconds.low) == ("2 x RTX 4090", 4, 7200)
    odd = compare_sweep(sweep, spec, speed=1, count=5)
    assert (odd.owned.seconds.low, odd.capacity_gpu_hours.low) == (3600, 4 * 730)
    with pytest.raises(spotrun.InputError, match="--count 2 or more"):
        compare_sweep(sweep, spec, count=1)


def test_mixed_gpus_are_counted_as_the_most_used():
    sweep = sweep_of([("g4dn.xlarge", 0, 2), ("g6e.xlarge", 0, 1), ("c6i.large", 0, 1)])
    found = compare_sweep(sweep, {})
    assert (found.rented_gpu, found.gpu_hours) == ("T4", approx(2 + 3.88, abs=0.01))
    assert compare_sweep(sweep, {"trial": {"speed": {"l40s": 3}}}).gpu_hours == approx(5)


def test_an_on_demand_sweep_is_repriced_for_spot():
    found = compare_sweep(sweep_of([("g4dn.xlarge", 0, 1)], 0.526, market="on-demand"), {})
    assert found.spot.cost_usd.likely == approx(0.235)


def test_a_running_trial_counts_its_hours_so_far():
    sweep = sweep_of([("g4dn.xlarge", 0, 3)], state="running")
    sweep.trials[0].attempts[0] = made(
        Attempt, instance="g4dn.xlarge", started_at=at(0), lost_seconds=0
    )
    found = compare_sweep(sweep, {})
    assert found.gpu_hours == approx(3) and "so far" in found.warnings[0]


def test_a_sweep_with_no_gpu_or_no_trial_run_says_why_nothing_is_compared():
    on_cpus = compare_sweep(sweep_of([("c6i.large", 0, 1)] * 2), {"trial": {"gpus": 0}})
    assert on_cpus.owned is None and on_cpus.spot.cost_per_trial_usd.likely == 0.5
    assert "no GPU" in on_cpus.verdict
    unrun = compare_sweep(sweep_of([]), {})
    assert unrun.spot is None and "No trial has run" in unrun.verdict


@pytest.mark.parametrize(
    "option", ["gpu_hours", "price", "lifetime", "utilization", "efficiency", "speed", "count"]
)
def test_impossible_numbers_name_their_option(option):
    for wrong in (0, -1, math.nan, math.inf, "many"):
        with pytest.raises(spotrun.InputError, match=f"^--{option.replace('_', '-')}: must be"):
            spotrun.compare(**{"gpu_hours": 10, option: wrong})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "L40S"}, "price of the L40S is not known. Give --gpu-price"),
        ({"gpu": "4009"}, "--gpu: .* Did you mean .*`RTX 4090`"),
        ({"electricity": 30}, "0.30 for 30 cents"),
        ({"price": 3000, "gpu_price": 2000}, "not both"),
        ({"idle_watts": 900}, "above the 650 W"),
        ({"machine": "devbox"}, "Did you mean `digits-devbox`"),
        ({"machine": "digits-devbox", "count": 2}, "yaml:5: price: .* Give --price too"),
        ({"rent": "g4dn.xlarg"}, "Did you mean `g4dn.xlarge`"),
        ({"rent": "T4", "memory": "20GB"}, "less than --memory"),
        ({"rent_price": 0}, "--rent-price: must be"),
        ({"duration": "0s"}, "--duration: must be"),
        ({"sweep": "a", "rent": "T4"}, "with no sweep"),
    ],
)
def test_mistakes_come_with_their_fix(options, message):
    with pytest.raises(spotrun.InputError, match=message):
        spotrun.compare(gpu_hours=10, **options)


def test_a_file_can_describe_any_card_and_options_replace_its_keys(tmp_path):
    keys = "gpu: Radeon\ngpu_memory: 20GB\ngpu_watts: 315\nspeed: 2\ngpu_price: 900\nhost_price: 0"
    file = write(tmp_path, {"box.yaml": keys}) / "box.yaml"
    found = spotrun.compare(gpu_hours=10, machine=file, count=2)
    assert (found.machine, found.price_usd, found.speed.high) == ("2 x Radeon", 1800, 2)
    assert spotrun.compare(gpu_hours=10, machine=file, gpu="3090").price_usd == 1499
