"""Sees at once that an agent on this machine has died, where the ledger would wait for silence."""

import platform
from collections.abc import Sequence

from spotrun.agent import procfs
from spotrun.backends.ssh.backend import SshBackend
from spotrun.ledger.history import History
from spotrun.ledger.records import Ended
from spotrun.scheduler.observer import Observation


def dead_agents(history: History) -> list[str]:
    """Returns the agents of this machine that have no process. Some may have left a last report."""
    here = [each for each in history.host_runs() if each.joined.place == platform.node()]
    return [each.name for each in here if not each.has_left and not _has_process(each.name)]


def ends_of(history: History, dead: Sequence[str]) -> list[Ended]:
    """Makes an end for each of the `dead` that has recorded none. Read the journals first."""
    unrecorded = [each for each in history.host_runs() if each.name in dead and not each.has_left]
    return [Ended(each.name, each.heard_at, "silent", False) for each in unrecorded]


class LocalBackend(SshBackend):
    """The back end of `--local`. With no targets, it only waits for the agents to end."""

    _dead: Sequence[str] = ()

    def poll(self) -> None:
        self._dead = dead_agents(self._history)

    def observe(self, observation: Observation) -> None:
        for end in ends_of(self._history, self._dead):
            self._context.observer.record(end)


def _has_process(agent: str) -> bool:
    return bool(procfs.family(lambda each: each.has_marker(f"SPOTRUN_AGENT={agent}")))
