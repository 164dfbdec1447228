"""A PyTorch sweep with `type: pause`, through a reclaim in the sandbox."""

import json
import os

import pytest
from helpers import ROOT, cli, ends, wait_for

import spotrun

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_FRAMEWORKS"), reason="needs PyTorch: run `make test-frameworks`"
)

SPEC = ROOT / "experiments/cifar10/small.yaml"
EPOCHS = 16
SETTINGS = [f"parameters.epochs={EPOCHS}", "trial.gpus=1", "trial.checkpoint_every=1s"]
PAUSING = [
    "parameters.lr=[0.0001, 0.03, 0.0003, 0.00001]",
    f"early_terminate={{type: pause, max_iter: {EPOCHS}, min_iter: 2, eta: 8}}",
]


def curve_and_model(sweep, to):
    [folder] = spotrun.pull(sweep.id, to=to / sweep.id, best=1)
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return rows, (folder / "output/model.pt").read_bytes()


@pytest.mark.parametrize("notice", [30, 0])
def test_the_winner_has_the_curve_of_an_undisturbed_run(start_submit, tmp_path, notice):
    process, sweep_id = start_submit(SPEC, *(f"--set={each}" for each in SETTINGS + PAUSING))

    def is_resumed():
        leader = spotrun.status(sweep_id).trials[1]
        return len(leader.attempts) == 2 and "epoch=5" in "".join(spotrun.logs(sweep_id, trial="2"))

    wait_for(is_resumed, 300)
    cli("sandbox", "reclaim", "--notice", notice)
    assert process.wait(900) == 0
    sweep = spotrun.status(sweep_id)
    winner = ["paused", "interrupted" if notice else "lost", "succeeded"]
    assert ends(sweep) == [["paused"], winner, ["paused"], ["paused"]]
    assert (sweep.state, sweep.warnings) == ("finished", [])
    undisturbed = spotrun.submit(SPEC, overrides=[*SETTINGS, "parameters.lr=0.03"])
    rows, model = curve_and_model(sweep, tmp_path)
    assert [row["step"] for row in rows] == list(range(1, EPOCHS + 1))
    assert (rows, model) == curve_and_model(undisturbed, tmp_path)
