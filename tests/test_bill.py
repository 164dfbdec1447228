import pytest
from helpers import make_launch
from hypothesis import given
from hypothesis import strategies as st

from spotrun.cost import bill
from spotrun.ledger.history import History
from spotrun.ledger.records import Claim, End, Ended, Refused, Started, TrialDefinition


def history_of(*events):
    history = History([TrialDefinition(name, {}) for name in "xyz"], retries=0)
    history.apply(events)
    return history


def test_a_bill_by_hand():
    history = history_of(
        make_launch("a", price_usd_h=0.34, on_demand_usd_h=0.70, extras_usd_h=0.02),
        Started("a", "i-a", 100),
        Ended("a", 1100, "", True),  # 1,000 s at $0.36 an hour: 10 cents
        End("x", 1, "a", 200, 500, "succeeded"),
        End("y", 1, "a", 200, 300, "lost"),
        make_launch("b", price_usd_h=1.2, on_demand_usd_h=3.0),
        Ended("b", 10, "", True),  # the 60 s minimum: 2 cents
        End("y", 2, "b", 5, 6, "succeeded"),
        make_launch("never"),
        Refused("never", "InsufficientInstanceCapacity"),
    )
    paid = bill.paid(history, now=9999)
    assert paid.by_rental == pytest.approx({"a": 0.10, "b": 0.02})
    assert paid.by_trial == pytest.approx({"x": 0.075, "y": 0.025 + 0.02})
    assert bill.at_on_demand_prices(history, now=9999).total == pytest.approx(0.20 + 0.05)


def test_a_live_instance_is_billed_until_now():
    paid = bill.paid(history_of(make_launch(), Claim("x", 1, "a", 10)), now=1800)
    assert paid.by_trial == pytest.approx({"x": 0.1})


def test_with_no_trial_run_the_bill_is_unattributed():
    paid = bill.paid(history_of(make_launch()), now=3600)
    assert paid.unattributed == pytest.approx(0.2)


@given(
    st.lists(st.tuples(st.floats(0.01, 30), st.floats(0, 1e5)), min_size=3, max_size=3),
    st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from("012"), st.floats(0, 1e4))),
)
def test_the_trials_costs_add_up_to_the_bill(instances, attempts):
    events = [End(t, n, rental, 0, ran, "lost") for n, (t, rental, ran) in enumerate(attempts)]
    for index, (price, lived) in enumerate(instances):
        events += [make_launch(str(index), price_usd_h=price), Ended(str(index), lived, "", True)]
    paid = bill.paid(history_of(*events), now=0)
    wanted = sum(price * max(60, lived) / 3600 for price, lived in instances)
    assert sum(paid.by_trial.values()) + paid.unattributed == pytest.approx(wanted)
