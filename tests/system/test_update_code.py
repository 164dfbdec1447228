"""`resume --update-code` and `cancel --trial`."""

import shutil
import tarfile

import pytest
from cluster import cluster, output_of
from helpers import (
    all_terminated,
    commit_all,
    ends,
    log_of,
    project,
    shown_by,
    until_file,
    wait_for,
    write,
)
from local import this_machine

import spotrun
from spotrun.ledger import keys


@pytest.fixture
def local(tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch):
        yield


def notes_of_resume(**options):
    plans = []
    with pytest.raises(spotrun.SpotrunError, match=r"Nothing was (started|rented)"):
        spotrun.resume(confirm=plans.append, **options)
    return "\n".join(plans[0].notes)


def has_finished():
    sweep = spotrun.status()
    return sweep.state == "finished" and sweep


def test_failed_trials_run_with_the_new_code_and_every_version_is_kept(local, tmp_path):
    text = """
        command: sh train.sh ${n}
        parameters: {n: [1, 2]}
        env: {OF_FILE: old}
        metric: {name: loss}
    """
    spec = project(tmp_path / "code", text)
    write(spec.parent, {"train.sh": "echo 1 >$SPOTRUN_CHECKPOINT/state; echo loss=$1; [ $1 = 1 ]"})
    first = commit_all(spec.parent)
    spotrun.submit(spec, overrides=["env.OF_FLAG=kept"])
    assert "differs" not in notes_of_resume(retry_failed=True)
    assert "same as version 1" in notes_of_resume(update_code=True)

    fixed = "echo $OF_FILE $OF_FLAG $LATE $SPOTRUN_GIT_COMMIT $(cat made); echo loss=0"
    changed = (
        text.replace("old}", "new}").replace("[1, 2]", "[1, 2, 3]") + "    setup: echo x >made"
    )
    write(spec.parent, {"train.sh": fixed, "sweep.yaml": changed})
    second = commit_all(spec.parent)
    assert "in `setup`, `env`, sweep.yaml, train.sh" in notes_of_resume(retry_failed=True)
    assert "does not take the changes to `parameters`" in notes_of_resume(update_code=True)
    with pytest.raises(spotrun.InputError, match="unless you add --update-code"):
        spotrun.resume(overrides=["env.LATE=1"])

    moved = shutil.move(spec.parent, tmp_path / "moved") / "sweep.yaml"
    with pytest.raises(spotrun.InputError, match=r"no longer at .* --spec"):
        spotrun.resume(update_code=True)
    sweep = spotrun.resume(update_code=True, spec=moved, overrides=["env.LATE=late"])
    assert ends(sweep) == [["succeeded"], ["failed", "succeeded"]]
    assert [each.code_version for each in sweep.trials] == [1, 2]
    assert f"new kept late {second} x" in log_of(sweep, "2")
    assert [each.git_commit for each in sweep.code_versions] == [first, second]
    scripts = []
    for version in sweep.code_versions:
        with tarfile.open(version.location) as archive:
            scripts.append(archive.extractfile("train.sh").read().decode())
    assert "[ $1 = 1 ]" in scripts[0] and scripts[1] == fixed
    mixed, resumed = sweep.warnings
    assert f"version 2 ({second[:7]}) ran 1 trial" in mixed
    assert resumed.startswith("Trial 0002: It went on from a checkpoint that an earlier version")

    write(moved.parent, {"train.sh": "false"})
    assert len(spotrun.resume(update_code=True).code_versions) == 2  # There is nothing left to run.


