"""What the policy makes of the pace that trials show."""

import math
import random
from dataclasses import replace

import pytest
from helpers import make_launch, make_rental

from spotrun.aws.catalog import offers_by_region
from spotrun.ledger.history import History
from spotrun.ledger.records import Claim, End, Job, RunningTrial, TrialDefinition
from spotrun.policy.deadline import deadline_warning
from spotrun.policy.decide import decide
from spotrun.policy.pools import make_pools
from spotrun.policy.progress import progress_of
from spotrun.policy.refusals import Refusal
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Estimate, Limits, Progress, Snapshot, StartedTrial
from spotrun.spec.model import Fleet, TrialNeeds

HOUR = 3600
T4 = next(each for each in offers_by_region()["us-east-1"] if each.type.name == "g4dn.xlarge")
SPOT, ON_DEMAND = POOLS = make_pools([T4], TrialNeeds(), Fleet(market="auto"), 100)
LIMITS = Limits(1000, 30, 1, duration_s=10 * HOUR, falls_back=True, deadline_at=12 * HOUR)


def trial(done_h, *lengths_h, gpu="T4"):
    return StartedTrial(done_h * HOUR, [Estimate(each * HOUR, HOUR, gpu) for each in lengths_h])


def waiting(*started, unstarted=0, limits=LIMITS, **measured):
    """A sweep whose started trials all wait, just after spot has been refused."""
    waiting_s = [each.done_s for each in started if each.done_s]
    progress = Progress(waiting_s=waiting_s, started=started, **{"save_every_s": 60} | measured)
    refusals = [Refusal(SPOT, 0, "capacity", "")]
    return Snapshot(limits, len(started) + unstarted, POOLS, refusals=refusals, progress=progress)


def span_h(snapshot):
    return Slack(snapshot, 0).span_s(ON_DEMAND) / HOUR


def markets(snapshot):
    return [each.pool.market for each in decide(snapshot, 0)]


def test_each_attempts_expected_end_becomes_an_estimate_of_the_whole_trial():
    history = History([TrialDefinition(name, {}) for name in "abcde"], retries=0)
    history.apply(
        [
            make_launch("r", gpu="T4"),
            End("a", 1, "r", 200, 500, "lost", saved_at=400, ends_at=5200),
            Claim("a", 2, "r", 600),
            End("b", 1, "r", 200, 500, "interrupted", ends_at=4200),
            End("c", 1, "own machine", 200, 500, "interrupted", ends_at=4200),
            End("d", 1, "r", 200, 500, "interrupted", ends_at=math.inf),
            Claim("e", 1, "r", 900),
        ]
    )
    history.running["r"] = {"a": RunningTrial(2, ends_at=6600)}
    assert progress_of(history, Job("train"), now=1000).started == [
        StartedTrial(600, [Estimate(5000, 300, "T4"), Estimate(6200, 400, "T4")]),
        StartedTrial(0, [Estimate(4000, 300, "T4")]),
        StartedTrial(0, []),
        StartedTrial(0, []),
        StartedTrial(100, []),
    ]


@pytest.mark.parametrize(
    ("lengths_h", "left_h"),
    [
        ([], 8),
        ([13], 11 * 1.05),
        ([3], 8),  # The bar covers one phase of the script.
        ([10.5], 8),  # This is within the noise.
        ([10, 10, 10, 12], 8),  # One attempt's early noise.
        ([14, 10], 8),  # The trial has since become faster.
        ([14, 12], 11 * 1.05),
        ([12, 14], 12 * 1.05),
    ],
)
def test_only_a_pace_that_is_clearly_slower_than_planned_counts(lengths_h, left_h):
    assert span_h(waiting(trial(2, *lengths_h))) == pytest.approx(left_h)


def test_a_slow_trial_stops_the_wait_for_spot():
    assert markets(waiting(trial(2))) == []
    assert markets(waiting(trial(2, 13))) == ["on-demand"]


