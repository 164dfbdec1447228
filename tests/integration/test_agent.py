"""The agent outside the sandbox's instances: behind real OpenSSH, and on a bare Python."""

import fcntl
import getpass
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from agents import new_sweep, reasons
from helpers import ROOT, sshd, wait_for, write

from spotrun.agent.monitor import Monitor
from spotrun.agent.shutdown import Shutdown
from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.records import Job, dump
from spotrun.sandbox.metadata import MetadataService
from spotrun.ship.keys import KeyPair
from spotrun.ship.openssh import Host
from spotrun.ship.ssh import ShippingFailed, ship

AWS_SETTINGS = [
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_EC2_METADATA_DISABLED",
]


@pytest.fixture
def openssh(tmp_path, bundle, sandbox):
    """OpenSSH on loopback, whose sessions have `tmp_path/home` as their home."""
    home = tmp_path / "home"
    home.mkdir()
    settings = " ".join(f"{name}={os.environ[name]}" for name in AWS_SETTINGS)
    with sshd(tmp_path, bundle.client_key.public, f"SetEnv HOME={home} {settings}") as (port, key):
        yield Host("127.0.0.1", port, getpass.getuser(), key), home


def test_the_bundle_ships_and_runs_through_a_real_openssh_server(openssh, bundle):
    host, home = openssh
    ledger, assignment = new_sweep(bundle, Job("./run", setup="command -v python pip"))

    def send(to=host):
        ship(to, bundle, assignment, 0, threading.Event())

    with pytest.raises(ShippingFailed, match="watchdog has not started"):
        send()
    subprocess.run(["sh", ROOT / "templates/watchdog.sh", home, "9999999999", "10"], check=True)
    with pytest.raises(ShippingFailed, match="Bad host key"):
        send(replace(host, public_key=KeyPair.generate().public))
    assert not (home / ".spotrun").exists()

    send()
    send()  # as after a lost reply
    wait_for((home / ".spotrun/exited").exists)
    assert reasons(ledger) == [["succeeded"]]
    assert log_tail(ledger.store, keys.trial_log("0001", 1), 9) == "42"
    python, pip = log_tail(ledger.store, keys.instance_log("one"), 9).splitlines()
    assert Path(python).parent == Path(pip).parent


def test_an_agent_that_cannot_start_says_why(openssh, bundle):
    host, home = openssh
    (home / ".spotrun-watchdog").touch()
    bundle.agent.write_bytes(b"damaged")
    with pytest.raises(ShippingFailed, match=r"(?s)did not start: .*(gzip|tar)"):
        ship(host, bundle, new_sweep(bundle, Job("true"))[1], 0, threading.Event())


def test_an_agent_that_may_not_write_to_the_bucket_says_so_at_once(tmp_path, bundle, inject):
    ledger, assignment = new_sweep(bundle, Job("true"))
    inject({"service": "s3", "request": "PUT", "code": "AccessDenied"})
    folder = tmp_path / "run"

    assert start_by_hand(folder, bundle, replace(assignment, time_scale=0.002)).wait(90) == 1
    assert "spotrun policy instance" in (folder / "agent.log").read_text()
    assert not (folder / "ready").exists()
    assert reasons(ledger) == [[]]


def test_setup_waits_for_apts_lock_and_trials_get_the_python_it_activates(
    tmp_path, bundle, sandbox
):
    write(tmp_path, {"var/lib/dpkg/lock-frontend": "", "env/bin/python": "#!/bin/sh\necho its own"})
    (tmp_path / "env/bin/python").chmod(0o755)
    activate = f"export VIRTUAL_ENV={tmp_path}/env PATH={tmp_path}/env/bin:$PATH OTHER=1"
    setup = f"test -e {tmp_path}/released; {activate}"
    ledger, assignment = new_sweep(
        bundle, Job("python; echo $(printenv OTHER || echo unset)", setup=setup)
    )
    with (tmp_path / "var/lib/dpkg/lock-frontend").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        agent = start_by_hand(
            tmp_path / "run", bundle, assignment, SPOTRUN_IMAGE_ROOT=str(tmp_path)
        )
        wait_for(lambda: "Waiting for apt's lock" in (tmp_path / "run/agent.log").read_text())
        (tmp_path / "released").touch()
    assert agent.wait(90) == 0
    assert log_tail(ledger.store, keys.trial_log("0001", 1), 9) == "its own\nunset"


