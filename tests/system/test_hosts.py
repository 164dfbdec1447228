"""Sweeps on the user's own machines, through a real OpenSSH server."""

import json
import os
import signal
import time
import zlib
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError
from fast_sandbox import fast_sandbox
from helpers import cli, ends, log_of, make_launch, project, until_file, wait_for
from ledgers import sweep_of
from owned import LOST, RTX_4090, add_program, append, files_on, own_machine, processes_on, set_gpus

import spotrun
from spotrun.agent import procfs
from spotrun.agent.assignment import Assignment
from spotrun.agent.tmpdir import TMPDIR_LINK
from spotrun.aws import roles
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.aws.temp_credentials import CredentialIssuer
from spotrun.backends.ssh.capacity import OwnSlots
from spotrun.backends.ssh.target import ControllerSilent, Target
from spotrun.ledger.records import End, Ended, Job, Joined
from spotrun.ship.openssh import LoginRefused, ScriptFailed, hosts_on_the_way, run_script
from spotrun.spec.model import TrialNeeds
from spotrun.spec.owned import Host, Slurm
from spotrun.sweeps.compare import compare_sweep


@pytest.fixture
def home(tmp_path, monkeypatch):
    with own_machine(tmp_path / "box", monkeypatch) as folder:
        yield folder


def test_only_the_listed_gpus_are_used_and_nothing_is_rented_or_left(tmp_path, sandbox, home):
    text = """
        setup: sleep 999 & touch $VIRTUAL_ENV/by-setup; python -c 'import pip, pytest'
        command: >
          echo "on $CUDA_VISIBLE_DEVICES, keys $AWS_ACCESS_KEY_ID.";
          cat ../../../../credentials.json;
          echo $TMPDIR $(stat -c %a $TMPDIR) >> ~/tmpdirs; python -S sockets.py
        parameters: {n: [1, 2, 3]}
        trial: {gpus: 0.5}
        fleet:
          max_instances: 0
          hosts: {host: box-behind, gpus: [1], machine: {price: 3600, count: 2}}
    """
    sockets = "from multiprocessing.connection import Listener; Listener().close()"
    shown = cli("submit", project(tmp_path / "code", text, sockets=sockets)).stdout
    sweep = spotrun.status()
    assert (ends(sweep), sweep.instances) == ([["succeeded"]] * 3, [])
    log = log_of(sweep, "3")
    assert "on 1, keys ." in log and os.environ["AWS_ACCESS_KEY_ID"] not in log
    assert (processes_on(home), files_on(home)) == ([], [])
    assert not (home.parent / "venv/by-setup").exists()
    [(tmpdir, mode)] = {tuple(line.split()) for line in (home / "tmpdirs").read_text().splitlines()}
    assert (mode, Path(tmpdir).exists()) == ("700", False)
    [host] = sweep.hosts
    assert (host.host, host.gpu, host.gpus, host.state) == ("box-behind", "RTX 4090", 1, "ended")
    assert sum(t.owned_cost_usd for t in sweep.trials) == pytest.approx(sweep.owned_cost_usd)
    assert sweep.bill.compute_usd == 0 < sweep.owned_cost_usd
    assert "no part of the bill" in shown and f"Submitted {sweep.id}" in shown


@pytest.mark.waits
def test_a_sweep_across_a_host_and_spot_survives_the_host_dropping_out(tmp_path, home):
    # On the host a trial never ends, and on an instance it ends once the host is gone.
    text = f"""
        command: test -n "$SPOTRUN_SANDBOX_INSTANCE" || sleep 999; {until_file(tmp_path / "gone")}
        parameters: {{n: [1, 2, 3]}}
        fleet: {{max_instances: 1, instance_types: g4dn.xlarge, hosts: {{host: box, gpus: [0]}}}}
    """
    with fast_sandbox(tmp_path) as fast:
        process = fast.start("submit", project(tmp_path / "code", text))
        wait_for(lambda: fast.said.count(": working") == 2)
        (tmp_path / "box/authorized").write_text("")
        procfs.send(processes_on(home), signal.SIGSTOP)
        procfs.send(processes_on(home), signal.SIGKILL)
        (tmp_path / "gone").touch()
        assert process.wait(120) == 0, fast.said
        sweep = fast.status()
    [host] = sweep["hosts"]
    attempts = [each for trial in sweep["trials"] for each in trial["attempts"]]
    assert [each["end"] for each in attempts if each["instance"] == host["id"]] == ["lost"]
    assert [trial["state"] for trial in sweep["trials"]] == ["succeeded"] * 3
    assert "box is out of reach" in fast.said


