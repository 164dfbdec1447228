"""Who posts and what is posted, with a ledger in a folder and a webhook on loopback."""

import base64
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from helpers import free_port, make_launch, project
from webhooks import PATHS, TOKEN, webhook_server

import spotrun
from spotrun.ledger.folder import FolderStore
from spotrun.ledger.index import create_sweep
from spotrun.ledger.journal import Journal
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import (
    AgentPhase,
    Claim,
    End,
    Job,
    Manifest,
    Started,
    Stop,
    TrialDefinition,
)
from spotrun.ledger.sweep import Ledger
from spotrun.notify import delivery, ending
from spotrun.notify.sending import notify_if_over, with_failed_posts
from spotrun.notify.services import Webhook
from spotrun.report.summary import summarise


@pytest.fixture
def server():
    with webhook_server() as started:
        yield started


class StoredSweep:
    """Two trials, whose machines the test plays."""

    def __init__(self, folder, params=None, metric="loss"):
        self.metric = metric
        job = Job("true", metric_name=metric, notify="HOOK")
        manifest = Manifest("", "x" * 60, time.time(), job, {}, 5, False, None, False, "0")
        trials = [TrialDefinition(f"000{n}", params or {"n": n}) for n in (1, 2)]
        (code := folder / "code.tar.gz").touch()
        self._bucket = FolderStore(folder / "bucket")
        self._id = create_sweep(self._bucket, manifest, trials, code, []).manifest.id

    def open(self):
        return Ledger(self._bucket, self._id)

    def machine(self, name, phase, succeeded=(), running=(), **launch):
        now, journal = time.time(), Journal(self.open().store, name)
        for event in [
            make_launch(name, **{"at": now - 600, "stop_at": now + 3600} | launch),
            Started(name, f"i-{name}", now - 600),
            *([AgentPhase(name, now, phase)] if phase else []),
            *(Claim(each, 1, name, now) for each in running),
            *(End(each, 1, name, now, now, "succeeded", 0, {self.metric: 1}) for each in succeeded),
        ]:
            journal.append(event)
        journal.flush()
        return self

    def finished(self):
        return self.machine("a", "done", ["0001", "0002"])


@pytest.fixture
def sweep(tmp_path):
    return StoredSweep(tmp_path)


def states(server):
    return [each.document["state"] for each in server.posts]


HOSTILE = "@everyone <!channel> <@U1> [a](https://evil.example) evil.example ```\r\n# Click: x"


@pytest.mark.parametrize("service", PATHS)
@pytest.mark.parametrize("text", [HOSTILE, "&" * 5000, "\U0001f600" * 5000], ids=["@", "&", "long"])
def test_any_text_of_the_users_fits_and_is_no_mention_or_link(tmp_path, server, service, text):
    sweep = StoredSweep(tmp_path, {"model.name": text}, metric=text).machine("a", "done", ["0001"])
    sweep.open().request_stop(Stop(0, "paused", text))

    assert notify_if_over(sweep.open(), server.url(service)) is None
    [post] = server.posts
    shown = post.text.replace("\n```", "")
    assert not re.search(r"@\w|(<|&lt;)[!@]|\]\(|://|evil\.example|`|\r", shown)
    labels = [line.partition(":")[0] for line in shown.splitlines()]
    assert labels == ["spotrun", "Why", "Trials", "Best", "Cost", "Next"]
    assert "trial 0001: model.name=" in shown


@pytest.mark.parametrize(
    ("url", "service"),
    [
        ("https://ntfy.sh/topic", "ntfy"),
        ("ntfy+https://push.example/under/topic?auth=x", "ntfy"),
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "json"),
        ("https://discord.com/api/v10/webhooks/1/x-y?thread_id=2", "discord"),
        ("json+https://ntfy.example/", "json"),
    ],
)
def test_the_url_tells_the_service(url, service):
    assert Webhook.parse(url).service == service


def test_a_login_and_a_query_in_the_url_are_passed_on(sweep, server):
    url = server.url("discord").replace("//", "//me:p%40ss@") + "?thread_id=7&wait=false"
    notify_if_over(sweep.finished().open(), url)
    [post] = server.posts
    assert post.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert post.query["thread_id"] == ["7"]


