"""Starting and cancelling sweeps."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from spotrun import __version__
from spotrun.api.planning import LIVE_PRICES, Draft
from spotrun.api.reading import open_ledger, read_sweep
from spotrun.aws.account import ensure_bucket, ensure_role
from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import as_cloud_errors
from spotrun.errors import SpotrunError
from spotrun.ledger import keys
from spotrun.ledger.index import create_sweep
from spotrun.ledger.records import Job, Manifest, Stop, dump
from spotrun.ledger.sweep import Ledger
from spotrun.report.plan import Plan
from spotrun.report.summary import summarise
from spotrun.report.sweep import Sweep
from spotrun.scheduler.launcher import Launcher, open_sites
from spotrun.scheduler.loop import Scheduler
from spotrun.scheduler.policy import Limits
from spotrun.scheduler.supply import Supply, listed_offers
from spotrun.ship.archives import pack_agent, pack_code
from spotrun.ship.keys import KeyPair
from spotrun.ship.ssh import Cargo


@as_cloud_errors()
def submit(
    spec: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    confirm: Callable[[Plan], bool] = lambda _: True,
    on_update: Callable[[Sweep], None] = lambda _: None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """Runs a sweep, and returns once its last instance has ended.

    Nothing is created or rented until `confirm` has accepted the plan.
    """
    draft = Draft.load(spec, overrides)
    cloud = Cloud()
    supply = Supply.survey(cloud, draft.source, listed_offers(draft.source, cloud.region))
    plan = draft.plan(cloud, supply.offers(cloud), supply.disk_gb, LIVE_PRICES, [])
    if not confirm(plan):
        raise SpotrunError("Nothing was rented.")
    with tempfile.TemporaryDirectory(prefix="spotrun-") as folder:
        cargo = Cargo(Path(folder, "agent.tar.gz"), Path(folder, "code.tar.gz"), KeyPair.generate())
        pack_code(draft.selection, cargo.code)
        pack_agent(cargo.agent)
        bucket = ensure_bucket(cloud, plan.pools[0].region)
        ensure_role(cloud)
        sites = open_sites(cloud, supply)
        ledger = create_sweep(bucket, _manifest(draft, cloud), draft.trials, cargo.code)
        launcher = Launcher(cloud, ledger, supply, sites, cargo)
        scheduler = Scheduler(cloud, ledger, draft.limits, launcher, on_message)
        scheduler.run(lambda: on_update(summarise(ledger, ledger.store.now())))
    sweep = _conclude(ledger)
    on_update(sweep)
    return sweep


@as_cloud_errors()
def cancel(sweep: str | None = None) -> Sweep:
    """Stops a sweep for good, and returns once its last instance has ended.

    Running trials get their grace period to save. A finished sweep stays as it is.
    """
    cloud = Cloud()
    ledger = open_ledger(cloud, sweep)
    if (found := read_sweep(cloud, ledger)).state == "finished":
        return found
    # Afresh, so that the ends that reading only presumed are looked into and recorded.
    ledger = open_ledger(cloud, found.id)
    ledger.request_stop(Stop(ledger.store.now(), "cancelled", "`spotrun cancel` was run."))
    ledger.read_journals()
    limits = Limits(ledger.manifest.budget_usd, ledger.manifest.job.grace_s)
    Scheduler(cloud, ledger, limits).run()
    return _conclude(ledger)


def _conclude(ledger: Ledger) -> Sweep:
    """Leaves the outcome in S3 as one document, for readers without spotrun."""
    sweep = summarise(ledger, ledger.store.now())
    ledger.store.write(keys.RESULTS, dump(sweep.to_json()))
    return sweep


def _manifest(draft: Draft, cloud: Cloud) -> Manifest:
    spec = draft.source.spec
    job = Job(
        command=spec.trial_command,
        setup=spec.setup,
        env=spec.env,
        outputs=spec.outputs,
        metric_name=spec.metric.name if spec.metric else None,
        metric_goal=spec.metric.goal if spec.metric else "minimize",
        metric_pattern=spec.metric.pattern if spec.metric else None,
        timeout_s=spec.trial.timeout,
        retries=spec.trial.retries,
        grace_s=spec.trial.grace,
        checkpoint_every_s=spec.trial.checkpoint_every,
    )
    return Manifest(
        id="",
        name=draft.source.name,
        created_at=time.time(),
        job=job,
        spec=draft.source.document.data,
        budget_usd=spec.budget,
        simulated=cloud.simulated,
        git_commit=draft.selection.git_commit,
        git_dirty=draft.selection.git_dirty,
        spotrun_version=__version__,
    )
