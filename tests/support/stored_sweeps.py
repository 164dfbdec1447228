"""Ended sweeps that are written straight into a store, for tests of many sweeps."""

import base64
import json
import time
from pathlib import Path

from helpers import ROOT, make_launch

from spotrun.ledger import keys
from spotrun.ledger.index import create_sweep
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import End, Ended, Job, Manifest, Piece, Started, TrialDefinition

HOUR = 3600
DAY = 24 * HOUR


def store_sweep(bucket, name, data=(), ran=((3 * HOUR, HOUR),), instance_type="g4dn.xlarge"):
    """Each of `ran` is a trial on an instance of its own: how long ago both began and ended.

    The instances cost 0.2 USD an hour, and the first trial is the best. `data` names its pieces.
    """
    now = time.time()
    job = Job("train", metric_name="loss", data={"set": None} if data else {})
    manifest = Manifest("", name, now - ran[0][0], job, {}, 10, True, None, False, "0")
    trials = [TrialDefinition(f"{n + 1:04}", {"n": n}) for n in range(len(ran))]
    pieces = [Piece("set", keys.DATA + each, 100) for each in data]
    for piece in pieces:
        bucket.write(piece.key, bytes(100))
    ledger = create_sweep(bucket, manifest, trials, Path(__file__), pieces)
    journal = Journal(ledger.store, "scheduler.a")
    for trial, (began, ended) in zip(trials, ran, strict=True):
        rental, start, end = f"r{trial.id}", now - began, now - ended
        launch = make_launch(rental, at=start, instance_type=instance_type, market="on-demand")
        result = End(trial.id, 1, rental, start, end, "succeeded", 0, {"loss": trial.params["n"]})
        for event in launch, Started(rental, f"i-{rental}", start), result:
            journal.append(event)
        journal.append(Ended(rental, end, "", True))
        ledger.store.write(keys.outputs(trial.id, 1) + "model.pt", bytes(1000))
    journal.flush()
    return ledger


def restore_released(bucket, number):
    """Writes the recorded sweep of a released format, and returns its id."""
    recorded = json.loads((ROOT / f"tests/fixtures/ledger-{number}.json").read_text())
    for key, text in recorded.items():
        bucket.write(key, base64.b64decode(text) if key.endswith(".zip") else text.encode())
    return next(keys.indexed_sweep(key) for key in recorded if key.startswith(keys.INDEX))
