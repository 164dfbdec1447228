"""One trial's pattern, data or appetite harms only that trial."""

import csv
import io
import json
import sys

import pytest
from disks import MOUNT_SMALL_DISK, can_mount, unmount_under
from helpers import cli, cli_json, ends, log_of, project, shown_by, until_file
from readings import readings_of

import spotrun
from spotrun.ledger.values import as_number, deviation, mean
from spotrun.metrics.printed.source import PrintedMetric
from spotrun.sandbox import control

SLOW_PATTERN = r"((?:\d+\.?)+) acc"
SLOW_LINE = "1" * 60


@pytest.fixture
def small_disk(sandbox):
    if not can_mount():
        pytest.skip("needs to mount a small file system")
    yield MOUNT_SMALL_DISK
    unmount_under(control.folder())


def test_a_metric_pattern_that_hangs_loses_only_that_trials_lines(tmp_path, sandbox):
    text = f"""
        command: yes {SLOW_LINE} | head -n ${{slow_lines}}; echo 0.5 acc
        parameters: {{slow_lines: [0, 1, 9999]}}
        metric: {{name: acc, pattern: '{SLOW_PATTERN}'}}
        trial: {{gpus: 0.25}}
    """
    sweep = spotrun.submit(project(tmp_path, text))
    assert ends(sweep) == [["succeeded"]] * 3
    assert [trial.metrics for trial in sweep.trials] == [{"acc": 0.5}, {"acc": 0.5}, {}]
    assert sorted(each[:10] for each in sweep.warnings) == ["Trial 0002", "Trial 0003"]
    assert all("`metric.pattern` took too long" in each for each in sweep.warnings)
    mended = spotrun.results(overrides=[r"metric.pattern=([\d.]+) acc"])
    assert [trial.metrics for trial in mended.trials] == [{"acc": 0.5}] * 3
    with pytest.raises(spotrun.InputError, match="takes too long on a line in the log of 0002"):
        spotrun.results(overrides=[r"metric.pattern=((?:\d+\.?)+) accuracy"])


def test_an_earlier_metric_is_discarded_once_its_pattern_is_abandoned():
    readings = readings_of("acc")
    printed = PrintedMetric("acc", SLOW_PATTERN, readings)
    for line in ["0.1 acc", SLOW_LINE, SLOW_LINE, SLOW_LINE, "0.9 acc"]:
        printed.feed(f"{line}\n".encode())
    assert readings.latest == {}
    assert "was given up" in printed.warning


def test_a_trial_that_fills_the_disk_fails_alone(tmp_path, small_disk):
    text = f"""
        setup: {small_disk}
        command: |
          case ${{kind}}$SPOTRUN_ATTEMPT in
          hog1) {until_file("~/writing")}; cat /dev/zero > $SPOTRUN_OUTPUT/junk; sleep 999;;
          neighbour1) while head -c 9999 /dev/zero >> $SPOTRUN_OUTPUT/a; do
                        touch ~/writing; sleep 0.1
                      done; exit 1;;
          esac
        parameters: {{kind: [hog, neighbour]}}
        trial: {{gpus: 0.5, keep_failed: 1h}}
        fleet: {{max_instances: 1}}
    """
    sweep = spotrun.submit(project(tmp_path, text))
    assert (ends(sweep), len(sweep.instances)) == ([["failed"], ["interrupted", "succeeded"]], 1)
    [warning] = sweep.warnings
    assert warning.startswith("Trial 0001: It filled the disk")
    assert "It filled the disk" in log_of(sweep, "1")
    assert "Another trial filled the disk" in log_of(sweep, "2")


def test_a_trial_that_fills_the_disk_outside_its_folders_gets_one_more_instance(
    tmp_path, small_disk
):
    text = f"""
        setup: {small_disk}
        command: test ${{kind}} = sound || cat /dev/zero > ~/.spotrun/attempts/cache
        parameters: {{kind: [hog, sound]}}
        fleet: {{max_instances: 1}}
    """
    sweep = spotrun.submit(project(tmp_path, text))
    assert (sweep.state, ends(sweep)) == ("finished", [["interrupted", "failed"], ["succeeded"]])
    assert "during two of its attempts" in sweep.warnings[0]


