"""Runs `setup` and the trials directly on the machine, in the Python that it has."""

from collections.abc import Callable
from pathlib import Path

from spotrun import command
from spotrun.agent import image
from spotrun.agent.injection import plant_in
from spotrun.agent.process import UserProcess
from spotrun.agent.runtimes import environment
from spotrun.agent.runtimes.base import Env, OnOutput, SetupFailed, TrialProcess
from spotrun.agent.runtimes.editable import with_own_code
from spotrun.agent.runtimes.git import with_git_commit
from spotrun.agent.subreaper import Subreaper
from spotrun.agent.variables import with_wandb_ids
from spotrun.agent.workspace import Workspace


class NativeRuntime:
    def __init__(self, folder: Path, *, is_owned: bool = False) -> None:
        self._folder = folder
        self._is_owned = is_owned
        self._subreaper: Subreaper | None = None
        self._setup_code: Path | None = None

    def prepare(self, variables: Env) -> Env:
        env = environment.shared_environment(self._folder, variables, is_owned=self._is_owned)
        image.read_ahead(env, is_owned=self._is_owned)
        return env

    def run_setup(
        self,
        script: str | None,
        code: Path,
        env: Env,
        on_output: OnOutput,
        may_go_on: Callable[[], bool],
    ) -> Env | None:
        env = with_git_commit(env, self._folder, code)
        if script:
            env_file = self._folder / "after-setup"
            argv = [command.BASH, "-e", "-c", environment.with_env_dump(script, env_file)]
            process = UserProcess(argv, code, env, on_output)
            while not process.exited.wait(0.1):
                if not may_go_on():
                    process.kill()
                    return None
            if process.exit_status != 0 or not code.is_dir():
                process.kill()
                raise SetupFailed(process.exit_status, process.exited_at)
            env = environment.with_activated_python(env, env_file)
            env = with_git_commit(env, self._folder, code)  # The script may have installed git.
            for settings in code.glob("*/pyvenv.cfg"):  # such as the .venv of uv or Poetry
                plant_in(settings.parent)
            self._setup_code = code
        self._subreaper = Subreaper()  # Any earlier, it would kill `setup`'s background processes.
        return env

    def start(
        self, argv: list[str], space: Workspace, env: Env, on_output: OnOutput
    ) -> TrialProcess:
        if self._setup_code:
            env = with_own_code(env, self._setup_code, space.work, argv)
        return UserProcess(argv, space.work, with_wandb_ids(env), on_output, self._subreaper)

    def close(self) -> None:
        pass
