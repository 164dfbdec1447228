"""The examples and recipes, on their real frameworks, in the sandbox."""

import csv
import json
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, cli, ends, log_of, wait_for
from ruamel.yaml import YAML

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.ledger.files import published_checkpoints
from spotrun.planning.stored import open_ledger

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_FRAMEWORKS"), reason="needs PyTorch: run `make test-frameworks`"
)

EXPERIMENTS = ROOT / "experiments"
ONE_THREAD = "env.OMP_NUM_THREADS=1"
# A reclaim should not wait long for a checkpoint.
QUICK_SETTINGS = ["trial.checkpoint_every=1s", "fleet.max_instances=1", ONE_THREAD]


def recipe(name):
    return EXPERIMENTS / "recipes" / name / "sweep.yaml"


@pytest.fixture
def from_init(tmp_path):
    """Returns the spec that `init` writes for a copy of a recipe's script."""

    def write(name):
        folder = shutil.copytree(EXPERIMENTS / "recipes" / name, tmp_path / name)
        cli("init", cwd=folder)
        return folder / "sweep.yaml"

    return write


def one_trial(spec, options, launcher="python"):
    """Returns settings for the spec's last trial alone, with more options for its script."""
    written = YAML(typ="safe").load(spec)
    line = written["command"].replace("python", launcher)
    last = [f"parameters.{name}={values[-1]}" for name, values in written["parameters"].items()]
    return [f"command={line} {options}", *last]


def submit(spec, *settings):
    sweep = spotrun.submit(spec, overrides=list(settings))
    assert ends(sweep) == [["succeeded"]] * len(sweep.trials), logs(sweep)
    print([(trial.params, trial.metrics) for trial in sweep.trials])
    return sweep


def logs(sweep):
    return "".join(spotrun.logs(sweep.id))


def is_on_an_instance(trial):
    folder = f"sandbox/instances/*/home/*/.spotrun/attempts/trial-{trial}/checkpoint"
    return any(Path(os.environ["SPOTRUN_HOME"]).glob(f"{folder}/*"))


@pytest.fixture
def reclaimed(start_submit):
    """Runs a sweep whose instance is reclaimed once every trial has a checkpoint.

    That must have reached S3, unless the trial will leave in order and so have it uploaded.
    """

    def run(spec, *settings, notice=30, leaves_in_order=True):
        options = [f"--set={each}" for each in [*QUICK_SETTINGS, *settings]]
        process, sweep_id = start_submit(spec, *options)
        trials = [trial.id for trial in spotrun.status(sweep_id).trials]
        store = open_ledger(Cloud(), sweep_id).store
        is_saved = is_on_an_instance if leaves_in_order else partial(published_checkpoints, store)
        wait_for(lambda: all(map(is_saved, trials)), 300)
        cli("sandbox", "reclaim", "--notice", notice)
        status, sweep = process.wait(900), spotrun.status(sweep_id)
        assert status == 0, logs(sweep)
        assert ends(sweep) == [["interrupted" if notice else "lost", "succeeded"]] * len(trials)
        print([(trial.params, trial.metrics) for trial in sweep.trials])
        return sweep

    return run


def epochs_of_attempts(sweep, trial, pattern=r"epoch=(\d+)"):
    first, _, second = log_of(sweep, trial).partition("[spotrun] Interrupted.")
    epochs = [[int(each) for each in re.findall(pattern, log)] for log in (first, second)]
    print(f"trial {trial} stopped after epoch {epochs[0][-1]} and went on with {epochs[1][0]}")
    return epochs


def test_mnist_packs_four_trials_on_a_gpu(sandbox, tmp_path):
    sweep = submit(EXPERIMENTS / "mnist/small.yaml")
    assert (len(sweep.trials), len(sweep.instances)) == (4, 1)
    assert min(trial.metrics["val_acc"] for trial in sweep.trials) > 0.85
    [best] = spotrun.pull(sweep.id, to=tmp_path, best=1)
    assert (best / "output/model.pt").is_file()


@pytest.mark.parametrize("notice", [30, 0])
def test_cifar10_resumes_to_the_curve_of_an_undisturbed_run(reclaimed, tmp_path, notice):
    def curve(sweep):
        [folder] = spotrun.pull(sweep.id, to=tmp_path / sweep.id)
        return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]

    spec, one = EXPERIMENTS / "cifar10/small.yaml", "parameters.lr=0.03"
    sweep = reclaimed(spec, one, notice=notice, leaves_in_order=bool(notice))
    print(re.search(r"resuming after epoch \d+", logs(sweep))[0])
    assert [row["step"] for row in curve(sweep)] == list(range(1, 9))
    assert curve(sweep) == curve(submit(spec, one))
    assert sweep.trials[0].metrics["val_acc"] > 0.9


def last_printed(pattern):
    return lambda folder, log: float(re.findall(pattern, log)[-1])


def last_in_lightnings_csv(folder, log):
    [file] = folder.rglob("metrics.csv")
    return float([row["val_acc"] for row in csv.DictReader(file.open()) if row["val_acc"]][-1])


