"""A user's own tests on a private sandbox: `use_sandbox` and the fixture `spotrun_sandbox`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from helpers import ROOT, cli_json, project, wait_for, write

import spotrun
from spotrun.agent import procfs

PYTEST = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
# It saves only when it is told to stop, and its first attempt would never finish.
TRAIN = """
    import os, signal, sys, time
    from pathlib import Path

    state = Path(os.environ["SPOTRUN_CHECKPOINT"], "state")
    signal.signal(signal.SIGTERM, lambda *_: (state.touch(), sys.exit(0)))
    Path(os.environ["SPOTRUN_METRICS"]).write_text('{"loss": 1}\\n')
    while not state.exists():
        time.sleep(0.1)
"""
SPEC = "command: python train.py\nmetric: {name: loss}\nparameters: {epochs: [1]}"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The TMPDIR of subprocesses, which also marks their sandboxes and instances."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def leftovers(temporary):
    processes = procfs.family(lambda each: each.has_marker(f"TMPDIR={temporary}"))
    return [*processes, *temporary.glob("spotrun-sandbox-*")]


def test_the_users_settings_are_set_aside_and_come_back_after_ctrl_c(tmp_path, monkeypatch):
    closed_port = "http://127.0.0.1:1"
    files = {
        "aws": f"[profile lab]\nignore_configured_endpoint_urls=true\nendpoint_url={closed_port}",
        "config.yaml": "profile: lab\nfleet: {subnets: [subnet-0a1b2c3d]}",
    }
    write(tmp_path, files)
    settings = {
        "AWS_CONFIG_FILE": tmp_path / "aws",
        "AWS_PROFILE": "lab",
        "AWS_ENDPOINT_URL_S3": closed_port,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true",
        "SPOTRUN_CONFIG": tmp_path / "config.yaml",
        "SPOTRUN_PROFILE": "lab",
        "SPOTRUN_BUCKET": "the-users-own",
        "SPOTRUN_LOCAL": "1",
        "NO_PROXY": "example.invalid",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", users_session := boto3.Session())
    before = dict(os.environ)

    with pytest.raises(KeyboardInterrupt), spotrun.use_sandbox() as sandbox:
        assert all(os.environ.get(name) != before[name] for name in settings)
        assert "SPOTRUN_LOCAL" not in os.environ
        s3 = boto3.client("s3")
        assert s3.meta.endpoint_url == os.environ["AWS_ENDPOINT_URL"]
        assert s3.list_buckets()["Buckets"] == []
        assert sandbox.reclaim() == []

        sweep = spotrun.submit(project(tmp_path / "code", SPEC, train=TRAIN), detach=True)
        assert cli_json("status")["id"] == sweep.id
        with pytest.raises(spotrun.InputError, match="not a running spot instance"):
            sandbox.reclaim("i-0")
        for notice in (-1, float("nan"), float("inf"), "2m"):
            with pytest.raises(spotrun.InputError, match="number of seconds"):
                sandbox.reclaim(notice=notice)
        [instance] = sweep.instances
        assert sandbox.reclaim(instance.id, notice=7200) == [instance.id]
        markers = [f"SPOTRUN_HOME={sandbox.home}", f"SPOTRUN_SANDBOX_INSTANCE={instance.id}"]
        os.environ["SPOTRUN_HOME"] = str(tmp_path / "elsewhere")
        raise KeyboardInterrupt

    assert dict(os.environ) == before
    assert boto3.DEFAULT_SESSION is users_session
    assert not sandbox.home.exists()
    assert not procfs.family(lambda each: any(map(each.has_marker, markers)))
    with pytest.raises(spotrun.InputError, match="not in use"):
        sandbox.reclaim()


@pytest.mark.slow
def test_the_documented_tests_pass_under_xdist_and_leave_nothing(tmp_path, temporary):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    # The documented smoke test changes the command's parameter, which ends this script at once.
    train = TRAIN.replace("not state.exists()", "not state.exists() and sys.argv[1] != '1'")
    spec = SPEC.replace("train.py", "train.py ${epochs}")
    folder = project(tmp_path / "code", spec, train=train, test_sweep=example).parent
    done = subprocess.run(
        [*PYTEST, "-n", "2"], cwd=folder, capture_output=True, text=True, timeout=180
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert not leftovers(temporary)


@pytest.mark.slow
def test_a_killed_test_run_leaves_nothing_for_long(tmp_path, temporary):
    script = """
        import signal, spotrun

        with spotrun.use_sandbox():
            print(spotrun.submit("sweep.yaml", detach=True).state, flush=True)
            signal.pause()
    """
    folder = project(tmp_path / "code", SPEC, train=TRAIN, run=script).parent
    with subprocess.Popen([sys.executable, "run.py"], cwd=folder, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"running\n"
            assert len(leftovers(temporary)) >= 4  # the run, the sandbox, an agent and the folder
        finally:
            run.send_signal(signal.SIGKILL)
    wait_for(lambda: not leftovers(temporary), 30)


def test_a_sandbox_that_cannot_start_says_why_and_changes_nothing(tmp_path, monkeypatch):
    write(tmp_path, {"moto.py": "raise SystemExit('This moto is broken.')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    before = dict(os.environ)
    with pytest.raises(spotrun.CloudError, match="This moto is broken"), spotrun.use_sandbox():
        pytest.fail("The block ran.")
    assert dict(os.environ) == before


def test_the_plugin_imports_nothing_and_needs_no_extra_until_it_is_used(tmp_path):
    tests = """
        import json, pathlib, sys

        def test_other():
            pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))
            sys.modules["moto"] = None  # as if it were not installed

        def test_sweep(spotrun_sandbox):
            pass
    """
    done = subprocess.run(
        [*PYTEST, "-p", "spotrun"],
        cwd=write(tmp_path, {"test_it.py": tests}),
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed, 1 error" in done.stdout, done.stdout + done.stderr
    assert 'pip install ".[sandbox]"' in done.stdout
    modules = json.loads(Path(tmp_path, "modules.json").read_text())
    own = {name for name in modules if name.startswith("spotrun")}
    assert own == {"spotrun", "spotrun.errors", "spotrun.pytest_plugin"}
    assert not {"boto3", "botocore", "moto", "pydantic", "typer"} & set(modules)
