"""The HTML report, in headless Chromium."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from helpers import SPOTRUN, cli, make_launch, project, shown_by, wait_for
from ledgers import sweep_of
from made_up_sweeps import store_made_up
from playwright.sync_api import sync_playwright

import spotrun
from spotrun.ledger.records import RECLAIMED, End, Ended, RunningTrial, TrialDefinition
from spotrun.planning.stored import local_bucket
from spotrun.report.combined import Board, Entrant
from spotrun.report.web.page import page
from spotrun.report.web.subject import Subject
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
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield (chromium := playwright.chromium.launch(executable_path=program, args=[no_names]))
        chromium.close()


@contextmanager
def opened(browser, where):
    url = where if isinstance(where, str) else where.as_uri()
    tab, complaints = browser.new_page(viewport={"width": 1300, "height": 4400}), []
    tab.set_default_timeout(90_000)
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)
    tab.on("dialog", lambda dialog: complaints.append(dialog.dismiss()))
    tab.on("request", lambda each: each.url.startswith(url) or complaints.append(each.url))
    tab.goto(url)
    assert not complaints
    drawn(tab)
    yield tab
    tab.close()
    assert not complaints


def drawn(tab):
    tab.wait_for_selector("body[data-drawn]")


def column(tab, name):
    position = tab.locator("th").all_inner_texts().index(name) + 1
    return tab.locator(f"td:nth-child({position})").all_text_contents()


def plotted(tab, chart, axis):
    """Returns each trace's values, without gaps, and without the traces that have none."""
    traces = tab.evaluate(f"document.querySelector('{chart}').data.map(each => each.{axis})")
    if axis == "name":
        return traces
    return list(filter(None, ([each for each in trace if each is not None] for trace in traces)))


def drag(tab, selector, start, end):
    """`start` and `end` are shares of the element's width and height."""
    box = tab.locator(selector).first.bounding_box()
    points = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end)]
    tab.mouse.move(*points[0])
    tab.mouse.down()
    tab.mouse.move(*points[1], steps=4)
    tab.mouse.up()
    drawn(tab)


def in_colour(tab, chart):
    """Returns the trials that a chart does not draw as faint."""
    keys = tab.evaluate(
        f"""document.querySelector('{chart}').data
            .filter((each) => (each.line ?? each.marker)?.color !== colour('faint'))
            .flatMap((each) => each.customdata ?? []).flat()"""
    )
    return {key.partition("/")[2] for key in keys if key}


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
        assert plotted(tab, "#curves", "y") == [[3.9, 2.9, 1.9]] * 2 + [[3.1, 2.1, 1.1]] * 2
        assert tab.text_content("#curves .ytitle") == "<i>loss</i>"
        tab.evaluate("Plotly.Fx.hover('results', [{curveNumber: 1, pointNumber: 1}])")
        assert "</script><script>" in tab.text_content("#results .hovertext")
        tab.fill("#filter", "")
        tab.get_by_role("button", name="0001").click()
        shown = tab.inner_text("#trial")
        assert f"text\n{HOSTILE}" in shown
        assert "Command\nsh train.sh 9" in shown
        assert "<i>loss</i>=2.9\n<i>loss</i>=1.9" in tab.inner_text("#trial pre >> nth=0")
        assert "on i-" in tab.inner_text("#trial ol")
        assert not tab.locator("a, b, i").count()
        for chart in ("purposes", "items"):
            assert sum(plotted(tab, f"#{chart}", "x")[0]) == pytest.approx(sweep.cost_usd)
        assert "own 1 x RTX 3090" in plotted(tab, "#break-even", "name")
        assert tab.inner_text("#verdict") == spotrun.compare(sweep.id, gpu="3090").verdict
    private = spotrun.write_report(sweep.id, to=file, logs=False).read_text()
    assert "train.sh" not in private and "loss\\u003c/i>=2.9" not in private
    for path, advice in [(tmp_path, "is a folder"), (tmp_path / "sweep.yaml", "not a web page")]:
        with pytest.raises(spotrun.InputError, match=advice):
            spotrun.write_report(sweep.id, to=path)


@pytest.fixture
def bucket(own_home, monkeypatch):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    return local_bucket()


