"""Several sweeps in one table, every reported value, and the end of a log, from a local ledger."""

import csv
import itertools
import json
import re
import time
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from helpers import ROOT, project, shown_by
from hypothesis import given
from hypothesis import strategies as st
from local import this_machine
from memory_store import MemoryStore

import spotrun
from spotrun.ledger import keys
from spotrun.ledger.files import LogReader
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import (
    Claim,
    End,
    Ended,
    Job,
    Joined,
    Manifest,
    MetricSummary,
    TrialDefinition,
    dump,
)
from spotrun.ledger.removal import Removal, write_removal
from spotrun.planning.stored import local_bucket

LOSS = {"name": "loss"}


@pytest.fixture(autouse=True)
def local(monkeypatch):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")


class Stored:
    """Writes a sweep's records and files as its agents would."""

    times = itertools.count(1)

    def __init__(self, name, *params, metric=LOSS, repeat=(), parents=()):
        self.id, self.metric = f"{name}-0000", (metric or {}).get("name")
        self.store = local_bucket().under(keys.sweep_prefix(self.id))
        settings = {f"metric_{key}": value for key, value in (metric or {}).items()}
        job = Job("train", repeat=list(repeat), **settings)
        spec = {"metric": metric, "from": {"sweep": "coarse-0000"} if parents else None}
        manifest = Manifest(self.id, name, 0, job, spec, 1, False, None, False, "0", is_local=True)
        numbered = enumerate(itertools.zip_longest(params, parents), start=1)
        trials = [TrialDefinition(f"{n:04}", each, parent) for n, (each, parent) in numbered]
        self.store.write(keys.MANIFEST, dump(manifest))
        self.store.write(keys.batch(1), dump(trials))
        local_bucket().write(keys.index_entry(self.id, next(self.times)), b"")
        self.journal = Journal(self.store, "a")
        self.record(Joined("a", 0, "here", "", "", 0, 1, None), Ended("a", 9, "", True))

    def record(self, *events):
        for event in events:
            self.journal.append(event)
        self.journal.flush()

    def ran(self, trial, attempt=1, reason="succeeded", *, log="", skipped=0, code=1, **rows):
        trial, latest, summary = f"{trial:04}", {}, None
        folder = keys.attempt_folder(trial, attempt)
        self.store.write(keys.log_chunk(keys.trial_log(trial, attempt), 0), log.encode())
        for source, each in rows.items():
            lines = "".join(f"{json.dumps(row)}\n" for row in each)
            self.store.write(folder + keys.rows_file(source), lines.encode())
        printed = [{self.metric: float(n)} for n in re.findall(rf"{self.metric}=([\d.]+)", log)]
        for source, each in reversed([*rows.items(), ("log", printed)]):
            latest |= {name: value for row in each for name, value in row.items()}
            if values := [row[self.metric] for row in each if self.metric in row]:
                extremes = min(values), max(values)
                summary = MetricSummary(self.metric, None, source, "there", *extremes, skipped)
        saved_at = 1 if reason == "interrupted" else None
        more = {"saved_at": saved_at, "summary": summary, "code_version": code}
        self.record(End(trial, attempt, "a", 0, 1, reason, 0, latest, **more))
        return self

    def remove(self, *kept):
        write_removal(self.store, Removal(0, list(kept), True))
        gone = [e.key for e in self.store.entries("trials/") if e.key.split("/")[1] not in kept]
        self.store.delete(gone)


def losses(*pairs):
    return [{"step": step, "loss": loss} for step, loss in pairs]


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def sheet(*arguments):
    return list(csv.DictReader(shown_by(*arguments, "--csv").stdout.splitlines()))


def table(*arguments):
    return [" ".join(line.split()) for line in shown_by(*arguments).stdout.splitlines()]


@pytest.fixture
def coarse():
    sweep = Stored("coarse", {"lr": 1}, {"lr": 2}, {"lr": 3})
    sweep.ran(1, file=[{"loss": 0.1}, {"loss": 0.5, "acc": 0.7}], log="f1=3\n")
    sweep.ran(2, file=[{"loss": 0.4, "acc": 0.6}], log="f1=2\n")
    return sweep.ran(3, reason="failed")


