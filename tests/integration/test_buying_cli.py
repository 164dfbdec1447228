"""`compare` and `hardware`, through the command line."""

import json
import re

import pytest
from helpers import cli, cli_json, project, write
from pytest import approx

import spotrun


def test_no_payback_is_shown_as_never_and_is_null_in_json():
    options = ["compare", "--gpu-hours", 100, "--rent", "t4", "--electricity", 3]
    shown = cli(*options).stdout
    assert re.search(r"payback, months +never +never", shown)
    assert shown.startswith("Rent: the $2,599 machine never beats the T4 on spot, even if it is")
    found = spotrun.compare(gpu_hours=100, rent="t4", electricity=3).to_json()
    assert json.loads(json.dumps(found, allow_nan=False))["spot"]["payback_months"]["low"] is None


def test_mistakes_in_a_machine_file_have_line_numbers(tmp_path):
    write(tmp_path, {"box.yaml": "gpu: 4090\ncount: 1.5\nelectricty: 0.3\nresale: 500"})
    errors = cli(
        "compare", "--gpu-hours", 9, "--machine", "box.yaml", status=2, cwd=tmp_path
    ).stderr
    assert "box.yaml:2: count: must be a whole number" in errors
    assert re.search("box.yaml:3: electricty: .* `electricity`", errors)
    assert "box.yaml:4: resale: must be a share" in errors


def test_a_sandbox_sweep_is_labelled_simulated(tmp_path, sandbox):
    spec = project(tmp_path, "command: echo ${n}\nparameters: {n: [1, 2]}\ntrial: {gpus: 0.5}")
    sweep = spotrun.submit(spec)
    found = cli_json("compare", sweep.id, "--sandbox", "--gpu", "rtx3090", "--count", 2)
    assert found["simulated"] and found["verdict"].endswith("(simulated).")
    assert (found["machine"], found["trial_count"]) == ("2 x RTX 3090", 2)
    assert found["spot"]["cost_per_trial_usd"]["likely"] == approx(sweep.cost_usd / 2)
    assert found["verdict"].startswith("Do not buy on this alone")
    assert any("of the billed time" in each for each in found["warnings"])


def test_gpus_are_ranked_under_a_budget_with_what_their_machine_needs():
    found = cli_json("hardware", "--budget", "$4,000", "--memory", "24", "--count", 2)
    assert [each["gpu"] for each in found["buy"]] == ["RTX 5090", "RTX 4090", "RTX 3090"]
    pair = found["buy"][1]
    assert pair["price_usd"] == 2 * 1599
    assert (pair["power_supply_watts"], pair["power_supply_high_watts"]) == (1150, 1350)
    assert (pair["ram_gb"], pair["cpu_threads"]) == (48, 4)
    values = [each["speed_per_usd_h"] for each in found["rent"]]
    assert values and values == sorted(values, reverse=True)
    for each in found["rent"]:
        assert each["memory_gb"] >= 24 and each["gpus"] >= 2
        assert each["budget_hours"] * each["spot_usd_h"] == pytest.approx(4000)


def test_the_network_of_dettmers_guide_needs_0_6_gib():
    shown = cli("hardware", "--layers", "9000x4000x4000x32", "--batch", 128, "--budget", 5).stdout
    assert "about 0.61 GiB" in shown and "None fits" in shown
    found = spotrun.hardware(layers=[9000, 4000, 4000, 32], batch=128)
    assert found.network_memory_gb == 12 * (52_128_000 + 128 * 17_032) / 2**30
