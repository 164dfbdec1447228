"""How soon a new value shows, what watching costs, how fast the page opens, and telemetry's CPU.

Name the parts to run, or none for all: delay, requests, page, telemetry.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from made_up_sweeps import store_made_up
from playwright.sync_api import sync_playwright
from stand_in_gpu import stand_in_gpu

import spotrun
from spotrun.agent.process import UserProcess
from spotrun.agent.sampler import Sampler
from spotrun.agent.samples import Samples
from spotrun.aws.buckets import ensure_bucket
from spotrun.aws.cloud import Cloud
from spotrun.ledger.records import RunningTrial
from spotrun.ledger.request_counter import RequestCounter
from spotrun.ledger.usage import Usage
from spotrun.planning.stored import local_bucket

# Each value is the time at which it was printed.
CLOCK = """
command: for i in $(seq {count}); do echo now=$(date +%s.%N); sleep {gap}; done
metric: {{name: now}}
trial: {{gpus: 0}}
"""
RUNNING, WATCHED_S = 200, 120


@contextmanager
def local():
    with mock.patch.dict(os.environ, SPOTRUN_LOCAL="1"):
        yield


def served(url):
    with urllib.request.urlopen(f"{url}data") as reply:
        return json.load(reply)


def delay(folder):
    for place, enter, count, gap in [("local", local, 20, 1.3), ("S3", spotrun.use_sandbox, 99, 1)]:
        (spec := folder / "sweep.yaml").write_text(CLOCK.format(count=count, gap=gap))
        with enter():
            sweep = spotrun.submit(spec, detach=True).id
            seen = {"watch": [], "page": []}
            with spotrun.serve_report(sweep) as url:
                thread = threading.Thread(target=follow_page, args=[url, seen["page"]])
                thread.start()
                for state in spotrun.watch(sweep):
                    seen["watch"].append((time.time(), state.trials[0].metrics.get("now")))
                thread.join()
        for view, looks in seen.items():
            print(f"{place}, {view}: a value showed after at most {longest_wait(looks, gap):.1f} s")


def follow_page(url, seen):
    while True:
        data = served(url)
        seen.append((time.time(), data["trials"][0]["score"]))
        if data["trials"][0]["state"] == "succeeded":
            return
        time.sleep(data["pollSeconds"])


def longest_wait(looks, gap):
    """The value that waited longest is the first one after the last that had been shown."""
    waits, shown = [], None
    for at, value in looks:
        if value != shown and shown:
            waits.append(at - (shown + gap))
        shown = value or shown
    return max(waits)


def requests(folder):
    """Every trial has an instance of its own, whose heartbeats bring a new value every 30 s."""
    with spotrun.use_sandbox():
        bucket = ensure_bucket(Cloud(), "us-east-1")
        _, journals = store_made_up(bucket, "wide", RUNNING, RUNNING, RUNNING)
        used, stop = [], threading.Event()
        real = RequestCounter._add

        def count(counter, usage):
            if counter is not bucket.request_counter:
                used.append(usage)
            real(counter, usage)

        def beat():
            for step in range(20, 10**6):
                for lane, journal in enumerate(journals.values()):
                    trial, values = f"{lane + 1:04}", {"val_loss": 1 / step}
                    journal.flush({trial: values}, running={trial: RunningTrial(1, step)})
                    if stop.wait(max(0, began + 30 * (step - 20 + lane / RUNNING) - time.time())):
                        return

        def measure(view, look):
            look()
            start = sum(used, Usage())
            used.clear()
            since = time.time()
            while time.time() < since + WATCHED_S:
                look()
            hourly = sum(used, Usage()).requests_usd * 3600 / (time.time() - since)
            print(f"{view}: ${start.requests_usd:.4f} to start, and ${hourly:.4f} an hour")
            used.clear()

        began = time.time()
        threading.Thread(target=beat, daemon=True).start()
        # The made-up instances are unknown to EC2, which would have them count as ended.
        with (
            mock.patch.object(RequestCounter, "_add", count),
            mock.patch("spotrun.backends.ec2.events.news", return_value=[]),
        ):
            measure("watch", spotrun.watch().__next__)
            with spotrun.serve_report() as url:
                measure("page", lambda: time.sleep(served(url)["pollSeconds"]))
        stop.set()


def page(folder):
    with local(), mock.patch("os.fsync"):
        store_made_up(local_bucket(), "large", 10_000, machines=200)
        began = time.perf_counter()
        file = spotrun.write_report("large", to=folder / "report.html")
    print(f"written in {time.perf_counter() - began:.1f} s, {file.stat().st_size / 1e6:.0f} MB")
    note_times = """
        new MutationObserver(() => {
          if (document.querySelector("#leaderboard td")) window.usableAt ??= performance.now();
          if (document.body?.dataset.drawn) window.drawnAt ??= performance.now();
        }).observe(document, {subtree: true, childList: true, attributes: true});
    """
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[no_names]
        )
        times = []
        for _ in range(5):
            tab = browser.new_page(viewport={"width": 1300, "height": 900})
            tab.add_init_script(note_times)
            tab.goto(file.as_uri())
            tab.wait_for_function("() => window.drawnAt", polling=500)
            times.append(tab.evaluate("[usableAt / 1000, drawnAt / 1000]"))
            tab.close()
    usable_s, drawn_s = map(statistics.median, zip(*times, strict=True))
    print(f"the first screen after {usable_s:.1f} s, and every chart after {drawn_s:.1f} s")


def telemetry(folder):
    """Four trials hold 256 MB each. The second driver uses 50 ms of CPU a call, like a real one."""
    stand_in_gpu(folder, folder, percent=20)
    slow = folder / "slow-smi"
    burn = "import time\nwhile time.process_time() < 0.05: pass"
    slow.write_text(f'#!/bin/sh\n{sys.executable} -Sc "{burn}"\nexec {folder}/bin/nvidia-smi "$@"')
    slow.chmod(0o755)
    argv = [sys.executable, "-c", "import time; held = b'x' * 2**28; time.sleep(600)"]
    for driver in (folder / "bin/nvidia-smi", slow):
        os.environ["SPOTRUN_NVIDIA_SMI"] = str(driver)
        trials = {UserProcess(argv, folder, {}, print): Samples(["0"]) for _ in range(4)}
        for process, samples in trials.items():
            samples.start(process.pids, time.time())
        before = sum(os.times()[:4])
        Sampler(4, lambda running=trials: list(running.values())).start()
        time.sleep(WATCHED_S)
        print(f"{driver.name}: {(sum(os.times()[:4]) - before) / WATCHED_S:.2%} of a CPU")
        for process in list(trials):
            del trials[process]
            process.kill()


def main():
    parts = {each.__name__: each for each in (delay, requests, page, telemetry)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
            os.environ["SPOTRUN_HOME"] = home
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
