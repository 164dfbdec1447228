"""`container` on a real Docker engine and registry, in the virtual machine.

Opt in with GUEST set to a folder that tests/support/build_guest.sh has filled.
"""

import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from agents import new_sweep, reasons
from guest import TIMEOUT_S, booted, needs_guest
from helpers import ROOT, SPOTRUN, cli, ends, log_of, project, wait_for, write

import spotrun
from spotrun.ledger import keys
from spotrun.ledger.files import log_tail
from spotrun.ledger.records import Job
from spotrun.ship.keys import KeyPair
from spotrun.ship.ssh import ship

pytestmark = needs_guest

IMAGE = "localhost:5000/lab/trainer:v1"
SECRET = "hunter2-of-the-lab"
CLIENT_KEY = KeyPair.generate()
ON_THE_GUEST = "trial: {gpus: 0, grace: 2m}\nfleet: {max_instances: 0, hosts: guest}"
REGISTRY = {
    "version": "0.1",
    "storage": {"filesystem": {"rootdirectory": "/tmp/registry"}},
    "http": {"addr": "127.0.0.1:5000"},
}
PUBLISH = f"""
    echo '{json.dumps(REGISTRY)}' >registry.yml
    setsid docker-registry serve registry.yml </dev/null >/dev/null 2>&1 &
    sudo tar -C /srv/image -c . | docker import -c 'ENV OF_IMAGE=yes' -c 'ENTRYPOINT false' - base
    docker tag base {IMAGE} && docker push {IMAGE} && docker rmi {IMAGE} && echo published
"""
NOT_NEEDED_LOCALLY = [
    "*mypy*",
    "moto",
    "numpy*",
    "playwright",
    "plotly",
    "scipy*",
    "sklearn",
    "wandb",
]

