"""Ranks a sweep's trials, by its own metric or by a corrected one."""

import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from spotrun.agent.early_stopping import has_reached_target
from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.records import Control, Correction, Job, Reread, Rung, Stop, dump
from spotrun.ledger.removal import Removal, read_removal
from spotrun.ledger.sweep import Ledger
from spotrun.metrics.readings import Readings
from spotrun.metrics.sources import allowed_sources
from spotrun.models.sweep import Sweep, ranked
from spotrun.planning.prepared import with_metric
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.report.summary import summarise
from spotrun.spec.document import Document
from spotrun.spec.load import assignments, validate
from spotrun.spec.model import Metric
from spotrun.sweeps.stored_metrics import stored_values

_PARALLEL_READS = 4


@as_cloud_errors()
def results(
    sweep: str | None = None, *, overrides: Iterable[str] = (), save: bool = False
) -> Sweep:
    """Read a sweep and rank its trials. It changes nothing, unless `save` is set.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        overrides: Changes to `metric` that rank the trials another way, such as "metric.name=acc"
            and "metric.summary=best". The values are read from the stored logs and metrics.
        save: Keep the changes for every later command, and for the trials that `resume` runs.

    Returns:
        The sweep, with its best trial first.

    Raises:
        InputError: There is no such sweep, an override is invalid or is not of `metric`, or
            `save` is set while the sweep runs, with no override, or for a metric that no trial has.
            Or the values would have to be read from files that `rm` has deleted.
        CloudError: The sweep cannot be read from AWS.
    """
    changes = assignments(overrides)
    if save and not changes:
        raise InputError("--save keeps a change. Give one, as in --set metric.name=val_acc.")
    cloud = chosen_cloud()
    ledger = open_ledger(cloud, sweep)
    found = read_sweep(cloud, ledger)
    if save and found.state == "running":
        raise InputError(
            f"{found.id} is running, and its trials still read the old metric. Stop it with "
            "Ctrl-C or `spotrun cancel`, run this again, and then `spotrun resume` it."
        )
    if changes:
        correction = _correction(ledger, changes)
        was_blind = ledger.history.is_blind(ledger.settings.job)
        if not save:
            ledger.history.keep_promotions()
        ledger.history.correct(correction)
        found = _save(ledger, correction, was_blind) if save else _summary(ledger)
    return replace(found, trials=ranked(found))


def rescored(ledger: Ledger, overrides: list[str]) -> Sweep:
    """Return a sweep that has been read, with the scores that a changed `metric` gives it."""
    ledger.history.keep_promotions()
    ledger.history.correct(_correction(ledger, overrides))
    return _summary(ledger)


def _summary(ledger: Ledger) -> Sweep:
    sweep = summarise(ledger, ledger.store.now())
    return replace(sweep, removed=bool(read_removal(ledger.store)))


def _correction(ledger: Ledger, overrides: list[str]) -> Correction:
    history, old = ledger.history, ledger.settings.job
    written, metric = _overridden_metric(ledger.settings.spec.get("metric") or {}, overrides)
    job = with_metric(old, metric)
    trials = history.attempted_trials()
    removal = read_removal(ledger.store)
    read: dict[str, tuple[Reread, dict[int, float | None]]] = {}
    for trial in trials:
        if removal and trial not in removal.kept:
            read[trial] = _without_files(ledger, job, trial, removal), {}
    stored = [trial for trial in trials if trial not in read]
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        read.update(zip(stored, pool.map(partial(_reread, ledger, job), stored), strict=True))
    stored_trials = set(stored)
    rungs = [
        Rung(trial, bracket, read[trial][1].get(bracket))
        for bracket, values in history.rungs.items()
        for trial in values
        if trial in stored_trials
    ]
    rereads = {
        trial: replace(each, is_resumable=any(map(history.last_save_of, history.attempts(trial))))
        for trial, (each, _) in read.items()
    }
    return Correction(written, job, rereads, rungs)


