import os
import subprocess
import uuid
from contextlib import contextmanager

import pytest
from isolation import isolate

from spotrun.startup import collect_garbage_less

isolate()
collect_garbage_less()

from helpers import SPOTRUN, cli, exported, write  # noqa: E402
from hypothesis import settings  # noqa: E402

from spotrun.aws.buckets import ensure_bucket  # noqa: E402
from spotrun.aws.cloud import Cloud  # noqa: E402
from spotrun.sandbox import control  # noqa: E402
from spotrun.ship.archives import pack_agent, pack_code  # noqa: E402
from spotrun.ship.keys import KeyPair  # noqa: E402
from spotrun.ship.selection import select_files  # noqa: E402
from spotrun.ship.ssh import Bundle  # noqa: E402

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
def sandbox(own_home, sandbox_variables, monkeypatch):
    """Points this process and its children at a sandbox that tests share."""
    for name, value in sandbox_variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def own_bucket(sandbox, monkeypatch):
    """A bucket in the shared sandbox that no other test sees."""
    name = f"own-{uuid.uuid4().hex}"
    monkeypatch.setenv("SPOTRUN_BUCKET", name)
    return ensure_bucket(Cloud(), "us-east-1", name)


@pytest.fixture
def inject(sandbox):
    """Puts faults into the shared sandbox until the test ends."""
    yield lambda *faults, defects=(): control.inject(list(faults), list(defects))
    control.inject([], [])


@pytest.fixture
def conditions(sandbox):
    """Sets how the shared sandbox's account behaves until the test ends."""
    yield control.set_conditions
    control.set_conditions()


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


@pytest.fixture
def bundle(tmp_path):
    code = write(tmp_path / "code", {"bin/run.sh": "#!/bin/sh\npython -c 'print(6 * 7)'"})
    (code / "bin/run.sh").chmod(0o755)
    (code / "run").symlink_to("bin/run.sh")
    bundle = Bundle(tmp_path / "agent.tar.gz", tmp_path / "code.tar.gz", KeyPair.generate())
    pack_agent(bundle.agent)
    pack_code(select_files(code), bundle.code)
    return bundle
