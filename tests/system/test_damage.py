"""A damaged record is named, and harms nothing else."""

import json

import pytest
from helpers import ROOT, cli, ec2_instances, ends, project, shown_by, until_file, wait_for

import spotrun
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.ledger import keys
from spotrun.ledger.sweep import Ledger
from spotrun.planning.stored import open_ledger

RECORDED = json.loads((ROOT / "tests/fixtures/ledger-2.json").read_text())
[SWEEP] = [keys.indexed_sweep(key) for key in RECORDED if key.startswith(keys.INDEX)]
PREFIX = keys.sweep_prefix(SWEEP)
DAMAGES = {
    "cut": lambda body: body[: len(body) // 2],
    "other": lambda _: b'{"x": [1]}',
    "mistyped": lambda body: body.replace(b":", b':[],"_":'),
}


def first_key(start):
    return next(key for key in RECORDED if key.startswith(PREFIX + start))


@pytest.fixture
def bucket(sandbox, tmp_path, monkeypatch):
    """One of its own, with a recorded sweep in it."""
    monkeypatch.setenv("SPOTRUN_BUCKET", name := f"damage-{abs(hash(tmp_path))}")
    monkeypatch.setenv("SPOTRUN_HOME", str(tmp_path / "home"))  # which remembers the bucket
    bucket = ensure_bucket(Cloud(), "us-east-1", name)
    for key, text in RECORDED.items():
        bucket.write(key, text.encode())
    return bucket


def test_each_record_can_be_damaged_and_every_reader_still_works(bucket, tmp_path):
    whole = spotrun.results(SWEEP)
    starts = ["sweep.json", "control.json", "queue/0001", "queue/0002", "journals/scheduler."]
    for key in map(first_key, [*starts, "journals/own-", f"journals/{SWEEP}"]):
        for damage in DAMAGES.values():
            bucket.write(key, damage(RECORDED[key].encode()))
            sweep = spotrun.results(SWEEP)
            [warning] = sweep.warnings
            assert warning.startswith(f"{bucket.url(key)} is damaged")
            assert [(t.id, t.params, t.state, t.metrics) for t in sweep.trials] == [
                (t.id, t.params, t.state, t.metrics) for t in whole.trials
            ]
        assert spotrun.list_sweeps()[0].warnings == [warning]
        assert len(spotrun.pull(SWEEP, to=tmp_path / "pulled", best=1)) == 1
        assert list(spotrun.logs(SWEEP, trial="1"))
        assert spotrun.compare(SWEEP).sweep == SWEEP
        assert "is damaged" in spotrun.write_report(SWEEP, to=tmp_path / "a.html").read_text()
        bucket.write(key, RECORDED[key].encode())


def test_with_nothing_to_recover_from_the_commands_say_so_and_resume_refuses(bucket):
    for key in map(first_key, ["sweep.json", "results.json", "queue/0001", "revisions/"]):
        bucket.write(key, b'{"x": [1]}')
    shown = shown_by("status").stdout
    assert "sweep.json is damaged" in shown and "of an unknown budget" in shown
    assert "with warnings" in shown_by("list").stdout
    assert "0001.json is damaged" in shown_by("results", "--csv").stderr
    assert len(spotrun.results().trials) == 14
    assert "is damaged, so the sweep cannot go on" in cli("resume", status=3).stderr


def test_a_damaged_journal_of_spending_makes_resume_ask_for_a_budget(bucket):
    bucket.write(first_key("journals/scheduler."), b"{")
    with pytest.raises(spotrun.InputError, match="give --budget"):
        spotrun.resume(SWEEP)


def test_damaged_code_stops_resume_with_its_name(bucket):
    bucket.write(PREFIX + keys.CODE, b"not an archive")
    with pytest.raises(spotrun.CloudError, match=r"code\.tar\.gz is damaged"):
        spotrun.resume(SWEEP)


def test_a_damaged_end_record_with_no_journal_copy_counts_as_lost(bucket):
    bucket.write(PREFIX + keys.end("0001", 1), b"[")
    ledger = Ledger(bucket, SWEEP)
    ledger.read_claims()
    assert [each.reason for each in ledger.history.attempts("0001")] == ["lost"]
    assert ledger.history.damaged == {keys.end("0001", 1)}


def test_a_sweep_that_cannot_be_opened_is_named_and_the_others_are_listed(bucket):
    bucket.write(keys.index_entry("deleted-0000", 2e9), b"")
    listed = shown_by("list")
    assert SWEEP in listed.stdout
    assert "deleted-0000 is missing" in listed.stderr


@pytest.mark.parametrize("command", ["cancel", "gc"])
def test_instances_are_ended_by_their_tags_when_every_record_is_damaged(bucket, tmp_path, command):
    text = f"command: {until_file('~/never')}\nfleet: {{regions: us-west-2}}"
    sweep = spotrun.submit(project(tmp_path / "code", text), detach=True)
    wait_for(lambda: spotrun.status(sweep.id).trials[0].state == "running")
    store = open_ledger(Cloud(), sweep.id).store
    for entry in store.entries(""):
        if entry.key.endswith(".json"):
            store.write(entry.key, DAMAGES["cut"](store.read(entry.key)))
    assert "is damaged" in shown_by(command, *["--yes"] * (command == "gc")).stdout
    assert [each["State"]["Name"] for each in ec2_instances(sweep.id, "us-west-2")] == [
        "terminated"
    ]


def test_resume_repairs_the_control_record_and_replaces_unknown_instances(bucket, tmp_path):
    text = "command: test $SPOTRUN_ATTEMPT = 2 || sleep 999"
    sweep = spotrun.submit(project(tmp_path / "code", text), detach=True)
    wait_for(lambda: spotrun.status(sweep.id).trials[0].state == "running")
    open_ledger(Cloud(), sweep.id).store.write(keys.CONTROL, b'{"x": [1]}')
    sweep = spotrun.resume(sweep.id)
    assert (ends(sweep), sweep.warnings) == ([["interrupted", "succeeded"]], [])
