"""The exact commands that Docker gets, and the permissions for ECR. Docker is a stand-in."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import boto3
import pytest
from accounts import client
from fake_docker import StandIn
from helpers import project

import spotrun
from spotrun.agent.health import Broken
from spotrun.agent.runtimes.base import UnusableImage
from spotrun.agent.runtimes.docker.runtime import Container, DockerRuntime
from spotrun.agent.workspace import Code, Workspace
from spotrun.aws import roles
from spotrun.aws.account_checks import AccountChecks
from spotrun.aws.check_log import CheckLog
from spotrun.aws.cloud import Cloud
from spotrun.aws.temp_credentials import CredentialIssuer
from spotrun.sandbox.permissions import allows
from spotrun.sandbox.required_permissions import Need
from spotrun.spec.model import Fleet
from spotrun.timings import timings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

REGISTRY = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
IN_ECR = f"{REGISTRY}/lab/trainer:v2"
PULL = Need("ecr:BatchGetImage", "arn:aws:ecr:eu-west-1:123456789012:repository/lab/trainer")


@pytest.fixture
def docker(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "docker")
    monkeypatch.setenv("PATH", str(stand_in.bin), prepend=os.pathsep)
    monkeypatch.setenv("SPOTRUN_IMAGE_ROOT", str(tmp_path))
    return stand_in


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "agent/work/code").mkdir(parents=True)
    return tmp_path / "agent"


def test_the_commands_for_setup_and_a_trial_on_two_gpus(docker, folder, tmp_path):
    (tmp_path / "run/cloud-init").mkdir(parents=True)
    container = Container("lab/trainer", ["0", "2", "3"], [Path('/data/a,"b"')])
    runtime, code = DockerRuntime(folder, container, lambda: True), Code(folder / "work/code")
    space, output = Workspace(code, folder / "attempts", "trial-1-1"), bytearray()
    env = runtime.prepare({"TOKEN": "it's $ecret"})
    env = runtime.run_setup("echo $TOKEN", code.folder, env, output.extend, lambda: True)
    space.create()
    argv = ["printenv", "CUDA_VISIBLE_DEVICES", "TOKEN", "PYTHONPATH"]
    process = runtime.start(argv, space, env | {"CUDA_VISIBLE_DEVICES": "2,3"}, output.extend)
    assert process.exited.wait(30)
    process.kill()
    runtime.close()

    *printed, python_path = output.decode().splitlines()
    assert printed == ["it's $ecret", "0,1", "it's $ecret"]
    assert python_path.endswith("/injected:/lib")
    assert "ecret" not in json.dumps(docker.calls) and docker.left == []
    name, owner = docker.calls[-1][-1], f"{os.getuid()}:{os.getgid()}"
    shared = (
        "--pull=never --network=host --userns=host --security-opt=label=disable "
        f"--shm-size={os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES')} "
        "--ulimit=memlock=-1 --oom-score-adj=500 --log-driver=none --no-healthcheck"
    )
    brief = f"run --rm --user=0:0 {shared} --env=NVIDIA_VISIBLE_DEVICES=void"
    mount = f"--mount=type=bind,source={folder},target={folder}"
    data = '--mount=type=bind,"source=/data/a,""b""","target=/data/a,""b"""'
    user = " ".join([f"--user={owner}", *(f"--group-add={n}" for n in sorted(os.getgroups()))])

    def create(suffix, gpus, work):
        return (
            f"create --name={name}-{suffix} --env=SPOTRUN_CONTAINER={name}-{suffix} "
            f"--entrypoint=/bin/bash {shared} --cgroup-parent=user.slice "
            f'--gpus="device={gpus}" {mount} --workdir={work}'
        )

    # Each is cut where the arguments of bash begin.
    assert [" ".join(each).partition(" -c ")[0] for each in docker.calls[1:]] == [
        "image inspect --format {{.Id}} lab/trainer",
        "pull --quiet lab/trainer",
        f"{brief} --name={name}-check --entrypoint=/bin/bash lab/trainer",
        "image inspect --format {{json .Config.Env}} lab/trainer",
        f"{create('setup', '0,2,3', code.folder)} --user=0:0 {data},readonly lab/trainer",
        f"start --attach {name}-setup",
        f"{brief} --name={name}-chown-0 --entrypoint=/bin/bash {mount} lab/trainer",
        f"commit {name}-setup {name}",
        f"rm --force --volumes {name}-setup",
        f"{create(1, '2,3', space.work)} {user} {data} {name}",
        f"start --attach {name}-1",
        f"rm --force --volumes {name}-1",
        f"ps --all --quiet --filter name={name}-setup",
        f"ps --all --quiet --filter name={name}",
        f"rmi --force --no-prune {name}",
    ]
    assert docker.calls[7][-5:] == ["-c", 'chown -hR "$@"', "bash", owner, str(folder)]