TRAIN = """
    import getpass, os, signal, shutil, sys
    from pathlib import Path
    import from_setup, wandb

    state = Path(os.environ["SPOTRUN_CHECKPOINT"], "state")
    print("user", getpass.getuser(), os.getuid(), "image", os.environ["OF_IMAGE"])
    print("secret of", len(os.environ["TOKEN"]), "shm", shutil.disk_usage("/dev/shm").total >> 29)
    print("hooked", "spotrun_wandb" in sys.modules, flush=True)
    Path("made/by-trial").touch()
    if state.exists():
        print("resumed from", state.read_text(), "loss=0.25")
        sys.exit(Path("model.pt").write_text("weights") and 0)

    def save(*_):
        state.write_text("SIGTERM")
        sys.exit()

    signal.signal(signal.SIGTERM, save)
    Path(os.environ["SPOTRUN_SCRATCH"], "ready").touch()
    signal.pause()
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory, in_sandbox):
    folder, no_watchdog = tmp_path_factory.mktemp("guest"), "systemd.mask=spotrun-watchdog.timer"
    with booted(folder, CLIENT_KEY, time.time() + 3600, no_watchdog) as guest, in_sandbox():
        wait_for(lambda: "status:" in guest.run("cloud-init status --wait"), TIMEOUT_S)
        assert guest.run(PUBLISH).endswith("published")
        guest.note(f"the image is in the registry; {guest.run('docker --version')}")
        tunnel = guest.connect_to_sandbox()
        yield guest
        tunnel.kill()
        tunnel.communicate()


@pytest.fixture
def guest(machine, sandbox, tmp_path, monkeypatch):
    """It is also the user's own host `guest`, and each test must leave nothing on it."""
    config = f"""
        Host guest
          HostName 127.0.0.1
          Port {machine.host.port}
          User ubuntu
          IdentityFile {machine.folder}/key
          UserKnownHostsFile {machine.folder}/known
    """
    wrapper = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"'
    (write(tmp_path, {"ssh_config": config, "bin/ssh": wrapper}) / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TOKEN", SECRET)
    yield machine
    assert left_on(machine) == ""
    machine.note("nothing is left")


def left_on(guest):
    containers = "docker ps --all --quiet; docker images --quiet 'spotrun-*'"
    return guest.run(f"{containers}; find .spotrun /tmp/spotrun-* -user root 2>/dev/null")


@contextmanager
def submitted(spec):
    process = subprocess.Popen([*SPOTRUN, "submit", spec], stdin=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for_file(guest, name):
    wait_for(lambda: guest.run(f"find .spotrun -path '*/scratch/{name}' 2>/dev/null"), TIMEOUT_S)


def test_a_sweep_with_setup_is_stopped_and_resumes_from_its_checkpoint(guest, tmp_path):
    text = f"""
container: {IMAGE}
setup: |
  cd $(python -c 'import site; print(site.getsitepackages()[0])')
  touch from_setup.py; echo 'def init(): pass' >wandb.py; cd -
  mkdir made; touch made/by-setup; echo "setup has $TOKEN"
command: PYTHONPATH=. python train.py
secrets: TOKEN
metric: {{name: loss}}
{ON_THE_GUEST}"""
    with submitted(project(tmp_path / "code", text, train=TRAIN)) as process:
        wait_for_file(guest, "ready")
        guest.note("the trial runs")
        assert guest.run("find .spotrun ! -user ubuntu") == ""
        shown = guest.run(
            "sudo cat /proc/[0-9]*/cmdline | tr '\\0' ' '; docker inspect $(docker ps --quiet); "
            "docker inspect $(docker images --quiet 'spotrun-*')"
        )
        assert "train.py" in shown and "UpperDir" in shown and SECRET not in shown
        layer = "docker inspect -f '{{.GraphDriver.Data.UpperDir}}' $(docker images -q 'spotrun-*')"
        assert "from_setup.py" in guest.run(f"sudo find $({layer})")
        assert guest.run(f"sudo grep -rl {SECRET} $({layer}) /var/lib/docker/containers") == ""
        assert spotrun.cancel().state == "cancelled"
        process.wait(TIMEOUT_S)
    assert left_on(guest) == ""
    guest.note("it is stopped")
    sweep = spotrun.resume()
    log = log_of(sweep, "1")
    assert ends(sweep) == [["interrupted", "succeeded"]], log
    assert "user spotrun 1000 image yes" in log and "secret of 18 shm 1" in log
    assert "hooked True" in log and "resumed from SIGTERM" in log
    assert sweep.trials[0].metrics["loss"] == 0.25
    spotrun.pull(to=tmp_path / "pulled")
    assert [each.read_text() for each in (tmp_path / "pulled").rglob("model.pt")] == ["weights"]


@pytest.mark.parametrize("key", ["command", "setup"])
def test_a_killed_agent_leaves_no_container(guest, tmp_path, key):
    """During the trial its guard is killed too, so that `cancel` has to do the work."""
    lines = {"command": "'true'", key: "mkdir -p a/b; touch $SPOTRUN_SCRATCH/ready; sleep 999"}
    text = "".join(f"{name}: {line}\n" for name, line in lines.items())
    spec = project(tmp_path / "code", f"container: {IMAGE}\n{text}{ON_THE_GUEST}")
    with submitted(spec):
        wait_for_file(guest, "ready")
    assert guest.run("docker ps --quiet")
    if key == "command":
        guard = guest.run("grep -l 'trap .. HUP IN[T]' /proc/[0-9]*/cmdline").split("/")[2]
        guest.run(f"kill -KILL {guard}")
    # The agent and the script that tidies up after it are one process group.
    guest.run("kill -KILL -- -$(cat .spotrun/*/batch-*/pid)")
    if key == "command":
        assert guest.run("docker ps --quiet")
    else:
        wait_for(lambda: not left_on(guest), TIMEOUT_S)
    cli("cancel")
    assert guest.run("ls .spotrun") == ""


def test_local_runs_in_containers_with_the_users_own_data(guest, tmp_path):
    archive = tmp_path / "spotrun.tar"
    left_out = [f"--exclude=./{each}" for each in NOT_NEEDED_LOCALLY]
    libraries = ["-C", sysconfig.get_path("purelib"), "."]
    tar = ["tar", "-cf", archive, *left_out, *libraries, "-C", ROOT, "spotrun", "templates"]
    subprocess.run(tar, check=True)
    with archive.open() as stream:
        guest.ssh("mkdir library && tar -xC library", stdin=stream).communicate()
    spec = {
        "container": IMAGE,
        "setup": "cat in/x; ! touch in/by-root",
        "command": "echo loss=$(cat in/x); touch $SPOTRUN_DATA/set/cache",
        "data": {"set": {"from": "../my, data", "at": "in"}},
        "metric": {"name": "loss"},
        "trial": {"gpus": 0},
    }
    guest.run("mkdir code 'my, data'; echo 0.5 >'my, data/x'")
    guest.run(f"echo {shlex.quote(json.dumps(spec))} >code/sweep.yaml")
    submit = "SPOTRUN_HOME=~/home PYTHONPATH=library python3 -m spotrun submit code/sweep.yaml"
    submit = f"env -u AWS_ENDPOINT_URL {submit} --local --yes"
    [trial] = json.loads(guest.run(f"{submit} --json"))["trials"]
    assert (trial["state"], trial["metrics"]) == ("succeeded", {"loss": 0.5})
    assert guest.run("cd 'my, data'; stat -c '%n %U' *") == "cache ubuntu\nx ubuntu"


def run_as_instance(guest, bundle, job):
    ledger, assignment = new_sweep(bundle, job)
    # Shipping waits for the sign of the watchdog, which is switched off here.
    guest.run("rm -rf .spotrun; touch .spotrun-watchdog")
    bundle = replace(bundle, client_key=CLIENT_KEY)
    ship(guest.host, bundle, assignment, TIMEOUT_S, threading.Event())
    wait_for(lambda: guest.run("ls .spotrun/exited 2>/dev/null"), TIMEOUT_S)
    return ledger


def test_an_instance_pulls_the_image_and_keeps_trials_within_its_memory_limit(guest, bundle):
    guest.run(f"docker rmi {IMAGE}")
    line = "./run; cat /proc/self/oom_score_adj; echo $SPOTRUN_CONTAINER; ./missing"
    events = "docker events --filter event=create --format '{{.ID}}' | while read id; do "
    watcher = guest.ssh(events + "docker inspect -f '{{.HostConfig.CgroupParent}}' $id; done")
    ledger = run_as_instance(guest, bundle, Job(line, container=IMAGE))
    watcher.kill()
    assert "user.slice" in watcher.communicate()[0]
    assert reasons(ledger) == [["failed"]]
    assert ledger.history.attempt("0001", 1).exit_status == 127
    assert log_tail(ledger.store, keys.trial_log("0001", 1), 9).startswith("42\n500\nspotrun-")
    assert f"Pulling {IMAGE}" in log_tail(ledger.store, keys.instance_log("one"), 9)


@pytest.mark.parametrize(
    ("image", "reason"), [(f"{IMAGE}0", "manifest unknown"), ("no-bash", "has no /bin/bash")]
)
def test_an_unusable_image_stops_the_sweep(guest, bundle, image, reason):
    guest.run("tar -c registry.yml | docker import - no-bash")
    stop = run_as_instance(guest, bundle, Job("true", container=image)).read_control().stop
    assert stop.state == "failed" and reason in stop.reason
