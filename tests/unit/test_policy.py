"""The policy on a virtual clock."""

from dataclasses import replace

import pytest
from helpers import make_rental
from hypothesis import given, settings
from hypothesis import strategies as st

from spotrun.aws.catalog import offers_by_region
from spotrun.aws.instances import InstanceStatus
from spotrun.backends.ec2.events import news
from spotrun.cost.bill import billed_hours
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import RECLAIMED, Ended, Refused, Stop
from spotrun.policy.decide import can_be_left, decide
from spotrun.policy.pools import make_pools
from spotrun.policy.ranking import Ranking
from spotrun.policy.refusals import Refusal
from spotrun.policy.snapshot import (
    Extend,
    Fail,
    Limits,
    Pause,
    Progress,
    Rent,
    Snapshot,
    Terminate,
)
from spotrun.spec.model import Fleet, TrialNeeds
from spotrun.timings import timings

OFFERS = [o for o in offers_by_region()["us-east-1"] if o.type.architecture == "x86_64"]
POOLS = make_pools(OFFERS, TrialNeeds(gpus=0.25), Fleet(), 100)
CHEAPEST = next(pool for pool in POOLS if pool.offer.type.name == "g4dn.xlarge")
LIMITS = Limits(budget_usd=10, grace_s=30, max_instances=4)


def actions(now=100, limits=LIMITS, **state):
    return decide(Snapshot(limits, pools=POOLS, **state), now)


def kinds(**state):
    return [type(action) for action in actions(**state)]


def test_free_slots_count_before_another_instance_is_rented():
    working = [make_rental(phase="working", heard_at=90)]
    assert kinds(pending=3, rentals=working, running={"a": 1}) == []
    assert kinds(pending=4, rentals=working, running={"a": 1}) == [Rent]
    assert kinds(pending=400, rentals=working, running={"a": 4}) == [Rent] * 3


def test_a_replacement_takes_the_free_lane():
    others = [make_rental(name, lane=lane) for name, lane in [("a", 0), ("b", 2), ("c", 3)]]
    [rent] = actions(pending=100, rentals=others)
    assert (rent.lane, rent.lanes) == (1, 4)


@pytest.mark.parametrize(
    ("rental", "state", "reason"),
    [
        (make_rental(phase="done", heard_at=90), {}, "its work is done"),
        (make_rental(), {}, "no trial is left for it"),
        (make_rental(phase="working", heard_at=1), {"now": 700}, "it has gone silent"),
        (make_rental(phase="working", heard_at=99, stop_at=100), {}, "budget is spent"),
        (make_rental(), {"stop": Stop(99, "cancelled", "")}, "the sweep is stopping"),
    ],
)
def test_an_instance_is_terminated_with_the_reason_that_applies(rental, state, reason):
    [action] = actions(pending=0, rentals=[rental], **state)
    assert isinstance(action, Terminate)
    assert reason in action.reason


def test_a_stop_leaves_trials_time_to_save():
    state = {
        "pending": 9,
        "rentals": [make_rental(phase="working", heard_at=100)],
        "stop": Stop(100, "paused", ""),
    }
    assert kinds(now=189, **state) == []
    assert kinds(now=190, **state) == [Terminate]
    assert kinds(now=101, hurry=True, **state) == [Terminate]


def test_a_stop_waits_for_an_agent_that_is_still_uploading():
    state = {"pending": 0, "running": {"a": 1}, "stop": Stop(100, "paused", ""), "now": 500}
    assert kinds(rentals=[make_rental(phase="working", heard_at=490)], **state) == []
    assert kinds(rentals=[make_rental(phase="working", heard_at=400)], **state) == [Terminate]


def test_detaching_needs_instances_that_will_take_the_pending_trials():
    working = make_rental(phase="working", heard_at=90)
    fleets = [[working], [], [working, make_rental("b")], [replace(working, retired=True)]]
    assert [can_be_left(Snapshot(LIMITS, 1, POOLS, each), 100) for each in fleets] == [
        True,
        False,
        False,
        False,
    ]


def test_a_slow_upload_does_not_count_as_a_silent_agent():
    assert kinds(now=2000, pending=1, rentals=[make_rental()], shipping={"a"}) == []
    assert kinds(now=2000, pending=1, rentals=[make_rental()]) == [Terminate]


def test_a_pool_with_no_capacity_is_skipped_and_later_tried_again():
    refusals = [Refusal(CHEAPEST, 100, "capacity", "")]
    assert actions(now=101, pending=1, refusals=refusals)[0].pool != CHEAPEST
    assert actions(now=300, pending=1, refusals=refusals)[0].pool == CHEAPEST


