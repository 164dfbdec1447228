"""Starting, resuming and cancelling sweeps."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from spotrun import __version__
from spotrun.api import provisions
from spotrun.api.drafting import Draft
from spotrun.api.planning import Planner
from spotrun.api.reading import open_ledger, read_sweep
from spotrun.api.revising import revise
from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import as_cloud_errors
from spotrun.errors import CloudError, InputError, SpotrunError
from spotrun.ledger import keys
from spotrun.ledger.index import create_sweep
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Manifest, Stop, dump
from spotrun.ledger.sweep import Ledger
from spotrun.preflight.account import Account
from spotrun.preflight.survey import provide, survey
from spotrun.report import wording
from spotrun.report.plan import Plan
from spotrun.report.summary import summarise
from spotrun.report.sweep import Sweep
from spotrun.scheduler.access import SshAccess
from spotrun.scheduler.launcher import Launcher
from spotrun.scheduler.loop import Mandate, Scheduler
from spotrun.scheduler.observer import Observer
from spotrun.scheduler.searching import Search
from spotrun.scheduler.snapshot import Limits
from spotrun.scheduler.supply import Supply, listed_offers
from spotrun.ship.archives import pack_agent, pack_code
from spotrun.ship.keys import own_key
from spotrun.ship.ssh import Cargo


@as_cloud_errors()
def submit(
    spec: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    detach: bool = False,
    first: int | None = None,
    confirm: Callable[[Plan], bool] = lambda _: True,
    on_update: Callable[[Sweep], None] = lambda _: None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """Runs a sweep, and returns once its last instance has ended.

    Nothing is created or rented until `confirm` has accepted the plan. With `detach` it returns
    once the instances have the code. With `first` it pauses after that many trials.
    """
    if first is not None and first < 1:
        raise InputError(f"`first` must be at least 1, not {first}.")
    whole = Draft.load(spec, overrides)
    secrets, cloud = provisions.secrets_of(whole.source), Cloud()
    whole = replace(whole, data=[*whole.data, *provisions.stored_data(cloud, whole.source)])
    draft = whole.cut_to(first)
    later = whole.trial_count - draft.trial_count
    notes = [f"It then pauses, and `resume` runs the other {later:,}."] if later else []
    account, supply, plan = _agree(cloud, draft, cloud.region, notes, confirm)
    with _empty_cargo() as cargo:
        cargo.secrets.update(secrets)
        pack_code(draft.selection, cargo.code)
        bucket = provide(cloud, account, supply, plan.pools[0].region)
        access = SshAccess(cloud, supply.sites, cargo.client_key)
        pieces = provisions.upload(bucket, draft.data, on_message)
        manifest = _manifest(draft, cloud, first)
        ledger = create_sweep(bucket, manifest, whole.trials, cargo.code, pieces)
        with (lease := Lease(ledger)).held():
            launcher = Launcher(cloud, ledger, supply, access, cargo)
            mandate = Mandate(lease, launcher, Search(ledger, lease, draft.source.spec), detach)
            _schedule(cloud, ledger, draft, supply, mandate, on_update, on_message)
    return _conclude(ledger, on_update)


@as_cloud_errors()
def resume(
    sweep: str | None = None,
    *,
    budget: float | None = None,
    retry_failed: bool = False,
    overrides: Iterable[str] = (),
    detach: bool = False,
    confirm: Callable[[Plan], bool] = lambda _: True,
    on_update: Callable[[Sweep], None] = lambda _: None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """Runs what is unfinished, with the stored spec and code, and adopts any live instances.

    `budget` is the new total, with what has been spent.
    """
    cloud = Cloud()
    ledger = open_ledger(cloud, sweep)
    with _empty_cargo() as cargo, (lease := Lease(ledger)).held():
        observer = Observer(cloud, ledger)
        ledger.read_journals()
        observer.look()
        ledger.read_claims()
        observer.journal.flush()
        ledger.store.download(keys.CODE, cargo.code)
        draft, revision = revise(ledger, cargo.code, overrides, budget, retry_failed)
        if draft.trials:
            cargo.secrets.update(provisions.secrets_of(draft.source))
            spent = summarise(ledger, ledger.store.now()).cost_usd
            notes = [f"{wording.money(spent)} of the budget is already spent."]
            if budget is None and any(not each.ended for each in draft.rentals):
                notes.append(
                    "Live instances hold the rest. To rent more beside them, raise --budget."
                )
            region = ledger.manifest.default_region or cloud.region
            account, supply, _ = _agree(cloud, draft, region, notes, confirm)
            provide(cloud, account, supply, ledger.bucket.region)
            access = SshAccess(cloud, supply.sites, cargo.client_key)
            lease.revise(revision)
            launcher = Launcher(cloud, ledger, supply, access, cargo)
            mandate = Mandate(lease, launcher, Search(ledger, lease, draft.source.spec), detach)
            _schedule(cloud, ledger, draft, supply, mandate, on_update, on_message)
        else:
            on_message(f"{ledger.manifest.id} has no trial left to run.")
            if any(each.phase == "kept" and not each.ended for each in draft.rentals):
                on_message("An instance is kept after a failure. `spotrun cancel` ends it.")
            else:
                Scheduler(cloud, ledger, draft.limits).run()
    return _conclude(ledger, on_update)


@as_cloud_errors()
def cancel(sweep: str | None = None) -> Sweep:
    """Stops a sweep, and returns once its last instance has ended.

    Running trials get their grace period to save. A finished sweep stays as it is.
    """
    cloud = Cloud()
    ledger = open_ledger(cloud, sweep)
    if (found := read_sweep(cloud, ledger)).state == "finished":
        return found
    # Afresh, so that the ends that reading only presumed are looked into and recorded.
    ledger = Ledger(ledger.bucket, found.id)
    ledger.read_journals()  # which sets the clock
    ledger.request_stop(Stop(ledger.store.now(), "cancelled", "`spotrun cancel` was run."))
    ledger.read_journals()
    Scheduler(cloud, ledger, Limits(ledger.settings.budget_usd, ledger.settings.job.grace_s)).run()
    return _conclude(ledger)


def _agree(
    cloud: Cloud, draft: Draft, region: str, notes: list[str], confirm: Callable[[Plan], bool]
) -> tuple[Account, Supply, Plan]:
    listed = listed_offers(draft.source, region)
    found = survey(cloud, draft.source, listed, draft.trial_count, draft.limits)
    if not (account := found.account) or not (supply := found.supply):
        failures = [wording.finding(each) for each in found.checks if each.status == "failed"]
        raise CloudError(
            "\n".join([*failures, "Nothing was rented. `spotrun doctor` checks again."])
        )
    notes = notes + [wording.finding(each) for each in found.checks if each.status == "warning"]
    if (bucket := account.bucket) and (away := sorted(supply.sites.keys() - {bucket.region})):
        transfer = (
            f"The bucket is in {bucket.region}. AWS charges about $0.02 a GB for checkpoints and "
            f"outputs sent there from {', '.join(away)}, which comes out of the budget."
        )
        notes = [*notes, transfer]
    draft = replace(draft, quotas=supply.quotas, bucket_region=bucket.region if bucket else None)
    plan = Planner(cloud, draft, supply.offers, supply.disk_gb).plan(notes)
    if not confirm(plan):
        raise SpotrunError("Nothing was rented.")
    return account, supply, plan


def _schedule(
    cloud: Cloud,
    ledger: Ledger,
    draft: Draft,
    supply: Supply,
    mandate: Mandate,
    on_update: Callable[[Sweep], None],
    on_message: Callable[[str], None],
) -> None:
    draft = replace(draft, quotas=supply.quotas, bucket_region=ledger.bucket.region)
    limits = replace(draft.limits, deadline_at=ledger.settings.deadline_at)
    scheduler = Scheduler(cloud, ledger, limits, mandate, on_message)
    scheduler.run(lambda: on_update(summarise(ledger, ledger.store.now())))


@contextmanager
def _empty_cargo() -> Iterator[Cargo]:
    """It has the agent, and a place for the code."""
    with tempfile.TemporaryDirectory(prefix="spotrun-") as folder:
        cargo = Cargo(Path(folder, "agent.tar.gz"), Path(folder, "code.tar.gz"), own_key())
        pack_agent(cargo.agent)
        yield cargo


def _conclude(ledger: Ledger, on_update: Callable[[Sweep], None] = lambda _: None) -> Sweep:
    """Leaves the outcome in S3 as one document, for readers without spotrun."""
    ledger.read_journals()  # for this scheduler's own requests
    sweep = summarise(ledger, ledger.store.now())
    ledger.store.write(keys.RESULTS, dump(sweep.to_json()))
    on_update(sweep)
    return sweep


def _manifest(draft: Draft, cloud: Cloud, first: int | None) -> Manifest:
    return Manifest(
        id="",
        name=draft.source.name,
        created_at=time.time(),
        job=draft.job,
        spec=draft.source.document.data,
        budget_usd=draft.source.spec.budget,
        simulated=cloud.simulated,
        git_commit=draft.selection.git_commit,
        git_dirty=draft.selection.git_dirty,
        spotrun_version=__version__,
        default_region=cloud.region,
        first=first,
        deadline_at=draft.deadline_at(time.time()),
    )