def test_a_selection_made_anywhere_shows_everywhere(tmp_path, bucket, browser):
    store_made_up(bucket, "wide", 30, fails=0.1)
    trials = {each.id: each for each in spotrun.status().trials}
    scored = {name: trial for name, trial in trials.items() if trial.score is not None}
    lr_chart = "#slices figure:first-child > div"

    def check(expected, charts=(lr_chart, "#results", "#curves", "#timeline")):
        assert 0 < len(expected) < 30
        assert tab.inner_text("#selected") == f"{len(expected)} of 30 trials selected"
        marked = tab.locator("tr.selected td button").all_inner_texts()
        assert len(marked) == min(12, len(expected)) and set(marked) <= expected
        for chart in charts:
            assert in_colour(tab, chart) & scored.keys() == expected & scored.keys(), chart

    with opened(browser, spotrun.write_report(to=tmp_path / "report.html")) as tab:
        assert tab.inner_text("#importance dt >> nth=0") == "lr"
        assert tab.evaluate(f"document.querySelector('{lr_chart}').layout.xaxis.type") == "log"
        drag(tab, ".axis[data-name=optimizer]", (0.05, 0.05), (0.05, 0.3))
        check({name for name, trial in trials.items() if trial.params["optimizer"] == "sgd"})
        drag(tab, f"{lr_chart} .nsewdrag", (0.5, 0.01), (0.99, 0.99))
        low, high = wait_for(lambda: tab.evaluate("selection.ranges.get('parameter lr')"))
        drawn(tab)
        assert 1e-4 < low < 1e-3
        check({name for name, trial in scored.items() if low <= trial.params["lr"] <= high})
        assert tab.locator(".brush:visible").count() == 2
        tab.click("#clear")
        tab.get_by_label(f"Select {(second := column(tab, 'trial')[1])}").check()
        drawn(tab)
        check({second})
        tab.select_option("#curve-metric", "val_acc")
        tab.select_option("#curve-axis", "spent")
        drawn(tab)
        assert plotted(tab, "#curves", "y")[-1][-1] == trials[second].metrics["val_acc"]
        dollars = plotted(tab, "#curves", "x")[-1][-1]
        assert dollars == pytest.approx(trials[second].cost_usd, rel=1e-3)
        tab.locator("#best .point").last.click(force=True)
        wait_for(lambda: tab.inner_text("#open-selected") == f"Open {spotrun.status().best.id}")
        tab.click("#open-selected")
        assert "model.pt (2.0 KB)" in tab.inner_text("#trial")
        tab.keyboard.press("Escape")
        tab.fill("#filter", "failed")
        tab.click("#select-matches")
        tab.click("#open-selected")
        assert "Error\nRuntimeError: CUDA error" in tab.inner_text("#trial")


def test_several_sweeps_share_a_report_and_replicates_make_a_band(tmp_path, bucket, browser):
    store_made_up(bucket, "single", 3, fails=0)
    store_made_up(bucket, "seeds", 6, seeds=3, fails=0)
    shown_by("report", "seeds", "single", "--to", file := tmp_path / "report.html")
    rows = spotrun.leaderboard(["seeds", "single"], on_message=lambda _: None)
    with opened(browser, file) as tab:
        assert sorted(column(tab, "sweep")) == ["seeds"] * 2 + ["single"] * 3
        assert "may lead by luck" in tab.inner_text("#warning")
        bands = tab.evaluate("curves.data.filter((each) => each.fill).map((each) => each.y)")
        finals = [row["score"] for row in rows if row["sweep"].startswith("seeds")][:3]
        assert [min(finals), max(finals)] in [band[19:21] for band in bands]
        total = sum(row["cost_usd"] for row in rows)
        assert sum(plotted(tab, "#purposes", "x")[0]) == pytest.approx(total)
        assert plotted(tab, "#best", "x")[0][-1] == pytest.approx(total, rel=1e-3)


def test_the_served_page_follows_the_sweep_and_keeps_the_selection_and_zoom(bucket, browser):
    _, journals = store_made_up(bucket, "live", 4, machines=2, running=1, fails=0)
    with subprocess.Popen([*SPOTRUN, "report", "--serve"], stdout=subprocess.PIPE) as server:
        try:
            with opened(browser, server.stdout.readline().decode().strip()) as tab:
                tab.get_by_label("Select 0003").check()
                drag(tab, "#curves .nsewdrag", (0.2, 0.2), (0.6, 0.8))
                view = "[curves.layout.xaxis, curves.layout.yaxis].map((a) => [...a.range, a.type])"
                wait_for(lambda: tab.evaluate(view)[0][0] > 3)
                zoom = tab.evaluate(view)
                heard = {"0003": RunningTrial(1, 20, [0.001])}
                journals["live-0"].flush({"0003": {"val_loss": 0.001}}, running=heard)
                wait_for(lambda: plotted(tab, "#curves", "y")[-1][-1] == 0.001)
                assert "0.0010000" in column(tab, "val_loss")
                assert tab.get_by_label("Select 0003").is_checked()
                assert tab.evaluate(view) == zoom
                tab.click("#open-selected")
                wait_for(lambda: "Epoch 3/20" in tab.inner_text("#trial"))
        finally:
            server.terminate()


def written(tmp_path, sweep):
    subject = Subject(Board(sweep, [Entrant(sweep, sweep)]), compare_sweep(sweep, {}))
    (file := tmp_path / "report.html").write_text(page(subject))
    return file


@pytest.mark.slow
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
        assert min(plotted(tab, "#results", "y")[0]) == 1 / 10_000
        assert "a sample of the others" in tab.inner_text("#results-note")
        drag(tab, ".axis[data-name=width]", (0.05, 0.5), (0.05, -0.03))
        assert abs(int(tab.inner_text("#selected").split()[0].replace(",", "")) - 5000) < 50
        assert "with no value: 100 trials" in tab.inner_text("#results-note")


def test_a_sweep_that_ran_nothing_has_a_report(tmp_path, browser):
    with opened(browser, written(tmp_path, sweep_of())) as tab:
        assert column(tab, "state") == ["pending"] * 3
        assert tab.inner_text("#timeline-note") == "No machine has started."
