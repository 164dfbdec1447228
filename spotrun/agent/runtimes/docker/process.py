"""A command in a container of its own.

A trial runs as the agent's user, so the agent sees its processes in /proc and signals them itself.
"""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from spotrun import command
from spotrun.agent import procfs
from spotrun.agent.process import UserProcess
from spotrun.agent.runtimes.base import Env, OnOutput
from spotrun.agent.runtimes.docker.client import Docker, DockerFailed

# The variables come in a file, so that secrets are in no command line, no container's settings
# and no image. Emptying the file tells the agent that the container has started. This shell stays
# as process 1, because that one ignores the signals that it has no handler for.
_ENTRY = (
    'trap exit TERM; . "$1" && : >"$1" || exit; shift; exec 2>/dev/null; (exec "$@") 2>&1; exit'
)
_SAID_BYTES = 2000


class ContainerProcess(UserProcess):
    """A `TrialProcess`. Its own child is only the client that passes on the output and status."""

    def __init__(
        self,
        docker: Docker,
        name: str,
        options: Sequence[str],
        argv: Sequence[str],
        env: Env,
        folder: Path,
        on_output: OnOutput,
        around: Sequence[str] = (),
    ) -> None:
        """Returns once the command has started, or raises `DockerFailed`.

        Args:
            docker: The agent's client.
            name: The container's name.
            options: The options of `docker create`, and then the image.
            argv: The program and its arguments.
            env: Its variables, which are added to the image's.
            folder: A private folder that the container has at the same path.
            on_output: Called with each piece of standard output and error.
            around: Arguments of bash that run the rest, with only the image's variables.
        """
        self._docker, self._name, self._is_removed = docker, name, False
        self._inside = f"SPOTRUN_CONTAINER={name}"
        said = bytearray()

        def pass_on(chunk: bytes) -> None:
            said.extend(chunk[: _SAID_BYTES - len(said)])
            on_output(chunk)

        variables = folder / name
        exports = [f"export {k}={shlex.quote(v)}\n" for k, v in env.items() if k.isidentifier()]
        entry = ["-c", _ENTRY, "bash", str(variables), *argv]
        own = [f"--name={name}", f"--env={self._inside}", f"--entrypoint={command.BASH}"]
        try:
            variables.touch(0o600)
            variables.write_bytes(os.fsencode("".join([*exports, "true\n"])))
            docker.run("create", *own, *options, *around, *entry)
            super().__init__(docker.argv("start", "--attach", name), folder, docker.env, pass_on)
            while variables.stat().st_size and not self.exited.wait(0.01):
                pass
            if variables.stat().st_size:
                with suppress(DockerFailed):
                    self.kill()
                raise DockerFailed("start", _with_advice(said.decode(errors="replace")))
        finally:
            variables.unlink(missing_ok=True)

    def kill(self) -> None:
        if not self._is_removed:
            self._is_removed = True
            try:
                self._docker.run("rm", "--force", "--volumes", self._name)
                self.exited.wait(self.DRAIN_S)
            finally:
                super().kill()

    def stop(self) -> None:
        """Like `kill`, but keeps the container, and its files with it."""
        if not self.exited.is_set():
            with suppress(DockerFailed):  # it may have just ended
                self._docker.run("kill", self._name)
        super().kill()

    def _belongs(self, process: procfs.Process) -> bool:
        return process.has_marker(self._inside)

    def _root(self, family: list[procfs.Process]) -> int:
        members = {each.pid for each in family}
        return next((each.pid for each in family if each.parent not in members), 0)


def _with_advice(said: str) -> str:
    if re.search("could not select device driver|GPU vendor", said):
        return f"{said.strip()}. Install the NVIDIA Container Toolkit, and restart Docker"
    if "Permission denied" in said:
        return f"{said.strip()}. Root must be able to use `folder`, so put that on a local disk"
    return said
