"""The `setup` that `init` writes, run with the real uv, conda, micromamba and Poetry.

`make test-environments` downloads those tools and the packages that they install here.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import SPOTRUN, commit_all, write
from owned import add_program, append, own_machine, stock_home

import spotrun

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_ENVIRONMENTS"), reason="run with `make test-environments`"
)
DOWNLOADS = Path(os.environ.get("TEST_ENVIRONMENTS", ""))
WHEELS = DOWNLOADS / "wheels"
CONDA_HOOK = f'eval "$({DOWNLOADS}/conda/bin/conda shell.bash hook)"; conda activate base'
OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": str(WHEELS),
    "UV_OFFLINE": "1",
    "UV_FIND_LINKS": str(WHEELS),
}
PLACES = ["sandbox", "host", "local"]
PINNED = 9  # The minor version of the downloaded Python, on which spotrun itself cannot run.
# Its score also tells the minor version of the Python that ran it.
TRAIN = """
    import argparse, importlib.util, sys
    import six

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    loss = parser.parse_args().lr
    assert six.__file__.startswith(sys.prefix), six.__file__
    assert not importlib.util.find_spec("pytest"), "The user's own packages show through."
    print(f"val_loss={loss + sys.version_info.minor}")
"""
PYPROJECT = """
    [project]
    name = "net"
    version = "1"
    requires-python = ">=3.9"
    dependencies = ["six"]
"""


class Place:
    """A machine with a home of its own, and with none of the tools until a test adds one."""

    def __init__(self, name, home):
        self.name = name
        self.home = home
        self.start_up = ":"

    def add(self, program):
        (self.home / "bin" / Path(program).name).symlink_to(program)

    def add_to_start_up(self, line):
        self.start_up = line
        append(self.home / ".bashrc", line)

    def run(self, folder, python=PINNED):
        """Submits the spec as `init` wrote it, with only the settings that keep it offline."""
        settings = [f"env={json.dumps(OFFLINE)}", "fleet.max_instances=1"]
        if self.name == "host":
            settings += ["fleet.max_instances=0", "fleet.hosts=box"]
        argv = [*SPOTRUN, "submit", "sweep.yaml", "--json", *(f"--set={s}" for s in settings)]
        flags = ["--local"] if self.name == "local" else []
        shell = ["bash", "-c", f'{self.start_up}; exec "$@"', "bash"]
        done = subprocess.run([*shell, *argv, *flags], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + (
            subprocess.check_output([*SPOTRUN, "logs", *flags], text=True)
        )
        scores = [trial["score"] for trial in json.loads(done.stdout)["trials"]]
        assert scores == [python + lr for lr in (0.033, 0.1, 0.3)]

    def litter(self):
        """What is in the home, other than the tools' own caches and what the test put there."""
        expected = {".bash_logout", ".bashrc", ".profile", "bin", "gpus.details", "gpus.list"}
        expected |= {".cache", ".conda", ".local", ".spotrun"}
        return {each.name for each in self.home.iterdir()} - expected


