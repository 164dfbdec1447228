"""Runs `setup` once in the spec's image, and each trial in a container of the result."""

import itertools
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import boto3

from spotrun import command
from spotrun.agent.health import Broken
from spotrun.agent.injection import PTH, on_python_path, plant_in
from spotrun.agent.runtimes import environment
from spotrun.agent.runtimes.base import Env, OnOutput, SetupFailed, TrialProcess, UnusableImage
from spotrun.agent.runtimes.docker import options
from spotrun.agent.runtimes.docker.client import Docker, DockerFailed
from spotrun.agent.runtimes.docker.engine import engine_problem_here
from spotrun.agent.runtimes.docker.process import ContainerProcess
from spotrun.agent.runtimes.docker.pull import ensure_image
from spotrun.agent.runtimes.editable import with_own_code
from spotrun.agent.runtimes.git import with_git_commit
from spotrun.agent.variables import with_wandb_ids
from spotrun.agent.workspace import Workspace
from spotrun.timings import timings

_USER = "spotrun"
# The agent builds on these variables of the image. The others reach a container by themselves.
_OF_THE_IMAGE = ("PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# These keep a trial that uses boto3 inside the sandbox.
_OF_THE_AGENT = (
    "AWS_ENDPOINT_URL",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
)
# Root runs this before `setup`. Libraries look the user up, and images keep programs in /root.
_ADAPT_IMAGE = f"""owner=$1 home=$2 pth=$3; shift 3
{{
  grep -q "^[^:]*:[^:]*:${{owner%:*}}:" /etc/passwd ||
    echo "{_USER}:x:$owner::$home:/bin/bash" >>/etc/passwd
  grep -q "^[^:]*:[^:]*:${{owner#*:}}:" /etc/group || echo "{_USER}:x:${{owner#*:}}:" >>/etc/group
  chmod a+rx /root
  chown 0 "$home"
  type python || {{ type python3 && ln -s "$(type -P python3)" /usr/local/bin/python; }}
  python -c 'import site; print(site.getsitepackages()[0])' |
    {{ read -r packages && printf %s "$pth" >"$packages/spotrun.pth"; }}
}} >/dev/null 2>&1
exec {command.BASH} "$@"
"""


@dataclass(frozen=True)
class Container:
    """The spec's image, and what its containers need of the machine."""

    image: str
    gpus: Sequence[str] = ()  # all of the agent's, which `setup` gets
    data: Sequence[Path] = ()  # the user's own folders and files, which data sets link to
    aws: boto3.Session | None = None  # for a login to ECR


class DockerRuntime:
    def __init__(
        self,
        folder: Path,
        container: Container,
        may_go_on: Callable[[], bool],
        *,
        is_owned: bool = False,
    ) -> None:
        self._folder = folder
        self._container = container
        self._may_go_on = may_go_on
        self._is_owned = is_owned
        self._docker = Docker()
        self._home = folder / "home"
        self._folders: list[Path] = []  # what containers write to; empty until there is an image
        self._git = ""
        self._setup_code: Path | None = None
        self._numbers = itertools.count(1)

    def prepare(self, variables: Env) -> Env:
        image = self._container.image
        env = environment.scratch_variables(self._folder, os.environ, is_owned=self._is_owned)
        self._wait_for_engine()
        if not ensure_image(self._docker, image, self._container.aws, self._may_go_on):
            return env
        self._home.mkdir()
        self._folders = [self._folder]
        for place in (Path(env[name]) for name in ("SPOTRUN_SCRATCH", "TMPDIR") if name in env):
            if not any(map(place.is_relative_to, self._folders)):
                self._folders.append(place)
        self._docker.guard(self._folder, self._give_back())
        self._git = self._try_out(image)
        env |= {name: os.environ[name] for name in _OF_THE_AGENT if name in os.environ}
        env |= {"HOME": str(self._home), "PYTHONUNBUFFERED": "1"}
        env |= dict.fromkeys(["PIP_DISABLE_PIP_VERSION_CHECK", "PIP_BREAK_SYSTEM_PACKAGES"], "1")
        env |= {"PIP_ROOT_USER_ACTION": "ignore"}
        return on_python_path(self._variables_of(image) | env | variables)

    def run_setup(
        self,
        script: str | None,
        code: Path,
        env: Env,
        on_output: OnOutput,
        may_go_on: Callable[[], bool],
    ) -> Env | None:
        if not self._folders:  # The pull was called off.
            return None
        env = with_git_commit(env, self._folder, code, self._git)
        name, env_file = f"{self._docker.name}-setup", self._folder / "after-setup"
        gpus = self._container.gpus
        # Read-only, because root must not leave files in the user's own folders.
        own = ["--user=0:0", *options.mounts(self._container.data, read_only=True)]
        process = ContainerProcess(
            self._docker,
            name,
            [*self._options(code, gpus), *own, self._container.image],
            [command.BASH, "-e", "-c", environment.with_env_dump(script or ":", env_file)],
            env | options.gpu_variables(gpus),
            self._folder,
            on_output,
            around=["-c", _ADAPT_IMAGE, "bash", options.owner(), str(self._home), PTH],
        )
        while not process.exited.wait(0.1) and may_go_on():
            pass
        is_finished = process.exited.is_set()
        process.stop()
        for words in self._give_back().values():
            self._run_to_the_end(words, may_go_on)
        has_succeeded = is_finished and process.exit_status == 0 and code.is_dir()
        if has_succeeded:
            self._run_to_the_end(["commit", name, self._docker.name], may_go_on)
        process.kill()
        if not is_finished:
            return None
        if not has_succeeded:
            raise SetupFailed(process.exit_status, process.exited_at)
        if not script:
            return env
        for settings in code.glob("*/pyvenv.cfg"):  # such as the .venv of uv or Poetry
            plant_in(settings.parent)
        self._setup_code = code
        if not self._git and env.get("SPOTRUN_GIT_COMMIT"):  # The script may have installed git.
            self._git = self._try_out(self._docker.name)
        env = environment.with_activated_python(env, env_file)
        return with_git_commit(env, self._folder, code, self._git)

    def start(
        self, argv: list[str], space: Workspace, env: Env, on_output: OnOutput
    ) -> TrialProcess:
        if self._setup_code:
            env = with_own_code(env, self._setup_code, space.work, argv)
        gpus = list(filter(None, env.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        own = [*options.as_this_user(), *options.mounts(self._container.data)]
        return ContainerProcess(
            self._docker,
            f"{self._docker.name}-{next(self._numbers)}",
            [*self._options(space.work, gpus), *own, self._docker.name],
            argv,
            with_wandb_ids(env) | options.gpu_variables(gpus),
            self._folder,
            on_output,
        )

    def close(self) -> None:
        self._docker.close()

    def _wait_for_engine(self) -> None:
        """A new instance's Docker may still be starting."""
        give_up_at = time.monotonic() + timings.report_in_s
        while problem := engine_problem_here():
            if self._is_owned:
                raise Broken(problem)
            if time.monotonic() > give_up_at:
                raise UnusableImage(
                    "the instance has no working Docker. Leave out `fleet.image`, or name an AMI "
                    "that has Docker Engine"
                )
            if not self._may_go_on():
                return
            time.sleep(1)

    def _try_out(self, image: str) -> str:
        """Returns where the image has git, if it has."""
        run = ["run", *self._brief("check"), image, "-c", 'echo "git=$(type -P git)"']
        try:
            found = re.search("^git=(.*)", self._docker.run(*run), re.MULTILINE)
        except DockerFailed as failure:
            if "exec format error" in failure.output:
                fault = f"is not made for this kind of processor, {os.uname().machine}"
            elif re.search(f"{command.BASH}.*no such file", failure.output):
                fault = f"has no {command.BASH}, which runs `setup` and the command"
            else:
                raise
            raise UnusableImage(f"the image {image} {fault}. Choose another") from failure
        return found[1] if found else ""

    def _variables_of(self, image: str) -> Env:
        printed = self._docker.run("image", "inspect", "--format", "{{json .Config.Env}}", image)
        entries = json.loads(printed.strip().rpartition("\n")[2]) or []  # after any warnings
        pairs = (each.partition("=") for each in entries)
        return {"PATH": _USUAL_PATH} | {k: v for k, _, v in pairs if k in _OF_THE_IMAGE}

    def _options(self, work: Path, gpus: Sequence[str]) -> list[str]:
        return [
            *options.shared_options(),
            *([] if self._is_owned else options.memory_limit_of_instance()),
            *options.gpu_options(gpus),
            *options.mounts(self._folders),
            f"--workdir={work}",
        ]

    def _brief(self, purpose: str) -> list[str]:
        """The options for one of the agent's own bash lines."""
        own = [f"--name={self._docker.name}-{purpose}", f"--entrypoint={command.BASH}"]
        return ["--rm", "--user=0:0", *options.shared_options(), *options.gpu_options([]), *own]

    def _give_back(self) -> dict[Path, list[str]]:
        """For each folder, the command that gives the user what root has made there."""
        line = [self._container.image, "-c", 'chown -hR "$@"', "bash", options.owner()]
        return {
            each: ["run", *self._brief(f"chown-{n}"), *options.mounts([each]), *line, str(each)]
            for n, each in enumerate(self._folders)
        }

    def _run_to_the_end(self, words: list[str], may_go_on: Callable[[], bool]) -> None:
        """The engine would go on without its client. `may_go_on` keeps up the heartbeats."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._docker.run, *words)
            while wait([running], timeout=1).not_done:
                may_go_on()
            running.result()
