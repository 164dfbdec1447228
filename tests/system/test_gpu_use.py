"""Telemetry and `trial.gpus: auto`, in local sweeps on a stand-in GPU."""

import pytest
from helpers import cli, cli_json, log_of, project
from local import this_machine
from stand_in_gpu import stand_in_gpu

import spotrun


@pytest.fixture
def machine(tmp_path, monkeypatch, own_home):
    with this_machine(tmp_path / "machine", monkeypatch):
        yield tmp_path / "machine"


def spec(tmp_path, experiments, gpus=1):
    text = f"""
        command: python3 -S train.py ${{mib}} ${{steps}} ${{is_large}}
        experiments: {experiments}
        metric: {{name: loss}}
        trial: {{gpus: {gpus}}}
    """
    return project(tmp_path / "code", text)


def trial(mib, steps, is_large=0, n=0):
    return {"mib": mib, "steps": steps, "is_large": is_large, "n": n}


@pytest.mark.waits
def test_an_idle_gpu_is_measured_and_the_summary_says_so(tmp_path, machine):
    stand_in_gpu(machine, tmp_path / "code", percent=18)
    shown = cli("submit", spec(tmp_path, [trial(2048, 50)])).stdout
    assert "The GPU was 18% busy, and a trial used at most 2 GB of its 15" in shown
    (found,) = cli_json("status")["trials"]
    figures = [found[key] for key in ("gpu_utilization", "gpu_memory_peak_gb", "gpu_watts", "step")]
    assert figures == [0.18, 2, 35.5, 50]
    assert found["cpus_used"] < 0.5
    assert 0 < found["memory_peak_gb"] < 0.1
    assert "JAX preallocates: None" in log_of(spotrun.status(), "0001")


def test_a_hung_driver_stalls_nothing_and_leaves_the_gpu_unknown(tmp_path, machine):
    stand_in_gpu(machine, tmp_path / "code", percent=18)
    file = spec(tmp_path, [trial(2048, 25)])
    file.write_text(file.read_text().replace("command: ", f"command: touch {machine}/hung; "))
    (found,) = spotrun.submit(file).trials
    assert (found.state, found.gpu_utilization, found.gpu_memory_peak_gb) == (
        "succeeded",
        None,
        None,
    )
    assert found.memory_peak_gb


@pytest.mark.waits
def test_auto_packs_until_the_gpu_is_full_and_reruns_a_large_trial_alone(
    tmp_path, machine, monkeypatch
):
    monkeypatch.setenv("SPOTRUN_TIME_SCALE", "0.1")
    stand_in_gpu(machine, tmp_path / "code", percent=50)
    small = [trial(1024, 130, n=n) for n in range(3)]
    file = spec(tmp_path, [*small, trial(1024, 5, is_large=1)], gpus="auto")
    assert "`trial.gpus: auto` starts with one trial" in cli("plan", file).stdout
    sweep = cli_json("submit", file)
    assert [each["state"] for each in sweep["trials"]] == ["succeeded"] * 4
    assert [each["end"] for each in sweep["trials"][3]["attempts"]] == ["interrupted", "succeeded"]
    log = log_of(spotrun.status(), "0004")
    assert "It ran out of memory on a shared GPU, so it runs again on its own." in log
    assert "JAX preallocates: false" in log
    assert sweep["trials_per_gpu"] in (2, 3)  # A busy machine's pauses can look like a gain.
    assert "trials a GPU gave" in cli("results").stdout
