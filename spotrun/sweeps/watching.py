"""Reads a sweep again and again, for `watch` and the served report. Nothing here writes."""

import math
import time
from collections.abc import Callable, Iterator

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import CloudError
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.report.summary import summarise
from spotrun.sweeps.logs import is_overdue
from spotrun.sweeps.read import print_warning

_POLL_S = 2
_FREE_POLL_S = 1
_ENDED_POLL_S = 10  # in case it is resumed
_WHOLE_READ_S = 60
_SHARE_OF_TIME = 0.3  # that reading a very large sweep may take


def watch(
    sweep: str | None = None, *, on_message: Callable[[str], None] = print_warning
) -> Iterator[Sweep]:
    """Follow a sweep, from any machine. It changes nothing, and reads nothing until iterated.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        on_message: Receives a warning when AWS goes out of reach. It is then tried again.

    Returns:
        An iterator over the sweep's state, every second or two. The last is no longer running.

    Raises:
        InputError: There is no such sweep.
        CloudError: The sweep cannot be read from AWS at the start.
    """
    with as_cloud_errors():
        cloud = chosen_cloud()
        reader = SweepReader(cloud, open_ledger(cloud, sweep))
    found, is_failing = reader.read(), False
    yield found
    while found.state == "running" and (is_failing or not is_overdue(reader.ledger)):
        time.sleep(reader.pause_s)
        try:
            found, is_failing = reader.read(), False
        except CloudError as error:
            if not is_failing:
                on_message(f"{error} Trying again.")
            is_failing = True
        else:
            yield found


class SweepReader:
    """Most reads take only the journals that have changed, since requests cost money."""

    def __init__(self, cloud: Cloud | None, ledger: Ledger) -> None:
        self.ledger = ledger
        self.pause_s: float = _POLL_S  # until the next read is worth making
        self._cloud = cloud
        self._last: Sweep | None = None
        self._whole_read_at = -math.inf

    @as_cloud_errors()
    def read(self) -> Sweep:
        began_s = time.thread_time()
        if not self._last:
            found = self._read_whole()
        elif self._last.state == "running":
            found = self._catch_up()
        else:
            found = self._read_afresh() if self._has_news() else self._last
        usual_s = _FREE_POLL_S if found.local else _POLL_S
        usual_s = usual_s if found.state == "running" else _ENDED_POLL_S
        self.pause_s = max(usual_s, (time.thread_time() - began_s) / _SHARE_OF_TIME)
        self._last = found
        return found

    def _catch_up(self) -> Sweep:
        ledger = self.ledger
        ledger.read_control()
        if time.monotonic() > self._whole_read_at + _WHOLE_READ_S:
            found = self._read_whole()
        else:
            ledger.read_journals()
            found = summarise(ledger, ledger.store.now())
        # An end may have been presumed from a silence that was only this laptop's sleep.
        return found if found.state == "running" else self._read_afresh()

    def _has_news(self) -> bool:
        history = self.ledger.history
        was = history.control, dict(history.heard_at)
        self.ledger.read_journals()
        return (self.ledger.read_control(), history.heard_at) != was

    def _read_afresh(self) -> Sweep:
        self.ledger = Ledger(self.ledger.bucket, self.ledger.manifest.id)
        return self._read_whole()

    def _read_whole(self) -> Sweep:
        """Also asks EC2, which alone knows of ends that no scheduler was there to record."""
        self._whole_read_at = time.monotonic()
        return read_sweep(self._cloud, self.ledger)
