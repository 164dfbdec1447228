"""A running trial's pace and trend."""

from itertools import pairwise

import pytest

from spotrun.metrics.progress import Progress
from spotrun.metrics.trend import Trend


def bar(done, total, label=""):
    return f"\r{label} 10%|#   | {done}/{total} [00:01<00:09,  9.9it/s]"


def fed(lines, max_iter=None):
    """One line arrives every ten seconds, from 10 on."""
    progress = Progress(max_iter)
    for number, line in enumerate(lines, start=1):
        progress.feed(line.encode(), 10 * number)
    return progress


@pytest.mark.parametrize(
    "shape",
    [
        "Epoch {}/50\n",
        "epoch [{}/50] loss 0.3\n",
        "Step: {} of 50\n",
        "iter {} / 50, lr=0.1\n",
        bar("{}", 50),
        bar("{0}", 50, "Epoch {0}:"),
        bar(7, 900, "Epoch {}/50:"),
    ],
)
def test_a_count_with_a_total_gives_the_end(shape):
    assert fed(shape.format(n) for n in (1, 2, 3)).ends_at(30) == 500


def test_reports_count_against_max_iter():
    progress, endless = Progress(27), Progress(None)
    for count in (0, 1, 1, 2, 3):
        progress.note_reports(count, 100 + 10 * count)
        endless.note_reports(count, 100 + 10 * count)
    assert (progress.ends_at(130), endless.ends_at(130)) == (370, None)
    assert endless.advance == (2, 130)


@pytest.mark.parametrize(
    "lines",
    [
        [bar(n, 100, "Epoch 0:") for n in (10, 20, 30)],
        [bar(n, 100) for n in (50, 100, 10, 20)],
        ["Epoch 1/50\n", bar(10, 100), bar(20, 100)],
        [f"epoch 0, step {n}/100\n" for n in (10, 20)],
        [bar(n, 100, "Downloading") for n in (50, 100)],
        ["Epoch 1/50\n"],
        ["accuracy 1/50\n", "accuracy 2/50\n"],
        ["step 1/2.5\n", "step 2/2.5\n"],
    ],
)
def test_a_count_of_only_a_part_of_the_trial_gives_no_end(lines):
    assert fed(lines).ends_at(10 * len(lines)) is None


def test_the_latest_end_counts():
    assert fed(f"Epoch {n}/50\n{bar(n, 5)}" for n in (1, 2, 3)).ends_at(30) == 500


def test_a_bar_that_jumps_to_a_checkpoint_is_timed_from_there():
    assert fed(bar(n, 1000) for n in (0, 501, 502)).ends_at(30) == 30 + 4980


def test_a_count_that_has_stopped_is_given_up():
    progress = fed(bar(n, 1000) for n in (1, 2))
    assert (progress.ends_at(100), progress.ends_at(200)) == (10_000, None)


@pytest.mark.parametrize("count", [0, 1, 24, 25, 49, 1000])
def test_a_trend_is_short_and_even_and_has_both_ends(count):
    trend = Trend()
    for value in range(count):
        trend.add(value)
    values = trend.values
    assert min(count, 12) <= len(values) <= 25
    assert values[:1] + values[-1:] == ([0, count - 1] if count else [])
    assert len({b - a for a, b in pairwise(values[:-1])}) <= 1
