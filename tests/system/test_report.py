"""The HTML report, in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from helpers import cli, make_launch, project
from ledgers import sweep_of
from playwright.sync_api import sync_playwright

import spotrun
from spotrun.ledger.records import RECLAIMED, End, Ended, TrialDefinition
from spotrun.report.page import page
from spotrun.sweeps.compare import compare_sweep

pytestmark = pytest.mark.xdist_group("one_browser")

HOSTILE = "</script><script>alert(1)</script><a href='//x'>=1+1</a>"
SPEC = f"""
    name: <b>Report</b>
    command: sh train.sh ${{n}}
    parameters:
      n: [9, 10]
      text: ["{HOSTILE}", plain]
    metric: {{name: <i>loss</i>}}
    trial: {{gpus: 0.25}}
    fleet: {{max_instances: 1, instance_types: g4dn.xlarge}}
"""
# One prints its curve, and the other writes it.
TRAIN = """
for step in 3 2 1; do
  if [ $1 = 9 ]; then echo "<i>loss</i>=$step.$1"
  else echo "{\\"<i>loss</i>\\": $step.$1}" >> $SPOTRUN_METRICS; fi
done
"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("REQUIRE_TOOLS")
        pytest.skip("needs Chromium (Debian: apt-get install chromium)")
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield (chromium := playwright.chromium.launch(executable_path=program, args=[no_names]))
        chromium.close()


@contextmanager
def opened(browser, file):
    tab, complaints = browser.new_page(), []
    tab.set_default_timeout(90_000)
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)
    tab.on("dialog", lambda dialog: complaints.append(dialog.dismiss()))
    tab.on("request", lambda each: each.url == file.as_uri() or complaints.append(each.url))
    tab.goto(file.as_uri())
    assert not complaints
    tab.wait_for_selector("body[data-drawn]")
    yield tab
    tab.close()
    assert not complaints


def column(tab, name):
    position = tab.locator("th").all_inner_texts().index(name) + 1
    return tab.locator(f"td:nth-child({position})").all_text_contents()


def plotted(tab, chart, axis):
    return tab.evaluate(f"document.getElementById('{chart}').data.map(each => each.{axis})")


def test_a_sweeps_report_works_offline_and_keeps_text_as_text(tmp_path, sandbox, browser):
    (tmp_path / "train.sh").write_text(TRAIN)
    sweep, file = spotrun.submit(project(tmp_path, SPEC)), tmp_path / "new/report.html"
    cli("report", sweep.id, "--to", file, "--gpu", "3090")
    with opened(browser, file) as tab:
        assert tab.title() == tab.inner_text("h1") == "<b>Report</b>"
        assert column(tab, "<i>loss</i>") == ["1.1000", "1.1000", "1.9000", "1.9000"]
        assert set(column(tab, "text")) == {HOSTILE, "plain"}
        tab.get_by_role("button", name="n", exact=True).click()
        assert column(tab, "n") == ["9", "9", "10", "10"]
        tab.fill("#filter", "n=10 plain")
        assert column(tab, "trial") == ["0004"]
        assert plotted(tab, "curves", "y") == [[3.9, 2.9, 1.9]] * 2 + [[3.1, 2.1, 1.1]] * 2
        assert tab.text_content("#curves .ytitle") == "<i>loss</i>"
        tab.evaluate("Plotly.Fx.hover('results', [{curveNumber: 0, pointNumber: 0}])")
        assert "</script><script>" in tab.text_content("#results .hovertext")
        assert not tab.locator("a, b, i").count()
        for chart in ("purposes", "items"):
            assert sum(plotted(tab, chart, "x")[0]) == pytest.approx(sweep.cost_usd)
        assert "own 1 x RTX 3090" in plotted(tab, "break-even", "name")
        assert tab.inner_text("#verdict") == spotrun.compare(sweep.id, gpu="3090").verdict
    for path, advice in [(tmp_path, "is a folder"), (tmp_path / "sweep.yaml", "not a web page")]:
        with pytest.raises(spotrun.InputError, match=advice):
            spotrun.write_report(sweep.id, to=path)


def written(tmp_path, sweep):
    (file := tmp_path / "report.html").write_text(page(sweep, [], compare_sweep(sweep, {})))
    return file


def test_ten_thousand_trials_can_be_sorted_and_paged(tmp_path, browser):
    trials = [TrialDefinition(f"{n:05}", {"width": n}) for n in range(10_000)]
    events = [make_launch(str(n), slots=1) for n in range(200)]
    events += [Ended(str(n), 5000, RECLAIMED * (n % 9 == 0), True) for n in range(200)]
    for n, trial in enumerate(trials):
        start, metrics = n // 200 * 100, {"loss": 1 / (n + 1) if n % 100 else None}
        events.append(End(trial.id, 1, str(n % 200), start, start + 99, "succeeded", 0, metrics))
    with opened(browser, written(tmp_path, sweep_of(*events, trials=trials))) as tab:
        assert column(tab, "width")[:2] == ["9999", "9998"]
        tab.get_by_role("button", name="width").click()
        tab.click("#next")
        assert (column(tab, "width")[0], tab.inner_text("#count")) == ("12", "13 to 24 of 10,000")
        assert len(plotted(tab, "results", "x")[0]) == 9900
        assert "with no value: 100 trials" in tab.inner_text("#results-note")


def test_a_sweep_that_ran_nothing_has_a_report(tmp_path, browser):
    with opened(browser, written(tmp_path, sweep_of())) as tab:
        assert column(tab, "state") == ["pending"] * 3
        assert tab.inner_text("#timeline-note") == "No machine has started."
