"""Streaming logs out of the bucket."""

import codecs
import time
from collections.abc import Iterator
from typing import NamedTuple

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.files import LogReader
from spotrun.ledger.records import GOOD_ENDS, End
from spotrun.ledger.removal import read_removal
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Trial
from spotrun.planning.stored import find_trial, open_ledger, read_sweep
from spotrun.timings import timings

_FASTEST_FOLLOW_S = 2
_SLOWEST_FOLLOW_S = 20
_PIECE_BYTES = 2**18


def logs(
    sweep: str | None = None,
    *,
    trial: str | None = None,
    follow: bool = False,
    tail: int | None = None,
) -> Iterator[str]:
    """Read a sweep's logs. Nothing is read, and no error is raised, until iteration starts.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        trial: Read only this trial's log, across all its attempts. By default the logs of `setup`
            and of all trials are read, and each line starts with its source, such as "[0001] ".
        follow: Wait for new output until the trial ends or the sweep is no longer running.
        tail: Start with the last this many lines of each trial's log, and of each machine's.

    Returns:
        An iterator over pieces of log text. A piece may hold many lines, and with `trial` it may
        end in the middle of a line.

    Raises:
        InputError: There is no such sweep or trial, `tail` is negative, or `rm` has deleted the
            logs.
        CloudError: The sweep cannot be read from AWS.
    """
    if tail is not None and tail < 0:
        raise InputError(f"`tail` must be at least 0, not {tail}.")
    with as_cloud_errors():
        cloud = chosen_cloud()
        ledger = open_ledger(cloud, sweep)
        removal = read_removal(ledger.store)
        streams: dict[str, _LogStream] = {}
        began_at = time.monotonic()
        while True:
            found = read_sweep(cloud, ledger)
            chosen = None if trial is None else find_trial(found, trial)
            sources = list(_log_sources(ledger, chosen))
            if removal:
                if not removal.kept or (chosen and chosen.id not in removal.kept):
                    raise InputError(
                        f"{removal.describe(found.id)} `spotrun results {found.id}` still works."
                    )
                if not chosen and not streams:
                    yield f"[spotrun] {removal.describe(found.id)}\n"
                sources = [each for each in sources if each.label in removal.kept]
            for log, label, _ in sources:
                if log not in streams:
                    streams[log] = _LogStream(ledger.store, log, "" if chosen else f"[{label}] ")
            if tail is not None:
                lacking: dict[str, int] = {}  # A trial's lines may span its attempts.
                for log, label, _ in reversed(sources):
                    lacking[label] = streams[log].reader.skip_to_last(lacking.get(label, tail))
                tail = None  # A log that starts later is printed whole.
            for log, _, complete in sources:
                yield from streams[log].read(last=complete or not follow)
            trial_ended = chosen is not None and chosen.state in (*GOOD_ENDS, "failed")
            if not follow or trial_ended or found.state != "running" or is_overdue(ledger):
                return
            # Each poll costs a request for each log, and older logs are uploaded less often.
            pause = min((time.monotonic() - began_at) / 10, _SLOWEST_FOLLOW_S)
            time.sleep(max(pause, _FASTEST_FOLLOW_S))


def is_overdue(ledger: Ledger) -> bool:
    """Whether the sweep seems to run only because of instances that should have ended by now."""
    history, now = ledger.history, ledger.store.now()
    live = [each for each in history.rentals() if not each.ended]
    is_heard = any(now - at < timings.stale_s for at in history.heard_at.values())
    return bool(live) and not is_heard and all(now >= each.latest_end for each in live)


class _LogStream:
    def __init__(self, store: Store, log: str, prefix: str) -> None:
        self.reader = LogReader(store, log)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._prefix = prefix
        self._partial = ""
        self._exhausted = False

    def read(self, *, last: bool) -> Iterator[str]:
        if self._exhausted:
            return
        self._exhausted = last
        for chunk in self.reader.read_new():
            for start in range(0, len(chunk), _PIECE_BYTES):
                text = self._decoder.decode(chunk[start : start + _PIECE_BYTES])
                if self._prefix:
                    text = self._whole_lines(text)
                if text:
                    yield text
        if last and self._partial:
            yield self._whole_lines("\n")

    def _whole_lines(self, text: str) -> str:
        """Return the complete lines, prefixed. An endless line, such as a progress bar, is cut."""
        *lines, self._partial = (self._partial + text).split("\n")
        if len(self._partial) > _PIECE_BYTES:
            lines.append(self._partial)
            self._partial = ""
        return "".join(f"{self._prefix}{line}\n" for line in lines)


class _Source(NamedTuple):
    log: str
    label: str  # the trial or the machine
    is_complete: bool


def _log_sources(ledger: Ledger, only: Trial | None) -> Iterator[_Source]:
    history = ledger.history
    if not only:
        for rental in history.rentals():
            if rental.started:
                log = keys.instance_log(rental.name)
                yield _Source(log, rental.started.instance_id, bool(rental.ended))
        for host_run in history.host_runs():
            label = f"{host_run.joined.place} {host_run.joined.job}".strip()
            yield _Source(keys.instance_log(host_run.name), label, host_run.has_left)
    trial_ids = [only.id] if only else sorted(each.id for each in history.trials)
    for trial_id in trial_ids:
        for attempt in history.attempts(trial_id):
            log = keys.trial_log(trial_id, attempt.attempt)
            yield _Source(log, trial_id, isinstance(attempt, End))