def start_by_hand(folder, bundle, assignment, python=sys.executable, **variables):
    (folder / "work/code").mkdir(parents=True)
    subprocess.run(["tar", "-xzf", bundle.agent], cwd=folder, check=True)
    (folder / "assignment.json").write_bytes(dump(assignment))
    env = {name: os.environ[name] for name in AWS_SETTINGS}
    env |= {"PATH": os.defpath, "VIRTUAL_ENV": "none"} | variables
    with (folder / "agent.log").open("w") as log:
        argv = [python, "-I", "-S", "agent"]
        return subprocess.Popen(argv, cwd=folder, env=env, stdout=log, stderr=log)


def find_python(version):
    if version == "this":
        return sys.executable
    installed = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for python in filter(None, [*installed, shutil.which(f"python{version}")]):
        if subprocess.run([python, "-c", "import ssl"], capture_output=True).returncode == 0:
            return python
    return pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", ["this", "3.10", "3.13", "3.14"])
def test_the_bundle_runs_with_no_site_packages(tmp_path, bundle, sandbox, version):
    python = find_python(version)
    assert subprocess.run(
        [python, "-I", "-S", "-c", "import boto3"], capture_output=True
    ).returncode
    ledger, assignment = new_sweep(bundle, Job("echo a > $SPOTRUN_CHECKPOINT/a"))
    assert start_by_hand(tmp_path / "run", bundle, assignment, python).wait(90) == 0
    assert reasons(ledger) == [["succeeded"]]
    assert bundle.agent.stat().st_size < 4 * 2**20
    services = (tmp_path / "run/agent/botocore/data").glob("*/")
    assert sorted(each.name for each in services) == ["ecr", "s3", "sts"]


def test_racing_agents_run_each_trial_once(tmp_path, bundle, sandbox):
    runs = tmp_path / "runs"
    ledger, assignment = new_sweep(bundle, Job(f"echo $SPOTRUN_TRIAL >> {runs}"), trials=60)
    agents = [
        start_by_hand(tmp_path / name, bundle, replace(assignment, rental=name, slots=[[], []]))
        for name in "abc"
    ]
    assert [agent.wait(120) for agent in agents] == [0, 0, 0]
    assert sorted(runs.read_text().split()) == [trial.id for trial in ledger.history.trials]
    ledger.read_journals()
    assert {ledger.history.state(trial.id) for trial in ledger.history.trials} == {"succeeded"}


def test_the_agent_hands_its_trial_back_before_its_stop_time(tmp_path, bundle, sandbox):
    ledger, assignment = new_sweep(bundle, Job("sleep 99"), trials=2)
    nearly_spent = replace(assignment, stop_at=time.time() + 30 + 60 + 15)
    assert start_by_hand(tmp_path / "run", bundle, nearly_spent).wait(90) == 0
    assert reasons(ledger) == [["interrupted"], []]


def test_a_rebalance_recommendation_only_makes_trials_sync(tmp_path, bundle, sandbox, monkeypatch):
    ledger, assignment = new_sweep(bundle, Job("true"))
    metadata, attempt = MetadataService(access_key=None), Mock()
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
    with monkeypatch.context() as patch:
        patch.delenv("AWS_EC2_METADATA_DISABLED")
        shutdown = Shutdown(time.time() + 3600, grace_s=30)
        monitor = Monitor(tmp_path, ledger, assignment, shutdown, lambda: [attempt])
    monitor._heed_notices()
    assert not attempt.sync_now.called
    metadata.recommend_rebalance()
    monitor._heed_notices()
    monitor._heed_notices()
    assert (attempt.sync_now.call_count, shutdown.begun) == (1, False)
    metadata.give_notice(time.time() + 120)
    monitor._heed_notices()
    assert shutdown.begun
    metadata.close()