def test_a_result_waits_on_disk_once_the_credentials_expire(tmp_path, sandbox, home):
    text = f"""
        command: >
          echo ran >> ~/runs; {until_file("~/finish")};
          echo ${{n}} > $SPOTRUN_OUTPUT/model; echo loss=${{n}}
        parameters: {{n: [1, 2]}}
        metric: {{name: loss}}
        fleet: {{max_instances: 0, hosts: {{host: box, gpus: [0]}}}}
    """
    sweep = spotrun.submit(project(tmp_path / "code", text), detach=True)
    wait_for((home / "runs").exists)
    [credentials_file] = home.glob(".spotrun/*/credentials.json")
    assert credentials_file.stat().st_mode & 0o777 == 0o600
    (expired := credentials_file.with_name("new")).write_text(
        json.dumps(json.loads(credentials_file.read_text()) | {"expires_at": 0})
    )
    expired.replace(credentials_file)
    (home / "finish").touch()
    wait_for(lambda: not processes_on(home))
    assert [each.name for each in credentials_file.parent.iterdir()] == ["shelf"]

    sweep = spotrun.resume(sweep.id)
    assert [(t.state, t.metrics["loss"]) for t in sweep.trials] == [
        ("succeeded", 1),
        ("succeeded", 2),
    ]
    assert (home / "runs").read_text() == "ran\n" * 2
    [folder] = spotrun.pull(sweep.id, to=tmp_path / "out", trial="1")
    assert ((folder / "output/model").read_text(), files_on(home)) == ("1\n", [])


@pytest.mark.slow
def test_a_killed_agent_leaves_nothing_running_and_resume_replaces_it(tmp_path, sandbox, home):
    text = """
        command: setsid sleep 999 & ln -s $TMPDIR ~/attempt-$SPOTRUN_ATTEMPT; sleep 999
        fleet: {max_instances: 0, hosts: box}
    """
    sweep = spotrun.submit(project(tmp_path / "code", text), detach=True)
    wait_for((home / "attempt-1").exists)
    [agent] = [each for each in processes_on(home) if each.command_line[1:3] == ["-I", "-S"]]
    procfs.send([agent], signal.SIGKILL)
    killed_at = time.time()
    wait_for(lambda: not processes_on(home) and time.time() > killed_at + 1)
    assert (files_on(home), (home / "attempt-1").exists()) == ([], False)
    spotrun.resume(sweep.id, detach=True)
    wait_for((home / "attempt-2").exists, 30)
    assert ends(spotrun.cancel(sweep.id)) == [["lost", "interrupted"]]
    assert (processes_on(home), files_on(home)) == ([], [])


def target_of(settings):
    return Target(settings, TrialNeeds.model_validate({}))


def batch_on(home, target):
    """Makes the folder of a batch of the sweep `s`, as a start would."""
    own = zlib.crc32(f"{target.name} {bool(target.slurm)}".encode())
    batch = home / f".spotrun/s-{own:08x}/batch-1"
    batch.mkdir(parents=True)
    return batch


def test_a_failing_squeue_deletes_nothing_and_hosts_that_share_a_home_keep_apart(home):
    target, other = target_of(Slurm(login="box")), target_of(Slurm(login="box-other"))
    batch = batch_on(home, target)
    add_program(home, "squeue", "#!/bin/sh\necho 'Socket timed out' >&2; exit 1")
    with pytest.raises(ControllerSilent, match="timed out"):
        target.renew("s", b"{}")
    add_program(home, "squeue", "#!/bin/sh\necho 'Invalid user' >&2; echo 'Bye' >&2; exit 255")
    with pytest.raises(ScriptFailed, match="Invalid user Bye"):
        target.renew("s", b"{}")
    add_program(home, "squeue", "#!/bin/sh\necho 'squeue: warning' >&2")
    assert (other.renew("s", b"{}"), batch.exists()) == (([], ""), True)
    assert (target.renew("s", b"{}"), batch.exists()) == (([], ""), False)


