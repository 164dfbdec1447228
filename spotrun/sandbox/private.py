"""A sandbox that belongs to one `with` block, for a user's own tests."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import boto3

from spotrun import resources
from spotrun.agent.workspace import remove_tree
from spotrun.errors import CloudError, InputError
from spotrun.sandbox import control

_SETTINGS = ("AWS_", "SPOTRUN_")
_PROXY_EXCEPTIONS = ("NO_PROXY", "no_proxy")
_STOP_S = 60


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """The private sandbox of a `use_sandbox` block, or of the fixture `spotrun_sandbox`.

    Attributes:
        home: Its temporary `SPOTRUN_HOME`, which is deleted when the block ends.
    """

    home: Path

    def reclaim(self, instance: str | None = None, *, notice: float = 120) -> list[str]:
        """Take spot instances back, as EC2 does, and return without waiting for them to end.

        Call it from `submit`'s `on_update`, or after `submit(..., detach=True)`.

        Args:
            instance: The `id` of an `Instance`. By default, every running spot instance.
            notice: The seconds of warning. With 0, the power is cut at once.

        Returns:
            The ids of the instances. There are none if no spot instance is running.

        Raises:
            InputError: `instance` is not a running spot instance, `notice` is out of range, or
                this is not the sandbox in use.
        """
        if resources.home() != self.home:
            raise InputError(
                "This sandbox is not in use. Call `reclaim` inside its `use_sandbox` block, and "
                "leave SPOTRUN_HOME as the block set it."
            )
        return control.reclaim(instance, notice)


@contextmanager
def use_sandbox() -> Iterator[Sandbox]:
    """Put the API on a new, private sandbox in place of AWS, for the length of a `with` block.

    Subprocesses and boto3 clients that are made in the block use the sandbox too. Your `AWS_*` and
    `SPOTRUN_*` variables and config files are set aside, for every thread of this process.

    However the block ends, the sandbox's processes are stopped, its sweeps are deleted, and the
    variables are restored. If this process is killed, the sandbox stops and deletes itself.

    Returns:
        A context manager. It gives a `Sandbox`, whose `reclaim` rehearses a reclaim.

    Raises:
        InputError: spotrun's `sandbox` extra is not installed.
        CloudError: The sandbox did not start.
    """
    control.check_can_run()
    with ExitStack() as stack:  # Each step is undone, even if Ctrl-C cuts another short.
        home = Path(tempfile.mkdtemp(prefix="spotrun-sandbox-")).resolve()
        stack.callback(remove_tree, home)
        stack.enter_context(_without_settings())
        # With the second, spotrun refuses real AWS even if the block changes the endpoint.
        os.environ.update(SPOTRUN_HOME=str(home), SPOTRUN_SANDBOX="1")
        process = control.spawn(is_private=True)
        stack.callback(_stop, process, home)
        try:
            os.environ.update(control.start(stay=True, process=process))
        except CloudError:
            log = (control.folder() / control.LOG_FILE).read_text(errors="replace")
            raise CloudError(f"The sandbox did not start. Its log ends:\n{log[-2000:]}") from None
        yield Sandbox(home=home)


@contextmanager
def _without_settings() -> Iterator[None]:
    proxy_exceptions = {name: os.environ[name] for name in _PROXY_EXCEPTIONS if name in os.environ}
    settings = _pop_variables(_SETTINGS)
    # boto3's default session keeps the credentials and config that it first read.
    session, boto3.DEFAULT_SESSION = boto3.DEFAULT_SESSION, None
    try:
        yield
    finally:
        boto3.DEFAULT_SESSION = session
        _pop_variables(_SETTINGS)
        for name in _PROXY_EXCEPTIONS:
            os.environ.pop(name, None)
        os.environ.update(settings | proxy_exceptions)


def _pop_variables(prefixes: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}


def _stop(process: subprocess.Popen[bytes], home: Path) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_S)
    process.kill()
    process.wait()
    # After `spotrun sandbox stop` in the block, a later command may have started another.
    os.environ["SPOTRUN_HOME"] = str(home)
    control.stop()