def _overridden_metric(
    stored: dict[str, Any], overrides: list[str]
) -> tuple[dict[str, Any], Metric]:
    """Return the spec's new `metric`, as written and as checked."""
    document = Document("--set", {"command": "true", "metric": dict(stored)})
    for assignment in overrides:
        if not assignment.startswith(("metric.", "metric=")):
            raise InputError(f"--set {assignment}: only `metric` can change here.")
        document.override(assignment)
    written = document.data.get("metric")
    if isinstance(written, dict) and written.get("name") != stored.get("name"):
        for key in ("pattern", "target"):  # The stored ones are for the stored metric.
            if written.get(key) == stored.get(key):
                written.pop(key, None)
    metric = validate(document).metric
    if not metric or not isinstance(written, dict):
        raise InputError("--set: a ranking needs a metric. Name one, as in metric.name=val_acc.")
    return written, metric


def _reread(ledger: Ledger, job: Job, trial: str) -> tuple[Reread, dict[int, float | None]]:
    """Return what the trial reported under `job`, and its values at the brackets."""
    history, name = ledger.history, job.metric_name or ""
    attempt = history.attempts(trial)[-1].attempt
    latest, summary = history.reported(trial)
    known = {name: latest[name]} if name in latest else {}
    is_same = summary and (summary.name, summary.pattern) == (name, job.metric_pattern)
    has_same_sources = allowed_sources(job) == allowed_sources(ledger.settings.job)
    if is_same and has_same_sources and not job.brackets:
        return Reread(attempt, known, summary), {}
    stored = stored_values(ledger, trial, job)
    if not stored.values:
        # An attempt that was lost may have reported in its journal what it never stored.
        is_usable = job.metric_source == "auto" and not job.metric_pattern and not stored.doubt
        return Reread(attempt, known if is_usable else {}, None, stored.doubt), {}
    readings = Readings(job)
    for value in stored.values:
        readings.add({name: value}, stored.origin)
    is_not_a_number = isinstance(known.get(name), str | bool) and stored.values[-1] is None
    last = known if is_not_a_number else readings.latest
    return Reread(attempt, last, readings.summary(stored.source)), readings.rungs


def _without_files(ledger: Ledger, job: Job, trial: str, removal: Removal) -> Reread:
    """Return what a trial's records alone say, or raise InputError if that could rank it wrongly.

    They have the last value of each metric, and the lowest and highest of the sweep's own.
    """
    history, old, name = ledger.history, ledger.settings.job, job.metric_name or ""
    attempt = history.attempts(trial)[-1].attempt
    latest, summary = history.reported(trial)
    known = {name: latest[name]} if name in latest else {}
    is_last = job.metric_summary == "last"
    if name == old.metric_name:
        is_read_alike = allowed_sources(job) == allowed_sources(old)
        is_read_alike &= job.metric_pattern == old.metric_pattern
        if is_read_alike and (is_last or summary or not known):
            return Reread(attempt, known, summary)
    elif is_last and known and job.metric_source == "auto" and not job.metric_pattern:
        return Reread(attempt, known, None)
    if not latest and history.state(trial) != "succeeded":
        return Reread(attempt, {}, None)
    raise InputError(
        f"{removal.describe(ledger.manifest.id)} So `{name}` cannot be read again this way. Rank "
        f"by the last value of a metric in `spotrun results {ledger.manifest.id} --csv`."
    )


def _save(ledger: Ledger, correction: Correction, was_blind: bool) -> Sweep:
    history, job = ledger.history, ledger.settings.job
    # The new correction replaces a damaged one.
    history.damaged -= {key for key in history.damaged if key.startswith(keys.CORRECTIONS)}
    ledger.require_whole()
    has_ended_well = any(history.state(trial) == "succeeded" for trial in correction.trials)
    if has_ended_well and not any(each.metrics for each in correction.trials.values()):
        raise InputError(
            f"No trial has a value of `{job.metric_name}` with these settings, so nothing was "
            "saved. Run the command without --save to see what the trials reported."
        )
    name = secrets.token_hex(8)
    ledger.store.write(keys.correction(name), dump(correction))
    is_reached = has_reached_target(history, job)

    def change(old: Control) -> Control:
        stop = old.stop
        if stop and was_blind and stop.state == "failed":
            stop = Stop(stop.at, "paused", "Its metric has been corrected.")
        target_reached = old.target_reached and is_reached
        return replace(old, correction=name, stop=stop, target_reached=target_reached)

    ledger.change_control(change)
    sweep = _summary(ledger)
    if not history.damaged:
        ledger.store.write(keys.RESULTS, dump(sweep.to_json()))
    return sweep
