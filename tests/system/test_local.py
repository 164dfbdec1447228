"""Sweeps with `--local`. No sandbox runs and no credentials are set, so any call to AWS fails."""

import itertools
import json
import os
import signal
import subprocess

import pytest
from cluster import cluster, output_of
from disks import can_mount, unmount_under
from helpers import SPOTRUN, cli, ends, log_of, project, shown_by, wait_for, write
from local import local_agents, local_processes, running_trials, this_machine, work_files
from owned import LOST, set_gpus

import spotrun
from spotrun.agent import procfs

# It counts in its checkpoint, saves on SIGTERM, and ends once the test has made `go`.
COUNTER = """
    import os, pathlib, signal, sys, time

    folder, n = pathlib.Path(sys.argv[1]), sys.argv[2]
    state = pathlib.Path(os.environ["SPOTRUN_CHECKPOINT"], "starts")
    starts = int(state.read_text()) + 1 if state.exists() else 1
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(state.write_text(str(starts)) and 0))
    (folder / f"started-{n}-{os.environ['SPOTRUN_ATTEMPT']}").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    print(f"starts={starts}")
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch) as folder:
        yield folder


def counting_sweep(tmp_path, more=""):
    spec = f"""
        command: python3 -S train.py {tmp_path} ${{n}}
        parameters: {{n: [1, 2]}}
        metric: {{name: starts}}
        {more}
    """
    return project(tmp_path / "code", spec, train=COUNTER)


def wait_for_attempt(tmp_path, number):
    wait_for(lambda: len(list(tmp_path.glob(f"started-*-{number}"))) == 2)


def test_a_packed_sweep_runs_and_every_command_reads_it(tmp_path, monkeypatch, home):
    monkeypatch.delenv("SPOTRUN_LOCAL")
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    write(tmp_path, {"corpus/words.txt": "seven"})
    train = f"""
        import os, pathlib, sys, time

        met, x = pathlib.Path("{tmp_path}"), int(sys.argv[1])
        (met / f"here-{{x}}").touch()
        while len(list(met.glob("here-*"))) < 4:  # so all four run at once
            time.sleep(0.05)
        words = pathlib.Path(os.environ["SPOTRUN_DATA"], "corpus/words.txt")
        print(words.read_text(), words.resolve(), os.environ["TOKEN"], open("from-setup").read())
        print(f"gpu={{os.environ['CUDA_VISIBLE_DEVICES']}} loss={{(x - 2) ** 2}}")
        pathlib.Path("model.pt").write_text(str(x))
    """
    text = f"""
        command: python -S train.py ${{x}}
        setup: echo ready >from-setup
        secrets: [TOKEN]
        data: {{corpus: {tmp_path}/corpus}}
        parameters: {{x: [1, 2, 3, 4]}}
        metric: {{name: loss}}
        trial: {{gpus: 0.5}}
    """
    spec = project(tmp_path / "code", text, train=train)
    said = cli("submit", spec, "--local").stdout
    assert "4 trials, 4 at a time on 2 x NVIDIA GeForce RTX 4090" in said
    assert "--to results/" in said and said.rstrip().endswith("--local")
    wait_for(lambda: not local_processes())
    assert not work_files()

    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    [sweep] = spotrun.list_sweeps()
    assert (sweep.state, sweep.best.params, sweep.simulated) == ("finished", {"x": 2}, False)
    assert sorted(log_of(sweep, each).count("gpu=1") for each in "1234") == [0, 0, 1, 1]
    assert [sweep.cost_usd, *(each.cost_usd for each in sweep.trials)] == [0] * 5
    assert sum(t.owned_cost_usd for t in sweep.trials) == pytest.approx(sweep.owned_cost_usd)
    assert sweep.owned_cost_usd > 0
    assert f"seven {tmp_path}/corpus/words.txt" in log_of(sweep, "1")
    stored = b"".join(each.read_bytes() for each in home.rglob("*") if each.is_file())
    assert b"hunter2" not in stored and b" ready" in stored

    shown_by("pull", "--to", tmp_path / "pulled")
    assert (tmp_path / "pulled/0003/output/model.pt").read_text() == "3"
    assert "wear and power" in shown_by("cost", "--by", "x").stdout
    assert "On spot, with the L40S" in shown_by("compare").stdout
    assert "nothing is rented" in spotrun.write_report(to=tmp_path / "report.html").read_text()


def test_it_goes_on_from_its_checkpoints_after_ctrl_c_cancel_and_a_restart(tmp_path):
    argv = [*SPOTRUN, "submit", counting_sweep(tmp_path)]
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as submit:
        wait_for_attempt(tmp_path, 1)
        os.killpg(submit.pid, signal.SIGINT)  # as a terminal sends it
        assert "--local" in submit.communicate()[0]
    assert spotrun.status().state == "paused"

    assert spotrun.resume(detach=True).state == "running"
    wait_for_attempt(tmp_path, 2)
    assert spotrun.cancel().state == "cancelled"
    wait_for(lambda: not local_processes())

    spotrun.resume(detach=True)
    wait_for_attempt(tmp_path, 3)
    for each in (signal.SIGSTOP, signal.SIGKILL):  # As in a power cut, none sees another die.
        procfs.send(local_processes(), each)
    wait_for(lambda: not local_processes())
    assert "as after a restart" in spotrun.status().reason
    (tmp_path / "go").touch()
    sweep = spotrun.resume()
    assert ends(sweep) == [["interrupted", "interrupted", "lost", "succeeded"]] * 2
    assert [each.score for each in sweep.trials] == [3, 3]


def test_the_trials_of_an_agent_that_is_killed_end_too_and_run_again(tmp_path):
    argv = [*SPOTRUN, "submit", counting_sweep(tmp_path)]
    with subprocess.Popen(argv) as submit:
        wait_for_attempt(tmp_path, 1)
        procfs.send(local_agents()[:1], signal.SIGKILL)
        wait_for_attempt(tmp_path, 2)
        assert len(running_trials()) == 2
        (tmp_path / "go").touch()
        assert submit.wait() == 0
    assert ends(spotrun.status()) == [["lost", "succeeded"]] * 2


def test_a_detached_search_goes_on_with_no_terminal(tmp_path):
    text = """
        command: echo loss=${x}
        method: bayes
        run_cap: 7
        parameters: {x: {min: 0.0, max: 1.0}}
        metric: {name: loss}
    """
    cli("submit", project(tmp_path / "code", text), "--detach")
    wait_for(lambda: not local_processes())
    sweep = spotrun.status()
    assert (sweep.state, [each.state for each in sweep.trials]) == ("finished", ["succeeded"] * 7)


def test_two_sweeps_take_turns_on_the_gpus(tmp_path):
    train = f"""
        import os, sys, time

        with open("{tmp_path}/log", "a", buffering=1) as log:
            print("start", os.environ["CUDA_VISIBLE_DEVICES"], sys.argv[1], file=log)
            while not os.path.exists("{tmp_path}/go"):
                time.sleep(0.05)
            time.sleep(0.2)  # in which a collision would show
            print("end", os.environ["CUDA_VISIBLE_DEVICES"], sys.argv[1], file=log)
    """
    names = []
    for name, gpus in [("small", 1), ("wide", 2)]:
        text = f"command: python -S train.py {name} ${{n}}\nparameters: {{n: [1, 2, 3, 4, 5]}}"
        spec = project(tmp_path / name, text, train=train)
        names.append(spotrun.submit(spec, overrides=[f"trial.gpus={gpus}"], detach=True).id)
        wait_for(lambda: (tmp_path / "log").exists())
    wait_for(lambda: spotrun.status(names[1]).hosts[0].state == "waiting")
    (tmp_path / "go").touch()
    wait_for(lambda: not local_processes())

    assert all(spotrun.status(name).succeeded for name in names)
    events, busy = [line.split() for line in (tmp_path / "log").read_text().splitlines()], set()
    for what, gpus, _ in events:
        assert what == "end" or not busy & set(gpus.split(",")), events
        busy ^= set(gpus.split(","))
    turns = [name for name, _ in itertools.groupby(name for _, _, name in events)]
    assert turns[:4] == ["small", "wide", "small", "wide"]


def test_the_plan_says_which_gpus_it_would_use(tmp_path, monkeypatch):
    spec = project(tmp_path / "code", "command: echo\ntrial: {duration: 1m}")

    def planned(*overrides):
        plan = spotrun.plan(spec, overrides=overrides)
        assert (plan.estimated_cost_usd, plan.estimated_seconds, plan.pools) == (0, 60, [])
        return " ".join([*plan.reasons, *plan.notes])

    assert "2 at a time on 2 x" in planned()
    assert "1 at a time on 1 x" in planned("fleet.hosts=[{host: localhost, gpus: [1]}]")
    assert "left out: other" in planned("fleet.hosts=[other]")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1a")
    assert "1 at a time on 1 x" in planned()
    with pytest.raises(spotrun.InputError, match="does not fit"):
        planned("trial.gpus=2")
    with pytest.raises(spotrun.InputError, match="in S3, which --local does not use"):
        planned("data.corpus=s3://bucket/corpus")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "run on the CPU" in planned()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    set_gpus(tmp_path / "machine", LOST)
    with pytest.raises(spotrun.InputError, match="Repair the driver"):
        planned()
    with pytest.raises(spotrun.InputError, match="remote"):
        spotrun.submit(spec, remote=True)
    assert "Keep one of them" in cli("list", "--local", "--sandbox", status=2).stderr


@pytest.mark.skipif(not can_mount(), reason="needs root, to mount a small disk")
def test_a_trial_that_fills_the_ledgers_disk_fails_alone(tmp_path, home):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "none", home], check=True)
    text = """
        command: if [ ${n} = 1 ]; then cat /dev/zero >model.pt; else echo loss=${n}; fi
        parameters: {n: [1, 2]}
        metric: {name: loss}
        trial: {gpus: 2, retries: 0}
    """
    try:
        sweep = spotrun.submit(project(tmp_path / "code", text))
    finally:
        unmount_under(home)
    assert ends(sweep) == [["failed"], ["succeeded"]]
    assert "filled the disk" in " ".join(sweep.warnings)


@pytest.mark.waits
def test_slurms_jobs_use_the_same_folder_and_survive_a_requeue(tmp_path, monkeypatch):
    slurm = "trial: {gpus: 0}\n        fleet: {slurm: {jobs: 2, time: 30m}}"
    with cluster(tmp_path / "login", monkeypatch):
        spotrun.submit(counting_sweep(tmp_path, slurm), detach=True)
        wait_for_attempt(tmp_path, 1)
        jobs = output_of("squeue", "-h", "-r", "-o", "%i").split()
        output_of("scancel", "--batch", "--signal=USR1", *jobs)  # as shortly before the time limit
        wait_for(lambda: len(list(tmp_path.glob("started-*-2"))) == 2, 120)
        (tmp_path / "go").touch()
        wait_for(lambda: not output_of("squeue", "-h"))
    sweep = json.loads(shown_by("status", "--json").stdout)
    assert (sweep["state"], [each["score"] for each in sweep["trials"]]) == ("finished", [2, 2])
    assert len({each["job"] for each in sweep["hosts"]}) == 2
