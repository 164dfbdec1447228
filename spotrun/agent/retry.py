"""Outlasting a bad spell of S3, which botocore's own few retries do not."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from spotrun.ledger.errors import STORE_ERRORS
from spotrun.timings import timings

_T = TypeVar("_T")


def with_retries(action: Callable[[], _T], seconds: float | None = None) -> _T:
    """Repeats `action`, which must be safe to repeat, until S3 lets it through.

    It gives up after `seconds`, or by default when the watchdog would give up on the agent.
    """
    if seconds is None:
        seconds = timings.silence_s
    give_up_at = 0.0
    delay = 0.5
    while True:
        try:
            return action()
        except STORE_ERRORS as error:
            give_up_at = give_up_at or time.monotonic() + seconds
            if time.monotonic() > give_up_at:
                raise
            logging.warning("Trying again after: %s", error)
        time.sleep(delay)
        delay = min(delay * 2, timings.heartbeat_s / 2)
