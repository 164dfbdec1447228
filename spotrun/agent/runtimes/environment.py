"""The environment that `setup` and the trials share, with a working `python` and `pip`."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from spotrun.agent.image import image_path, instance_storage
from spotrun.agent.injection import on_python_path, plant_in
from spotrun.agent.tmpdir import private_tmpdir

_SHELL_S = 60
_PREFIXES = ("VIRTUAL_ENV", "CONDA_PREFIX")
_OF_ONE_SHELL = ("_", "OLDPWD", "PS1", "PWD", "SHLVL", "TERM", "SSH_CLIENT", "SSH_CONNECTION")
# `conda activate` is a shell function, which a script such as `bash setup.sh` would not inherit.
_SHARE_FUNCTIONS = """
for name in $(compgen -A function); do
  case $name in conda | mamba | micromamba | __conda_* | __mamba_*) export -f "$name" ;; esac
done
"""
_DEFINE_CONDA = '. "${CONDA_EXE%/*/*}/etc/profile.d/conda.sh"'


def shared_environment(
    folder: Path, user_env: dict[str, str], *, is_owned: bool = False
) -> dict[str, str]:
    env = dict(os.environ)
    # A local sweep's agent already has the environment of the shell that submitted it.
    if "VIRTUAL_ENV" not in env and "SPOTRUN_LOCAL" not in env:
        env = _of_login_shell(env)
        env = env if is_owned else _with_python(_without_foreign_libraries(env), folder)
    if is_owned:
        env = _with_layered_python(env, folder)
    env |= scratch_variables(folder, env, is_owned=is_owned)
    if "SLURM_JOB_ID" in env:
        # Under any other name, Lightning expects srun to have started its ranks, and runs one.
        env["SLURM_JOB_NAME"] = "bash"
    env |= {"PYTHONUNBUFFERED": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return on_python_path(_injected(env | user_env))


def scratch_variables(folder: Path, env: Mapping[str, str], *, is_owned: bool) -> dict[str, str]:
    """Makes the folders for SPOTRUN_SCRATCH and, unless that of `env` will do, for TMPDIR."""
    storage = None if is_owned else instance_storage()
    scratch = storage / "spotrun" if storage else folder / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    variables = {"SPOTRUN_SCRATCH": str(scratch)}
    if is_owned:
        variables["TMPDIR"] = str(private_tmpdir(folder, env.get("TMPDIR")))
    elif storage or "TMPDIR" not in env:  # newer Ubuntus keep /tmp in memory
        (scratch / "tmp").mkdir(0o700, exist_ok=True)
        variables["TMPDIR"] = str(scratch / "tmp")
    return variables


def with_env_dump(script: str, file: Path) -> str:
    """By a trap, for an early `exit`, and at the end, for a script with a trap of its own."""
    note = f"/usr/bin/env -0 >{shlex.quote(str(file))}"
    # The trap shares the first line, so that bash's messages keep their line numbers.
    return f"trap {shlex.quote(note)} EXIT; {script}\n\n_status=$?; {note}; exit $_status"


def with_activated_python(env: dict[str, str], file: Path) -> dict[str, str]:
    """If the script that `file` notes activated another Python, so does the result."""
    after = _read(file)
    if not after or all(after.get(name) == env.get(name) for name in _PREFIXES):
        return env

    def is_of_python(name: str) -> bool:
        return name in ("PATH", "VIRTUAL_ENV") or name.startswith("CONDA_")

    others = {name: value for name, value in env.items() if not is_of_python(name)}
    return _injected(others | {name: value for name, value in after.items() if is_of_python(name)})


def write_shell_settings(file: Path, env: dict[str, str], folder: Path) -> None:
    """What makes a shell of `spotrun ssh` like the one that ran with `env` in `folder`."""
    names = [name for name in env if name.isidentifier() and name not in _OF_ONE_SHELL]
    exports = [f"export {name}={shlex.quote(env[name])}" for name in names]
    lines = ["unset LD_LIBRARY_PATH", *exports, f"cd {shlex.quote(str(folder))}\n"]
    file.touch(0o600)
    file.write_bytes(os.fsencode("\n".join(lines)))


def write_layers(venv: Path, folders: list[str]) -> None:
    """Lets a venv import what is installed in these, after its own."""
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
    for own in venv.glob("lib/python3*/site-packages"):
        (own / "callers-packages.pth").write_text("".join(lines))


def write_pip_launchers(venv: Path) -> None:
    """Lets a venv that can import another installation's pip run it as its own."""
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        launcher = venv / "bin" / name
        launcher.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
        launcher.chmod(0o755)


