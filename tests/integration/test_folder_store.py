"""What only the folder store can get wrong. tests/contract/test_store.py has the rest."""

import json
import multiprocessing
import os
import random
import signal
import time

import pytest
from helpers import wait_for

from spotrun.ledger import folder as folder_module
from spotrun.ledger.folder import FolderError, FolderStore

WRITERS = 8
BLOB_BYTES = 200_000


def write_for_ever(folder, name, receipts):
    """Counts, claims and overwrites, and notes each write that the store has confirmed."""
    folder_module._BREAK_LOCK_AFTER_S = 0.02
    store, noted = FolderStore(folder), os.open(receipts, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for turn in range(10**9):
        mine = f"{name}.{turn}"

        def add(body, mine=mine):
            return json.dumps([*json.loads(body or "[]"), mine]).encode()

        try:
            store.swap("control.json", add)
        except FolderError:  # It lost every race, and says so.
            continue
        os.write(noted, f"counted {mine}\n".encode())
        claim = f"claims/{len(json.loads(store.read('control.json'))) // 4}.json"
        if json.loads(store.create(claim, [mine])) == [mine]:
            os.write(noted, f"{claim} {mine}\n".encode())
        store.write("deep/er/blob", bytes([turn % 256]) * BLOB_BYTES)
        store.delete(["deep/er/blob"] if turn % 3 == 0 else [])


def test_writers_that_are_killed_and_frozen_lose_no_write_and_tear_none(tmp_path):
    store, receipts, chance = FolderStore(tmp_path / "ledger"), tmp_path / "noted", random.Random(1)
    writers = []

    def start():
        arguments = store.bucket, len(writers), receipts
        process = multiprocessing.get_context("fork").Process(target=write_for_ever, args=arguments)
        process.start()
        writers.append(process)
        return process

    def count():
        blob = store.read("deep/er/blob")
        assert blob is None or blob == blob[:1] * BLOB_BYTES
        return len(json.loads(store.read("control.json") or "[]"))

    live = [start() for _ in range(WRITERS)]
    try:
        for _ in range(40):
            killed, frozen = chance.sample(live, 2)
            killed.kill()
            live[live.index(killed)] = start()
            os.kill(frozen.pid, signal.SIGSTOP)
            before, give_up_at = count(), time.monotonic() + 60
            while count() < before + 5:  # The others go on, whatever locks those two hold.
                assert time.monotonic() < give_up_at
                time.sleep(0.002)
            os.kill(frozen.pid, signal.SIGCONT)
        assert all(each.is_alive() for each in live)
    finally:
        for each in writers:
            each.kill()
            each.join()

    noted = [line.split() for line in receipts.read_text().splitlines()]
    counted = json.loads(store.read("control.json"))
    assert len(counted) == len(set(counted)) >= 200
    assert {name for what, name in noted if what == "counted"} <= set(counted)
    won = [(key, name) for key, name in noted if key != "counted"]
    assert won and all(json.loads(store.read(key)) == [name] for key, name in won)
    assert {each.key.partition("/")[0] for each in store.entries("")} <= {
        "claims",
        "control.json",
        "deep",
    }


def test_a_writer_whose_lock_was_broken_starts_again_from_the_newer_content(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "_BREAK_LOCK_AFTER_S", 0)
    store, publish = FolderStore(tmp_path), folder_module._publish

    def after_a_freeze(staged, path):
        monkeypatch.setattr(folder_module, "_publish", publish)
        store.swap("a", lambda body: (body or b"") + b"theirs ")
        return publish(staged, path)

    monkeypatch.setattr(folder_module, "_publish", after_a_freeze)
    store.swap("a", lambda body: (body or b"") + b"mine")
    assert store.read("a") == b"theirs mine"


@pytest.mark.parametrize("key", ["../a", "a/../../b", "/a", "a/./b", "..", "a/"])
def test_no_key_leads_out_of_the_folder(tmp_path, key):
    store = FolderStore(tmp_path / "ledger")
    store.write(key, b"x")
    assert [each.name for each in tmp_path.iterdir()] == ["ledger"]
    assert ([each.key for each in store.entries("")], store.read(key)) == ([key], b"x")


def test_only_its_owner_can_read_the_folder(tmp_path):
    FolderStore(tmp_path / "ledger").write("a", b"")
    assert (tmp_path / "ledger").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_cannot_be_used_is_the_stores_error_and_names_it(tmp_path):
    (tmp_path / "file").touch()
    store = FolderStore(tmp_path / "file/ledger")
    for call in [lambda: store.write("a", b""), lambda: store.read("a")]:
        with pytest.raises(FolderError, match=r"file/ledger: Not a directory"):
            call()


def test_what_a_killed_writer_left_is_found_only_once_it_is_old(tmp_path):
    store = FolderStore(tmp_path / "ledger")
    os.mkfifo(tmp_path / "endless")
    writer = multiprocessing.get_context("fork").Process(
        target=store.upload, args=("a", tmp_path / "endless")
    )
    writer.start()
    with (tmp_path / "endless").open("wb"):
        wait_for(lambda: store.abandoned_writes(0))
        writer.kill()
        writer.join()
    assert (store.abandoned_writes(3600), list(store.entries(""))) == ([], [])
