"""From a sweep's history to the public `Sweep`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timezone

from spotrun.cost import bill, forecast
from spotrun.cost.shares import Division, Share, divide, lost_seconds
from spotrun.ledger import keys
from spotrun.ledger.history import History
from spotrun.ledger.machines import HostRun, Rental
from spotrun.ledger.records import Claim, End
from spotrun.ledger.reported import blind_reason
from spotrun.ledger.sweep import Ledger
from spotrun.ledger.telemetry import combined
from spotrun.models.sweep import Attempt, Bill, CodeVersion, Host, Instance, Parent, Sweep, Trial
from spotrun.report.activity import activity
from spotrun.report.advice import advice
from spotrun.report.checkpoint_warnings import checkpoint_warnings
from spotrun.report.code_warnings import code_warnings
from spotrun.report.metric_warnings import metric_warnings
from spotrun.report.packing import with_packing
from spotrun.report.waiting import waiting_for
from spotrun.report.wording import account_flags, counted, some_trials
from spotrun.spec.defaults import DEFAULT_MAX_INSTANCES
from spotrun.timings import timings

_MOST_WARNINGS = 20
_END_PHASES = {
    "budget": "The last of its budget went to the best trials. `resume --budget` raises it.",
    "deadline": "The last of its time went to the best trials. `resume` can move `deadline`.",
}


def summarise(ledger: Ledger, now: float) -> Sweep:
    """Build the public view of a sweep from the records that the ledger has already read.

    Args:
        ledger: The sweep's records.
        now: The Unix time up to which running machines and trials are counted.
    """
    manifest, history, job = ledger.manifest, ledger.history, ledger.settings.job
    division = divide(history, now, ledger.shipped_bytes)
    shares = [*division.by_trial.values(), division.unattributed]
    instances = {rental.name: _instance(rental, now) for rental in history.rentals()}
    hosts = [_host(host_run, now) for host_run in history.host_runs()]
    owned_usd = _owned_shares(history, hosts, now)
    parent_sweep = (manifest.spec.get("from") or {}).get("sweep", "")
    usual_s = forecast.mean_trial_s(history) if history.open_claims() else None
    trials = []
    for trial in sorted(history.trials, key=lambda each: (len(each.id), each.id)):
        attempts, share = history.attempts(trial.id), division.by_trial.get(trial.id, Share())
        reported, state = history.reported(trial.id), history.state(trial.id)
        last_end = attempts[-1] if attempts and isinstance(attempts[-1], End) else None
        trials.append(
            Trial(
                id=trial.id,
                params=trial.params,
                state=state,
                metrics=reported.latest,
                run_seconds=sum((bill.attempt_seconds(each, now) for each in attempts), 0.0),
                cost_usd=share.total,
                on_demand_cost_usd=share.on_demand,
                useful_usd=share.useful,
                lost_usd=share.lost,
                overhead_usd=share.overhead,
                s3_usd=share.s3,
                owned_cost_usd=known_sum(owned_usd.get(trial.id, [])),
                attempts=[_attempt(each, instances.get(each.rental)) for each in attempts],
                score=reported.score(job),
                metric_source=reported.summary.source if reported.summary else None,
                metric_origin=reported.summary.origin if reported.summary else None,
                uncollected=last_end.uncollected if last_end else [],
                error=last_end.error if last_end and state == "failed" else None,
                code_version=attempts[-1].code_version if attempts else None,
                parent=Parent(sweep=parent_sweep, trial=trial.parent) if trial.parent else None,
                **activity(history, attempts, usual_s, now),
            )
        )
    state_of_sweep, reason = _state(ledger, trials, now)
    fleet = ledger.settings.spec.get("fleet") or {}
    max_instances = fleet.get("max_instances") or DEFAULT_MAX_INSTANCES
    saved_usd, saved_s = _saved_by_stopping(trials, history.control.cancelled)
    rest = None if state_of_sweep == "running" else forecast.remaining(history, max_instances)
    sweep = Sweep(
        id=manifest.id,
        name=manifest.name,
        state=state_of_sweep,
        reason=reason,
        created_at=_datetime(manifest.created_at),
        deadline=_datetime(ledger.settings.deadline_at) if ledger.settings.deadline_at else None,
        location=ledger.store.url(),
        git_commit=manifest.git_commit,
        git_dirty=manifest.git_dirty,
        metric=job.metric_name,
        goal=job.metric_goal,
        simulated=manifest.simulated,
        budget_usd=ledger.settings.budget_usd,
        cost_usd=sum(share.total for share in shares),
        on_demand_cost_usd=sum(share.on_demand for share in shares),
        unattributed_cost_usd=division.unattributed.total,
        bill=_free_bill(division) if manifest.is_local else _bill(history, division, now),
        estimated_remaining_usd=rest[0] if rest else None,
        estimated_remaining_seconds=rest[1] if rest else None,
        owned_cost_usd=known_sum(each.cost_usd for each in hosts),
        early_stopping_saved_usd=saved_usd,
        early_stopping_saved_seconds=saved_s,
        repeat=manifest.job.repeat,
        trials=trials,
        instances=list(instances.values()),
        hosts=hosts,
        summary=job.metric_summary,
        local=manifest.is_local,
        code_versions=_code_versions(ledger),
    )
    sweep = with_packing(sweep, history, now)
    every_attempt = (a for trial in history.attempted_trials() for a in history.attempts(trial))
    used = combined(map(history.telemetry_of, every_attempt))
    gpus = (ledger.settings.spec.get("trial") or {}).get("gpus")
    sweep = replace(
        sweep, advice=advice(sweep, used, gpus), waiting_for=waiting_for(sweep, history, now)
    )
    warnings = metric_warnings(sweep, history, job) + checkpoint_warnings(history, job, now)
    warnings += code_warnings(sweep, history) + _warnings(ledger)
    # Without the id, a correction that a warning advises would go to the latest sweep.
    correction = f"`spotrun results {sweep.id}{account_flags(sweep)} --set"
    return replace(
        sweep, warnings=[each.replace("`spotrun results --set", correction) for each in warnings]
    )


def _code_versions(ledger: Ledger) -> list[CodeVersion]:
    return [
        CodeVersion(
            version=version,
            created_at=_datetime(code.at),
            git_commit=code.git_commit,
            git_dirty=code.git_dirty,
            location=ledger.store.url(code.key),
        )
        for version, code in enumerate(ledger.code_versions, start=1)
    ]


def _warnings(ledger: Ledger) -> list[str]:
    history = ledger.history
    found = [
        f"{ledger.store.url(key)} is damaged, so {_what_is_missing(key)}."
        for key in sorted(history.damaged)
    ]
    by_text: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Ordered sets of trials.
    for trial in sorted(history.attempted_trials()):
        for attempt in history.attempts(trial):
            if isinstance(attempt, End):
                for text in attempt.warnings:
                    by_text[text][trial] = None
    found += [f"{some_trials(list(trials))}: {text}" for text, trials in by_text.items()]
    hidden = len(found) - _MOST_WARNINGS
    if hidden > 0:
        return [*found[:_MOST_WARNINGS], f"The trials' logs have {hidden:,} more."]
    return found


def _what_is_missing(key: str) -> str:
    if key == keys.MANIFEST:
        return "the sweep's settings are not known, and it cannot be resumed"
    if key.startswith((keys.QUEUE, keys.REVISIONS)):
        return "trials or their parameters may be missing, and the sweep cannot be resumed"
    if key.startswith(keys.CORRECTIONS):
        return "the metric that `results --save` kept is not in use. Save it again"
    if key == keys.LEARNED:
        return "the search goes on without the results that `learn_from` gave it"
    if key.startswith(keys.JOURNALS):
        return "instances may be missing and the cost may be too low"
    if key.startswith(keys.CLAIMS):
        return "that attempt counts as lost"
    return "the sweep's state may be wrong"


def _saved_by_stopping(
    trials: list[Trial], cancelled: list[str]
) -> tuple[float | None, float | None]:
    """Return the dollars and seconds saved, had each stopped trial run like a succeeded one."""
    succeeded = [trial for trial in trials if trial.state == "succeeded"]
    stopped = [trial for trial in trials if trial.state == "stopped" and trial.attempts]
    stopped = [trial for trial in stopped if trial.id not in cancelled]
    total_s = sum(trial.run_seconds for trial in succeeded)
    if not stopped or not total_s:
        return None, None
    saved_s = sum(max(0.0, total_s / len(succeeded) - trial.run_seconds) for trial in stopped)
    return saved_s * sum(t.useful_usd + t.lost_usd for t in succeeded) / total_s, saved_s


def _bill(history: History, division: Division, now: float) -> Bill:
    charges = [bill.charges(rental, now) for rental in history.rentals()]
    requests = sum(each.requests for each in charges) + bill.schedulers_requests_usd(history)
    is_counted = bool(history.usage) and all(r.usage for r in history.rentals() if r.agent)
    return Bill(
        compute_usd=sum((each.compute for each in charges), 0.0),
        disk_usd=sum((each.disk for each in charges), 0.0),
        address_usd=sum((each.address for each in charges), 0.0),
        requests_usd=requests if is_counted else None,
        storage_usd=division.storage_usd if is_counted else None,
        transfer_usd=sum((each.transfer for each in charges), 0.0) if is_counted else None,
        stored_bytes=division.stored_bytes if is_counted else None,
        storage_usd_month=bill.storage_usd(division.stored_bytes) if is_counted else None,
    )


def _free_bill(division: Division) -> Bill:
    return Bill(
        compute_usd=0.0,
        disk_usd=0.0,
        address_usd=0.0,
        requests_usd=0.0,
        storage_usd=0.0,
        transfer_usd=0.0,
        stored_bytes=division.stored_bytes,
        storage_usd_month=0.0,
    )


def _state(ledger: Ledger, trials: list[Trial], now: float) -> tuple[str, str | None]:
    history, rentals = ledger.history, ledger.history.rentals()
    if any(not each.ended for each in rentals) or any(s.is_live(now) for s in history.host_runs()):
        has_failed = history.stop and history.stop.state == "failed"
        return "running", history.stop.reason if history.stop and has_failed else None
    if history.may_lack_trials:
        return history.stop.state if history.stop else "failed", "Its list of trials is damaged."
    unfinished = "pending", "running", "paused"
    if not history.may_grow and not any(each.state in unfinished for each in trials):
        if history.is_blind(ledger.settings.job):
            return "failed", blind_reason(ledger.settings.job)
        if trials and all(each.state == "failed" for each in trials):
            return "finished", "It has no result."
        if phase := history.control.end_phase:
            return "finished", _END_PHASES.get(phase.cause)
        reason = "`metric.target` was reached." if history.control.target_reached else None
        return "finished", reason
    if history.stop:
        return history.stop.state, history.stop.reason
    if history.first and not history.pending():
        return "paused", f"It was to run only the first {counted(history.first, 'trial')}."
    if history.has_scheduler(now):
        return "running", None
    if any(_ran_out_of_money(r, ledger.settings.job.grace_s, history.revised_at) for r in rentals):
        spent = "Its instances have used their share of the budget."
        return "paused", f"{spent} `resume --budget` raises it."
    if (ledger.settings.spec.get("fleet") or {}).get("slurm") is not None:
        return "paused", "No job of it is running. Any that wait in Slurm's queue will carry it on."
    if ledger.manifest.is_local:
        return "paused", "Its processes have ended, as after a restart of the machine."
    if history.host_runs():
        return "paused", "Its machines have stopped, and no `submit` is there to start them."
    return "paused", "Its instances have ended, and no `submit` is there to rent more."


def _ran_out_of_money(rental: Rental, grace_s: float, since: float) -> bool:
    ended = rental.ended
    if not ended:
        return False
    overdraft_s = 3600 * bill.overdraft_usd(rental, ended.at) / rental.launch.bid_usd_h
    return ended.at >= max(since, timings.winding_down_at(rental.stop_at - overdraft_s, grace_s))


def _attempt(attempt: Claim | End, instance: Instance | None) -> Attempt:
    end = attempt if isinstance(attempt, End) else None
    return Attempt(
        instance=instance.id if instance else attempt.rental,
        started_at=_datetime(attempt.started_at),
        ended_at=_datetime(end.ended_at) if end else None,
        end=end.reason if end else None,
        exit_status=end.exit_status if end else None,
        lost_seconds=lost_seconds(attempt),
    )


def _instance(rental: Rental, now: float) -> Instance:
    launch, ended = rental.launch, rental.ended
    phase = "ending" if rental.is_leaving else rental.phase or "booting"
    return Instance(
        id=rental.started.instance_id if rental.started else rental.name,
        instance_type=launch.instance_type,
        zone=launch.zone,
        market=launch.market,
        state="ended" if ended else phase,
        launched_at=_datetime(rental.launched_at),
        ended_at=_datetime(ended.at) if ended else None,
        price_usd_h=launch.price_usd_h,
        cost_usd=bill.charges(rental, now).machine,
        cost_is_upper_bound=bool(ended and not ended.observed),
        reclaimed=rental.is_reclaimed,
        free=bill.is_free(rental),
        is_scheduler=launch.is_scheduler,
    )


def _host(host_run: HostRun, now: float) -> Host:
    joined, is_live = host_run.joined, host_run.is_live(now)
    hours = max(0.0, (now if is_live else host_run.heard_at) - joined.at) / 3600
    is_ending = host_run.phase in ("reclaimed", "done", "crashed")
    phase = "ending" if is_ending else host_run.phase or "setup"
    return Host(
        id=host_run.name,
        host=joined.place,
        job=joined.job or None,
        gpu=joined.gpu or None,
        gpus=joined.gpus,
        state=phase if is_live else "ended",
        started_at=_datetime(joined.at),
        ended_at=None if is_live else _datetime(host_run.heard_at),
        cost_usd=None if joined.usd_h is None else joined.usd_h * hours,
    )


def _owned_shares(history: History, hosts: list[Host], now: float) -> dict[str, list[float | None]]:
    """Divide each host's cost among its trials, by how long they ran there."""
    if not hosts:
        return {}
    ran: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    for trial in history.trials:
        for each in history.attempts(trial.id):
            ran[each.rental].append((trial.id, bill.attempt_seconds(each, now)))
    shares: defaultdict[str, list[float | None]] = defaultdict(list)
    for host in hosts:
        busy_s = sum(seconds for _, seconds in ran[host.id]) or 1
        for trial_id, seconds in ran[host.id]:
            shares[trial_id].append(host.cost_usd and host.cost_usd * seconds / busy_s)
    return shares


def known_sum(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def _datetime(at: float) -> datetime:
    return datetime.fromtimestamp(at, timezone.utc)