def test_a_chain_of_sweeps_shares_one_table(coarse):
    Stored("long", {"lr": 2, "epochs": 9}, parents=["0002"]).ran(1, file=[{"loss": 0.2}])
    test = Stored("test", {"lr": 1}, {"lr": 2}, metric={"name": "test_acc", "goal": "maximize"})
    test.ran(1, log="test_acc=0.8\n").ran(2, log="test_acc=0.9\n")
    Stored("bare", {"lr": 2}, metric=None).ran(1, file=[{"recall": 0.3}])
    names = ["bare", "coarse", "long", "test"]
    rows = spotrun.leaderboard(names)
    assert columns(rows, "rank", "sweep", "trial", "score", "test_acc", "parent") == [
        (1, "long-0000", "0001", 0.2, None, "coarse-0000/0002"),
        (2, "coarse-0000", "0002", 0.4, None, None),
        (3, "coarse-0000", "0001", 0.5, None, None),
        (None, "bare-0000", "0001", None, None, None),
        (None, "test-0000", "0002", None, 0.9, None),
        (None, "test-0000", "0001", None, 0.8, None),
        (None, "coarse-0000", "0003", None, None, None),
    ]
    assert json.loads(shown_by("results", *names, "--json").stdout) == rows
    assert [list(row) for row in sheet("results", *names)] == [list(row) for row in rows]
    lines = table("results", *names)
    assert "sweep trial lr epochs loss recall test_acc parent state time" in lines
    assert "long 0001 2 9 0.20000 - - coarse/0002 succeeded 1.0s" in lines
    assert "test 0002 2 - - 0.90000 - succeeded 1.0s" in lines
    assert "No trial of test-0000 has `loss`, so they come last, in their own order." in lines
    assert " loss=0.20000 " in shown_by("list").stdout


def test_the_first_sweeps_metric_and_summary_score_the_others(coarse):
    Stored("best", {"lr": 4}, metric=LOSS | {"summary": "best"}).ran(1, log="loss=0.3\nloss=0.9\n")
    Stored("other", {"lr": 5}, metric={"name": "f1"}).ran(1, log="f1=1 loss=0.2\nloss=0.45\n")
    warnings = []
    by_last = spotrun.leaderboard(["coarse", "best", "other"], on_message=warnings.append)
    assert columns(by_last[:4], "lr", "score") == [(2, 0.4), (5, 0.45), (1, 0.5), (4, 0.9)]
    said = " ".join(warnings)
    assert "best-0000 ranks its trials by `best loss`. Here they are ranked by `loss`." in said
    assert "as in this line of trial 0001: f1=1 loss=0.2" in said
    assert "may not compare, because their source was `file` in coarse-0000 and `log`" in said
    by_best = spotrun.leaderboard(["best", "coarse", "other"])
    assert columns(by_best[:4], "lr", "score") == [(1, 0.1), (5, 0.2), (4, 0.3), (2, 0.4)]
    by_f1 = spotrun.leaderboard(["coarse", "other"], overrides=["metric.name=f1"])
    assert columns(by_f1[:3], "lr", "score") == [(5, 1), (2, 2), (1, 3)]


def test_opposite_goals_are_refused_until_one_is_chosen(coarse):
    Stored("up", {"lr": 4}, metric=LOSS | {"goal": "maximize"}).ran(1, file=[{"loss": 0.9}])
    with pytest.raises(spotrun.InputError, match=r"--set metric\.goal=maximize"):
        spotrun.leaderboard(["coarse", "up"])
    rows = sheet("results", "coarse", "up", "--set", "metric.goal=maximize")
    assert [row["score"] for row in rows] == ["0.9", "0.5", "0.4", ""]


