"""Sweeps of any size with plausible curves, written straight into a store."""

import json
import math
import random
import time
from pathlib import Path

from helpers import make_launch

from spotrun.ledger import keys
from spotrun.ledger.index import create_sweep
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import (
    RECLAIMED,
    AgentPhase,
    Claim,
    End,
    Ended,
    Job,
    Manifest,
    RunningTrial,
    Started,
    TrialDefinition,
)
from spotrun.ledger.telemetry import Telemetry

SPEC = {
    "command": "python train.py ${args}",
    "method": "random",
    "metric": {"name": "val_loss"},
    "parameters": {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-2},
        "batch_size": [16, 32, 64, 128],
        "optimizer": ["adamw", "sgd", "lion"],
        "dropout": {"min": 0.0, "max": 0.5},
        "layers": {"min": 2, "max": 12},
    },
}
USED = Telemetry(600, 1.1, 4, 2.3, 16, 0.18, 2, 15, 35, 1)
STEPS, TRIAL_S = 20, 600


def store_made_up(bucket, name, count, machines=4, running=0, seeds=1, fails=0.04, is_local=False):
    """`lr` matters most, and its best value is the highest. Returns the ledger and the journals."""
    chance, now = random.Random(name), time.time()
    repeat = {"seed": list(range(seeds))} if seeds > 1 else {}
    job = Job(SPEC["command"], metric_name="val_loss", repeat=list(repeat))
    began = now - math.ceil(count / machines) * TRIAL_S - 200 + (300 if running else 0)
    spec = SPEC | {"repeat": repeat}
    manifest = Manifest("", name, began, job, spec, 500, True, None, False, "0", is_local=is_local)
    drawn = [_params(chance) for _ in range(count // seeds)]
    params = [each | ({"seed": n} if repeat else {}) for each in drawn for n in range(seeds)]
    trials = [TrialDefinition(f"{n + 1:04}", each) for n, each in enumerate(params)]
    ledger = create_sweep(bucket, manifest, trials, Path(__file__))
    scheduler, journals = Journal(ledger.store, "scheduler.a"), {}
    for lane in range(min(machines, count)):
        rental, own = f"{name}-{lane}", trials[lane::machines]
        scheduler.append(make_launch(rental, at=began, slots=1, gpu="T4", stop_at=now + 9999))
        scheduler.append(Started(rental, f"i-{chance.getrandbits(68):017x}", began))
        journal = journals[rental] = Journal(ledger.store, rental)
        journal.append(AgentPhase(rental, began + 180, "working"))
        latest, live = {}, {}
        for number, trial in enumerate(own):
            start = began + 180 + number * TRIAL_S
            if lane < running and trial is own[-1]:
                rows = _store_files(ledger, trial, chance, chance.randint(3, STEPS - 1))
                journal.append(Claim(trial.id, 1, rental, start))
                losses, ends_at = [row["val_loss"] for row in rows], now + chance.uniform(9, 5000)
                latest[trial.id] = rows[-1]
                live[trial.id] = RunningTrial(1, len(rows), losses, ends_at, USED)
            else:
                journal.append(_end(ledger, trial, rental, start, chance, fails))
        if not live:
            ended_at = began + 190 + len(own) * TRIAL_S
            scheduler.append(Ended(rental, ended_at, RECLAIMED * (lane % 9 == 3), True))
        journal.flush(latest, running=live)
    scheduler.flush()
    return ledger, journals


def _params(chance):
    return {
        "lr": 10 ** chance.uniform(-5, -2),
        "batch_size": chance.choice([16, 32, 64, 128]),
        "optimizer": chance.choice(["adamw", "sgd", "lion"]),
        "dropout": chance.uniform(0, 0.5),
        "layers": chance.randint(2, 12),
    }


def _end(ledger, trial, rental, start, chance, fails):
    if chance.random() < fails:
        error = "RuntimeError: CUDA error: device-side assert triggered"
        ledger.store.write(keys.log_chunk(keys.trial_log(trial.id, 1), 0), error.encode())
        return End(trial.id, 1, rental, start, start + 40, "failed", 1, error=error)
    steps = 6 if trial.params["lr"] < 3e-5 else STEPS
    rows, end = _store_files(ledger, trial, chance, steps), start + TRIAL_S * steps / STEPS
    reason = "succeeded" if steps == STEPS else "stopped"
    return End(trial.id, 1, rental, start, end, reason, 0, rows[-1], reports=steps, telemetry=USED)


def _store_files(ledger, trial, chance, steps):
    p = trial.params
    floor = 0.3 - 0.35 * math.log10(100 * p["lr"]) + 0.15 * (p["optimizer"] == "sgd")
    floor += (p["dropout"] - 0.2) ** 2 + chance.gauss(0, 0.02)
    losses = [floor + 2 * math.exp(-n / 4) + chance.gauss(0, 0.004) for n in range(1, steps + 1)]
    rows = [{"val_loss": round(x, 5), "val_acc": round(math.exp(-x / 3), 5)} for x in losses]
    log = "".join(f"Epoch {n + 1}/{STEPS} {row}\n" for n, row in enumerate(rows))
    ledger.store.write(keys.metrics(trial.id, 1), "\n".join(map(json.dumps, rows)).encode())
    ledger.store.write(keys.log_chunk(keys.trial_log(trial.id, 1), 0), log.encode())
    ledger.store.write(keys.outputs(trial.id, 1) + "model.pt", bytes(2048))
    return rows
