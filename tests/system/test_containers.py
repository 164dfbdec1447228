"""Whole sweeps with `container`. Docker is a stand-in; test_real_docker.py has the real one."""

import os
import signal
import sys
from pathlib import Path

import pytest
from fake_docker import StandIn
from fast_sandbox import fast_sandbox
from helpers import ends, is_running, log_of, project, until_file, wait_for

import spotrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

ON_THREE = "parameters: {n: [1, 2, 3]}\nfleet: {max_instances: 3, instance_types: g4dn.xlarge}"


@pytest.fixture
def docker(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "docker")
    monkeypatch.setenv("PATH", str(stand_in.bin), prepend=os.pathsep)
    return stand_in


@pytest.fixture
def local(monkeypatch):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")


def test_one_instance_tries_the_image_before_the_others_are_rented(docker, tmp_path):
    go = tmp_path / "go"
    spec = project(tmp_path / "code", f"container: wrong\ncommand: {until_file(go)}\n{ON_THREE}")
    with fast_sandbox(tmp_path) as fast:
        assert fast.start("submit", spec).wait(90) != 0
        wrong = spotrun.status()
        assert (wrong.state, len(wrong.instances)) == ("failed", 1)
        assert "the image wrong cannot be pulled" in fast.said and "manifest unknown" in fast.said

        assert fast.start("submit", spec, "--set", "container=right", "--detach").wait(90) == 0
        assert len(spotrun.status().instances) == 3
        go.touch()
        wait_for(lambda: ends(spotrun.status()) == [["succeeded"]] * 3)
        wait_for(lambda: not docker.left)
        assert not any(word.startswith("--gpus") for call in docker.calls for word in call)

        docker.answer("info", "docker: not found", 127)
        with pytest.raises(spotrun.SpotrunError, match=r"no working Docker.*container=null"):
            spotrun.submit(spec)


def test_a_killed_agent_leaves_no_container_and_the_next_one_resumes(docker, tmp_path, local):
    text = f"""
        container: lab/trainer
        setup: echo 0.5 >made
        command: |
          test $SPOTRUN_ATTEMPT = 1 && echo $$ >{tmp_path}/pid && sleep 999
          echo loss=$(cat made) $(cat set/x)
        data: {{set: {{from: ../set, at: set}}}}
        metric: {{name: loss}}
        trial: {{gpus: 0}}
    """
    (tmp_path / "set").mkdir()
    (tmp_path / "set/x").write_text("of the user")
    spec = project(tmp_path / "code", text)
    spotrun.submit(spec, detach=True)
    trial = int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    [script] = Path(os.environ["SPOTRUN_HOME"]).glob("work/*/batch-*/pid")
    os.killpg(int(script.read_text()), signal.SIGKILL)  # the agent, and what tidies up after it
    wait_for(lambda: not docker.left and not is_running(trial))

    with pytest.raises(spotrun.InputError, match="cannot change in a resumed sweep"):
        spotrun.resume(overrides=["container=lab/other"])
    sweep = spotrun.resume()
    assert ends(sweep) == [["lost", "succeeded"]] and docker.left == []
    assert "loss=0.5 of the user" in log_of(sweep, "1")
    assert f"--mount=type=bind,source={tmp_path}/set,target={tmp_path}/set" in str(docker.calls)


def test_a_wrong_name_stops_a_local_sweep_at_the_first_try(docker, tmp_path, local):
    sweep = spotrun.submit(project(tmp_path / "code", "container: wrong\ncommand: echo"))
    assert sweep.state == "failed" and "manifest unknown" in sweep.reason
    assert [call[0] for call in docker.calls].count("pull") == 1


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("timeout: failed to run command 'docker'", "Install Docker Engine"),
        ("version= [permission denied while trying to connect]", "usermod -aG docker"),
        ("version= [Cannot connect to the Docker daemon]", "systemctl start docker"),
        ("version=28.2.2 Ubuntu [name=seccomp name=rootless] []", "not Docker Desktop, rootless"),
    ],
)
def test_without_a_usable_docker_nothing_starts(docker, tmp_path, local, said, advice):
    docker.answer("info", said, status=0)
    with pytest.raises(spotrun.InputError, match=advice):
        spotrun.submit(project(tmp_path / "code", "container: python\ncommand: echo"))
    assert [call[0] for call in docker.calls] == ["info"]
