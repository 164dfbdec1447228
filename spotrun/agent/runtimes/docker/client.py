"""Runs Docker's commands for one agent, and sees that what they make is removed."""

import os
import secrets
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from spotrun import command
from spotrun.agent.health import Broken

REMOVAL_SCRIPT = "remove-containers.sh"  # in the agent's folder, for the scripts that tidy up

_COMMAND_S = 1800  # a commit copies all that `setup` installed
# The lock is for the guard and a script that tidies up, which may both run this.
_REMOVAL = """{{ command exec 9<{folder} && flock 9; }} 2>/dev/null
if [ -n "$(docker ps --all --quiet --filter name={name}-setup)" ]; then
  docker kill {name}-setup
  {give_back}
fi
for container in $(docker ps --all --quiet --filter name={name}); do
  docker rm --force --volumes "$container"
done
docker rmi --force --no-prune {name} && rm -f {folder}/{script}
"""


class DockerFailed(Broken):
    def __init__(self, verb: str, output: str) -> None:
        self.output = " ".join(output.split())[-500:]
        super().__init__(f"`docker {verb}` failed: {self.output}")


class Docker:
    """Its `name` is that of the agent's image, and starts that of each of its containers."""

    def __init__(self) -> None:
        self.name = f"spotrun-{secrets.token_hex(8)}"
        # What is killed with an agent is found by these variables, and the guard must outlive it.
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SPOTRUN_")}
        self._guard: subprocess.Popen[bytes] | None = None

    def run(self, *words: str, stdin: str = "", config: Path | None = None) -> str:
        """Returns the output of a command that ends by itself, or raises `DockerFailed`."""
        # The guard waits for the command too, so nothing is made after the removal.
        held = [self._guard.stdin.fileno()] if self._guard and self._guard.stdin else []
        try:
            done = subprocess.run(
                self.argv(*words, config=config),
                env=self.env,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_COMMAND_S,
                pass_fds=held,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DockerFailed(words[0], str(error)) from error
        if done.returncode != 0:
            raise DockerFailed(words[0], done.stdout)
        return done.stdout

    def argv(self, *words: str, config: Path | None = None) -> list[str]:
        return ["docker", *(["--config", str(config)] if config else []), *words]

    def guard(self, folder: Path, give_back: Mapping[Path, list[str]]) -> None:
        """Starts a process that removes the containers and the image once this one has gone.

        Args:
            folder: The agent's folder.
            give_back: For each folder, the Docker command that gives the user the files that an
                unfinished `setup` has made there.
        """
        # After a reboot, a folder in /tmp may be gone, or be someone else's.
        lines = [
            f"[ ! -O {path} ] || [ -L {path} ] || {shlex.join(self.argv(*words))}"
            for path, words in ((shlex.quote(str(each)), give_back[each]) for each in give_back)
        ]
        script = _REMOVAL.format(
            folder=shlex.quote(str(folder)),
            name=self.name,
            give_back="\n  ".join(lines),
            script=REMOVAL_SCRIPT,
        )
        (folder / REMOVAL_SCRIPT).write_bytes(os.fsencode(script))
        # It waits for its input to close, and is no descendant of the agent's.
        self._guard = subprocess.Popen(
            [command.BASH, "-c", f"(trap '' HUP INT TERM; read _; {{ {script} }} >&2) <&0 &"],
            cwd="/",
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._guard.wait()

    def close(self) -> None:
        """Has the guard do its work now, and waits for that."""
        guard, self._guard = self._guard, None
        if guard:
            guard.communicate()