def test_the_policy_waits_when_no_pool_has_capacity():
    assert kinds(pending=1, refusals=[Refusal(pool, 100, "capacity", "") for pool in POOLS]) == []


def test_a_quota_of_zero_fails_and_does_not_fall_back_on_expensive_gpus():
    assert actions(pending=9, refusals=[Refusal(CHEAPEST, 100, "quota", "quota")]) == [
        Fail("quota")
    ]


def test_a_full_quota_continues_with_the_existing_instances():
    refusals = [Refusal(CHEAPEST, 100, "quota", "")]
    assert kinds(pending=99, refusals=refusals, rentals=[make_rental()]) == []
    assert kinds(pending=99, refusals=refusals, rentals=[make_rental(ended_at=90)]) == []


def test_broken_instances_are_replaced_a_bounded_number_of_times():
    assert kinds(pending=1, broken=dict.fromkeys("ab", "why")) == [Rent]
    assert kinds(pending=1, broken=dict.fromkeys("abc", "why")) == [Fail]


def test_a_small_budget_buys_fewer_instances_and_not_shorter_ones():
    limits = replace(LIMITS, budget_usd=0.8, duration_s=3600)
    rents = actions(now=0, limits=limits, pending=100)
    assert len(rents) == 2
    assert all(rent.stop_at > 3600 + timings.boot_s for rent in rents)


@settings(max_examples=40)
@given(st.floats(0.05, 20), st.integers(1, 6), st.randoms(use_true_random=False))
def test_endless_work_pauses_within_the_budget_at_the_highest_prices(budget, most, random):
    limits = replace(LIMITS, budget_usd=budget, max_instances=most)
    now, rentals, spent = 0.0, [], 0.0
    ends = {}
    while True:
        live = [rental for rental in rentals if not rental.ended]
        running = {rental.name: rental.launch.slots for rental in live}
        decided = actions(now, limits, pending=10_000, rentals=rentals, running=running)
        if decided and isinstance(decided[0], Pause):
            break
        for rent in (each for each in decided if isinstance(each, Rent)):
            name, pool = str(len(rentals)), rent.pool
            rates = {"bid_usd_h": pool.bid_usd_h, "extras_usd_h": pool.extras_usd_h}
            rentals.append(
                make_rental(name, at=now, reserved_usd=rent.reserved_usd, lane=rent.lane, **rates)
            )
            # It is reclaimed, or it runs until its watchdog has shut it down.
            latest = rent.stop_at + timings.shutdown_s
            ends[name] = random.choice([latest, random.uniform(now, latest)])
            spent += sum(rates.values()) * max(60, ends[name] - now) / 3600
        name = min(ends, key=ends.get)
        now = ends.pop(name)
        rentals[int(name)] = replace(rentals[int(name)], ended=Ended(name, now, "", True))
    assert budget - 0.05 < spent * 1.03
    assert spent <= budget


def test_a_reclaimed_instance_is_left_for_ec2_to_end():
    state = {"pending": 0, "rentals": [make_rental(phase="reclaimed", heard_at=100)]}
    assert kinds(now=230, **state) == []
    assert kinds(now=230, stop=Stop(100, "paused", ""), **state) == []
    assert kinds(now=800, **state) == [Terminate]


def test_a_pool_that_keeps_reclaiming_is_a_last_resort():
    def reclaimed(name, at):
        rental = make_rental(name, at=at - 120, zone="us-east-1")
        return replace(rental, ended=Ended(name, at, RECLAIMED, True))

    rentals = [reclaimed("a", 120), reclaimed("b", 240)]
    assert actions(now=240, pending=1, rentals=rentals[:1])[0].pool == CHEAPEST
    assert actions(now=240, pending=1, rentals=rentals)[0].pool != CHEAPEST
    assert actions(now=4000, pending=1, rentals=rentals)[0].pool == CHEAPEST
    assert decide(Snapshot(LIMITS, 1, [CHEAPEST], rentals), 240)[0].pool == CHEAPEST


def test_termination_is_retried_and_billed_until_ec2_confirms_it():
    rental = replace(make_rental(phase="done", heard_at=90), dismissed=True)
    for now in (100, 1300):
        assert list(news([rental], [instance_status(gone=False)], now, now, watching=True)) == []
        assert kinds(now=now, pending=0, rentals=[rental]) == [Terminate]
        assert billed_hours(rental, now) == now / 3600


