"""Runs a sweep's scheduler in this process, on the user's machine or on a remote one."""

import os
from dataclasses import replace

from spotrun.agent.redaction import WEBHOOK
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.backend import Ec2Backend
from spotrun.errors import SpotrunError
from spotrun.ledger import keys
from spotrun.ledger.lease import TakenOver
from spotrun.ledger.records import dump
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.notify.sending import notify_if_over, with_failed_posts
from spotrun.report.summary import summarise
from spotrun.scheduler.context import SchedulerContext
from spotrun.scheduler.loop import Scheduler
from spotrun.scheduler.trial_feed import TrialFeed
from spotrun.ship.archives import pack_agent
from spotrun.sweeps.backends import BACKENDS
from spotrun.sweeps.context import Callbacks, RunContext
from spotrun.sweeps.tally import keep_tally


def schedule(run: RunContext, callbacks: Callbacks, *, detach: bool = False) -> None:
    ledger, aws = run.ledger, run.aws
    stays_here = not aws and not any(each.target.slurm for each in run.targets)
    pack_agent(run.bundle.agent, link_libraries=stays_here)
    quotas = aws.offers.quotas if aws else {}
    prepared = replace(run.prepared, quotas=quotas, bucket_region=ledger.bucket.region)
    # An endless search has nothing to finish by its deadline, and just ends there.
    deadline_at = None if prepared.runs_to_budget else ledger.settings.deadline_at
    limits = replace(prepared.limits, deadline_at=deadline_at)
    if not aws:
        limits = replace(limits, max_instances=0)
    context = SchedulerContext(ledger, limits, run.lease, callbacks.say)
    trial_feed = TrialFeed(ledger, run.lease, prepared.source.spec)
    backends = [make(run, context) for make in BACKENDS]
    scheduler = Scheduler(context, [each for each in backends if each], trial_feed, detach=detach)
    try:
        # On an instance, SIGTERM means that the machine is going, not that the sweep should stop.
        scheduler.run(
            lambda: callbacks.update(summarise(ledger, ledger.store.now())),
            catch_signals=not (aws and aws.own_rental),
        )
    except TakenOver:
        raise
    except Exception as error:  # The caller may not get to `write_results`.
        url = run.bundle.secrets.get(WEBHOOK) if context.interrupts.count < 2 else None
        fault = str(error) if isinstance(error, SpotrunError) else "Its scheduler crashed."
        if warning := notify_if_over(ledger, url, holds_lease=True, fault=fault):
            callbacks.say(warning)
        raise


def end_instances(cloud: Cloud, context: SchedulerContext) -> str | None:
    """Sees a stopped or finished sweep to its end. Returns a message if EC2 did not confirm it."""
    backend = Ec2Backend(context, cloud)
    Scheduler(context, [backend]).run()
    return backend.unconfirmed


def write_results(ledger: Ledger, callbacks: Callbacks, webhook: str | None = None) -> Sweep:
    """Leaves the outcome in the ledger as one document, for readers without spotrun.

    It also tells the spec's webhook, whose URL by default is in this process's environment.
    """
    ledger.read_journals()  # for this scheduler's own requests
    ledger.recover_trials()
    sweep = summarise(ledger, ledger.store.now())
    if not ledger.history.damaged:  # or it would replace a good one, which recovery reads
        ledger.store.write(keys.RESULTS, dump(sweep.to_json()))
    keep_tally(ledger, sweep)
    callbacks.update(sweep)
    warning = notify_if_over(ledger, webhook or os.environ.get(ledger.settings.job.notify or ""))
    if warning:
        return replace(sweep, warnings=[*sweep.warnings, warning])
    return with_failed_posts(sweep, ledger)