def test_a_login_shells_files_do_not_change_how_a_script_ends(home):
    def run(script):
        return run_script("box", f"set -e; {script}", shell="bash -lc", timeout_s=60)

    # As Debian's own does where clear_console is installed.
    append(home / ".bash_logout", "echo 'no terminal' >&2; false")
    append(home / ".profile", "set -o nounset")
    assert run("echo done$UNSET; exit 0") == "done\n"
    with pytest.raises(ScriptFailed, match="the cause"):
        run("echo 'the cause' >&2; exit 3")


def test_an_agent_that_dies_at_start_does_not_block_and_its_cause_is_reported(home, bundle):
    add_program(home, "setsid", "#!/bin/sh\necho 'setsid: cannot fork' >&2; exit 1")
    target = target_of(Host(host="box"))
    assignment = Assignment("b", "r", "s", "own-1", Job("true"), [[]], 0, 1, 0)
    target.start(1, assignment, bundle, b"{}", "python3", {})
    assert wait_for(lambda: target.renew("s", b"{}")[1], 10) == "setsid: cannot fork"
    assert files_on(home) == []


def test_finishing_removes_a_dead_agents_tmpdir_and_reports_a_remaining_job(home, tmp_path):
    target = target_of(Host(host="box"))
    batch = batch_on(home, target)
    for run, name in enumerate(["spotrun-1", "not-ours"]):
        (tmp_path / name).mkdir()
        (batch / str(run)).mkdir()
        (batch / str(run) / TMPDIR_LINK).symlink_to(tmp_path / name)
    target.finish("s", keep_results=False)
    assert [(tmp_path / name).exists() for name in ("spotrun-1", "not-ours")] == [False, True]

    add_program(home, "squeue", "#!/bin/sh\necho spotrun agent 7_0 COMPLETING short None")
    for program in ("scancel", "sleep"):
        add_program(home, program, "#!/bin/sh")
    with pytest.raises(ScriptFailed, match="still there"):
        target_of(Slurm(login="box")).finish("s", keep_results=False)


def test_a_refused_login_is_not_an_outage_and_a_jump_host_cycle_does_not_hang(home, tmp_path):
    (tmp_path / "box/authorized").write_text("")
    for name in ("box", "box-behind"):
        with pytest.raises(LoginRefused, match="Permission denied"):
            target_of(Host(host=name)).renew("s", b"{}")
    append(tmp_path / "box/ssh_config", "Host box\n  ProxyJump box-behind")
    assert hosts_on_the_way("box") == ["127.0.0.1"] * 2


@pytest.mark.parametrize("may_federate", [True, False])
def test_temporary_credentials_reach_only_one_sweep(inject, may_federate):
    bucket = ensure_bucket(Cloud(), "us-east-1").bucket
    if not may_federate:  # as with single sign-on
        inject({"service": "sts", "request": "GetFederationToken", "code": "AccessDenied"})
    issued = json.loads(CredentialIssuer(Cloud(), bucket, "mine-1").credentials())
    s3 = boto3.Session(issued["key"], issued["secret"], issued["token"]).client("s3")
    s3.put_object(Bucket=bucket, Key="sweeps/mine-1/file")
    for key in ("sweeps/other-1/file", "sweeps/_data/file", "index/file"):
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.put_object(Bucket=bucket, Key=key)


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ("{host: box, gpus: [2]}", "finds no GPU 2"),
        ("{host: box, gpus: [0], python: python2.9}", "no Python of 3.10"),
        ("{host: box, gpus: [0, 1]}", "GPU 1 is in MIG mode"),
        ("nobody@box", "without a question"),
        ("far-away.invalid", "cannot reach the sandbox"),
    ],
)
def test_an_unfit_host_is_reported(tmp_path, sandbox, home, host, advice):
    set_gpus(home, RTX_4090, ("NVIDIA A100-SXM4-40GB", 40960, "Enabled"))
    spec = project(tmp_path / "code", f"command: echo\nfleet: {{max_instances: 0, hosts: {host}}}")
    [failed] = [each for each in spotrun.doctor(spec) if each.status == "failed"]
    assert advice in failed.detail