def test_replicates_are_ranked_by_their_mean_and_not_by_the_luckiest(coarse):
    seeds = Stored("seeds", {"lr": 4, "seed": 1}, {"lr": 4, "seed": 2}, repeat=["seed"])
    seeds.ran(1, file=[{"loss": 0.8}]).ran(2, file=[{"loss": 0.1}], code=2)
    rows = spotrun.leaderboard(["coarse", "seeds"])
    assert columns(rows[:4], "rank", "score", "combination_mean", "code") == [
        (1, 0.4, None, 1),
        (2, 0.1, 0.45, 2),
        (2, 0.8, 0.45, 1),
        (3, 0.5, None, 1),
    ]
    lines = table("results", "coarse", "seeds")
    assert "seeds 0001-0002 4 0.45000 0.49 2 1,2 succeeded 2.0s" in lines
    assert "may lead by luck" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("a b --history", "takes one sweep"),
        ("a b --set metric.name=x --save", "takes one sweep"),
        ("--history --set metric.name=x", "takes no --set"),
        ("coarse nope", "There is no sweep `nope`"),
    ],
)
def test_a_request_that_has_no_answer_names_the_fix(coarse, arguments, advice):
    with pytest.raises(spotrun.InputError, match=advice):
        shown_by("results", *arguments.split())


def test_code_and_parent_get_columns_only_where_they_tell_something(coarse, tmp_path):
    assert not {"code", "parent"} & sheet("results", "coarse")[0].keys()
    assert "trial lr loss state time" in table("results", "coarse")
    child = Stored("child", {"code": "x"}, {"code": "y"}, parents=["0001", "0002"])
    child.ran(1, log="loss=1\n").ran(2, log="loss=2\n", code=2)
    assert "0002 y 2.0000 2 coarse-0000/0002 succeeded 1.0s" in table("results", "child")
    assert shown_by("results", "child", "--csv").stdout.splitlines()[::2] == [
        "trial,params.code,loss,state,attempts,run_seconds,cost_usd,on_demand_cost_usd,code,parent",
        "0002,y,2.0,succeeded,1,1.0,0.0,0.0,2,coarse-0000/0002",
    ]
    assert report_data("child", tmp_path)["leaderboard"]["columns"][4:6] == ["code", "parent"]


def report_data(sweep, folder):
    page = spotrun.write_report(sweep, to=folder / "report.html").read_text()
    return json.JSONDecoder().raw_decode(page, page.index('{"pollSeconds":'))[0]


def test_the_history_joins_the_sources_and_takes_each_metric_from_one():
    Stored("a", {"lr": 1}).ran(
        1,
        file=[{"step": 2, "lr": 0.5}, {"step": 2, "acc": float("nan")}, {"note": "=end"}],
        tensorboard=[*losses((1, 0.9), (2, 0.8)), {"step": 1, "acc": 7}],
        csv=[{"epoch": 1, "loss": 5, "trial": 3}],
        log="loss=6\n",
    )
    assert shown_by("results", "--history", "--csv").stdout.splitlines() == [
        "trial,step,lr,loss,metrics.lr,acc,note,epoch,metrics.trial",
        "0001,1,1,0.9,,,,1,3",
        "0001,2,1,0.8,0.5,,'=end,,",
    ]
    assert json.loads(shown_by("results", "--history", "--json").stdout) == spotrun.history("a")
    assert table("results", "--history")[2] == "0001 2 1 0.8 0.5 - =end - -"


def test_a_second_value_at_one_step_gets_its_own_row():
    rows = [
        {"step": step, "split": split, "loss": step + more}
        for step in (1, 2)
        for split, more in (("train", 0.1), ("val", 0.2))
    ]
    Stored("a", {}).ran(1, reason="interrupted", file=rows[:2]).ran(1, 2, file=rows)
    assert spotrun.history() == [{"trial": "0001"} | row for row in rows]


BEFORE, AFTER = losses((1, 9), (2, 8), (3, 7), (4, 6)), losses((3, 5))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"file": BEFORE}, {"file": BEFORE[:2] + AFTER}),
        ({"file": BEFORE}, {"file": BEFORE + AFTER}),
        ({"mlflow": BEFORE}, {"mlflow": BEFORE + AFTER}),
        ({"tensorboard": BEFORE}, {"tensorboard": AFTER, "skipped": 4}),
        ({"log": "loss=9\nloss=8\nloss=7\n"}, {"log": "loss=5\n", "skipped": 2}),
    ],
)
def test_a_step_that_a_resumed_trial_did_again_is_in_the_history_once(first, second):
    Stored("a", {}).ran(1, reason="interrupted", **first).ran(1, 2, **second)
    assert columns(spotrun.history(), "step", "loss") == [(1, 9), (2, 8), (3, 5)]