def test_of_agents_that_end_together_exactly_one_posts(sweep, server):
    together = threading.Barrier(6)

    def leave(number):
        together.wait()
        sweep.machine(f"m{number}", "done", [f"000{number}"] if number in (1, 2) else [])
        return notify_if_over(sweep.open(), server.url())

    for number in range(6):
        sweep.machine(f"m{number}", "working", running=[f"000{number}"] if number in (1, 2) else [])
    with ThreadPoolExecutor(6) as pool:
        assert not any(pool.map(leave, range(6)))
    assert states(server) == ["finished"]
    assert "Cost: about $" in server.posts[0].text


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"phase": "working", "running": ["0002"]}, []),
        ({"phase": "setup"}, []),
        ({"phase": "reclaimed", "running": ["0002"]}, []),
        ({"phase": "kept", "succeeded": ["0002"]}, []),
        ({"phase": None, "slots": 0}, []),  # a remote scheduler that is booting
        ({"phase": "reclaimed"}, ["paused"]),
        ({"phase": "crashed", "running": ["0002"]}, ["paused"]),
        ({"phase": "idle", "succeeded": ["0002"]}, ["finished"]),
    ],
)
def test_an_agent_leaves_the_post_to_a_machine_that_goes_on(sweep, server, other, expected):
    sweep.machine("a", "done", ["0001"]).machine("b", **other)
    notify_if_over(sweep.open(), server.url())
    assert states(server) == expected


def test_a_live_scheduler_keeps_an_agent_quiet(sweep, server, monkeypatch):
    monkeypatch.setattr("spotrun.ledger.lease.KNOCK_S", 0.2)
    with Lease(sweep.machine("a", "reclaimed").open()).held():
        notify_if_over(sweep.open(), server.url())
    assert not server.posts


def test_a_scheduler_that_slept_through_a_pause_can_still_tell_of_the_finish(
    sweep, server, monkeypatch
):
    monkeypatch.setattr(ending, "KNOCK_S", 0)
    sweep.open().change_control(lambda old: replace(old, scheduler="asleep"))
    Journal(sweep.open().store, "scheduler.asleep").flush()
    notify_if_over(sweep.machine("a", "done", ["0001"], stop_at=time.time()).open(), server.url())
    assert "used their share of the budget" in server.posts[0].text

    sweep.machine("b", "done", ["0002"])
    for _ in range(2):
        notify_if_over(sweep.open(), server.url(), holds_lease=True)
    assert states(server) == ["paused", "finished"]


def test_a_cancelled_sweep_posts_nothing(sweep, server):
    sweep.open().request_stop(Stop(0, "cancelled", ""))
    notify_if_over(sweep.open(), server.url())
    assert not server.posts


def test_a_rate_limit_is_waited_out(sweep, server):
    server.answers = [429]
    assert notify_if_over(sweep.finished().open(), server.url("slack")) is None
    assert len(server.posts) == 1


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (404, "HTTP status 404"),
        (302, "HTTP status 302"),
        ("drip", "did not answer within"),
        ("DNS hangs", "did not answer within"),
        ("closed", "Connection refused"),
        ("no TLS", "the request failed"),
    ],
)
def test_a_failed_post_becomes_a_warning_without_the_url(
    sweep, server, monkeypatch, trouble, words
):
    url, server.answers = server.url(), [trouble]
    if "within" in words:
        monkeypatch.setattr(delivery, "LONGEST_S", 0.2)
    if trouble == "DNS hangs":
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: server.closing.wait() and [])
    elif trouble == "closed":
        url = url.replace(str(server.server_port), str(free_port()))
    elif trouble == "no TLS":
        url = url.replace("http", "https")
    ledger = sweep.finished().open()

    warning = notify_if_over(ledger, url)
    assert words in warning
    assert TOKEN not in warning and "127.0.0.1" not in warning
    assert with_failed_posts(summarise(ledger, time.time()), sweep.open()).warnings == [warning]


URL = f"http://127.0.0.1:1/{TOKEN}"


@pytest.mark.parametrize(
    ("line", "value", "words"),
    [
        (f"notify: {URL}", URL, "export SWEEP_WEBHOOK="),
        (f"notify: {{url: '{URL}'}}", URL, "export SWEEP_WEBHOOK="),
        ("notify: HOOK", "", "HOOK is not set here"),
        ("notify: HOOK", f"127.0.0.1/{TOKEN}", "HOOK is not a URL"),
        ("notify: HOOK", f"http://127.0.0.1:{TOKEN}/", "HOOK is not a URL"),
        ("notify: HOOK", f"{URL}\nX: y", "HOOK is not a URL"),
        ("notify: HOOK", f"file://localhost/{TOKEN}", "must start with https://"),
        ("notify: HOOK", f"ntfy+{URL}/", "must end in an ntfy topic"),
        (f"notify: HOOK\nenv: {{A: '{URL}'}}", URL, "also written in the spec"),
        (f"notify: HOOK # {URL}", URL, "sweep.yaml holds the value of the `notify` variable"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, monkeypatch, line, value, words):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    monkeypatch.setenv("HOOK", value)
    with pytest.raises(spotrun.InputError, match=words) as raised:
        spotrun.submit(project(tmp_path, f"command: exit 0\n{line}"))
    assert TOKEN not in str(raised.value)
    assert not spotrun.list_sweeps()
