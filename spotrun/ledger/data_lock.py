"""Keeps `rm` from freeing stored data while a `submit` is counting on it.

A sweep's pieces are not on record until it is indexed. So `submit` and `rm` each enter their name
in one record, by compare-and-swap, and only while the other side has no name in it. A name that is
not renewed lapses, so a killed command holds up nobody for long.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import dump
from spotrun.ledger.store import Store
from spotrun.timings import timings

_Holders = dict[str, float]  # when each was last renewed, by name


class DataLock:
    """Many commands can hold it at once, if they have the same purpose."""

    def __init__(self, bucket: Store, purpose: str) -> None:
        self._bucket = bucket
        self._purpose = purpose
        self._name = f"{purpose}.{secrets.token_hex(8)}"

    def take(self) -> bool:
        """Returns False if a live command holds it for another purpose."""

        def enter(old: _Holders) -> _Holders:
            now = self._bucket.now()
            rivals = [name for name in old if not name.startswith(f"{self._purpose}.")]
            if any(now - old[name] < timings.stale_s for name in rivals):
                return old
            return {name: at for name, at in old.items() if name not in rivals} | {self._name: now}

        return self._change(enter)

    def renew(self) -> bool:
        """Returns False if another command has taken it in the meantime."""
        return self._change(
            lambda old: old | {self._name: self._bucket.now()} if self._name in old else old
        )

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renews the lock during the block, and then gives it up."""
        released = threading.Event()

        def keep_renewing() -> None:
            while not released.wait(timings.heartbeat_s):
                with suppress(*self._bucket.errors):
                    self.renew()

        threading.Thread(target=keep_renewing, daemon=True).start()
        try:
            yield
        finally:
            released.set()
            with suppress(*self._bucket.errors):
                self._change(lambda old: {name: old[name] for name in old if name != self._name})

    def _change(self, change: Callable[[_Holders], _Holders]) -> bool:
        """Returns whether this command holds the lock afterwards."""
        new: _Holders = {}

        def swap(body: bytes | None) -> bytes | None:
            nonlocal new
            old: _Holders = {}
            with suppress(Damaged):
                old = load(_Holders, body)
            new = change(old)
            return None if new == old else dump(new)

        self._bucket.swap(keys.DATA_LOCK, swap)
        return self._name in new


@contextmanager
def storing_data(bucket: Store, say: Callable[[str], None]) -> Iterator[None]:
    """Protects every stored piece during the block, in which `submit` must index its sweep."""
    lock = DataLock(bucket, "submit")
    if not lock.take():
        say("Waiting for a `spotrun rm` that is deleting stored data.")
        while not lock.take():
            time.sleep(1)
    with lock.kept():
        yield
        if not lock.renew():
            raise CloudError(
                "This `submit` was out of touch for so long that a `spotrun rm` may have deleted "
                "part of its data. Nothing was rented. Run it again."
            )
