import os
import subprocess
from contextlib import contextmanager

import pytest
from isolation import isolate

isolate()

from helpers import SPOTRUN, cli, exported  # noqa: E402
from hypothesis import settings  # noqa: E402

from spotrun.sandbox import control  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Tests that mostly wait start first, so that others run meanwhile."""
    items.sort(key=lambda item: not item.get_closest_marker("waits"))


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SPOTRUN_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def own_sandbox(own_home):
    """For a test that starts a sandbox of its own."""
    yield
    cli("sandbox", "stop")


@pytest.fixture(scope="session")
def sandbox_variables(tmp_path_factory):
    home = {"SPOTRUN_HOME": str(tmp_path_factory.mktemp("sandbox"))}
    yield exported(os.environ | home) | home
    cli("sandbox", "stop", env=os.environ | home)


@pytest.fixture(scope="session")
def in_sandbox(sandbox_variables):
    """A context for fixtures that outlive one test."""

    @contextmanager
    def context():
        with pytest.MonkeyPatch.context() as patch:
            for name, value in sandbox_variables.items():
                patch.setenv(name, value)
            yield

    return context


@pytest.fixture
def sandbox(own_home, in_sandbox):
    """Points this process and its children at a sandbox that tests share."""
    with in_sandbox():
        yield


@pytest.fixture
def inject(sandbox):
    """Puts faults into the shared sandbox until the test ends."""
    yield lambda *faults, defects=(): control.inject(list(faults), list(defects))
    control.inject([], [])


@pytest.fixture
def start_submit(sandbox):
    """Starts `spotrun submit` in the background, and returns it with the sweep's id."""
    started = []

    def start(spec, *options):
        process = subprocess.Popen(
            [*SPOTRUN, "submit", spec, *options], stdout=subprocess.PIPE, text=True
        )
        started.append(process)
        line = next(line for line in process.stdout if line.startswith("Submitted"))
        return process, line.split()[1].rstrip(".")

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