def test_unstarted_trials_take_a_started_ones_pace_until_one_has_finished():
    slow_h = 11 * 1.05
    assert span_h(waiting(trial(2, 13), unstarted=1)) == pytest.approx(slow_h + 2 + slow_h)
    measured = waiting(trial(2, 13), unstarted=1, measured_s={"T4": 10 * HOUR})
    assert span_h(measured) == pytest.approx(slow_h + 10)


def test_a_slow_trial_counts_in_full_when_it_waits_behind_another():
    snapshot = waiting(trial(9), trial(2, 22), measured_s={"T4": 10 * HOUR})
    assert span_h(snapshot) == pytest.approx(1 + 20 * 1.05)


def test_a_pace_on_a_faster_gpu_is_scaled_to_the_slower_one():
    limits = replace(LIMITS, speeds={"L4": 2}, speeds_are_stated=True)
    assert span_h(waiting(trial(0, 7, gpu="L4"), limits=limits)) == pytest.approx(14 * 1.05)


def test_time_for_an_overrun_is_kept_until_a_trial_has_run():
    limits = replace(LIMITS, deadline_at=13 * HOUR)
    assert markets(waiting(unstarted=1, limits=limits)) == ["on-demand"]
    assert markets(waiting(trial(0.2), limits=limits)) == []


def test_a_pace_that_the_budget_cannot_pay_for_spends_nothing_but_is_reported():
    snapshot = waiting(trial(2, 40), limits=replace(LIMITS, budget_usd=8))
    assert markets(snapshot) == []
    assert deadline_warning(snapshot, 0)[0] == "slow"


def test_a_pace_gives_no_warning_in_the_first_minutes_or_while_the_deadline_holds():
    assert deadline_warning(waiting(trial(0.05, 99)), 0) is None
    assert deadline_warning(waiting(trial(2, 12)), 0) is None


def test_a_pace_does_not_make_a_sweep_with_no_duration_wait():
    assert markets(waiting(trial(2, 3), limits=replace(LIMITS, duration_s=None))) == ["on-demand"]


def test_no_estimate_makes_the_policy_take_a_risk_that_it_would_not_take_without():
    def verdicts(snapshot):
        slack = Slack(snapshot, 0)
        risks = [slack.can_wait(ON_DEMAND), slack.can_risk(SPOT, ON_DEMAND, slack.changeover_s)]
        return slack.span_s(ON_DEMAND), risks, slack.can_afford_launch(ON_DEMAND)

    generator, changed = random.Random(0), 0
    for _ in range(300):
        done_h = [generator.choice([0, generator.uniform(0, 14)]) for _ in range(3)]
        started = [trial(each, 10 * generator.lognormvariate(0, 1)) for each in done_h]
        limits = replace(
            LIMITS,
            max_instances=generator.randint(1, 4),
            budget_usd=generator.uniform(5, 60),
            deadline_at=generator.uniform(5, 60) * HOUR,
        )
        save_every_s = generator.choice([None, 60])
        usual = {"unstarted": generator.randint(0, 2), "limits": limits}
        informed = waiting(*started, save_every_s=save_every_s, **usual)
        plain = waiting(*map(trial, done_h), save_every_s=save_every_s, **usual)
        (span_s, risks, can_pay), (plain_s, plain_risks, could_pay) = map(
            verdicts, [informed, plain]
        )
        assert span_s >= plain_s
        assert all(risk <= plain_risk for risk, plain_risk in zip(risks, plain_risks, strict=True))
        assert can_pay == could_pay
        changed += risks != plain_risks
    assert changed > 10


def test_a_running_trials_pace_keeps_it_on_on_demand():
    def moves(started):
        prices = {"price_usd_h": 0.526, "bid_usd_h": 0.526, "stop_at": 99 * HOUR}
        working = make_rental("o", "working", 0, market="on-demand", gpu="T4", slots=1, **prices)
        progress = Progress(running_s={"o": [started.done_s]}, save_every_s=60, started=[started])
        return markets(Snapshot(LIMITS, 0, POOLS, [working], {"o": 1}, progress=progress))

    assert (moves(trial(2)), moves(trial(2, 14))) == (["spot"], [])