def test_the_history_leaves_out_an_attempt_that_was_started_over():
    Stored("a", {}).ran(1, reason="failed", csv=[{"step": 0, "old": 1}]).ran(1, 2, file=AFTER)
    assert spotrun.history() == [{"trial": "0001", "step": 3, "loss": 5}]


def test_an_empty_history_says_why():
    Stored("a", {}, metric=None).ran(1, log="loss=1\n")
    shown = shown_by("results", "--history", "--json")
    assert json.loads(shown.stdout) == []
    assert "No trial of a-0000 has stored a value" in shown.stderr


def test_sweeps_of_the_released_formats_have_a_history_and_share_a_table():
    ids = []
    for file in sorted((ROOT / "tests/fixtures").glob("ledger-*.json")):
        for key, text in json.loads(file.read_text()).items():
            local_bucket().write(key, text.encode())
            ids += [keys.indexed_sweep(key)] if key.startswith(keys.INDEX) else []
    sweeps = [spotrun.status(each) for each in ids]
    rows = spotrun.leaderboard(ids, overrides=["metric.goal=minimize"])
    assert len(rows) == sum(len(sweep.trials) for sweep in sweeps)
    for sweep in sweeps:
        last = {row["trial"]: row[sweep.metric] for row in spotrun.history(sweep.id)}
        assert last.items() <= {(each.id, each.score) for each in sweep.trials}
        assert f"<td>{sweep.trials[0].id}</td>" in sweep._repr_html_()
    assert spotrun.history(ids[0])


def test_values_that_real_trials_report_reach_the_history(tmp_path, monkeypatch):
    spec = "{command: python -S train.py, parameters: {n: [1, 2]}, metric: {name: loss}}"
    train = """
        import os
        with open("log.csv", "w") as log, open(os.environ["SPOTRUN_METRICS"], "w") as file:
            print("epoch,acc", file=log)
            for epoch in (1, 2):
                print(f"{epoch},0.{epoch}", file=log)
                print(f'{{"epoch": {epoch}, "lr": {epoch * 10}}}', file=file)
                print(f"loss={5 - epoch}")
    """
    with this_machine(tmp_path, monkeypatch):
        spotrun.submit(project(tmp_path / "code", spec, train=train))
    assert shown_by("results", "--history", "--csv").stdout.splitlines() == [
        "trial,step,n,loss,epoch,lr,acc",
        *(f"000{n},{e},{n},{5.0 - e},{e},{e}0,0.{e}" for n in (1, 2) for e in (1, 2)),
    ]


@given(st.lists(st.text("a\n", max_size=5), max_size=5), st.integers(0, 6))
def test_a_logs_last_lines_are_found_wherever_its_chunks_end(chunks, count):
    store = MemoryStore()
    for number, chunk in enumerate(chunks):
        store.write(keys.log_chunk("log/", number), chunk.encode())
    reader, lines = LogReader(store, "log/"), "".join(chunks).splitlines(keepends=True)
    assert reader.skip_to_last(count) == max(0, count - len(lines))
    assert b"".join(reader.read_new()).decode() == "".join(lines[-count:] if count else [])


def test_the_earlier_chunks_of_a_log_are_not_read_for_its_tail():
    entries = [SimpleNamespace(key=key) for key in "abc"]
    store = SimpleNamespace(entries=lambda _: entries, read={"c": b"1\n2\n"}.__getitem__)
    assert LogReader(store, "").skip_to_last(1) == 0


def test_the_tail_of_a_trials_log_spans_its_attempts():
    sweep = Stored("a", {}, {}).ran(1, reason="interrupted", log="a\nb\n").ran(1, 2, log="c\n")
    sweep.ran(2, log="x\ny\nz")
    assert shown_by("logs", "--trial", 1, "--tail", 2).stdout == "b\nc\n"
    assert shown_by("logs", "--tail", 1).stdout == "[0001] c\n[0002] z\n"
    assert not list(spotrun.logs(tail=0))
    with pytest.raises(spotrun.InputError, match="at least 0"):
        list(spotrun.logs(tail=-1))


