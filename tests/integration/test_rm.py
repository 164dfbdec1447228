"""`rm`: what it deletes, what it must leave, and being killed or raced."""

import io
import itertools
import json
import threading
import time
from dataclasses import replace

import pytest
from helpers import cli, cli_json, make_launch, project, shown_by, write
from local import this_machine
from rich.console import Console
from stored_sweeps import HOUR, restore_released, store_sweep

import spotrun
from spotrun.aws.policies import policy
from spotrun.cli.output import show
from spotrun.ledger import keys
from spotrun.ledger.data_lock import DataLock, storing_data
from spotrun.ledger.folder import FolderStore
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import FORMAT, Claim, dump
from spotrun.ledger.removal import read_removal
from spotrun.planning.stored import local_bucket
from spotrun.report.tables import sweeps_table
from spotrun.sandbox.permissions import allows
from spotrun.sandbox.required_permissions import Need

TWO_TRIALS = [(3 * HOUR, HOUR)] * 2
SPEC = """
    command: echo loss=$((${lr} * 10 + ${seed})) | tee $SPOTRUN_OUTPUT/model.txt; ls data/
    parameters: {lr: [1, 2, 3]}
    repeat: {seed: [1, 2]}
    metric: {name: loss}
    data: {images: {from: ../images, at: data}}
    trial: {gpus: 0.25}
"""


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    return local_bucket()


def stored(store, prefix):
    return [each.key.removeprefix(prefix) for each in store.entries(prefix)]


def test_the_best_combinations_keep_their_files_and_every_result_stays(tmp_path, monkeypatch):
    write(tmp_path, {"images/cat.txt": "cat"})
    with this_machine(tmp_path, monkeypatch):
        before = spotrun.submit(project(tmp_path / "code", SPEC))
        unasked = cli("rm", before.id, "--keep-best", 1, status=2)
        assert "the files of 0001, 0002" in unasked.stdout and "Add --yes" in unasked.stderr
        assert not spotrun.rm(before.id, confirm=lambda _: False).removed
        assert spotrun.status().bill == before.bill

        done = cli_json("rm", before.id, "--keep-best", 1, "--yes")
        assert (done["removed"], done["kept"]) == (True, ["0001", "0002"])
        after = spotrun.status()
        assert after.trials == before.trials and "except those of trials 0001, 0002" in after.reason
        assert 0 < after.bill.stored_bytes == done["kept_bytes"] < before.bill.stored_bytes
        assert spotrun.spending().stored_bytes == done["kept_bytes"]
        pulled = spotrun.pull(to=tmp_path / "pulled")
        assert [(each / "output/model.txt").read_text() for each in pulled] == [
            "loss=11\n",
            "loss=12\n",
        ]
        assert "has nothing more to delete" in shown_by("rm", before.id, "--keep-best", 2).stdout

        assert "Removed the files of" in shown_by("rm", before.id, "--yes").stdout
        assert spotrun.status().bill.stored_bytes == 0
        with pytest.raises(spotrun.InputError, match="Leave out --keep-best"):
            spotrun.rm(before.id, keep_best=1)
    assert (tmp_path / "images/cat.txt").read_text() == "cat"


def test_released_sweeps_are_removed_on_the_printed_policy(own_bucket, conditions):
    sweeps = [restore_released(own_bucket, number) for number in (1, 2, 3)]
    with_data = store_sweep(own_bucket, "data", data=["a"])
    for key in keys.later_code("x"), keys.parent_manifest("0001"), keys.instance_log("r") + "0":
        with_data.store.write(key, b"x")
    user = policy("user", bucket=own_bucket.bucket)
    older = [each for each in user["Statement"] if each["Sid"] != "RemoveSweepFiles"]
    conditions(policies=[user | {"Statement": older}])
    with pytest.raises(spotrun.CloudError, match="Add the statement RemoveSweepFiles"):
        spotrun.rm(with_data.manifest.id)
    assert not read_removal(with_data.store)

    conditions(policies=[user])
    costs = {}
    for sweep in sweeps:
        before = spotrun.status(sweep)
        best = before.combinations[0].trials if before.repeat else [before.best.id]
        assert spotrun.rm(sweep, keep_best=1).kept == best
        after = spotrun.status(sweep)
        assert (after.trials, after.cost_usd) == (before.trials, before.cost_usd)
        left = stored(own_bucket, f"sweeps/{sweep}/trials/")
        assert {key.split("/")[0] for key in left} == set(best)
        costs[sweep] = before.cost_usd
    done = spotrun.rm(with_data.manifest.id)
    assert (done.files, done.data_bytes) == (5, 100) and done.saved_usd_month > 0
    counted = {each.sweep: each.cost_usd for each in spotrun.spending("2020-01-01").sweeps}
    assert {sweep: counted[sweep] for sweep in sweeps} == pytest.approx(costs)


