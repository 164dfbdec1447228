import base64
import json
import time
from dataclasses import replace

import pytest
from helpers import ROOT, make_launch

import spotrun
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import InstanceStatus
from spotrun.backends.ec2 import monitor
from spotrun.ledger import keys
from spotrun.ledger.files import inside
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import FORMAT, Claim, End
from spotrun.ledger.sweep import Ledger

RECORDED = json.loads((ROOT / "tests/fixtures/ledger-1.json").read_text())
[SWEEP] = [keys.indexed_sweep(key) for key in RECORDED if key.startswith(keys.INDEX)]


def restore(bucket):
    for key, text in RECORDED.items():
        bucket.write(key, text.encode())
    return bucket


@pytest.fixture
def bucket(sandbox, tmp_path):
    """A private copy of the recorded ledger."""
    return restore(ensure_bucket(Cloud(), "us-east-1").under(f"{tmp_path.name}/"))


def includes(whole, part):
    """Later releases may add keys."""
    if isinstance(part, dict):
        return all(includes(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part))
    return whole == (pytest.approx(part) if isinstance(part, float) else part)


def test_a_recorded_sweep_of_format_1_is_still_read_in_full(sandbox, tmp_path):
    restore(ensure_bucket(Cloud(), "us-east-1"))
    sweep = spotrun.status(SWEEP)
    assert includes(sweep.to_json(), json.loads(RECORDED[f"sweeps/{SWEEP}/results.json"]))
    assert [trial.state for trial in sweep.trials] == ["succeeded", "succeeded", "failed"]
    [folder] = spotrun.pull(SWEEP, to=tmp_path, best=1, checkpoints=True)
    assert folder.name == "0002"
    assert "attempt 2" in (folder / "log.txt").read_text()
    assert (folder / "output/model.txt").read_text() == "model\n"
    assert (folder / "checkpoint/state").read_text() == "state\n"


def test_a_recorded_search_of_format_2_is_still_read_in_full(sandbox):
    recorded = json.loads((ROOT / "tests/fixtures/ledger-2.json").read_text())
    bucket = ensure_bucket(Cloud(), "us-east-1")
    for key, text in recorded.items():
        bucket.write(key, text.encode())
    [results] = [json.loads(text) for key, text in recorded.items() if key.endswith(keys.RESULTS)]
    sweep = spotrun.status(results["id"])
    assert includes(sweep.to_json(), results)
    assert {trial.state for trial in sweep.trials} == {"succeeded", "stopped"}
    assert (len(sweep.trials), len(sweep.hosts), len(sweep.instances)) == (14, 1, 2)


def test_a_recorded_sweep_of_format_3_opens_with_its_archives(sandbox, tmp_path):
    recorded = json.loads((ROOT / "tests/fixtures/ledger-3.json").read_text())
    bucket = ensure_bucket(Cloud(), "us-east-1")
    for key, text in recorded.items():
        bucket.write(key, base64.b64decode(text) if key.endswith(".zip") else text.encode())
    [results] = [json.loads(text) for key, text in recorded.items() if key.endswith(keys.RESULTS)]
    assert includes(spotrun.status(results["id"]).to_json(), results)
    [folder] = spotrun.pull(results["id"], to=tmp_path, trial="2", checkpoints=True)
    assert (folder / "output/model.pt").read_text() == "model\n"
    for number in range(1, 31):
        assert (folder / f"output/{number}.txt").read_text() == f"2 {number}\n"
        assert (folder / f"checkpoint/shard-{number}").read_text() == f"{number}\n"


def test_a_recorded_sweep_of_format_4_shows_the_trials_left_paused_as_stopped(sandbox):
    recorded = json.loads((ROOT / "tests/fixtures/ledger-4.json").read_text())
    bucket = ensure_bucket(Cloud(), "us-east-1")
    for key, text in recorded.items():
        bucket.write(key, text.encode())
    [results] = [json.loads(text) for key, text in recorded.items() if key.endswith(keys.RESULTS)]
    sweep = spotrun.status(results["id"])
    assert includes(sweep.to_json(), results)
    assert [trial.state for trial in sweep.trials] == ["succeeded", "stopped", "stopped"]
    assert {trial.attempts[0].end for trial in sweep.trials} == {"paused"}


def test_a_newer_format_is_refused(bucket):
    key = f"sweeps/{SWEEP}/sweep.json"
    bucket.write(key, json.dumps(json.loads(RECORDED[key]) | {"format": FORMAT + 1}).encode())
    with pytest.raises(spotrun.CloudError, match="Upgrade spotrun"):
        Ledger(bucket, SWEEP)


def test_the_history_from_claims_alone_matches_the_one_from_journals(bucket):
    from_journals, from_claims = Ledger(bucket, SWEEP), Ledger(bucket, SWEEP)
    from_journals.read_journals()
    from_claims.read_claims()
    for trial in ("0001", "0002", "0003"):
        assert from_claims.history.attempts(trial) == from_journals.history.attempts(trial) != []


def test_the_first_claim_and_the_first_end_cannot_be_overwritten(bucket):
    ledger = Ledger(bucket, SWEEP)
    mine, end = Claim("0003", 3, "a", 1.5), End("0003", 3, "a", 1.5, 2, "lost")
    assert ledger.claim(mine) == mine
    assert ledger.claim(mine) == mine  # a resent request
    assert ledger.claim(replace(mine, rental="b")) == mine
    assert ledger.end(end) == ledger.end(replace(end, reason="succeeded")) == end


def test_a_journal_rolls_over_and_is_read_incrementally(bucket):
    ledger = Ledger(bucket, SWEEP)
    journal = Journal(ledger.store, "writer")
    written = 0
    for count in (1, 99, 0, 150):
        for _ in range(count):
            written += 1
            journal.append(Claim("many", written, "writer", 0))
        journal.flush({"many": {"seen": written}})
        assert not journal.due
        ledger.read_journals()
        assert len(ledger.history.attempts("many")) == written
        assert ledger.history.progress["writer"] == {"many": {"seen": written}}
    assert len(list(ledger.store.entries("journals/writer/"))) == 3


@pytest.mark.parametrize("name", ["../../a/b", "/a/b", "a/../b", "//a/./b"])
def test_a_stored_name_cannot_leave_its_folder(tmp_path, name):
    assert inside(tmp_path, name) == tmp_path / "a/b"


@pytest.mark.parametrize("watching", [True, False])
def test_an_instance_that_got_no_code_while_the_laptop_slept_is_not_broken(
    bucket, monkeypatch, watching
):
    ledger = Ledger(bucket, SWEEP)
    ec2_monitor, seen = monitor.Ec2Monitor(Cloud(), ledger), []
    monkeypatch.setattr(monitor, "describe_sweep_instances", lambda *_: seen)
    if watching:
        ec2_monitor.look()
    ec2_monitor.launched.add("a")
    ec2_monitor.observer.record(make_launch("a", at=time.time(), stop_at=time.time() + 9999))
    reason = "Client.InstanceInitiatedShutdown"
    seen.append(InstanceStatus("i-a", "us-east-1", "a", True, time.time(), None, reason, None, 22))
    ec2_monitor.look()
    assert ("a" in ec2_monitor.broken) == watching