@pytest.fixture(params=PLACES)
def place(request, tmp_path, monkeypatch):
    with ExitStack() as stack:
        if request.param == "host":
            home = stack.enter_context(own_machine(tmp_path / "box", monkeypatch))
            # A login would also find this machine's own tools, in /usr/local/bin.
            append(home / ".bashrc", "PATH=$VIRTUAL_ENV/bin:/usr/bin:/bin")
        else:
            home = stock_home(tmp_path / "home")
            (home / "bin").mkdir()
            monkeypatch.setenv("HOME", str(home))
            monkeypatch.setenv("PATH", f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin")
        if request.param != "local":
            stack.enter_context(spotrun.use_sandbox())
        yield Place(request.param, home)


@pytest.fixture(scope="session")
def uv(tmp_path_factory):
    [wheel] = WHEELS.glob("uv-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        [name] = [each for each in archive.namelist() if each.endswith("/scripts/uv")]
        program = Path(archive.extract(name, tmp_path_factory.mktemp("uv")))
    program.chmod(0o755)
    return program


@pytest.fixture(scope="session")
def micromamba():
    return shutil.which("micromamba")


@pytest.fixture(scope="session")
def channel(tmp_path_factory):
    """A conda channel in a folder, with the packages of the downloaded Python."""
    folder = tmp_path_factory.mktemp("channel")
    kept = "name version build build_number depends subdir noarch md5 sha256 size"
    indexes = {"noarch": {"packages": {}, "packages.conda": {}}}
    for file in (DOWNLOADS / "python/conda-meta").glob("*.json"):
        record = json.loads(file.read_text())
        index = indexes.setdefault(record["subdir"], {"packages": {}, "packages.conda": {}})
        kind = "packages.conda" if record["fn"].endswith(".conda") else "packages"
        index[kind][record["fn"]] = {key: record[key] for key in kept.split() if key in record}
        (folder / record["subdir"]).mkdir(exist_ok=True)
        archive = next((DOWNLOADS / "python-packages").rglob(record["fn"]))
        shutil.copy(archive, folder / record["subdir"])
    write(folder, {f"{name}/repodata.json": json.dumps(each) for name, each in indexes.items()})
    return folder.as_uri()


def initialised(folder, files):
    write(folder, {"train.py": TRAIN, **files})
    commit_all(folder)
    spotrun.init(folder)
    return folder


def uv_project(folder, uv, files):
    write(folder, {"pyproject.toml": PYPROJECT, ".python-version": f"3.{PINNED}", **files})
    lock = [uv, "lock", "--no-cache", "--no-index", "--python", DOWNLOADS / "python/bin/python"]
    subprocess.run(lock, cwd=folder, env=os.environ | OFFLINE, check=True)
    return initialised(folder, files)


def conda_project(folder, channel):
    """With the name and the prefix that `conda env export` writes."""
    environment = f"""
        name: mine
        channels: [{channel}]
        dependencies: [python=3.{PINNED}, pip, pip: [-r requirements.txt]]
        prefix: {folder}/mine
    """
    return initialised(folder, {"environment.yml": environment, "requirements.txt": "six"})


def test_uv_is_installed_and_runs_a_package_on_its_pinned_python(tmp_path, uv, place):
    place.add(DOWNLOADS / f"python/bin/python3.{PINNED}")
    own_copy = "import net, os; assert net.__file__.startswith(os.getcwd() + '/'), net.__file__"
    backend = '[build-system]\n    requires = ["uv_build"]\n    build-backend = "uv_build"'
    files = {
        "pyproject.toml": f"{PYPROJECT}\n    {backend}",
        "src/net/__init__.py": "",
        "train.py": f"{TRAIN}\n    {own_copy}",
    }
    place.run(uv_project(tmp_path / "code", uv, files))
    assert not place.litter()


@pytest.mark.parametrize("place", ["local"], indirect=True)
def test_uv_keeps_an_ignored_pin_and_spares_the_users_environment(tmp_path, uv, place):
    place.add(uv)
    place.add(DOWNLOADS / f"python/bin/python3.{PINNED}")
    place.add_to_start_up(f"export UV_PROJECT_ENVIRONMENT={place.home}/mine")
    place.run(uv_project(tmp_path / "code", uv, {".gitignore": ".python-version"}))
    assert not place.litter()


@pytest.mark.parametrize("place", ["local"], indirect=True)
def test_uv_runs_a_script_that_lists_its_own_dependencies(tmp_path, place):
    place.add(DOWNLOADS / f"python/bin/python3.{PINNED}")
    block = f"""
    # /// script
    # requires-python = "==3.{PINNED}.*"
    # dependencies = ["six"]
    # ///"""
    place.run(initialised(tmp_path / "code", {"train.py": block + TRAIN}))
    assert not place.litter()


def test_micromamba_is_fetched_where_there_is_no_conda(tmp_path, micromamba, channel, place):
    # This stands in for the download from GitHub.
    curl = f"""
        #!/bin/sh
        until [ "$1" = -o ]; do shift; done
        install -D -m 644 {micromamba} "$2"
        echo "$3" > {tmp_path}/fetched
    """
    add_program(place.home, "curl", curl)
    place.run(conda_project(tmp_path / "code", channel))
    assert (tmp_path / "fetched").read_text().endswith(("-linux-64\n", "-linux-aarch64\n"))
    assert not place.litter()


@pytest.mark.parametrize("place", ["host", "local"], indirect=True)
def test_conda_is_used_where_its_base_is_active(tmp_path, channel, place):
    # conda would also ask its default channel, which is not on loopback.
    write(place.home, {".condarc": f"channels: [{channel}]\ndefault_channels: [{channel}]"})
    place.add_to_start_up(CONDA_HOOK)
    place.run(conda_project(tmp_path / "code", channel))
    assert place.litter() == {".condarc"}
    registry = place.home / ".conda/environments.txt"
    assert not registry.exists() or "scratch" not in registry.read_text()


@pytest.mark.parametrize("place", ["local"], indirect=True)
def test_two_sweeps_at_once_each_get_their_own_environment(tmp_path, micromamba, channel, place):
    place.add(micromamba)
    folders = [conda_project(tmp_path / name, channel) for name in ("one", "two")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(place.run, folders))
    assert not place.litter()
    assert not list(Path(os.environ["SPOTRUN_HOME"]).rglob("conda-meta"))


@pytest.mark.parametrize("place", ["local"], indirect=True)
def test_poetry_is_installed_outside_the_home(tmp_path, place):
    [six] = WHEELS.glob("six-*.whl")
    pyproject = f"""
        [tool.poetry]
        package-mode = false
        dependencies = {{python = "^3.9", six = {{path = "{six}"}}}}
    """
    place.run(initialised(tmp_path / "code", {"pyproject.toml": pyproject}), sys.version_info.minor)
    assert not place.litter()
