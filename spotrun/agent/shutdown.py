"""Whether the agent should wind down."""

import math
import time

# A powering-off machine signals every process at once, and a trial may be gone first.
_SAME_MOMENT_S = 1


class Shutdown:
    """Plain attributes, so that a signal handler may set them."""

    def __init__(self, latest_at: float) -> None:
        self._at = latest_at
        self._signalled_at = math.inf

    @property
    def begun(self) -> bool:
        return time.time() >= self._at

    def request(self) -> None:
        self._at = min(self._at, time.time())

    def machine_going_down(self) -> None:
        self._signalled_at = min(self._signalled_at, time.time())
        self.request()

    def may_have_ended(self, exited_at: float) -> bool:
        """Whether a process that exited then may have been signalled by the machine."""
        return self._signalled_at <= exited_at + _SAME_MOMENT_S
