"""From a sweep's history to the public `Sweep`."""

from datetime import datetime, timezone

from spotrun.cost import bill
from spotrun.ledger import keys, timing
from spotrun.ledger.history import History, Rental
from spotrun.ledger.records import Claim, End, Metrics
from spotrun.ledger.sweep import Ledger
from spotrun.report.sweep import Attempt, Instance, Sweep, Trial

_INSTANCE_STATES = {"setup": "setup", "working": "working", "done": "ending", "crashed": "ending"}


def summarise(ledger: Ledger, now: float) -> Sweep:
    manifest, history = ledger.manifest, ledger.history
    paid, on_demand = bill.paid(history, now), bill.at_on_demand_prices(history, now)
    instances = {
        rental.name: _instance(rental, paid.by_rental[rental.name]) for rental in history.rentals()
    }
    trials = []
    for trial in history.trials:
        attempts = history.attempts(trial.id)
        trials.append(
            Trial(
                id=trial.id,
                params=trial.params,
                state=history.state(trial.id),
                metrics=_last_metrics(history, attempts),
                run_seconds=sum((bill.attempt_seconds(each, now) for each in attempts), 0.0),
                cost_usd=paid.by_trial.get(trial.id, 0.0),
                on_demand_cost_usd=on_demand.by_trial.get(trial.id, 0.0),
                attempts=[_attempt(each, instances.get(each.rental)) for each in attempts],
            )
        )
    state, reason = _state(history, trials, now)
    return Sweep(
        id=manifest.id,
        name=manifest.name,
        state=state,
        reason=reason,
        created_at=_moment(manifest.created_at),
        location=f"s3://{ledger.store.bucket}/{ledger.store.prefix}",
        git_commit=manifest.git_commit,
        git_dirty=manifest.git_dirty,
        metric=manifest.job.metric_name,
        goal=manifest.job.metric_goal,
        simulated=manifest.simulated,
        budget_usd=manifest.budget_usd,
        cost_usd=paid.total,
        on_demand_cost_usd=on_demand.total,
        unattributed_cost_usd=paid.unattributed,
        trials=trials,
        instances=list(instances.values()),
    )


def _state(history: History, trials: list[Trial], now: float) -> tuple[str, str | None]:
    if any(not rental.ended for rental in history.rentals()):
        return "running", None
    if all(trial.state in ("succeeded", "failed") for trial in trials):
        return "finished", None
    if history.stop:
        return history.stop.state, history.stop.reason
    heartbeats = [at for name, at in history.heard_at.items() if name.startswith(keys.SCHEDULER)]
    if heartbeats and now - max(heartbeats) < 3 * timing.HEARTBEAT_S:
        return "running", None
    return "paused", "Its instances have ended, and no `submit` is there to rent more."


def _last_metrics(history: History, attempts: list[Claim | End]) -> Metrics:
    if not attempts:
        return {}
    last = attempts[-1]
    if isinstance(last, End):
        return last.metrics
    return history.progress.get(last.rental, {}).get(last.trial, {})


def _attempt(attempt: Claim | End, instance: Instance | None) -> Attempt:
    end = attempt if isinstance(attempt, End) else None
    return Attempt(
        instance=instance.id if instance else attempt.rental,
        started_at=_moment(attempt.started_at),
        ended_at=_moment(end.ended_at) if end else None,
        end=end.reason if end else None,
        exit_status=end.exit_status if end else None,
    )


def _instance(rental: Rental, cost_usd: float) -> Instance:
    launch, ended = rental.launch, rental.ended
    phase = _INSTANCE_STATES[rental.agent.phase] if rental.agent else "booting"
    return Instance(
        id=rental.started.instance_id if rental.started else rental.name,
        instance_type=launch.instance_type,
        zone=launch.zone,
        market=launch.market,
        state="ended" if ended else phase,
        launched_at=_moment(rental.launched_at),
        ended_at=_moment(ended.at) if ended else None,
        price_usd_h=launch.price_usd_h,
        cost_usd=cost_usd,
        cost_is_upper_bound=bool(ended and not ended.observed),
    )


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, timezone.utc)