def test_new_code_that_holds_a_secret_is_not_stored(local, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    spec = project(tmp_path / "code", "command: 'false'\nsecrets: TOKEN")
    sweep = spotrun.submit(spec)
    write(spec.parent, {"notes.txt": "hunter2hunter2"})
    with pytest.raises(spotrun.InputError, match=r"notes\.txt holds the value of TOKEN"):
        spotrun.resume(update_code=True)
    assert not (tmp_path / sweep.location / keys.LATER_CODE).exists()


def buggy_sweep(tmp_path, more):
    """Its first trial waits for the test, and then fails."""
    spec = project(tmp_path / "code", "command: sh train.sh\nparameters: {n: [1, 2]}\n" + more)
    write(
        spec.parent, {"train.sh": f"touch {tmp_path}/began; {until_file(tmp_path / 'go')}; false"}
    )
    return spec


def fix_while_it_runs(tmp_path):
    wait_for((tmp_path / "began").exists)
    write(tmp_path / "code", {"train.sh": "echo fixed"})

    def let_it_fail(sweep):
        if len(sweep.code_versions) == 2:
            (tmp_path / "go").touch()

    return spotrun.resume(update_code=True, on_update=let_it_fail)


def assert_each_succeeded_on_the_new_code(sweep):
    # The second trial also fails once if the old agent takes it before it hears of the update.
    assert ends(sweep)[0] == ["failed", "succeeded"] and sweep.succeeded
    assert [each.code_version for each in sweep.trials] == [2, 2]


@pytest.mark.waits
@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_live_instances_are_replaced_and_their_failures_run_again(sandbox, tmp_path, remote):
    spec = buggy_sweep(tmp_path, "fleet: {max_instances: 1, instance_types: g4dn.xlarge}")
    spotrun.submit(spec, detach=True, remote=remote)
    sweep = fix_while_it_runs(tmp_path)
    assert_each_succeeded_on_the_new_code(sweep)
    assert sum(each.is_scheduler for each in sweep.instances) == 2 * remote
    wait_for(lambda: all_terminated(sweep.id))


def test_a_detached_local_update_outlasts_the_old_agent(local, tmp_path):
    spotrun.submit(buggy_sweep(tmp_path, "trial: {gpus: 2}"), detach=True)
    wait_for((tmp_path / "began").exists)
    write(tmp_path / "code", {"train.sh": "echo fixed"})
    assert spotrun.resume(update_code=True, detach=True).state == "running"
    (tmp_path / "go").touch()
    assert_each_succeeded_on_the_new_code(wait_for(has_finished))


@pytest.mark.slow
def test_a_job_in_slurms_queue_is_replaced_by_one_with_the_new_code(local, tmp_path, monkeypatch):
    slurm = "trial: {gpus: 0}\nfleet: {slurm: {jobs: 1, time: 30m, flags: [--begin=now+3600]}}"
    with cluster(tmp_path / "login", monkeypatch):
        spotrun.submit(buggy_sweep(tmp_path, slurm), detach=True)
        assert output_of("squeue", "-h", "-o", "%T").split() == ["PENDING"]
        write(tmp_path / "code", {"train.sh": "echo fixed"})
        sweep = spotrun.resume(update_code=True, overrides=["fleet.slurm.flags=[]"])
    assert ends(sweep) == [["succeeded"]] * 2


def test_cancelled_trials_stop_with_their_outputs_and_the_others_go_on(local, tmp_path):
    text = f"""
        command: >
          trap 'echo saved >model.pt; exit 3' TERM; touch {tmp_path}/began-${{n}};
          {until_file(tmp_path / "go")}
        parameters: {{n: [1, 2, 3, 4]}}
    """
    spotrun.submit(project(tmp_path / "code", text), detach=True)
    wait_for(lambda: len(list(tmp_path.glob("began-*"))) == 2)
    with pytest.raises(spotrun.InputError, match="no trial `9`"):
        spotrun.cancel(trials=["1", "9"])
    shown = shown_by("cancel", "--trial", "0001,4").stdout
    assert shown.count("is stopped.") == 2
    (tmp_path / "go").touch()
    sweep = wait_for(has_finished)
    assert ends(sweep) == [["stopped"], ["succeeded"], ["succeeded"], []]
    assert [each.state for each in sweep.trials] == ["stopped", "succeeded", "succeeded", "stopped"]
    assert sweep.early_stopping_saved_seconds is None
    assert "Stopped by `spotrun cancel --trial`." in log_of(sweep, "1")
    [folder] = spotrun.pull(to=tmp_path / "pulled", trial="1")
    assert (folder / "output/model.pt").read_text() == "saved\n"
    assert "had already succeeded" in shown_by("cancel", "--trial", "2").stdout
    assert ends(spotrun.resume(retry_failed=True)) == ends(sweep)


def test_a_spec_that_has_become_the_next_sweeps_is_not_taken(local, tmp_path):
    spotrun.submit(project(tmp_path / "code", "name: train\ncommand: 'false'"))
    project(tmp_path / "code", "name: score\ncommand: 'true'")
    with pytest.raises(spotrun.InputError, match="describe another sweep now"):
        spotrun.resume(update_code=True)


def test_broken_new_code_stops_the_sweep_despite_old_successes_and_a_cancelled_trial(
    local, tmp_path
):
    text = f"command: 'true'\nparameters: {{n: {list(range(30))}}}\ntrial: {{gpus: 2}}"
    spotrun.submit(project(tmp_path / "code", text), first=1)
    spotrun.cancel(trials=[next(t.id for t in spotrun.status().trials if not t.attempts)])
    project(tmp_path / "code", text.replace("true", "false"))
    sweep = spotrun.resume(update_code=True)
    assert sweep.state == "failed" and "of the updated code all failed" in sweep.reason
    assert sum(each.state == "pending" for each in sweep.trials) > 15


def test_a_checkpoint_outlasts_a_broken_fix_and_is_left_if_the_new_code_cannot_load_it(
    local, tmp_path
):
    def spec(second):
        text = f"""
            command: cd $SPOTRUN_CHECKPOINT; {second}
            parameters: {{n: [1, 2]}}
        """
        return project(tmp_path / "code", text)

    spotrun.submit(spec("echo ${n} >state; false"))
    spec("false")
    assert ends(spotrun.resume(update_code=True))[0] == ["failed", "unresumable", "failed"]
    spec("if [ ${n} = 1 ]; then cat state; else test ! -e state; fi")
    sweep = spotrun.resume(update_code=True)
    assert [each[3:] for each in ends(sweep)] == [["succeeded"], ["unresumable", "succeeded"]]
    [older] = [each for each in sweep.warnings if "an earlier version" in each]
    assert "0001" in older and "0002" not in older


def test_the_plan_says_that_changed_data_is_not_stored_again(sandbox, tmp_path):
    write(tmp_path, {"set/rows": "bad"})
    sweep = spotrun.submit(project(tmp_path / "code", "command: 'false'\ndata: {d: ../set}"))
    assert "have changed here" not in notes_of_resume(sweep=sweep.id, update_code=True)
    write(tmp_path, {"set/rows": "good"})
    assert "`data.d` have changed here" in notes_of_resume(sweep=sweep.id, update_code=True)
