"""`notify`, from each process that can be the last to see a sweep."""

import os
from pathlib import Path

import pytest
from helpers import all_terminated, log_of, project, until_file, wait_for
from local import local_agents, local_processes, this_machine
from webhooks import TOKEN, webhook_server

import spotrun
from spotrun.agent import procfs
from spotrun.report import wording
from spotrun.sandbox import control

TWO_TRIALS = "parameters: {x: [1, 2]}\nmetric: {name: loss}"
BAYES = f"{TWO_TRIALS}\nmethod: bayes"
FLEET = "fleet: {max_instances: 2, instance_types: g4dn.xlarge}"


@pytest.fixture
def server(monkeypatch):
    with webhook_server() as started:
        monkeypatch.setenv("HOOK", started.url())
        yield started


@pytest.fixture
def local(tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch):
        yield


def spec(tmp_path, *lines, command="echo loss=${x}"):
    return project(tmp_path / "code", "\n".join([f"command: {command}", "notify: HOOK", *lines]))


def gated(tmp_path):
    return f"{until_file(tmp_path / 'go')}; echo loss=${{x}}"


def until(sweep_id, condition):
    return wait_for(lambda: condition(sweep := spotrun.status(sweep_id)) and sweep)


def all_running(sweep):
    return {each.state for each in sweep.trials} == {"running"}


def test_each_run_posts_once_with_the_figures_of_results_and_the_url_stays_secret(
    tmp_path, server, local
):
    # `env` is what a trial is given, and the file stands for any other way to come by the URL.
    (tmp_path / "url").write_text(server.url())
    command = f"env; cat {tmp_path}/url; echo; echo loss=${{x}}.${{seed}}"
    file = spec(tmp_path, TWO_TRIALS, "repeat: {seed: [2, 4]}", "setup: env", command=command)
    name = spotrun.submit(file, first=1).id
    sweep = spotrun.resume(name)
    spotrun.resume(name)  # which has nothing to run

    paused, finished = server.posts
    assert paused.document["next_command"] == f"spotrun resume {name} --local"
    assert finished.text.splitlines() == [
        f"spotrun: {name} finished",
        "Trials: 4 of 4 succeeded",
        "Best: loss 1.3000 +/- 0.14, the mean of trials 0001, 0002: x=1",
        "Cost: $0.00, as nothing is rented",
        f"Next: spotrun results {name} --local",
    ]
    assert finished.document["best"]["score"] == sweep.combinations[0].mean
    assert "***" in log_of(sweep, "1") and "HOOK=" not in "".join(spotrun.logs(name))
    stored = [each for each in Path(os.environ["SPOTRUN_HOME"]).rglob("*") if each.is_file()]
    assert not [each for each in stored if TOKEN.encode() in each.read_bytes()]


def test_a_detached_agent_tells_of_a_failed_setup_but_not_of_its_log(tmp_path, server, local):
    setup = f"setup: {until_file(tmp_path / 'go')}; echo private; exit 3"
    spotrun.submit(spec(tmp_path, TWO_TRIALS, setup), detach=True)
    (tmp_path / "go").touch()
    [post] = wait_for(lambda: server.posts)
    assert "exited with status 3" in post.text and "private" not in str(post.document)


def test_two_instances_post_once_with_no_laptop(tmp_path, server, sandbox):
    file = spec(tmp_path, TWO_TRIALS, FLEET, command=gated(tmp_path))
    name = spotrun.submit(file, detach=True).id
    until(name, all_running)
    (tmp_path / "go").touch()
    sweep = until(name, lambda each: each.state == "finished")

    [post] = server.posts
    assert post.text.startswith(f"spotrun: {name} finished (a rehearsal in the sandbox)")
    assert "Best: loss 1" in post.text and "Cost: about $" in post.text
    assert post.document["cost_usd"] == pytest.approx(sweep.cost_usd, rel=0.25)


@pytest.mark.slow
def test_a_detached_agents_failed_post_shows_in_status(tmp_path, server, local):
    server.answers = ["drip"]
    name = spotrun.submit(spec(tmp_path, TWO_TRIALS, command=gated(tmp_path)), detach=True).id
    (tmp_path / "go").touch()
    wait_for(lambda: not local_processes())
    sweep = spotrun.status(name)
    assert sweep.succeeded and "did not answer" in sweep.warnings[0]


@pytest.mark.slow
def test_the_background_scheduler_goes_on_after_its_agent_leaves(tmp_path, server, local):
    # Only a search that has more trials to choose keeps a scheduler.
    search = "method: bayes\nrun_cap: 20\nmetric: {name: loss}\nparameters: {x: {min: 0, max: 99}}"
    name = spotrun.submit(spec(tmp_path, search, command=gated(tmp_path)), detach=True).id
    until(name, lambda sweep: any(each.state == "running" for each in sweep.trials))
    procfs.send(local_agents(), 15)
    until(name, lambda sweep: len(sweep.hosts) == 2)
    (tmp_path / "go").touch()
    wait_for(lambda: not local_processes())
    assert [each.document["state"] for each in server.posts] == ["finished"]


@pytest.mark.slow
def test_a_live_scheduler_replaces_a_reclaimed_instance_and_posts_the_final_cost(
    tmp_path, server, start_submit
):
    file = spec(tmp_path, TWO_TRIALS, FLEET, command=gated(tmp_path))
    process, name = start_submit(file)
    for each in until(name, all_running).instances:
        control.reclaim(each.id, 20)
    until(name, lambda sweep: all(len(each.attempts) == 2 for each in sweep.trials))
    (tmp_path / "go").touch()
    process.communicate()

    [post] = server.posts
    assert f"Cost: {wording.spend(spotrun.status(name))}" in post.text
    assert post.document["cost_usd"] == pytest.approx(spotrun.status(name).cost_usd)


@pytest.mark.slow
def test_after_a_killed_submit_the_last_reclaimed_agent_posts(tmp_path, server, start_submit):
    process, name = start_submit(spec(tmp_path, TWO_TRIALS, FLEET, command=gated(tmp_path)))
    instances = until(name, all_running).instances
    process.kill()
    for each in instances:
        control.reclaim(each.id, 25)
    wait_for(lambda: all_terminated(name))
    [post] = server.posts
    assert post.document["next_command"] == f"spotrun resume {name} --sandbox"


@pytest.mark.slow
def test_an_instance_tells_of_a_failed_setup(tmp_path, server, sandbox):
    setup = f"setup: {until_file(tmp_path / 'go')}; exit 3"
    name = spotrun.submit(spec(tmp_path, TWO_TRIALS, FLEET, setup), detach=True).id
    (tmp_path / "go").touch()
    wait_for(lambda: all_terminated(name))
    [post] = server.posts
    assert (post.document["state"], post.document["reason"]) == (
        "failed",
        "`setup` exited with status 3.",
    )


@pytest.mark.slow
def test_the_remote_scheduler_posts(tmp_path, server, sandbox):
    name = spotrun.submit(spec(tmp_path, BAYES, FLEET), detach=True).id
    wait_for(lambda: all_terminated(name))
    [post] = server.posts
    assert post.document["state"] == "finished" and "Cost: at most $" in post.text
    assert post.document["cost_usd"] >= 0.9 * spotrun.status(name).cost_usd


@pytest.mark.slow
def test_a_scheduler_that_fails_the_sweep_posts_before_it_raises(tmp_path, server, local):
    with pytest.raises(spotrun.CloudError):
        spotrun.submit(spec(tmp_path, TWO_TRIALS, "setup: exit 3"))
    assert [each.document["state"] for each in server.posts] == ["failed"]
