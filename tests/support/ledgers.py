"""Sweeps made from events, with no bucket."""

from types import SimpleNamespace

from spotrun.ledger.history import History
from spotrun.ledger.records import Job, Manifest, TrialDefinition
from spotrun.report.summary import summarise

JOB = Job("train", metric_name="loss")
XYZ = [TrialDefinition(name, {"odd": name != "y"}) for name in "xyz"]


def history_of(*events, trials=XYZ, **usage):
    history = History(trials, retries=0)
    history.apply(events)
    history.usage = usage
    return history


def sweep_of(*events, now=99_999, job=JOB, is_local=False, **history):
    manifest = Manifest("s", "s", 0, job, {}, 10, True, None, False, "0", is_local=is_local)
    ledger = SimpleNamespace(
        manifest=manifest,
        settings=manifest,
        code_versions=[manifest.code],
        shipped_bytes=0,
        history=history_of(*events, **history),
        store=SimpleNamespace(url=lambda key="": f"s3://b/{key}"),
    )
    return summarise(ledger, now)
