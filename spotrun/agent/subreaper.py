"""Keeps hold of a trial's processes however they detach, through Linux's subreapers.

A trial's first process adopts that trial's orphans. So the agent adopts only those of trials
whose first process has exited, and may kill them all.
"""

import ctypes
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from spotrun.agent import procfs
from spotrun.agent.memory import volunteer_for_oom_kill

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _prepare_trial() -> None:
    _adopt_orphans()
    volunteer_for_oom_kill()


class Subreaper:
    """Make it after `setup`, whose background processes are meant to stay."""

    def __init__(self) -> None:
        _adopt_orphans()
        self._lock = threading.Lock()
        self._started: list[subprocess.Popen[bytes]] = []

    def start(self, argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        with self._lock:
            self._started = [each for each in self._started if each.returncode is None]
            self._started.append(subprocess.Popen(argv, preexec_fn=_prepare_trial, **options))
            return self._started[-1]

    def kill_strays(self, older: procfs.Listing) -> None:
        """`older` were there before the trial that has just ended."""
        with self._lock:
            agent, own_session = os.getpid(), os.getsid(0)
            expected = {each.pid for each in self._started if each.returncode is None}

            def is_stray(each: procfs.Process) -> bool:
                return (
                    each.parent == agent
                    and each.session != own_session
                    and each.pid not in expected
                )

            if any(map(is_stray, procfs.everyone(older))):
                procfs.kill_family(is_stray)
                for each in filter(is_stray, procfs.everyone()):
                    with suppress(ChildProcessError):
                        os.waitpid(each.pid, os.WNOHANG)
