"""What the agent needs from the environment that trials run in."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from spotrun.agent.workspace import Workspace

Env = dict[str, str]
OnOutput = Callable[[bytes], None]


@dataclass
class SetupFailed(Exception):
    """`setup` exited with an error, or with status 0 after removing its own folder."""

    exit_status: int
    exited_at: float


class UnusableImage(Exception):
    """The spec's `container` is at fault, so another instance would fail in the same way."""


class TrialProcess(Protocol):
    """A running command and all its descendants.

    Attributes:
        exited: Set once the command has exited. Its descendants may outlive it.
        exited_at: When it exited, in seconds since the epoch.
    """

    exited: threading.Event
    exited_at: float

    @property
    def exit_status(self) -> int:
        """The status once it has exited, as a shell reports it: 128 + N for signal N."""

    @property
    def seems_killed(self) -> bool:
        """Whether the exit status says that a signal ended it."""

    def pids(self) -> list[int]:
        """Finds its live processes, as the agent and the GPU's driver number them."""

    def open_for_writing(self) -> set[Path]:
        """Finds the files that may be half written, so that no checkpoint includes them.

        Returns:
            The resolved paths, as the agent sees them, that any of the processes has open to write.
        """

    def ask_to_stop(self, time_is_up: Callable[[], bool]) -> bool:
        """Sends SIGTERM to the user's program, but not to its workers, and waits for it.

        Args:
            time_is_up: Polled while waiting. The wait ends once it returns True.

        Returns:
            Whether the program exited of its own accord, so that its last save can be trusted.
        """

    def kill(self) -> None:
        """Ends every process that is left, and waits for the last of the output.

        Raises:
            Broken: A process cannot be killed.
        """


class Runtime(Protocol):
    """The environment that one agent's `setup` and trials run in.

    The agent calls `prepare`, fetches the data sets, calls `run_setup`, and then calls `start`
    for each attempt, from several threads. Last it calls `close`. A runtime may import only the
    standard library and boto3. tests/contract/test_runtime.py checks each implementation against
    this contract.
    """

    def prepare(self, variables: Env) -> Env:
        """Finds or makes a working `python` and `pip`.

        Args:
            variables: The spec's `env` and secrets, which override the machine's own variables.

        Returns:
            The environment for `run_setup`. It names a scratch folder in SPOTRUN_SCRATCH.

        Raises:
            UnusableImage: The spec's image cannot be had, or cannot run.
            Exception: The machine has no usable Python. The agent reports it as a crash.
        """

    def run_setup(
        self,
        script: str | None,
        code: Path,
        env: Env,
        on_output: OnOutput,
        may_go_on: Callable[[], bool],
    ) -> Env | None:
        """Runs the spec's `setup`. Outside a container, its background processes keep running.

        Args:
            script: A bash script that stops at its first error, or None if the spec has none.
            code: The folder of the user's code, where the script runs.
            env: What `prepare` returned.
            on_output: Called with each piece of the script's standard output and error.
            may_go_on: Polled while the script runs. The script is killed once it returns False.

        Returns:
            The trials' environment, with any Python that the script activated, or None if
            `may_go_on` ended the script.

        Raises:
            SetupFailed: The script failed or removed `code`.
        """

    def start(
        self, argv: list[str], space: Workspace, env: Env, on_output: OnOutput
    ) -> TrialProcess:
        """Starts a trial's command with no input, and does not wait for it.

        Args:
            argv: The program and its arguments.
            space: The attempt's folders, which exist. The command runs in `space.work`.
            env: What `run_setup` returned, with the slot's and the attempt's variables added.
            on_output: Called from another thread with each piece of standard output and error.

        Returns:
            The running command. The caller must `kill` it, even after it has exited.

        Raises:
            OSError: The program cannot be started. In a container it exits with 127 instead.
            Broken: The machine cannot start any program.
        """

    def close(self) -> None:
        """Removes what the runtime has made outside the agent's folder."""
