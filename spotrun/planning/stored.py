"""Opens stored sweeps, for the commands that read one and the plans that build on one."""

from contextlib import suppress
from dataclasses import replace

from spotrun import resources
from spotrun.aws.buckets import known_buckets
from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import describe_sweep_instances
from spotrun.backends.ec2 import events
from spotrun.backends.ec2.repricing import later_prices
from spotrun.backends.ssh.local_agents import dead_agents, ends_of
from spotrun.cost.bill import storage_usd
from spotrun.errors import CloudError, InputError
from spotrun.ledger.folder import FolderStore
from spotrun.ledger.index import find_sweep, sweeps_in
from spotrun.ledger.records import Ended
from spotrun.ledger.removal import Removal, read_removal
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep, Trial
from spotrun.notify.sending import with_failed_posts
from spotrun.report.summary import summarise
from spotrun.report.wording import account_flags

_TRIALS_IN_ONE_PAGE = 500  # The claims and ends of this many trials fit in one S3 listing.


def local_bucket() -> FolderStore:
    return FolderStore(resources.home() / "local")


def stored_sweeps(cloud: Cloud | None) -> dict[str, Store]:
    """Map the id of each sweep to its bucket, newest first. With no cloud, they are local."""
    return sweeps_in(known_buckets(cloud) if cloud else [local_bucket()])


def open_ledger(cloud: Cloud | None, sweep: str | None) -> Ledger:
    buckets = stored_sweeps(cloud)
    if not buckets and cloud:
        raise InputError(
            "This account has no sweeps. Start one with `spotrun submit sweep.yaml`, or say where "
            "to look with --profile, --bucket or --local."
        )
    if not buckets:
        raise InputError(
            f"{local_bucket().bucket} has no sweeps. Start one with "
            "`spotrun submit sweep.yaml --local`."
        )
    found = find_sweep(list(buckets), sweep)
    return Ledger(buckets[found], found)


def read_sweep(cloud: Cloud | None, ledger: Ledger) -> Sweep:
    """Summarise the ledger, with the ends and prices that EC2 knows but no scheduler recorded."""
    history = ledger.history
    ledger.read_journals()
    live = [rental for rental in history.rentals() if not rental.ended]
    if cloud:
        _add_what_ec2_knows(cloud, ledger, {each.launch.region for each in live})
    elif dead := dead_agents(history):
        ledger.read_journals()
        history.apply(ends_of(history, dead))
    silent = [each for each in history.host_runs() if not each.is_live(ledger.store.now())]
    history.apply(Ended(each.name, each.heard_at, "silent", False) for each in silent)
    if history.damaged:
        ledger.read_claims()
        ledger.recover_trials()
    if history.pending() or history.open_claims():
        # Listing many claims is costly, and adds only what happened in the last second of an
        # instance whose end nobody has looked into.
        newly_ended = {r.name for r in history.rentals() if r.ended and r.phase != "done"}
        if len(history.trials) <= _TRIALS_IN_ONE_PAGE or any(r.name in newly_ended for r in live):
            ledger.read_claims()
        ledger.read_control()
        history.apply(history.lost_attempts())
    now = ledger.store.now()
    if cloud:
        history.apply(later_prices(cloud, history.rentals(), now))
    sweep = with_failed_posts(summarise(ledger, now), ledger)
    removal = read_removal(ledger.store)
    return _after_removal(sweep, removal) if removal else sweep


def _after_removal(sweep: Sweep, removal: Removal) -> Sweep:
    sweep = replace(
        sweep, removed=True, estimated_remaining_usd=None, estimated_remaining_seconds=None
    )
    if not removal.is_done:
        keep = " --keep-best N" if removal.kept else ""
        warning = (
            "`spotrun rm` has begun to delete its files. If that was interrupted, finish it with "
            f"`spotrun rm {sweep.id}{keep}{account_flags(sweep)}`."
        )
        return replace(sweep, warnings=[warning, *sweep.warnings])
    size = removal.stored_bytes
    usd_month = 0.0 if sweep.local else storage_usd(size)
    return replace(
        sweep,
        reason=" ".join(filter(None, [sweep.reason, removal.describe(sweep.id)])),
        bill=replace(sweep.bill, stored_bytes=size, storage_usd_month=usd_month),
    )


def _add_what_ec2_knows(cloud: Cloud, ledger: Ledger, regions: set[str]) -> None:
    history = ledger.history
    asked_at = ledger.store.now()
    by_region = {}
    for region in regions:
        with suppress(*AWS_ERRORS):
            by_region[region] = describe_sweep_instances(cloud, ledger.manifest.id, region)
    if by_region:
        ledger.read_journals()
    now = ledger.store.now()
    for region in regions:
        here = [each for each in history.rentals() if each.launch.region == region]
        if region in by_region:
            history.apply(events.news(here, by_region[region], asked_at, now, watching=False))
        else:
            history.apply(events.presumed_ends(here, now))


def find_trial(sweep: Sweep, wanted: str) -> Trial:
    for trial in sweep.trials:
        if wanted and trial.id.lstrip("0") == wanted.lstrip("0"):
            return trial
    if not sweep.trials:
        raise CloudError(" ".join(sweep.warnings))
    first, last = sweep.trials[0].id, sweep.trials[-1].id
    raise InputError(f"{sweep.id} has no trial `{wanted}`. Choose from {first} to {last}.")
