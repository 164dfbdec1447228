"""`watch`, the report's server and shell completion, on sweeps that are written into a folder."""

import http.client
import json
import os
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from helpers import SPOTRUN, cli, shown_by
from made_up_sweeps import store_made_up

import spotrun
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import End, Ended, RunningTrial
from spotrun.planning.stored import local_bucket


@pytest.fixture
def bucket(own_home, monkeypatch):
    monkeypatch.setenv("SPOTRUN_LOCAL", "1")
    return local_bucket()


def snapshot(bucket):
    return {each.key: each.etag for each in bucket.entries("")}


def test_watch_prints_each_new_value_and_ctrl_c_changes_nothing(bucket):
    ledger, journals = store_made_up(bucket, "live", 4, machines=2, running=1, fails=0)
    with subprocess.Popen([*SPOTRUN, "watch"], stdout=subprocess.PIPE, text=True) as watcher:
        assert f"Watching {ledger.manifest.id}" in watcher.stdout.readline()
        assert "Waiting for the last trial to end.\n" in watcher.stdout
        heard = {"0003": RunningTrial(1, 20, [0.123])}
        journals["live-0"].flush({"0003": {"val_loss": 0.123}}, running=heard)
        before = snapshot(bucket)
        line = watcher.stdout.readline()
        watcher.send_signal(signal.SIGINT)
        assert "It goes on." in watcher.stdout.read()
    assert line.startswith("0003 running: lr=")
    assert "val_loss=0.12300 at step 20" in line
    assert (watcher.returncode, snapshot(bucket)) == (0, before)


def test_watch_ends_with_the_sweep_and_outlasts_a_lost_connection(bucket, monkeypatch):
    ledger, _ = store_made_up(bucket, "live", 4, machines=2, running=1, fails=0)
    warnings, real = [], type(bucket).entries
    states = spotrun.watch("live", on_message=warnings.append)
    assert next(states).state == "running"

    def fail_once(*_):
        monkeypatch.setattr(type(bucket), "entries", real)
        raise spotrun.CloudError("AWS is out of reach.")

    monkeypatch.setattr(type(bucket), "entries", fail_once)
    journal = Journal(ledger.store, "scheduler.b")
    journal.append(End("0003", 1, "live-0", 0, 1, "succeeded", 0, {"val_loss": 0.01}))
    journal.append(Ended("live-0", ledger.store.now(), "", True))
    journal.flush()
    (last,) = states
    assert (last.state, last.best.id) == ("finished", "0003")
    assert warnings == ["AWS is out of reach. Trying again."]
    assert json.loads(shown_by("watch", "--json").stdout)["state"] == "finished"


def test_the_server_only_reads_and_answers_only_its_own_name_and_path(bucket):
    ledger, _ = store_made_up(bucket, "done", 3, fails=0)
    before = snapshot(bucket)
    with spotrun.serve_report() as url, spotrun.serve_report(logs=False) as other_url:
        own, other = urlsplit(url), urlsplit(other_url)

        def ask(path, host=None, method="GET", to=own):
            connection = http.client.HTTPConnection(to.netloc)
            connection.request(method, path, headers={"Host": host or to.netloc})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

        assert (own.hostname, len(own.path) > 30, own.path != other.path) == (
            "127.0.0.1",
            True,
            True,
        )
        assert ask(own.path)[0] == ask(own.path, f"localhost:{own.port}")[0] == 200
        assert len(json.loads(ask(f"{own.path}data")[1])["trials"]) == 3
        trial = f"trials/{ledger.manifest.id}/0001"
        assert "Epoch 1/20" in ask(own.path + trial)[1]
        assert json.loads(ask(other.path + trial, to=other)[1])["log"] is None
        for host in (f"example.invalid:{own.port}", "127.0.0.1.example.invalid", "localhost"):
            assert ask(own.path, host)[0] == 403
        for path in ("/", "/data", other.path, f"{own.path}../sweep.json", f"{own.path}trials/x"):
            assert ask(path) == (404, "Open the URL that spotrun printed.")
        assert ask(own.path, method="POST")[0] == 501
        with pytest.raises(spotrun.InputError, match="Give another --port"):
            spotrun.serve_report(port=own.port).__enter__()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((own.hostname, own.port))
    assert snapshot(bucket) == before


def completed(line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split(" ")) - 1)}
    done = cli(env=os.environ | words | {"_SPOTRUN_COMPLETE": "complete_bash"})
    assert not done.stderr
    return done.stdout.split()


def test_the_shell_completes_commands_flags_and_sweeps(bucket, monkeypatch):
    first, second = (store_made_up(bucket, name, 1)[0].manifest.id for name in ("ab", "cd"))
    assert completed("spotrun wa") == ["watch"]
    assert completed("spotrun report --se") == ["--serve"]
    assert completed("spotrun results ") == [second, first]
    monkeypatch.delenv("SPOTRUN_LOCAL")
    assert completed("spotrun rm --local a") == [first]
    assert completed("spotrun watch --profile missing ") == []