def _of_login_shell(env: dict[str, str]) -> dict[str, str]:
    """The user's shell is asked first, and then bash."""
    shell = env.get("SHELL", "bash")
    if Path(shell).name != "bash" and (found := _after("", env, shell, is_login=True)):
        if "CONDA_EXE" not in found:
            return found
        # `setup` runs in bash, which cannot inherit another shell's `conda` function.
        return _after(_DEFINE_CONDA + _SHARE_FUNCTIONS, found) or found
    if found := _after(_SHARE_FUNCTIONS, env, is_login=True):
        return found
    logging.warning(
        "The login shell's settings are not used, because its start-up files exit, start another "
        f"shell or take over {_SHELL_S} s. Activate your environment in `setup`."
    )
    return env


def _injected(env: dict[str, str]) -> dict[str, str]:
    for prefix in filter(None, map(env.get, _PREFIXES)):
        plant_in(Path(prefix))
    return env


def _without_foreign_libraries(env: dict[str, str]) -> dict[str, str]:
    """The image's CUDA libraries would shadow the ones inside a pip-installed torch."""
    own = tuple(env[name] for name in _PREFIXES if name in env)
    kept = [each for each in env.pop("LD_LIBRARY_PATH", "").split(":") if each.startswith(own)]
    return env | ({"LD_LIBRARY_PATH": ":".join(kept)} if kept else {})


def _with_python(env: dict[str, str], folder: Path) -> dict[str, str]:
    venv = image_path("opt/pytorch")
    has_venv = (venv / "bin/activate").exists()
    python = shutil.which("python", path=env.get("PATH"))
    # The system's own refuses `pip install`.
    is_own = python and not python.startswith(("/usr/bin/", "/bin/", "/usr/local/bin/"))
    if "VIRTUAL_ENV" in env or (is_own and not has_venv):
        return env
    return _activated(venv if has_venv else _new_venv(folder / "venv"), env)


def _with_layered_python(env: dict[str, str], folder: Path) -> dict[str, str]:
    """`setup` sees what the user has installed, and adds nothing to it."""
    python, venv = shutil.which("python", path=env.get("PATH")) or sys.executable, folder / "venv"
    listing = "import os, sys; print(os.pathsep.join(sys.path))"
    paths = subprocess.check_output([python, "-c", listing], env=env, text=True).strip()
    layers = [each for each in paths.split(os.pathsep) if each.endswith("-packages")]
    if any(Path(each, "pip").is_dir() for each in layers):
        subprocess.run([python, "-m", "venv", "--without-pip", str(venv)], check=True)
        write_pip_launchers(venv)
    else:
        _new_venv(venv, python)
    write_layers(venv, layers)
    return _activated(venv, env)


def _activated(venv: Path, env: dict[str, str]) -> dict[str, str]:
    activate = venv / "bin/activate"
    if activated := _after(f". {shlex.quote(str(activate))}", env):
        return activated
    raise RuntimeError(f"{activate} did not finish")


def _new_venv(venv: Path, python: str = sys.executable) -> Path:
    create = [python, "-m", "venv", "--clear", str(venv)]
    if subprocess.run(create, capture_output=True).returncode != 0:
        # Ubuntu keeps ensurepip in a package that the image may lack.
        subprocess.run([*create, "--without-pip", "--system-site-packages"], check=True)
        write_pip_launchers(venv)
    return venv


def _after(
    script: str, env: dict[str, str], shell: str = "bash", *, is_login: bool = False
) -> dict[str, str]:
    """The environment that a script leaves, or none. Start-up files may print, so via a file."""
    name = Path(shell).name
    # The dash makes any shell a login shell, whereas tcsh takes -l only alone. It is interactive
    # because Python is often set up behind the guard at the top of .bashrc.
    argv = [f"-{name}", "-i", "-c"] if is_login else [name, "-c"]
    with tempfile.TemporaryDirectory() as folder, suppress(OSError, subprocess.TimeoutExpired):
        file = Path(folder, "environment")  # a new one, in case of noclobber
        subprocess.run(
            [*argv, f"{script}\n/usr/bin/env -0 >{shlex.quote(str(file))}"],
            executable=shell,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_SHELL_S,
        )
        return _read(file)
    return {}


def _read(file: Path) -> dict[str, str]:
    listing = file.read_bytes() if file.exists() else b""
    pairs = (os.fsdecode(entry).partition("=") for entry in listing.split(b"\0") if entry)
    return {name: value for name, _, value in pairs if name not in _OF_ONE_SHELL}