def own_checks(tmp_path, text):
    spec = project(tmp_path / "code", f"command: echo\n{text}")
    checks = [each for each in spotrun.doctor(spec) if each.name == "own machines"]
    return [(each.status, each.detail) for each in checks]


def test_an_l40s_has_48_gb_and_a_lost_gpu_renumbers_no_other(tmp_path, sandbox, home):
    l40s = "NVIDIA L40S", 46068, "[N/A]"
    text = "trial: {gpu_memory: 48GB, cpus: 0.5}\nfleet: {max_instances: 0, hosts: %s}"
    set_gpus(home, l40s, l40s)
    assert own_checks(tmp_path, text % "box") == [("ok", "box: 2 at a time.")]
    set_gpus(home, LOST, l40s)
    assert own_checks(tmp_path, text % "{host: box, gpus: [1]}") == [("ok", "box: 1 at a time.")]
    [(status, detail)] = own_checks(tmp_path, text % "{host: box, gpus: [0]}")
    assert status == "failed" and "finds no GPU 0" in detail


def test_a_root_session_is_refused_before_anything_is_made(tmp_path, conditions, inject, home):
    text = "fleet: {max_instances: 0, bucket: of-root, hosts: {host: box, gpus: [0]%s}}"
    conditions(is_root=True)
    assert own_checks(tmp_path, text % "") == [("ok", "box: 1 at a time.")]  # with long-lived keys
    inject({"service": "sts", "request": "GetFederationToken", "code": "AccessDenied"})
    assert own_checks(tmp_path, text % ", aws_profile: lab") == [("ok", "box: 1 at a time.")]
    status, detail = own_checks(tmp_path, text % "")[0]
    assert status == "failed" and "IAM user" in detail and "aws_profile" in detail
    with pytest.raises(spotrun.CloudError, match="root user cannot lend"):
        spotrun.submit(tmp_path / "code/sweep.yaml")
    with pytest.raises(spotrun.CloudError, match="root user cannot lend"):
        CredentialIssuer(Cloud(), "of-root", "mine-1").credentials()
    assert roles.role_arn(Cloud(), roles.lending_role("of-root")) is None


def test_permanent_and_transient_errors_in_issuing_credentials_are_told_apart(inject):
    issuer = CredentialIssuer(Cloud(), "some-bucket", "mine-1")
    inject({"service": "sts", "code": "ExpiredToken"})
    with pytest.raises(ClientError):
        issuer.credentials()
    denial = {"code": "AccessDenied", "request": "Token|Role"}
    inject(denial | {"service": "sts"}, denial | {"service": "iam"})
    with pytest.raises(spotrun.CloudError, match=r"CreateRole.*spotrun policy owned"):
        issuer.credentials()


def test_instances_are_rented_only_for_trials_that_the_hosts_cannot_take():
    two = [None, 1800]  # one slot is free, and the other is half an hour into its trial
    assert OwnSlots(two, 3600, None).left_to_rent(10) == 9
    assert OwnSlots(two, None, 9 * 3600).left_to_rent(10) == 9
    # With a fifth to spare, in five hours they finish four and three more.
    assert OwnSlots(two, 3600, 5 * 3600).left_to_rent(10) == 3
    assert OwnSlots([], 3600, 5 * 3600).left_to_rent(10) == 10
    assert [OwnSlots(two, 3600, 5 * 3600).suffice(n) for n in (7, 5)] == [False, True]


def test_compare_uses_the_speed_that_the_sweep_measured():
    sweep = sweep_of(
        make_launch("a", slots=1),
        End("x", 1, "a", 0, 3000, "succeeded"),
        Ended("a", 3600, "", True),
        Joined("h", 0, "box", "", "RTX 3090", 1, 1, 0.3),
        End("y", 1, "h", 0, 1100, "succeeded"),
        End("z", 1, "h", 1100, 2000, "succeeded"),
    )
    spec = {"fleet": {"hosts": [{"host": "box", "machine": {"price": 1234}}]}}
    found = compare_sweep(sweep, spec)
    assert (found.machine, found.price_usd) == ("1 x RTX 3090", 1234)
    assert found.speed.low == found.speed.high == 3
    guessed = compare_sweep(sweep, spec, gpu="4090").speed
    assert guessed.low < guessed.high
