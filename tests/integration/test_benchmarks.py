"""The benchmarks use private modules, so a refactor can break them unnoticed."""

import importlib
import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import ROOT

BENCHMARKS = ROOT / "benchmarks"
NAMES = sorted(file.stem for file in BENCHMARKS.glob("*.py"))


@pytest.fixture
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    # These only train the search benchmark's curves. One is absent from the `test` extra, and the
    # others are slow to import.
    for name in ("mlxtend.data", "sklearn.model_selection", "sklearn.neural_network"):
        monkeypatch.setitem(sys.modules, name, Mock())
    yield
    for name in NAMES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_can_be_imported(importable_benchmarks, name):
    assert importlib.import_module(name).__file__ == str(BENCHMARKS / f"{name}.py")


def test_the_tuning_benchmark_finds_that_pausing_beats_full_trainings(tmp_path):
    configs = np.random.default_rng(0).random((1000, 2))
    curves = abs(configs - 0.3).sum(axis=1, keepdims=True) + 1 / np.arange(1, 7)
    table = {"low": [0, 0], "high": [1, 1], "log": [False, False], "step_cost": np.ones(1000)}
    np.savez(tmp_path / "a", configs=configs, curves=-curves, goal="maximize", surrogate=0, **table)
    argv = [sys.executable, BENCHMARKS / "tuning.py", tmp_path, "--seeds=1", "--jobs=1", "--json"]
    printed = json.loads(subprocess.check_output(argv))
    assert printed["methods"].keys() == {"random+hyperband", "bayes+hyperband", "bayes+pause"}
    pausing = printed["methods"]["bayes+pause"]
    assert pausing["cost_to_match"] <= 20
    assert pausing["finished_20"] == pausing["seen_20"] <= printed["target"]


def test_the_speed_benchmark_measures_a_known_error(tmp_path):
    # Specifications make the A100 4.84 times a T4: right for one model, and twice too much for one.
    rows = [("T4", "a", 100), ("T4", "b", 200), ("A100 40GB", "a", 484), ("A100 40GB", "b", 484)]
    lines = [f"1,{gpu},fp16,{model},{rate}" for gpu, model, rate in rows]
    file = tmp_path / "throughput.csv"
    file.write_text("\n".join(["suite,gpu,precision,model,throughput_per_s", *lines]))
    argv = [sys.executable, BENCHMARKS / "speed_error.py", file]
    printed = subprocess.check_output(argv, text=True)
    assert "| 1 | FP16 | 1 | 41% / 41% | 50% / 100% | 50% |" in printed
