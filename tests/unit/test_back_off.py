"""How the policy saves slack and money in an unsteady spot market."""

from dataclasses import replace

import pytest
from helpers import make_rental

from spotrun.aws.catalog import offers_by_region
from spotrun.ledger.records import RECLAIMED, AgentPhase, Ended
from spotrun.policy.back_off import backed_off
from spotrun.policy.decide import decide
from spotrun.policy.pools import make_pools
from spotrun.policy.ranking import Ranking
from spotrun.policy.refusals import Refusal, with_refusal
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Limits, Progress, Snapshot
from spotrun.spec.model import Fleet, TrialNeeds

HOUR, CHANGEOVER = 3600, 600
T4 = next(each for each in offers_by_region()["us-east-1"] if each.type.name == "g4dn.xlarge")
LIMITS = Limits(1000, 30, 1, duration_s=48 * HOUR, falls_back=True, deadline_at=60 * HOUR)
PROGRESS = Progress(save_every_s=0, start_up_s=CHANGEOVER, reaction_s=0)


def pools_in(zone):
    offer = replace(T4, region=zone[:-1], zone=zone)
    return make_pools([offer], TrialNeeds(), Fleet(market="auto"), 100)


SPOT, ON_DEMAND = pools_in("us-east-1a")


def reclaimed(at, lived_s, **changes):
    name = f"spot at {at}"
    place = {"instance_type": "g4dn.xlarge", "zone": "us-east-1a"}
    rental = make_rental(name, at=at - lived_s, **place | changes)
    return replace(rental, ended=Ended(name, at, RECLAIMED, True))


@pytest.mark.parametrize(
    ("lives", "changeovers"),
    [([1], 2), ([1, 2], 4), ([1] * 9, 16), ([1, 1, 3, 1], 2), ([1, 3], 0)],
)
def test_the_back_off_doubles_with_each_early_reclaim_in_a_row(lives, changeovers):
    rentals = [reclaimed(n * 9 * HOUR, life * CHANGEOVER) for n, life in enumerate(lives)]
    ends_at = rentals[-1].ended.at + changeovers * CHANGEOVER
    assert bool(backed_off(rentals, CHANGEOVER, ends_at - 1)) == bool(changeovers)
    assert not backed_off(rentals, CHANGEOVER, ends_at)


def test_the_back_off_begins_at_the_notice():
    warned = replace(reclaimed(300, 300), ended=None, agent=AgentPhase("a", 200, "reclaimed"))
    assert backed_off([warned], CHANGEOVER, 210) == {("g4dn.xlarge", "us-east-1a")}


def test_on_demand_is_not_left_for_a_pool_that_has_just_reclaimed_early():
    def moves(now, pools):
        prices = {"price_usd_h": 0.526, "bid_usd_h": 0.526, "stop_at": 99 * HOUR}
        working = make_rental("o", "working", now, market="on-demand", slots=1, **prices)
        progress = replace(PROGRESS, running_s={"o": [now]})
        rentals = [working, reclaimed(HOUR, CHANGEOVER, replaces="o")]
        snapshot = Snapshot(LIMITS, 0, pools, rentals, {"o": 1}, progress=progress)
        return [(each.pool.place, each.replaces) for each in decide(snapshot, now)]

    assert moves(HOUR + 60, [SPOT, ON_DEMAND]) == []
    assert moves(HOUR + 60, [SPOT, ON_DEMAND, *pools_in("us-east-1b")]) == [("us-east-1b", "o")]
    assert moves(HOUR + 2 * CHANGEOVER, [SPOT, ON_DEMAND]) == [("us-east-1a", "o")]


def test_on_demand_that_has_packed_its_gpu_still_moves_to_spot():
    prices = {"price_usd_h": 0.526, "bid_usd_h": 0.526, "stop_at": 99 * HOUR}
    working = make_rental("o", "working", HOUR, market="on-demand", slots=3, **prices)
    progress = replace(PROGRESS, running_s={"o": [HOUR] * 3})
    limits = replace(LIMITS, duration_s=10 * HOUR)
    snapshot = Snapshot(limits, 0, [SPOT, ON_DEMAND], [working], {"o": 3}, progress=progress)
    assert [each.replaces for each in decide(snapshot, HOUR)] == ["o"]


def can_wait(rentals, now, slack_h):
    """Whether it waits for spot with 24 hours of work left."""
    limits = replace(LIMITS, deadline_at=now + (24 + slack_h) * HOUR)
    progress = replace(PROGRESS, waiting_s=[24 * HOUR])
    snapshot = Snapshot(limits, 1, [SPOT, ON_DEMAND], rentals, progress=progress)
    return Slack(snapshot, now).can_wait(ON_DEMAND)


def test_more_slack_is_kept_while_the_rate_of_reclaims_rests_on_few():
    every_four_hours = [reclaimed(4 * n * HOUR, 4 * HOUR) for n in range(1, 31)]
    assert can_wait(every_four_hours, 120 * HOUR, slack_h=2.5)
    assert not can_wait(every_four_hours[:1], 4 * HOUR, slack_h=2.5)


def test_a_replacement_that_died_while_starting_does_not_count_against_waiting():
    def starts(**changes):
        return [reclaimed(n * HOUR, CHANGEOVER, **changes) for n in range(1, 21)]

    assert can_wait(starts(replaces="o"), 20 * HOUR, slack_h=2)
    assert not can_wait(starts(), 20 * HOUR, slack_h=2)


def test_a_refusal_for_capacity_counts_against_its_zone_and_less_against_its_region():
    pools = [pools_in(zone)[0] for zone in ["us-east-1a", "us-east-1b", "us-west-2a"]]
    pools = [replace(pool, disk_gb=0) for pool in pools]  # Its price differs by region.

    def ranked(refusal):
        return Ranking(LIMITS, now=HOUR, refusals=[refusal]).ranked(pools, 1)

    assert ranked(Refusal(SPOT, 0, "capacity", "")) == pools[::-1]
    assert ranked(Refusal(SPOT, 0, "throttled", "")) == pools


def test_one_shortage_of_each_pool_outlasts_its_expiry():
    other = Refusal(pools_in("us-east-1b")[0], 0, "capacity", "")
    refusals = [other, Refusal(SPOT, 0, "capacity", ""), Refusal(SPOT, 0, "throttled", "")]
    new = Refusal(SPOT, HOUR, "capacity", "")
    assert with_refusal(refusals, new) == [other, new]
