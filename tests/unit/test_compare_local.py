"""What renting would have cost for a local sweep, with figures worked out by hand."""

import pytest
from ledgers import sweep_of
from pytest import approx

import spotrun
from spotrun.aws import catalog
from spotrun.backends.ec2.offers import DEFAULT_DISK_GB
from spotrun.cost.offers import extras_usd_h
from spotrun.ledger.records import End, Ended, Joined
from spotrun.sweeps.compare import compare_sweep

HOUR = 3600
BOOT_H = 0.05


def local_sweep(gpu, gpus, *spans):
    """The trials x, y and z ran for these spans of hours."""
    ends = [
        End(trial, 1, "a", start * HOUR, end * HOUR, "succeeded")
        for trial, (start, end) in zip("xyz", spans, strict=False)
    ]
    joined = Joined(rental="a", at=0, place="desk", job="", gpu=gpu, gpus=gpus, slots=2, usd_h=None)
    return sweep_of(joined, *ends, Ended("a", 9 * HOUR, "left", True), is_local=True)


def spot_usd_h(instance_type):
    [offer] = [o for o in catalog.offers_by_region()["us-east-1"] if o.type.name == instance_type]
    return offer.spot_usd_h + extras_usd_h("us-east-1", DEFAULT_DISK_GB, public_address=True)


def compared(sweep, spec=None, **options):
    return compare_sweep(sweep, spec or {}, region="us-east-1", **options)


def test_the_same_card_is_rented_for_the_measured_time_without_the_waits():
    sweep = local_sweep("T4", 2, (0, 1), (0, 1), (5, 6))
    found = compared(sweep, gpu_price=1000)
    usd = (3 + 2 * BOOT_H) * spot_usd_h("g4dn.xlarge")
    assert (found.spot.cost_usd.low, found.spot.cost_usd.high) == approx((usd, usd))
    assert (found.gpu_hours, found.machine) == (approx(3), "2 x T4")
    assert found.verdict.startswith(
        "On spot, with the T4 of a g4dn.xlarge, this sweep would cost $"
    )
    unpriced = compared(sweep)
    assert (unpriced.spot.cost_usd.likely, unpriced.owned) == (approx(usd), None)
    assert unpriced.verdict.endswith("--gpu-price adds the cost of owning.")


def test_another_card_makes_the_rent_a_range_and_leaves_the_own_time_as_measured():
    sweep = local_sweep("RTX 4090", 1, (0, 1), (1, 2), (2, 3))
    found = compared(sweep, rent="T4")
    assert (found.owned.seconds.low, found.owned.seconds.high) == approx((3 * HOUR, 3 * HOUR))
    cost, speed = found.spot.cost_usd, found.speed
    assert cost.high / cost.low == approx(speed.high / speed.low)
    assert cost.likely == approx((3 * speed.likely + BOOT_H) * spot_usd_h("g4dn.xlarge"))
    assert "less memory than your RTX 4090" in " ".join(found.warnings)

    measured = compared(sweep, rent="T4", speed=2).spot.cost_usd
    assert [measured.low, measured.high] == approx([(6 + BOOT_H) * spot_usd_h("g4dn.xlarge")] * 2)


def test_trials_that_shared_a_gpu_are_rented_one():
    found = compared(local_sweep("RTX 4090", 1, (0, 1), (0, 1)), {"trial": {"gpus": 0.5}}, speed=1)
    assert found.gpu_hours == approx(1)
    assert "Renting takes 1 x" in " ".join(found.assumptions)
    assert "covers what 2 of its 3 trials ran" in " ".join(found.warnings)


def test_a_sweep_on_cpus_is_priced_on_a_cpu_instance():
    sweep = local_sweep("", 0, (0, 1), (0, 1), (1, 2))
    found = compared(sweep, {"trial": {"gpus": 0}})
    usd_h = min(map(spot_usd_h, ["c6i.large", "c7i.large", "m6i.large"]))
    assert (found.spot.cost_usd.likely, found.owned) == (approx((1.5 + BOOT_H) * usd_h), None)
    with pytest.raises(spotrun.InputError, match="ran on CPUs"):
        compared(sweep, rent="T4")


def test_an_unknown_card_gets_no_guess():
    sweep = local_sweep("Voodoo 3", 1, (0, 1))
    assert compared(sweep).spot is None
    assert "Name the most similar card with --gpu" in compared(sweep).verdict
    assert compared(sweep, gpu="3090").spot.cost_usd.likely > 0