@pytest.mark.slow
def test_a_trial_is_not_failed_for_the_room_that_its_checkpoints_copy_takes(
    tmp_path, small_disk, inject
):
    # The first upload keeps failing, so the copy is still there at the trial's next save.
    inject(
        {"service": "s3", "request": "PUT .*checkpoint-files/0001", "code": "SlowDown", "times": 9}
    )
    text = f"""
        setup: {small_disk}
        command: |
          cd $SPOTRUN_CHECKPOINT; head -c 7M /dev/zero > state
          test $SPOTRUN_ATTEMPT = 2 || {until_file("$(dirname $SPOTRUN_METRICS)/staging")}
          head -c 20M /dev/zero > $SPOTRUN_OUTPUT/model
          test $SPOTRUN_ATTEMPT = 2 || sleep 999
        trial: {{checkpoint_every: 1s}}
    """
    sweep = spotrun.submit(project(tmp_path, text))
    assert (ends(sweep), len(sweep.instances)) == ([["interrupted", "succeeded"]], 1)


def test_a_trial_that_deletes_the_shared_code_does_not_harm_the_next(tmp_path, sandbox):
    text = """
        command: rm -r ../code; echo ${n}
        parameters: {n: [1, 2]}
        fleet: {max_instances: 1}
    """
    sweep = spotrun.submit(project(tmp_path, text))
    assert sorted(ends(sweep)) == [["interrupted", "succeeded"], ["succeeded"]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_linux_kills_a_trial_before_the_agent_when_memory_runs_out(tmp_path, sandbox):
    text = "command: test $(cat /proc/self/oom_score_adj) -gt $(cat /proc/$PPID/oom_score_adj)"
    assert spotrun.submit(project(tmp_path, text)).succeeded


ODD_VALUES = """
    import json, os, sys
    values = {"huge": 1.797e308, "true": True, "long": 10**400, "fair": 0.5}
    values["text"] = "\\x1b[2J\\ud800"
    kind, seed = sys.argv[1], int(sys.argv[2])
    value = (-1) ** seed * 1.797e308 if kind == "apart" else values[kind]
    row = {"acc": value, "\\x1b]0;title\\x07\\ud800": 1}
    open(os.environ["SPOTRUN_METRICS"], "w").write(2 * (json.dumps(row) + "\\n"))
"""


def test_every_view_copes_with_odd_values_and_shows_text_as_text(tmp_path, sandbox):
    spec = {
        "command": "python -S train.py ${kind} ${seed}",
        "parameters": {
            "kind": ["huge", "true", "text", "long", "apart", "fair"],
            "note": ["\x1b[31mred\x9b"],
        },
        "repeat": {"seed": [1, 2]},
        "metric": {"name": "acc", "goal": "maximize"},
        "early_terminate": {"type": "hyperband", "min_iter": 2},
        "trial": {"gpus": 0.25},
        "fleet": {"max_instances": 1},
    }
    path = project(tmp_path / "code", json.dumps(spec), train=ODD_VALUES)
    views = [
        cli("submit", path),
        *map(shown_by, ["status", "results", "list", "cost", "compare"]),
        shown_by("cost", "--by", "note"),
        shown_by("cost", "--by", "note", "--csv"),
        shown_by("report", "--to", tmp_path / "report.html"),
        shown_by("pull", "--best", 1, "--to", tmp_path / "pulled"),
        shown_by("results", "--csv"),
    ]
    for view in views:
        assert not {"\x1b", "\x07", "\x9b"} & set(view.stdout + view.stderr), view.stdout
    assert next(csv.DictReader(io.StringIO(views[-1].stdout)))["note"] == r"\x1b[31mred\x9b"
    sweep = cli_json("results")
    means = [(each["params"]["kind"], each["mean"]) for each in sweep["combinations"]]
    assert means[:3] == [("huge", 1.797e308), ("fair", 0.5), ("apart", 0)]
    assert {value for _, value in means[3:]} == {None}
    assert "`acc` is not a number" in sweep["warnings"][0]


def test_statistics_use_only_finite_numbers_and_do_not_overflow():
    values = [True, "1", None, float("nan"), float("inf"), 10**400, 3, -0.5]
    assert list(map(as_number, values)) == [None] * 6 + [3, -0.5]
    assert mean([1.797e308] * 2) == 1.797e308
    assert (deviation([1.797e308, -1.797e308]), deviation([1]), deviation([1, 1])) == (
        None,
        None,
        0,
    )