@pytest.mark.parametrize(
    ("verb", "said", "error", "advice"),
    [
        ("pull", "pull access denied for lab/trainer", UnusableImage, "Check the name"),
        ("pull", 'reference "docker.io/lab/trainer:v9": v9: not found', UnusableImage, "its tag"),
        ("pull", "dial tcp: lookup ghrc.io: no such host", UnusableImage, "Check the name"),
        ("pull", "toomanyrequests: You have reached your limit", Broken, "Check the registry"),
        ("pull", "write /var/lib/docker: no space left on device", Broken, "`fleet.disk`"),
        ("run", "exec /bin/bash: exec format error", UnusableImage, "kind of processor"),
        ("info", "Cannot connect to the Docker daemon", UnusableImage, "`fleet.image`"),
        ("start", 'could not select device driver "" with', Broken, "NVIDIA Container Toolkit"),
    ],
)
def test_a_fault_of_the_image_is_told_from_one_of_the_machine(
    docker, folder, monkeypatch, verb, said, error, advice
):
    for name in ("report_in_s", "outage_s"):
        monkeypatch.setattr(timings, name, -1)
    docker.answer(verb, said)
    runtime = DockerRuntime(folder, Container("lab/trainer"), lambda: True)
    with pytest.raises(error, match=advice):
        runtime.run_setup(None, folder / "work/code", runtime.prepare({}), print, lambda: True)
    runtime.close()
    assert docker.left == []


def test_ecrs_password_goes_by_standard_input_into_a_config_that_is_removed(
    docker, folder, sandbox
):
    runtime = DockerRuntime(folder, Container(IN_ECR, aws=boto3.Session()), lambda: True)
    runtime.prepare({})
    runtime.close()
    login, pull = [each for each in docker.calls if each[0] == "--config"]
    assert login[2:] == ["login", "--username", "AWS", "--password-stdin", REGISTRY]
    assert pull == [*login[:2], "pull", "--quiet", IN_ECR]
    assert (docker.folder / "password").read_text() == "123456789012-auth-token"
    assert not os.path.exists(login[1])


def test_the_agents_own_boto3_can_call_ecr(bundle, tmp_path, sandbox):
    with tarfile.open(bundle.agent) as archive:
        archive.extractall(tmp_path)
    call = "boto3.client('ecr').get_authorization_token()"
    script = f"import sys; sys.path.insert(0, 'agent'); import boto3; print(*{call})"
    argv = [sys.executable, "-I", "-S", "-c", script]
    assert b"authorizationData" in subprocess.check_output(argv, cwd=tmp_path)


def policies_of(role):
    iam = client("iam")
    names = iam.list_role_policies(RoleName=role)["PolicyNames"]
    return [iam.get_role_policy(RoleName=role, PolicyName=n)["PolicyDocument"] for n in names]


def test_spotruns_own_role_is_given_ecr_and_the_users_own_must_have_it(sandbox):
    def check(image, **fleet):
        check_log = CheckLog(Cloud(), {})
        account = AccountChecks(check_log, Fleet(bucket="pulls", **fleet), "us-east-1", image).run()
        return account, [each for each in check_log.checks if each.name == "container"]

    account, checks = check("python:3.12")
    roles.take_steps(Cloud(), roles.steps_to_create(account.profile, "pulls"))
    assert checks == [] and not allows(policies_of(account.profile), PULL)

    _, [refused] = check(IN_ECR, instance_profile=account.profile)
    assert refused.status == "failed" and "put-role-policy" in refused.fix

    roles.take_steps(Cloud(), check(IN_ECR)[0].optional_steps)
    assert allows(policies_of(account.profile), PULL)
    assert [each.status for each in check(IN_ECR, instance_profile=account.profile)[1]] == ["ok"]


def test_lent_credentials_may_pull_the_sweeps_image_and_no_other(conditions):
    no_federation = {"Effect": "Deny", "Action": "sts:GetFederationToken", "Resource": "*"}
    everything = {"Effect": "Allow", "Action": "*", "Resource": "*"}
    conditions(policies=[{"Statement": [everything, no_federation]}])
    CredentialIssuer(Cloud(), "lends", "earlier-1").credentials()
    cloud, asked = Cloud(), []
    issuer = CredentialIssuer(cloud, "lends", "mine-1", IN_ECR)
    issuer._sts.meta.events.register(
        "provide-client-params.sts.AssumeRole", lambda params, **_: asked.append(params["Policy"])
    )
    issuer.credentials()
    assert allows(policies_of(roles.lending_role("lends")), PULL)
    scope = [json.loads(asked[-1])]
    assert allows(scope, PULL) and allows(scope, Need("ecr:GetAuthorizationToken"))
    assert not allows(scope, Need(PULL.action, f"{PULL.resource}-2"))
    assert len(asked[-1]) < 2048  # STS's limit


def test_the_plan_names_the_image_and_the_costs_that_it_leaves_out(tmp_path):
    text = f"command: echo\ncontainer: {IN_ECR}\nparameters: {{n: [1, 2]}}"
    plan = spotrun.plan(project(tmp_path, text), offline=True)
    assert (plan.image, plan.python) == (IN_ECR, None)
    assert "One instance starts first" in str(plan.notes) and "in eu-west-1" in str(plan.notes)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("container: --privileged", "must be an image's name"),
        ("container: docker://python", "must be an image's name"),
        ("container: Lab/Trainer", "must be an image's name"),
        ("container: python\nfleet: {slurm: {login: hpc}}", "does not use on Slurm"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(tmp_path, lines, message):
    with pytest.raises(spotrun.InputError, match=message):
        spotrun.plan(project(tmp_path, f"command: echo\n{lines}"), offline=True)
