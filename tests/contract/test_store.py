"""What `Store` promises, checked against every implementation. Add a new one to `buckets`."""

import inspect
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from memory_store import MemoryStore

from spotrun.aws.cloud import Cloud
from spotrun.ledger.folder import FolderStore
from spotrun.ledger.records import Claim, dump
from spotrun.ledger.s3 import PART_BYTES, S3Store
from spotrun.ledger.store import Store
from spotrun.ledger.usage import Usage

WRITERS = 4
SMALL_AND_LARGE = pytest.mark.parametrize("size", [0, 10, PART_BYTES + 1])

only_s3 = pytest.mark.parametrize("buckets", ["s3"], indirect=True)


class Abandoned(Exception):
    pass


@pytest.fixture(params=["memory", "folder", "s3"])
def buckets(request, tmp_path_factory):
    """Two buckets of the same storage, with no prefix."""
    if request.param == "memory":
        first = MemoryStore()
        return first, first.other_bucket("other")
    if request.param == "folder":
        return tuple(FolderStore(tmp_path_factory.mktemp("ledger") / "new") for _ in range(2))
    request.getfixturevalue("sandbox")
    s3 = Cloud().s3("us-east-1")
    for name in ("store-contract", "store-contract-other"):
        s3.create_bucket(Bucket=name)
    return S3Store(s3, "store-contract"), S3Store(s3, "store-contract-other")


@pytest.fixture
def store(buckets):
    """An empty store."""
    return buckets[0].under(f"{secrets.token_hex(4)}/")


@pytest.fixture
def source(buckets, store):
    """The entry of an object in the other bucket."""
    buckets[1].write(f"{store.prefix}source", b"data")
    [entry] = buckets[1].entries(store.prefix)
    return entry


def fill(store, *keys):
    for key in keys:
        store.write(key, key.encode())


def listed(store, prefix="", after=""):
    return [entry.key for entry in store.entries(prefix, after)]


