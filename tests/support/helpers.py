import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.cli.app import app
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import AgentPhase, Ended, Launch, Started
from spotrun.ship.keys import KeyPair

ROOT = Path(__file__).parents[2]
SSHD = "/usr/sbin/sshd"
SPOTRUN = [sys.executable, "-m", "spotrun"]


def cli(*arguments, status=0, **options):
    done = subprocess.run(
        [*SPOTRUN, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=180,
        stdin=subprocess.DEVNULL,
        **options,
    )
    assert done.returncode in (status if isinstance(status, tuple) else [status]), (
        done.stdout + done.stderr
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def shown_by(*arguments):
    """What a command that succeeds prints. It runs in this process, which saves a second."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def cli_json(*arguments, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(cli(*arguments, "--json", **options).stdout, parse_constant=refuse)


def exported(env=None):
    """What `eval "$(spotrun sandbox env)"` would set."""
    lines = map(shlex.split, cli("sandbox", "env", env=env).stdout.splitlines())
    return dict(words[1].split("=", 1) for words in lines if words[0] == "export")


def write(folder, files):
    for name, text in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def project(folder, spec, **scripts):
    """Writes a spec and Python scripts, and returns the spec's path."""
    write(folder, {"sweep.yaml": spec} | {f"{name}.py": text for name, text in scripts.items()})
    return folder / "sweep.yaml"


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    flags = [word for setting in settings for word in ("-c", setting)]
    done = subprocess.run(["git", *flags, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "All")
    return git(folder, "rev-parse", "HEAD")


def wait_for(condition, seconds=90):
    """A condition that is slow to check is checked less often, to leave the CPU to the sweep."""
    give_up_at = time.monotonic() + seconds
    while (began_at := time.monotonic()) and not (outcome := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(min(max(0.1, 6 * (time.monotonic() - began_at)), 1.5))
    return outcome


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def ec2_instances(sweep_id, region="us-east-1"):
    assert "127.0.0.1" in os.environ["AWS_ENDPOINT_URL"]
    by_tag = [{"Name": "tag:spotrun:sweep", "Values": [sweep_id]}]
    found = Cloud().ec2(region).describe_instances(Filters=by_tag)
    return [instance for each in found["Reservations"] for instance in each["Instances"]]


def all_terminated(sweep_id):
    return {each["State"]["Name"] for each in ec2_instances(sweep_id)} == {"terminated"}


def ends(sweep):
    return [[attempt.end for attempt in trial.attempts] for trial in sweep.trials]


def log_of(sweep, trial):
    return "".join(spotrun.logs(sweep.id, trial=trial))


def live_instance(sweep_id):
    [instance] = [each for each in ec2_instances(sweep_id) if each["State"]["Name"] != "terminated"]
    return instance["InstanceId"]


def make_launch(name="a", **changes):
    usual = {
        "rental": name,
        "at": 0,
        "instance_type": "g4dn.xlarge",
        "region": "us-east-1",
        "zone": "us-east-1a",
        "zone_id": "use1-az1",
        "market": "spot",
        "image_id": "ami-1",
        "slots": 4,
        "lane": 0,
        "price_usd_h": 0.2,
        "bid_usd_h": 0.25,
        "on_demand_usd_h": 0.5,
        "disk_gb": 100,
        "extras_usd_h": 0.0,
        "reserved_usd": 1.0,
        "stop_at": 10_000,
        "host_key": "",
    }
    return Launch(**usual | changes)


def make_rental(name="a", phase=None, heard_at=None, ended_at=None, **changes):
    launch = make_launch(name, **changes)
    return Rental(
        launch,
        Started(name, f"i-{name}", launch.at),
        None if ended_at is None else Ended(name, ended_at, "", True),
        AgentPhase(name, heard_at or 0, phase) if phase else None,
        heard_at,
    )


def until_file(path):
    """A shell line that waits for the test."""
    return f"until [ -e {path} ]; do sleep 0.1; done"


@contextmanager
def sshd(folder, client_public_key, settings=""):
    """OpenSSH's server on loopback. Yields its port and its public key."""
    if not os.path.exists(SSHD):
        assert not os.environ.get("REQUIRE_TOOLS")
        pytest.skip("needs OpenSSH's server (Debian: apt-get install openssh-server)")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    host_key, port = KeyPair.generate(), free_port()
    config = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/authorized
        PasswordAuthentication no
        PidFile none
        StrictModes no
        LogLevel DEBUG
        {settings}
    """
    files = {"host_key": host_key.private, "authorized": client_public_key, "config": config}
    (write(folder, files) / "host_key").chmod(0o600)
    log = folder / "sshd.log"
    server = subprocess.Popen([SSHD, "-D", "-E", log, "-f", folder / "config"])
    try:
        wait_for(lambda: log.exists() and "listening" in log.read_text())
        yield port, host_key.public
    finally:
        server.terminate()
        server.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def ssh_host(folder, monkeypatch, alias, more_config="", settings=""):
    """OpenSSH's server, known by an alias to the user's SSH config. Yields its log."""
    key = KeyPair.generate()
    with sshd(folder, key.public, settings) as (port, host_key):
        config = f"""
            {more_config}
            Host {alias} {alias}-*
              HostName 127.0.0.1
              Port {port}
              User {getpass.getuser()}
              IdentityFile {folder}/key
              UserKnownHostsFile {folder}/known
        """
        # ssh finds ~/.ssh by the password file and not by HOME.
        wrapper = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"'
        known = f"[127.0.0.1]:{port} {host_key}"
        write(
            folder, {"ssh_config": config, "known": known, "key": key.private, "bin/ssh": wrapper}
        )
        (folder / "key").chmod(0o600)
        (folder / "bin/ssh").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        yield folder / "sshd.log"
