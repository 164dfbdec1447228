"""A sweep that was given the wrong metric is stopped, corrected and finished."""

import pytest
from helpers import cli, cli_json, project, shown_by

import spotrun
from spotrun.aws.cloud import Cloud
from spotrun.ledger import keys
from spotrun.planning.stored import open_ledger

# The larger the width, the lower its best value and the higher its last.
TRAIN = """
    import sys
    width = int(sys.argv[1])
    for value in (100, 50 - width, 60 + width):
        print(f"epoch 1: train_loss=1 valid_loss={value}")
"""


@pytest.mark.slow
def test_a_blind_search_stops_and_goes_on_once_its_metric_is_corrected(tmp_path, sandbox):
    text = """
        command: sleep 0.5; python -S train.py ${width}
        method: bayes
        run_cap: 12
        parameters: {width: {min: 1, max: 40}}
        metric: {name: perplexity}
        fleet: {max_instances: 1}
    """
    shown = cli("submit", project(tmp_path / "code", text, train=TRAIN), status=1).stdout
    assert "No trial has reported `perplexity`" in shown
    assert "`valid_loss`" in shown
    stopped = spotrun.status()
    assert stopped.state == "failed"
    assert sum(trial.state == "succeeded" for trial in stopped.trials) <= 4

    with pytest.raises(spotrun.InputError, match="nothing was saved"):
        spotrun.results(overrides=["metric.name=bleu"], save=True)
    assert spotrun.results(overrides=["metric.name=valid_loss"]).best
    assert spotrun.status().best is None
    saved = shown_by(
        "results", "--set=metric.name=valid_loss", "--set=metric.summary=best", "--save"
    )
    assert "epoch 1: train_loss=1 valid_loss=100" in saved.stdout
    assert (spotrun.status().state, spotrun.status().metric) == ("paused", "valid_loss")

    trials = cli_json("resume")["trials"]
    assert len(trials) == 12
    for trial in trials:
        width = trial["params"]["width"]
        assert (trial["score"], trial["metrics"]["valid_loss"]) == (50 - width, 60 + width)
        assert trial["metric_source"] == "log"
    widest = max(trials, key=lambda trial: trial["params"]["width"])
    assert [each.name for each in spotrun.pull(to=tmp_path / "best", best=1)] == [widest["id"]]
    [warning] = spotrun.status().warnings
    assert "metric.summary=last --save" in warning
    assert spotrun.list_sweeps(limit=1)[0].best.id == widest["id"]
    page = spotrun.write_report(to=tmp_path / "report.html").read_text()
    assert "best valid_loss" in page
    by_last = spotrun.results(overrides=["metric.summary=last"])
    assert by_last.best.score == min(60 + trial["params"]["width"] for trial in trials)

    ledger = open_ledger(Cloud(), None)
    ledger.store.write(keys.correction(ledger.history.control.correction), b"{")
    with pytest.raises(spotrun.CloudError, match=r"corrections/\w+.json is damaged"):
        spotrun.resume(overrides=["run_cap=13"])
    lowest = by_last.best.score
    assert spotrun.results(overrides=["metric.summary=last"], save=True).best.score == lowest


def test_a_failed_trial_shows_why_and_spotruns_own_lines_are_no_metric(tmp_path, sandbox):
    text = r"""
        command: python -S -c "raise KeyError('lr')" >/dev/null 2>err; tail -n 1 err; exit 1
        metric: {name: x, pattern: '([\d.]+)$'}
    """
    shown = cli("submit", project(tmp_path / "code", text), status=1).stdout
    assert "every trial failed" in shown
    assert "Trial 0001 failed: KeyError: 'lr'" in shown
    [trial] = spotrun.results(overrides=[r"metric.pattern=status (\d)"]).trials
    assert (trial.error, trial.score, trial.metrics) == ("KeyError: 'lr'", None, {})