@pytest.mark.parametrize("kind", ["user", "scheduler", "instance"])
def test_the_policies_cover_every_record_and_let_nobody_delete_one(kind):
    records = ["corrections/a.json", "learned.json", "notified/a", "removed.json", "spent.json"]

    def may(action, key):
        need = Need(f"s3:{action}Object", f"arn:aws:s3:::lab/sweeps/s-1/{key}")
        return allows([policy(kind, bucket="lab")], need)

    for key in [*records, "code/a.tar.gz", "parents/trials/0001/1/output/a"]:
        assert may("Get", key) and may("Put", key)
        assert may("Delete", key) == (kind == "user" and key not in records)


def test_data_goes_with_the_last_sweep_that_uses_it(bucket):
    first = store_sweep(bucket, "first", data=["own", "shared"]).manifest.id
    second = store_sweep(bucket, "second", data=["shared"]).manifest.id
    bucket.write(keys.DATA + "of-an-interrupted-upload", b"x")
    done = spotrun.rm(first, keep_best=1)
    assert done.data_bytes == 100 and f"shares with {second} stays" in done.notes[0]
    assert stored(bucket, keys.DATA) == ["of-an-interrupted-upload", "shared"]
    spotrun.rm(second)
    assert stored(bucket, keys.DATA) == ["of-an-interrupted-upload"]


@pytest.mark.parametrize("harm", ["damaged list", "missing list", "newer format"])
def test_no_data_goes_while_a_sweep_s_needs_are_unknown(bucket, harm):
    sweep, other = store_sweep(bucket, "a", data=["a"]), store_sweep(bucket, "b", data=["b"])
    if harm == "damaged list":
        other.store.write(keys.PIECES, b"[{")
    elif harm == "missing list":
        other.store.delete([keys.PIECES])
    else:
        other.store.write(keys.MANIFEST, dump(replace(other.manifest, format=FORMAT + 1)))
    done = spotrun.rm(sweep.manifest.id)
    assert done.removed and other.manifest.id in done.notes[0]
    assert stored(bucket, keys.DATA) == ["a", "b"]


def test_data_stays_for_a_submit_that_is_uploading_or_comes_while_rm_asks(bucket):
    sweep = store_sweep(bucket, "old", data=["a", "b"]).manifest.id
    with storing_data(bucket, print):
        assert "A `submit` is storing data" in spotrun.rm(sweep).notes[0]
    assert stored(bucket, keys.DATA) == ["a", "b"]
    done = spotrun.rm(sweep, confirm=lambda _: bool(store_sweep(bucket, "new", data=["a"])))
    assert (done.data_bytes, stored(bucket, keys.DATA)) == (100, ["a"])


def test_a_submit_waits_for_rm_and_notices_if_it_was_overtaken(bucket):
    rm, is_waiting, has_entered = DataLock(bucket, "rm"), threading.Event(), threading.Event()

    def submit():
        with storing_data(bucket, lambda _: is_waiting.set()):
            has_entered.set()

    assert rm.take()
    with rm.kept():
        (thread := threading.Thread(target=submit)).start()
        assert is_waiting.wait(60) and not has_entered.is_set()
    thread.join()
    assert has_entered.is_set()

    with pytest.raises(spotrun.CloudError, match="Run it again"), storing_data(bucket, print):
        [name] = json.loads(bucket.read(keys.DATA_LOCK))
        bucket.write(keys.DATA_LOCK, dump({name: time.time() - HOUR}))  # as after a sleep
        assert rm.take()