def test_following_a_tail_prints_all_that_comes_later(monkeypatch):
    monkeypatch.setattr("spotrun.sweeps.logs._FASTEST_FOLLOW_S", 0)
    monkeypatch.setattr("spotrun.planning.stored.dead_agents", lambda _: [])
    sweep, log = Stored("a", {}), keys.trial_log("0001", 1)
    sweep.record(Joined("b", time.time(), "here", "", "", 0, 1, None), Claim("0001", 1, "b", 0))
    sweep.store.write(keys.log_chunk(log, 0), b"a\nb\n")
    pieces = spotrun.logs(trial="1", follow=True, tail=1)
    assert next(pieces) == "b\n"
    sweep.store.write(keys.log_chunk(log, 4), b"c\nd\n")
    sweep.record(End("0001", 1, "b", 0, 1, "succeeded"))
    assert list(pieces) == ["c\nd\n"]


def test_readers_say_which_files_rm_has_deleted(coarse, tmp_path):
    said = "deleted the files and logs of coarse-0000"
    coarse.remove("0002")
    assert shown_by("logs").stdout == (
        f"[spotrun] `spotrun rm` has {said}, except those of trial 0002.\n[0002] f1=2\n"
    )
    assert said in shown_by("results", "--history").stderr
    assert columns(spotrun.history(), "trial", "loss") == [("0002", 0.4)]
    curves = report_data("coarse", tmp_path)["curves"]
    assert said in curves["note"]
    assert [key[-4:] for key in dict(curves["metrics"])["loss"]] == ["0002"]
    with pytest.raises(spotrun.InputError, match=said):
        shown_by("logs", "--trial", 1)
    coarse.remove()
    for command in ("logs", "results --history"):
        with pytest.raises(spotrun.InputError, match=said):
            shown_by(*command.split())


@pytest.mark.parametrize(
    ("changes", "scores"),
    [
        ("summary=best", [0.1, 0.4, None]),
        ("name=acc", [0.6, 0.7, None]),
        ("name=acc summary=best", None),
        ("name=f1", None),
        ("source=log", None),
        ("pattern=f1=(.)", None),
    ],
)
def test_after_rm_a_ranking_is_right_or_refused(coarse, changes, scores):
    coarse.remove("0002")
    overrides = [f"metric.{each}" for each in changes.split()]
    if scores:
        assert [each.score for each in spotrun.results(overrides=overrides).trials] == scores
    else:
        with pytest.raises(spotrun.InputError, match="`spotrun rm` has deleted"):
            spotrun.results(overrides=overrides)


def test_a_sweep_that_cannot_be_scored_after_rm_is_listed_without_a_rank(coarse):
    Stored("f", {"lr": 9}, metric={"name": "f1"}).ran(1, log="f1=5\n")
    coarse.remove()
    warnings = []
    rows = spotrun.leaderboard(["f", "coarse"], on_message=warnings.append)
    assert columns(rows, "lr", "score") == [(9, 5), (2, None), (1, None), (3, None)]
    assert "coarse-0000 are not ranked. `spotrun rm` has deleted" in warnings[-1]


def test_a_notebook_shows_a_short_table_in_which_text_is_only_text():
    hostile = "<img src=x onerror=alert(1)>"
    stored = Stored("a", *({hostile: f"{hostile}{n}"} for n in range(30)), metric={"name": hostile})
    sweep = replace(spotrun.status(stored.ran(7, file=[{hostile: 1}]).id), warnings=[hostile])
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(sweep._repr_html_())
    assert "img" not in tags
    assert tags.count("tr") == 21
    assert texts[6:9] == ["0007", f"{hostile}6", "1"]
    assert "... and 10 more in `.trials`." in texts
    sweep._repr_pretty_(SimpleNamespace(text=texts.append), False)
    assert texts[-1] == f"<Sweep a-0000: paused, 1 of 30 succeeded, best {hostile}=1 in 0007>"
