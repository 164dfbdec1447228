"""The agent outside the sandbox's instances: behind real OpenSSH, and on a bare Python."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import ROOT, wait_for, write

from spotrun.agent.assignment import Assignment
from spotrun.agent.pulse import Pulse
from spotrun.agent.shutdown import Shutdown
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.index import create_sweep
from spotrun.ledger.records import Job, Manifest, TrialDefinition, dump
from spotrun.sandbox.metadata import MetadataService
from spotrun.ship.archives import pack_agent, pack_code
from spotrun.ship.keys import KeyPair
from spotrun.ship.openssh import Host
from spotrun.ship.selection import select_files
from spotrun.ship.ssh import Cargo, ShippingFailed, ship

SSHD = "/usr/sbin/sshd"
AWS_SETTINGS = [
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_EC2_METADATA_DISABLED",
]


@pytest.fixture
def cargo(tmp_path):
    code = write(tmp_path / "code", {"bin/run.sh": "#!/bin/sh\npython -c 'print(6 * 7)'"})
    (code / "bin/run.sh").chmod(0o755)
    (code / "run").symlink_to("bin/run.sh")
    cargo = Cargo(tmp_path / "agent.tar.gz", tmp_path / "code.tar.gz", KeyPair.generate())
    pack_agent(cargo.agent)
    pack_code(select_files(code), cargo.code)
    return cargo


def new_sweep(cargo, job, trials=1):
    bucket = ensure_bucket(Cloud(), "us-east-1")
    manifest = Manifest("", "agent", time.time(), job, {}, 1, True, None, False, "0")
    definitions = [TrialDefinition(f"{n:04}", {}) for n in range(1, trials + 1)]
    ledger = create_sweep(bucket, manifest, definitions, cargo.code)
    far_off = time.time() + 3600
    return ledger, Assignment(
        bucket.bucket, bucket.region, ledger.manifest.id, "one", job, [[]], 0, 1, far_off
    )


def reasons(ledger):
    ledger.read_claims()
    return [[a.reason for a in ledger.history.attempts(t.id)] for t in ledger.history.trials]


@pytest.fixture
def openssh(tmp_path, cargo, sandbox):
    """OpenSSH on loopback, whose sessions have `tmp_path/home` as their home."""
    if not os.path.exists(SSHD):
        assert not os.environ.get("REQUIRE_SSHD")
        pytest.skip("needs OpenSSH's server (Debian: apt-get install openssh-server)")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    host_key, home = KeyPair.generate(), tmp_path / "home"
    home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = " ".join(f"{name}={os.environ[name]}" for name in AWS_SETTINGS)
    config = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {tmp_path}/host_key
        AuthorizedKeysFile {tmp_path}/authorized
        PasswordAuthentication no
        PidFile none
        StrictModes no
        SetEnv HOME={home} {settings}
    """
    files = {"host_key": host_key.private, "authorized": cargo.client_key.public, "config": config}
    (write(tmp_path, files) / "host_key").chmod(0o600)
    server = subprocess.Popen([SSHD, "-D", "-e", "-f", tmp_path / "config"], stderr=subprocess.PIPE)
    assert any(b"listening" in line for line in server.stderr)
    yield Host("127.0.0.1", port, getpass.getuser(), host_key.public), home
    server.terminate()
    server.communicate()


def test_shipping_through_openssh(openssh, cargo):
    host, home = openssh
    ledger, assignment = new_sweep(cargo, Job("./run", setup="command -v python pip"))

    def send(to=host):
        ship(to, cargo, assignment, 0, threading.Event())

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


def test_an_agent_that_cannot_start_says_why(openssh, cargo):
    host, home = openssh
    (home / ".spotrun-watchdog").touch()
    cargo.agent.write_bytes(b"damaged")
    with pytest.raises(ShippingFailed, match=r"(?s)did not start: .*(gzip|tar)"):
        ship(host, cargo, new_sweep(cargo, Job("true"))[1], 0, threading.Event())


def start_by_hand(folder, cargo, assignment, python=sys.executable):
    (folder / "work/code").mkdir(parents=True)
    subprocess.run(["tar", "-xzf", cargo.agent], cwd=folder, check=True)
    (folder / "assignment.json").write_bytes(dump(assignment))
    env = {name: os.environ[name] for name in AWS_SETTINGS}
    env |= {"PATH": os.defpath, "VIRTUAL_ENV": "none"}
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
def test_the_bundle_runs_with_no_site_packages(tmp_path, cargo, sandbox, version):
    python = find_python(version)
    assert subprocess.run(
        [python, "-I", "-S", "-c", "import boto3"], capture_output=True
    ).returncode
    ledger, assignment = new_sweep(cargo, Job("echo a > $SPOTRUN_CHECKPOINT/a"))
    assert start_by_hand(tmp_path / "run", cargo, assignment, python).wait(90) == 0
    assert reasons(ledger) == [["succeeded"]]
    assert cargo.agent.stat().st_size < 3 * 2**20
    services = (tmp_path / "run/agent/botocore/data").glob("*/")
    assert sorted(each.name for each in services) == ["s3", "sts"]


def test_racing_agents_run_each_trial_once(tmp_path, cargo, sandbox):
    runs = tmp_path / "runs"
    ledger, assignment = new_sweep(cargo, Job(f"echo $SPOTRUN_TRIAL >> {runs}"), trials=60)
    agents = [
        start_by_hand(tmp_path / name, cargo, replace(assignment, rental=name, slots=[[], []]))
        for name in "abc"
    ]
    assert [agent.wait(120) for agent in agents] == [0, 0, 0]
    assert sorted(runs.read_text().split()) == [trial.id for trial in ledger.history.trials]
    ledger.read_journals()
    assert {ledger.history.state(trial.id) for trial in ledger.history.trials} == {"succeeded"}


def test_the_agent_hands_its_trial_back_before_its_stop_time(tmp_path, cargo, sandbox):
    ledger, assignment = new_sweep(cargo, Job("sleep 99"), trials=2)
    nearly_spent = replace(assignment, stop_at=time.time() + 30 + 60 + 15)
    assert start_by_hand(tmp_path / "run", cargo, nearly_spent).wait(90) == 0
    assert reasons(ledger) == [["interrupted"], []]


def test_a_rebalance_recommendation_only_makes_trials_sync(tmp_path, cargo, sandbox, monkeypatch):
    ledger, _ = new_sweep(cargo, Job("true"))
    metadata, attempt = MetadataService(access_key=None), Mock()
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
    with monkeypatch.context() as patch:
        patch.delenv("AWS_EC2_METADATA_DISABLED")
        shutdown = Shutdown(time.time() + 3600, grace_s=30)
        pulse = Pulse(tmp_path, ledger, "one", shutdown, lambda: [attempt])
    pulse._heed_notices()
    assert not attempt.sync_now.called
    metadata.recommend_rebalance()
    pulse._heed_notices()
    pulse._heed_notices()
    assert (attempt.sync_now.call_count, shutdown.begun) == (1, False)
    metadata.give_notice(time.time() + 120)
    pulse._heed_notices()
    assert shutdown.begun
    metadata.close()
