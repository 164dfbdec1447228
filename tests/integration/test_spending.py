"""`cost --since`, and the monthly use that `compare` takes from it."""

import csv
import io
import json
from datetime import datetime, timedelta

import pytest
from helpers import project, shown_by
from local import this_machine
from pytest import approx
from stored_sweeps import DAY, HOUR, store_sweep

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.cost.bill import storage_usd
from spotrun.ledger import keys
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Revision
from spotrun.ledger.s3 import S3Store
from spotrun.ledger.sweep import Ledger
from spotrun.planning.stored import read_sweep
from spotrun.sweeps.tally import drop_tally, keep_tally, read_tally


def test_only_the_hours_in_the_period_count_and_all_storage_does(own_bucket, monkeypatch):
    store_sweep(own_bucket, "old", data=["a"], ran=[(41 * DAY, 40 * DAY)])
    store_sweep(own_bucket, "straddles", data=["a"], ran=[(31 * DAY, 30 * DAY - 10 * HOUR)])
    store_sweep(own_bucket, "resumed", ran=[(60 * DAY, 59 * DAY), (7 * HOUR, 2 * HOUR)])
    store_sweep(own_bucket, "new", data=["b"], instance_type="g6e.xlarge")
    found = spotrun.spending("30d")
    rows = [(each.sweep.rpartition("-")[0], each.is_partial) for each in found.sweeps]
    assert rows == [("new", False), ("straddles", True), ("resumed", True)]
    assert [each.cost_usd for each in found.sweeps] == approx([0.4, 2, 1], rel=0.01)
    assert found.sweeps[0].cost_usd == approx(spotrun.status("new").cost_usd)
    assert found.cost_usd == approx(3.4, rel=0.01)
    assert found.rented_gpu_hours == approx({"T4": 15, "L40S": 2}, rel=0.01)
    assert found.data_bytes == 200 and found.storage_usd_month == storage_usd(found.stored_bytes)

    sheet = list(csv.DictReader(io.StringIO(shown_by("cost", "--since", "30d", "--csv").stdout)))
    assert [row["sweep"] for row in sheet[3:]] == ["data sets", "earlier sweeps"]
    assert sum(int(row["stored_bytes"]) for row in sheet) == found.stored_bytes
    assert "(simulated)" in shown_by("cost", "--since", "30d").stdout

    reads, read_entry = [], S3Store.read_entry
    monkeypatch.setattr(S3Store, "read_entry", lambda *a: reads.append(a) or read_entry(*a))
    date = f"{datetime.now() - timedelta(days=50):%Y-%m-%d}"
    by_date = json.loads(shown_by("cost", "--since", date, "--json").stdout)
    assert len(by_date["sweeps"]) == len(reads) == 4


def test_an_unknown_cost_is_not_zero_and_leaves_the_others_alone(own_bucket):
    store_sweep(own_bucket, "damaged").store.write(keys.journal_segment("scheduler.a", 1), b"{")
    assert spotrun.spending().cost_usd is None
    store_sweep(own_bucket, "deleted").store.delete([keys.MANIFEST])
    store_sweep(own_bucket, "whole")
    found = spotrun.spending()
    assert [each.cost_usd for each in found.sweeps] == [approx(0.4, rel=0.01), None, None]
    assert found.cost_is_lower_bound and len(found.warnings) == 2
    shown = shown_by("cost", "--since", "1d").stdout
    assert "at least $0.4" in shown and "unknown" in shown and "$0.00 " not in shown


def test_a_tally_from_before_a_resume_is_not_kept(own_bucket):
    ledger = store_sweep(own_bucket, "a")
    ended = read_sweep(Cloud(), ledger)
    resumed = Ledger(own_bucket, ended.id)
    with (lease := Lease(resumed)).held():
        lease.revise(Revision(0, resumed.manifest.job, {}, 10))
        drop_tally(resumed)
    keep_tally(ledger, ended)
    assert read_tally(ledger.store) is None


def test_a_resumed_sweep_is_counted_afresh(tmp_path, monkeypatch):
    with this_machine(tmp_path, monkeypatch):
        assert "0 sweeps since" in shown_by("cost", "--since", "30d").stdout
        gate = f"test ${{n}} = 1 || until [ -e {tmp_path}/never ]; do sleep 0.1; done"
        spec = project(tmp_path / "code", f"command: {gate}\nparameters: {{n: [1]}}")
        sweep = spotrun.submit(spec)
        [row] = spotrun.spending().sweeps
        assert (row.state, row.cost_usd) == ("finished", 0)
        assert row.owned_cost_usd == approx(sweep.owned_cost_usd)
        assert row.gpu_hours == approx(sweep.trials[0].run_seconds / HOUR, rel=0.01)
        spotrun.resume(overrides=["parameters.n=[1, 2]"], detach=True)
        assert [each.state for each in spotrun.spending().sweeps] == ["running"]


@pytest.mark.parametrize(
    ("since", "message"),
    [
        ("30", "Give a duration"),
        ("", "Give a duration"),
        ("2999-01-01", "future"),
        ("1/2/2026", "could be"),
    ],
)
def test_a_bad_start_names_the_fix(since, message):
    with pytest.raises(spotrun.InputError, match=message):
        spotrun.spending(since)


def test_compare_starts_from_the_measured_use(own_bucket):
    store_sweep(own_bucket, "short", ran=[(HOUR, HOUR - 600)])
    unmeasured = spotrun.compare()
    assert not unmeasured.monthly_use_is_measured and "when busy 25%" in unmeasured.verdict
    with pytest.raises(spotrun.InputError, match="--gpu-hours gives your monthly use"):
        spotrun.compare(rent="L40S")

    store_sweep(own_bucket, "long", ran=[(101 * HOUR, HOUR)])
    found = spotrun.compare("short")
    assert found.monthly_use_is_measured and "at your measured 100 GPU-hours" in found.verdict
    assert any("cost --since 30d" in each for each in found.assumptions)
    assert spotrun.compare(rent="L40S").gpu_hours == approx(100.17 / 3.88, rel=0.01)
    assert spotrun.compare("short", gpu_hours=7).monthly_gpu_hours.likely == 7
    assert not spotrun.compare("short", utilization="50%").monthly_use_is_measured