@pytest.mark.parametrize(
    ("name", "true_value", "best_of", "model"),
    [
        ("nanogpt", last_printed(r"val loss (\S+)"), min, "out/ckpt.pt"),
        ("timm", last_printed(r"Acc@1: .*\( *(\S+)\)"), max, "output/model_best.pth.tar"),
        ("lightning", last_in_lightnings_csv, max, "checkpoints/last.ckpt"),
        ("trainer", last_printed(r"'eval_accuracy': '?([\d.]+)"), max, "output/model.safetensors"),
    ],
    ids=["nanogpt", "timm", "lightning", "trainer"],
)
def test_inits_spec_ranks_the_trials_and_keeps_the_model(
    sandbox, from_init, tmp_path, name, true_value, best_of, model
):
    spec = from_init(name)
    # Two corners of the grid are enough, and each trial takes seconds to import its framework.
    grid = YAML(typ="safe").load(spec)["parameters"]
    fewer = [f"parameters.{key}={each[-1]}" for key, each in grid.items()]
    rate = next(iter(grid))
    fewer[0] = f"parameters.{rate}={[grid[rate][0], grid[rate][-1]]}"
    sweep = submit(spec, *fewer, ONE_THREAD)
    values = {}
    for trial in sweep.trials:
        [folder] = spotrun.pull(sweep.id, to=tmp_path / "all", trial=trial.id)
        values[trial.id] = true_value(folder, log_of(sweep, trial.id))
    assert {trial.id: trial.score for trial in sweep.trials} == pytest.approx(values, rel=1e-3)
    assert len(set(values.values())) > 1
    assert values[sweep.best.id] == best_of(values.values())
    [best] = spotrun.pull(sweep.id, to=tmp_path / "best", best=1)
    assert (best / "output" / model).stat().st_size > 1000


def test_nanogpt_resumes(reclaimed, from_init):
    spec = from_init("nanogpt")
    settings = one_trial(spec, "--max_iters=2000 --eval_interval=100")
    sweep = reclaimed(spec, *settings, leaves_in_order=False)
    first, second = epochs_of_attempts(sweep, "1", r"step (\d+)")
    assert 100 < second[0] <= first[-1] + 100
    assert second[-1] == 2000


def test_timm_resumes(reclaimed, from_init):
    spec = from_init("timm")
    sweep = reclaimed(spec, *one_trial(spec, "--epochs 300"), leaves_in_order=False)
    first, second = epochs_of_attempts(sweep, "1", r"Train: (\d+)")
    assert 0 < second[0] <= first[-1] + 1
    assert second[-1] == 299
    assert sweep.trials[0].score > 90


@pytest.mark.parametrize("launcher", ["python", "accelerate launch --cpu"])
def test_trainer_resumes(reclaimed, from_init, launcher):
    spec = from_init("trainer")
    settings = one_trial(spec, "--num_train_epochs 12", launcher)
    sweep = reclaimed(spec, *settings, leaves_in_order=False)
    first, second = epochs_of_attempts(sweep, "1", r"eval_accuracy.*'epoch': '?(\d+)")
    assert 1 < second[0] <= first[-1] + 1
    assert second[-1] == 12
    assert sweep.trials[0].score > 0.9


def test_two_torchrun_trials_share_an_instance_and_repeat_no_epoch(reclaimed):
    sweep = reclaimed(recipe("torchrun"), "parameters.epochs=40")
    [one, other] = [trial.attempts[0] for trial in sweep.trials]
    assert one.instance == other.instance
    assert one.started_at < other.ended_at and other.started_at < one.ended_at
    assert "DataLoader worker" not in logs(sweep)
    for trial in sweep.trials:
        first, second = epochs_of_attempts(sweep, trial.id)
        assert first + second == list(range(1, 41))
        assert trial.metrics["val_acc"] > 0.85


def test_lightning_resumes(reclaimed, from_init):
    spec = from_init("lightning")
    sweep = reclaimed(spec, *one_trial(spec, "--epochs 100"), leaves_in_order=False)
    _, _, second = log_of(sweep, "1").partition("[spotrun] Interrupted.")
    assert "Restored all states from the checkpoint at checkpoints/last.ckpt" in second
    assert "`max_epochs=100` reached" in second
    assert sweep.trials[0].score > 0.9


def test_hydra_takes_its_overrides(sandbox, tmp_path):
    sweep = submit(recipe("hydra"))
    assert len({trial.metrics["val_acc"] for trial in sweep.trials}) == 2
    [folder] = spotrun.pull(sweep.id, to=tmp_path, trial="1")
    gamma = sweep.trials[0].params["model.gamma"]
    assert f"model.gamma={gamma}" in (folder / "output/.hydra/overrides.yaml").read_text()


def test_trials_are_ranked_by_the_metric_logged_to_wandb(sandbox):
    sweep = submit(recipe("wandb"))
    accuracy = {trial.params["alpha"]: trial.metrics["val/acc"] for trial in sweep.trials}
    assert accuracy[1e-3] > accuracy[1.0] > 0.1


def test_the_trainers_own_wandb_reporting_needs_no_account(sandbox, from_init, tmp_path):
    spec = from_init("trainer")
    sweep = submit(spec, *one_trial(spec, "--num_train_epochs 2 --report_to wandb"))
    [folder] = spotrun.pull(sweep.id, to=tmp_path / "pulled")
    assert (folder / "metrics.jsonl").read_text().count('"eval/accuracy"') == 2