def test_it_can_be_killed_at_any_write_and_run_again(bucket, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(method):
        def call(*arguments, **options):
            nonlocal writes_left
            writes_left -= 1
            if writes_left < 0:
                raise Killed
            return method(*arguments, **options)

        return call

    delete_one = dying(FolderStore.delete)
    for writes in itertools.count():
        ledger = store_sweep(bucket, f"s{writes}", data=[f"{writes}"], ran=TWO_TRIALS)
        sweep, writes_left = ledger.manifest.id, writes
        with monkeypatch.context() as patch:
            patch.setattr(FolderStore, "_put", dying(FolderStore._put))
            patch.setattr(FolderStore, "delete", lambda s, ks: [delete_one(s, [k]) for k in ks])
            try:
                spotrun.rm(sweep, keep_best=1)
                break
            except Killed:
                pass
        if len(stored(ledger.store, "trials/")) < 2:
            found = spotrun.status(sweep)
            assert "`spotrun rm`" in " ".join([found.reason or "", *found.warnings])
        with monkeypatch.context() as patch:
            patch.setattr("spotrun.ledger.lease.KNOCK_S", 0)
            spotrun.rm(sweep, keep_best=1)
        assert stored(ledger.store, "trials/") == ["0001/1/output/model.pt"]
        assert read_removal(ledger.store).is_done and not stored(bucket, keys.DATA)
    assert writes > 8


def test_a_running_sweep_is_refused_even_if_it_starts_while_rm_asks(bucket):
    ledger = store_sweep(bucket, "a")
    journal = Journal(ledger.store, "scheduler.b")

    def resume(_):
        journal.append(make_launch("b", at=time.time(), stop_at=time.time() + HOUR))
        journal.append(Claim("0001", 2, "b", time.time()))
        journal.flush()
        return True

    with pytest.raises(spotrun.InputError, match="is running, so nothing was deleted"):
        spotrun.rm("a", confirm=resume)
    with pytest.raises(spotrun.InputError, match="spotrun cancel a-"):
        spotrun.rm("a", confirm=pytest.fail)
    assert stored(ledger.store, "trials/") and not read_removal(ledger.store)


def test_a_damaged_sweep_can_be_removed_but_not_ranked(bucket):
    ledger = store_sweep(bucket, "a", ran=TWO_TRIALS)
    ledger.store.write(keys.MANIFEST, b"{")
    with pytest.raises(spotrun.InputError, match="the best trials are not certain"):
        spotrun.rm("a", keep_best=1)
    assert spotrun.rm("a").files == 3


@pytest.mark.parametrize(("sweep", "keep_best"), [("", None), (None, None), ("a", 0), ("b", None)])
def test_a_mistake_deletes_nothing(bucket, sweep, keep_best):
    ledger = store_sweep(bucket, "a")
    with pytest.raises(spotrun.InputError):
        spotrun.rm(sweep, keep_best=keep_best)
    assert not read_removal(ledger.store)


def test_a_name_that_two_sweeps_have_is_refused(bucket):
    older, newer = (store_sweep(bucket, "same").manifest.id for _ in range(2))
    with pytest.raises(spotrun.InputError, match="Give the id of the one to remove"):
        spotrun.rm("same")
    spotrun.rm(older)
    assert (spotrun.status(older).removed, spotrun.status(newer).removed) == (True, False)


def test_keep_best_shows_a_tie_and_a_doubt_with_the_command_for_this_sweep(tmp_path, monkeypatch):
    text = """
        command: echo loss=${first}; echo loss=${last}
        experiments: [{first: 5, last: 2}, {first: 1, last: 3}, {first: 4, last: 2}]
        metric: {name: loss}
    """
    with this_machine(tmp_path, monkeypatch):
        sweep = spotrun.submit(project(tmp_path / "code", text)).id
        doubt, tie = spotrun.rm(sweep, keep_best=1, confirm=lambda _: False).notes
    assert f"`spotrun results {sweep} --local --set metric.summary=best --save`" in doubt
    assert tie.endswith("but are deleted: 0003.")


def test_a_narrow_terminal_breaks_no_id(bucket):
    sweep = store_sweep(bucket, "a-rather-long-name-for-a-sweep").manifest.id
    screen = Console(width=50, file=io.StringIO())
    show(sweeps_table(spotrun.list_sweeps()), on=screen)
    assert {sweep, "finished", "loss=0"} <= set(screen.file.getvalue().split())
