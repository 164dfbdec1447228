"""docs/next-sweep.md, run as it is written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, ends, log_of
from local import this_machine

import spotrun

PAGE = (ROOT / "docs/next-sweep.md").read_text()
WALK_THROUGH = PAGE.partition("## A walk-through")[2].partition("\n## ")[0]


@pytest.fixture(params=["local", pytest.param("sandbox", marks=pytest.mark.slow)])
def place(request, tmp_path, monkeypatch, own_home):
    if request.param == "sandbox":
        yield request.getfixturevalue("sandbox")
        return
    with this_machine(tmp_path / "machine", monkeypatch):
        yield


def follow(folder):
    """Writes each file and runs each command. Returns what the commands printed, by their lines."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", WALK_THROUGH, re.DOTALL):
        if language != "sh":
            (folder / block.split()[1]).write_text(block)
            continue
        for line in block.splitlines():
            done = subprocess.run(
                ["sh", "-c", line],
                cwd=folder,
                env=os.environ | {"PATH": path, "COLUMNS": "200"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == ("coarse.yaml" in line), done.stdout + done.stderr
            printed[line] = done.stdout
    return printed


def test_the_walk_through_leads_from_a_bug_to_an_evaluated_model(place, tmp_path):
    (folder := tmp_path / "project").mkdir()
    printed = follow(folder)
    coarse, fine, longer, evaluated = map(spotrun.status, ["coarse", "fine", "longer", "evaluate"])

    assert ends(coarse) == [["succeeded"], ["failed", "succeeded"]] * 5
    assert [each.code_version for each in coarse.trials] == [1, 2] * 5
    assert "mix versions" in printed["spotrun resume coarse --update-code"]
    assert f"starts from 10 results of {coarse.id}" in printed["spotrun submit fine.yaml"]

    best_three = sorted(fine.trials, key=lambda each: each.score)[:3]
    for trial, parent in zip(longer.trials, best_three, strict=True):
        assert trial.parent == spotrun.Parent(sweep=fine.id, trial=parent.id)
        assert trial.params == parent.params | {"epochs": 10}
    assert re.findall(r"epoch=(\d+)", log_of(longer, longer.best.id)) == [*"456789", "10"]

    [scored] = evaluated.trials
    assert scored.parent == spotrun.Parent(sweep=longer.id, trial=longer.best.id)
    [kept] = spotrun.pull(longer.id, to=tmp_path / "pulled", best=1)
    weight = json.loads((kept / "output/model.json").read_text())
    assert (3 - weight, 3.01 - weight) == pytest.approx((longer.best.score, scored.score))

    table = printed["spotrun results coarse fine longer evaluate"]
    assert all(each.id in table for each in (coarse, fine, longer, evaluated))
    loser = next(each.id for each in longer.trials if each.id != longer.best.id)
    with pytest.raises(spotrun.InputError, match="has deleted"):
        spotrun.pull(longer.id, to=tmp_path / "pulled", trial=loser)