def test_spare_money_goes_to_an_instance_that_is_running_out_of_time():
    rental = make_rental(phase="working", heard_at=9500)  # it holds $1, and stops at 10,000
    state = {"pending": 0, "rentals": [rental], "running": {"a": 1}, "now": 9500}
    [more] = actions(**state)
    assert more.extension.stop_at == 10_900
    assert more.extension.reserved_usd == pytest.approx(1 + 0.255 / 4)
    assert kinds(limits=replace(LIMITS, budget_usd=1), **state) == []
    early = state | {"rentals": [replace(rental, heard_at=100)], "now": 100}
    assert kinds(**early) == []
    assert kinds(detaching=True, **early) == [Extend]
    assert actions(detaching=True, **early)[0].extension.reserved_usd == pytest.approx(10)


def test_a_silent_or_retired_instance_covers_no_trial():
    working = make_rental(phase="working", heard_at=90, stop_at=10**6)
    assert kinds(pending=1, rentals=[working]) == []
    assert kinds(pending=1, rentals=[working], now=200) == [Rent]
    assert kinds(pending=1, rentals=[replace(working, retired=True)]) == [Rent]


def instance_status(**changes):
    return replace(
        InstanceStatus("i-a", "us-east-1", "a", True, 0, None, "why", None, 22), **changes
    )


def test_a_new_instance_may_be_invisible_for_a_while():
    unanswered = Rental(make_rental().launch)
    assert list(news([make_rental(), unanswered], [], 200, 200, watching=True)) == []
    assert list(news([unanswered], [], 400, 400, watching=True)) == [Refused("a", "NeverAppeared")]


@pytest.mark.parametrize(
    ("seen", "watching", "at", "observed"),
    [
        ([instance_status(ended_at=1200)], False, 1201, True),
        ([instance_status()], True, 5000, True),
        ([instance_status()], False, 1000 + 600 + 60, False),
        ([], True, 1000 + 600 + 60, False),
    ],
)
def test_an_end_that_nobody_saw_is_billed_to_the_watchdogs_limit(seen, watching, at, observed):
    [ended] = news(
        [make_rental(phase="working", heard_at=1000)], seen, 5000, 5000, watching=watching
    )
    assert (ended.at, ended.observed) == (at, observed)


@pytest.mark.parametrize("watching", [True, False])
def test_an_end_with_no_time_from_ec2_is_billed_to_the_next_whole_second(watching):
    statuses = [instance_status(gone=True)]
    *_, ended = news([make_rental()], statuses, 100.0, 100.1, watching=watching)
    assert (ended.at, ended.observed) == (101, watching)


@pytest.mark.parametrize(
    ("state", "is_ended"),
    [
        ({}, False),
        ({"stop": Stop(0, "failed", "")}, False),
        ({"stop": Stop(0, "failed", ""), "interrupted": True}, True),
        ({"stop": Stop(500, "cancelled", "")}, True),
        ({"rentals": [make_rental(phase="kept", heard_at=490, stop_at=500)]}, True),
    ],
)
def test_a_kept_instance_outlasts_only_a_failure(state, is_ended):
    state = {"rentals": [make_rental(phase="kept", heard_at=490)]} | state
    actions = decide(Snapshot(LIMITS, 0, **state), 500)
    assert any(isinstance(each, Terminate) for each in actions) == is_ended


def test_reclaims_transfer_and_measured_speed_move_the_ranking():
    def best(offers, limits=LIMITS, **learnt):
        pools = make_pools(offers, TrialNeeds(), Fleet(), 100)
        return Ranking(limits, Progress(**learnt)).ranked(pools, 8)[0].offer

    t4 = replace(CHEAPEST.offer, reclaim_rank=4)
    steady = replace(t4, region="us-west-2", spot_usd_h=t4.spot_usd_h * 1.03, reclaim_rank=0)
    assert best([t4, steady]) == steady
    assert best([t4, steady], save_every_s=0, start_up_s=1, reaction_s=0) == t4
    assert best([t4, steady], replace(LIMITS, bucket_region="us-east-1", uploads_gb=1)) == t4
    assert best([t4, steady], replace(LIMITS, bucket_region="us-east-1", parent_gb=1)) == t4
    l4 = next(each for each in OFFERS if each.type.name == "g6.xlarge")
    assert best([t4, l4]) == t4
    assert best([t4, l4], measured_s={"T4": 3000, "L4": 1000}) == l4


def test_no_instance_is_rented_for_trials_that_will_have_started_before_it_boots():
    state = {
        "pending": 2,
        "rentals": [make_rental(phase="working", heard_at=90)],
        "running": {"a": 4},
    }
    for done_s, wanted in [(10, [Rent]), (500, [])]:
        progress = Progress(measured_s={"": 600}, running_s={"a": [10, 10, done_s, done_s]})
        assert kinds(progress=progress, **state) == wanted