def race(work):
    """Calls `work` with each writer's number, all at once, and returns the results."""
    start = threading.Barrier(WRITERS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(WRITERS) as pool:
        return list(pool.map(run, range(WRITERS)))


def test_it_has_every_member_of_the_protocol_with_the_same_arguments(store):
    for name in [*Store.__annotations__, "region"]:
        assert hasattr(store, name)
    for name, promised in inspect.getmembers(Store, inspect.isfunction):
        if not name.startswith("_"):
            actual = inspect.signature(getattr(type(store), name))
            assert list(actual.parameters) == list(inspect.signature(promised).parameters)


def test_a_missing_object_reads_as_none(store):
    fill(store, "folder/a")
    for key in ("missing", "folder", "folder/"):
        assert store.read(key) is None
        assert store.read_entry(key) is None


@pytest.mark.parametrize("body", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_a_write_replaces_the_whole_object(store, body):
    store.write("a", b"old" * 100)
    store.write("a", body)
    assert store.read("a") == body


@pytest.mark.parametrize("key", ["a b+c", "50%20&<x>?#", "é/名前", "a//b", "a%d/b%f", ".staging/a"])
def test_an_unusual_key_is_kept_as_it_is(store, key):
    fill(store, key)
    assert (store.read(key), listed(store)) == (key.encode(), [key])
    store.delete([key])
    assert listed(store) == []


def test_a_read_and_a_listing_give_the_same_entry(store):
    store.write("folder/a", b"12345")
    entry, body = store.read_entry("folder/a")
    assert (entry.key, entry.size, body) == ("folder/a", 5, b"12345")
    assert list(store.entries("")) == [entry]


def test_the_etag_changes_with_the_content(store):
    store.write("a", b"1")
    before, _ = store.read_entry("a")
    store.write("a", b"2")
    after, _ = store.read_entry("a")
    assert before.etag != after.etag


def test_an_object_is_dated_by_the_stores_clock(store):
    before = store.now()
    fill(store, "a")
    [entry] = store.entries("")
    assert before - 1 <= entry.modified_at <= store.now() + 1


def test_a_narrower_store_shares_the_objects_and_the_request_counter(store):
    inner = store.under("a/").under("b/")
    fill(inner, "c")
    fill(store, "a/b/d", "a/b", "a/bc", "c")
    assert listed(inner) == ["c", "d"]
    assert (store.read("a/b/c"), inner.read("d")) == (b"c", b"a/b/d")
    assert inner.prefix == f"{store.prefix}a/b/"
    assert (inner.bucket, inner.region) == (store.bucket, store.region)
    assert inner.request_counter is store.request_counter


def test_a_url_ends_with_the_prefix_and_the_key(store):
    assert store.url().endswith(store.prefix)
    assert store.url("a/b") == store.under("a/").url("b") == f"{store.url()}a/b"


def test_narrowing_naming_and_telling_the_time_send_no_request(store):
    store.request_counter.take()
    store.under("a/").url("b")
    store.now()
    assert store.request_counter.take() == Usage()


def test_create_keeps_the_first_record_and_returns_it_to_everyone(store):
    first, second = Claim("0001", 1, "first", 0), Claim("0001", 1, "second", 0)
    assert store.create("a", first) == dump(first)
    assert store.create("a", first) == dump(first)
    assert store.create("a", second) == dump(first)
    assert store.read("a") == dump(first)


def test_create_does_not_replace_an_empty_object(store):
    store.write("a", b"")
    assert store.create("a", [1]) == store.read("a") == b""


def test_create_can_use_a_deleted_key_again(store):
    store.create("a", [1])
    store.delete(["a"])
    assert store.create("a", [2]) == dump([2])


def test_exactly_one_of_several_racing_creates_wins(store):
    held = race(lambda number: store.create("a", [number]))
    assert set(held) == {store.read("a")}
    assert sum(body == dump([number]) for number, body in enumerate(held)) == 1


@pytest.mark.parametrize("old", [None, b"", b"old"])
def test_swap_stores_the_change_of_the_current_content(store, old):
    if old is not None:
        store.write("a", old)
    store.swap("a", lambda body: repr(body).encode())
    assert store.read("a") == repr(old).encode()


def test_swap_writes_nothing_when_the_change_returns_none(store):
    fill(store, "a")
    store.swap("a", lambda body: None)
    store.swap("missing", lambda body: None)
    assert (listed(store), store.read("a")) == (["a"], b"a")


def test_swap_can_empty_an_object(store):
    fill(store, "a")
    store.swap("a", lambda body: b"")
    assert store.read("a") == b""


@pytest.mark.parametrize("old", [None, b"old"])
def test_swap_starts_again_when_another_write_comes_in_between(store, old):
    if old is not None:
        store.write("a", old)
    seen = []

    def change(body):
        if not seen:
            store.write("a", b"theirs")
        seen.append(body)
        return (body or b"") + b" and mine"

    store.swap("a", change)
    assert (seen, store.read("a")) == ([old, b"theirs"], b"theirs and mine")


def test_racing_swaps_lose_no_change(store):
    race(lambda number: store.swap("a", lambda body: bytes(sorted({*(body or b""), number}))))
    assert store.read("a") == bytes(range(WRITERS))


def test_swap_gives_up_when_it_loses_every_race(store, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: low)  # the pause between tries

    def change(body):
        store.write("a", (body or b"") + b"x")
        return b"mine"

    with pytest.raises(store.errors):
        store.swap("a", change)
    assert set(store.read("a")) == set(b"x")


def test_an_error_in_the_change_passes_through_swap(store):
    def change(body):
        raise Abandoned

    fill(store, "a")
    with pytest.raises(Abandoned):
        store.swap("a", change)
    assert store.read("a") == b"a"


def test_a_listing_is_in_the_order_of_utf8_bytes_at_any_depth(store):
    # UTF-16 would put the last two the other way round.
    keys = ["10", "9", "B", "a", "a.b", "a/b", "a/b/c", "a0", "é", "\uff21", "\U0001f600"]
    fill(store, *reversed(keys))
    assert listed(store) == keys


@pytest.mark.parametrize(
    ("prefix", "after", "expected"),
    [
        ("b/", "", ["b/1", "b/3"]),
        ("b", "", ["b/1", "b/3", "bb"]),
        ("b/1", "", ["b/1"]),
        ("missing", "", []),
        ("b/", "b/1", ["b/3"]),
        ("b/", "b/2", ["b/3"]),
        ("b/", "b/3", []),
        ("b/", "2", ["b/1", "b/3"]),
        ("", "b/3", ["bb", "c"]),
    ],
)
def test_a_listing_starts_after_a_key_and_stays_within_its_prefix(store, prefix, after, expected):
    fill(store, "a", "b/1", "b/3", "bb", "c")
    assert listed(store, prefix, after) == expected


@SMALL_AND_LARGE
def test_a_file_comes_back_as_it_was_uploaded(store, tmp_path, size):
    content = secrets.token_bytes(size)
    (tmp_path / "sent").write_bytes(content)
    fill(store, "a")
    store.upload("a", tmp_path / "sent")
    store.download("a", tmp_path / "new/folder/received")
    assert (tmp_path / "new/folder/received").read_bytes() == content
    assert [entry.size for entry in store.entries("")] == [size]


def test_on_progress_can_abandon_a_long_upload(store, tmp_path):
    def abandon():
        raise Abandoned

    (tmp_path / "large").write_bytes(bytes(PART_BYTES + 1))
    with pytest.raises(Abandoned):
        store.upload("a", tmp_path / "large", abandon)
    assert listed(store) == []


def test_a_local_file_that_cannot_be_used_is_an_oserror(store, tmp_path):
    with pytest.raises(OSError):
        store.upload("a", tmp_path / "missing")
    fill(store, "a")
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        store.download("a", tmp_path / "file/a")


def test_a_download_replaces_the_file(store, tmp_path):
    fill(store, "a")
    (tmp_path / "a").write_text("something longer")
    store.download("a", tmp_path / "a")
    assert (tmp_path / "a").read_text() == "a"


def test_downloading_a_missing_object_fails_and_leaves_no_file(store, tmp_path):
    with pytest.raises(store.errors):
        store.download("missing", tmp_path / "a")
    assert list(tmp_path.iterdir()) == []


def test_an_object_is_copied_from_another_bucket(buckets, store, source):
    store.copy("a", buckets[1].bucket, source)
    assert store.read("a") == buckets[1].read(source.key) == b"data"


def test_a_source_that_has_changed_is_not_copied(buckets, store, source):
    buckets[1].write(source.key, b"changed")
    with pytest.raises(store.errors):
        store.copy("a", buckets[1].bucket, source)
    assert listed(store) == []


def test_a_source_that_is_gone_is_not_copied(buckets, store, source):
    buckets[1].delete([source.key])
    with pytest.raises(store.errors):
        store.copy("a", buckets[1].bucket, source)
    assert listed(store) == []


def test_delete_removes_only_the_named_objects_and_ignores_missing_ones(store):
    fill(store, "a", "a/b", "c")
    store.delete([])
    store.delete(["a", "missing"])
    assert (listed(store), store.read("a")) == (["a/b", "c"], None)


def test_delete_takes_more_keys_than_fit_in_one_request(store):
    fill(store, "0", "999", "1000", "kept")
    store.delete([str(number) for number in range(1001)])
    assert listed(store) == ["kept"]


# These need a storage that can page, fail or keep another time, which only the sandbox can.


@only_s3
def test_a_listing_follows_every_page(store, conditions):
    conditions(page_size=2)
    fill(store, *"abcdefg")
    assert listed(store) == list("abcdefg")
    assert listed(store, after="b") == list("cdefg")


@only_s3
@pytest.mark.parametrize("look", [listed, lambda store: store.read("a")], ids=["list", "read"])
def test_now_follows_the_stores_clock_once_it_has_replied(store, conditions, look):
    fill(store, "a")
    before = store.now()
    conditions(clock_ahead_s=200)
    look(store)
    assert 199 <= store.now() - before < 260


@only_s3
def test_a_refusal_is_one_of_the_stores_errors_and_never_looks_like_absence(store, inject):
    inject({"service": "s3", "request": store.prefix, "code": "AccessDenied"})
    for call in [
        lambda: store.read("a"),
        lambda: store.write("a", b""),
        lambda: store.create("a", [1]),
        lambda: store.swap("a", lambda body: b""),
    ]:
        with pytest.raises(store.errors):
            call()


@only_s3
def test_a_conflict_with_an_unfinished_write_is_tried_again(store, inject):
    conflict = {"service": "s3", "code": "ConditionalRequestConflict", "status": 409, "times": 2}
    inject(*(conflict | {"request": f"PUT .*{store.prefix}{key}"} for key in "ab"))
    assert store.create("a", [1]) == store.read("a") == dump([1])
    store.swap("b", lambda body: b"new")
    assert store.read("b") == b"new"
