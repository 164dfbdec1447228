"""The live view in a terminal."""

import io
import re
from dataclasses import replace

import pytest
from helpers import make_launch
from ledgers import sweep_of
from rich.cells import cell_len
from rich.console import Console

from spotrun.ledger.records import AgentPhase, Claim, End, TrialDefinition
from spotrun.report.live import LiveScreen, trend

FIGURES = {"step": 1200, "trend": [3, 2, 1], "seconds_left": 4000, "gpu_utilization": 0.18}


def busy_sweep(running, params=2):
    def params_of(n):
        more = {f"a_long_parameter_{i}": 1234567.25 + n for i in range(params - 2)}
        return {"lr": (n + 1) / 3e5, "note": f"模型\x1b[31m\n{n}" * 5, "same": 1} | more

    trials = [TrialDefinition(f"{n:04}", params_of(n)) for n in range(running + 5)]
    events = [make_launch(), AgentPhase("a", 0, "working")]
    events += [End(t.id, 1, "a", 0, 9, "succeeded", 0, {"loss": 0.5}) for t in trials[running:]]
    events += [Claim(trial.id, 1, "a", 10) for trial in trials[:running]]
    sweep = sweep_of(*events, trials=trials, now=3600)
    shown = [
        replace(each, metrics={"loss": 1000 - n + 0.5}, score=1000 - n + 0.5, **FIGURES)
        for n, each in enumerate(sweep.trials[:running])
    ]
    return replace(sweep, trials=shown + sweep.trials[running:])


def screen(sweep, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(LiveScreen(sweep))
    return console.file.getvalue().splitlines()


def test_a_running_trial_has_one_row_with_what_differs():
    lines = screen(busy_sweep(2), width=100)
    heading, row = [line.split() for line in lines if line.startswith(("running", "0001"))]
    assert heading == ["running", "lr", "note", "step", "loss", "trend", "GPU", *heading[7:]]
    assert row[:2] + row[3:7] == ["0001", "6.667e-06", "1200", "999.50", "█▅▁", "18%"]
    assert row[-2:] == ["1h06m", "$0.0994"]
    text = "\n".join(lines)
    assert "\x1b" not in text
    assert "$0.2000 of a $10.00 budget" in text
    assert re.search(r"waiting for +the last 2 trials to end", text)
    assert re.search(r"leaders .*\n0002 .* 0.50000", text)


@pytest.mark.parametrize("size", [(80, 24), (200, 50), (60, 20), (80, 60)])
@pytest.mark.parametrize("running", [1, 9, 200])
@pytest.mark.parametrize("params", [2, 30])
def test_it_fits_the_terminal_and_breaks_no_number(size, running, params):
    lines = screen(busy_sweep(running, params), *size)
    assert max(map(cell_len, lines)) <= size[0]
    assert len(lines) < size[1]
    rows = [line for line in lines if "1h06m" in line]
    hidden = re.search(r"and (\d+) more running", "\n".join(lines))
    assert len(rows) + int(hidden[1] if hidden else 0) == running
    best = f"{running - 1:04}", f"{1001.5 - running:#.5g}"
    assert any(row.startswith(best[0]) and best[1] in row.split() for row in rows)
    assert all(re.search(r"\$0\.\d{4}$", row.rstrip()) for row in rows)


def test_a_trend_survives_any_values():
    assert trend([], 8) == ""
    assert trend([None, 2, 2], 8) == " ▅▅"
    assert trend([-1e308, 1e308], 8) == "▁█"
    assert trend(range(100), 8) == "▁▂▃▄▅▆▇█"
