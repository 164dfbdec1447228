"""Checks the account and the user's machines, then asks the user to accept the plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from spotrun.aws import catalog
from spotrun.aws.account_checks import Account
from spotrun.aws.buckets import default_bucket
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.checks.remote import RemotePlacement
from spotrun.backends.ec2.offers import AccountOffers, listed_offers
from spotrun.backends.ec2.ssh_access import SshAccess
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.buying.hosts import priced
from spotrun.errors import CloudError, InputError, SpotrunError
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Launch
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.plan import Plan
from spotrun.planning.images import with_image
from spotrun.planning.planner import local_plan, make_plan, require_login_node
from spotrun.planning.prepared import PreparedSweep
from spotrun.planning.stored import local_bucket
from spotrun.report import wording
from spotrun.ship.ssh import Bundle
from spotrun.spec.load import SpecFile
from spotrun.spec.model import Fleet, Spec
from spotrun.sweeps.context import AwsContext, RunContext
from spotrun.sweeps.preflight import provide, run_preflight
from spotrun.sweeps.remote import create_role


@dataclass(frozen=True)
class CheckedAccount:
    cloud: Cloud
    account: Account
    offers: AccountOffers


@dataclass(frozen=True)
class ApprovedPlan:
    plan: Plan
    checked_targets: list[CheckedTarget]
    aws: CheckedAccount | None = None  # A sweep with --local has none.
    remote: RemotePlacement | None = None

    def create_resources(self) -> Store:
        """Create what the account lacks, and return the bucket."""
        if not (aws := self.aws):
            return local_bucket()
        region = self.plan.pools[0].region if self.plan.pools else aws.cloud.region
        bucket = provide(aws.cloud, aws.account, aws.offers, region)
        if self.remote:
            create_role(aws.cloud, self.remote)
        return bucket

    def run_context(
        self, ledger: Ledger, lease: Lease, prepared: PreparedSweep, bundle: Bundle
    ) -> RunContext:
        run = RunContext(ledger, lease, prepared, bundle, self.checked_targets)
        if not (aws := self.aws):
            return run
        access = SshAccess(aws.cloud, aws.offers.region_configs, bundle.client_key)
        return replace(run, aws=AwsContext(aws.cloud, access, aws.offers))


def is_remote(
    cloud: Cloud | None, spec: Spec, asked: bool | None, *, detach: bool, was_remote: bool = False
) -> bool:
    """Decide whether the scheduler runs on an instance. `asked` is `--[no-]remote`, if given."""
    if asked and not cloud:
        raise InputError("--remote rents an instance, which --local does not. Use --detach.")
    if not cloud:
        return False
    if asked and spec.fleet.has_owned:
        raise InputError(
            "A remote scheduler cannot log in to `fleet.hosts` or `fleet.slurm`. Leave out "
            "--remote, or run spotrun on one of those machines."
        )
    needs_a_scheduler = bool(spec.deadline) or spec.is_open_ended
    is_implied = (was_remote or (detach and needs_a_scheduler)) and not spec.fleet.has_owned
    return is_implied if asked is None else asked


def approve(
    cloud: Cloud | None,
    prepared: PreparedSweep,
    notes: list[str],
    confirm: Callable[[Plan], bool],
    resumed: Ledger | None = None,
) -> ApprovedPlan:
    """Run the checks and pass the plan to `confirm`. Nothing is created or rented."""
    if cloud:
        approved = _aws_approval(cloud, prepared, notes, resumed)
    else:
        approved = local_approval(prepared, notes)
    if not confirm(approved.plan):
        raise SpotrunError("Nothing was rented." if cloud else "Nothing was started.")
    return approved


def local_approval(prepared: PreparedSweep, notes: list[str]) -> ApprovedPlan:
    plan, checked = local_plan(prepared, notes)
    return ApprovedPlan(plan, [priced(checked)])


def _aws_approval(
    cloud: Cloud, prepared: PreparedSweep, notes: list[str], resumed: Ledger | None
) -> ApprovedPlan:
    source = _in_own_bucket(cloud, prepared.source, resumed) if resumed else prepared.source
    require_login_node(source)
    region = (resumed and resumed.manifest.default_region) or cloud.region
    found = run_preflight(
        cloud,
        source,
        listed_offers(source, region),
        prepared.trial_count,
        prepared.limits,
        is_remote=prepared.is_remote,
        keep_image_of=_launch_with_image(resumed, source.spec) if resumed else None,
    )
    account, offers = found.account, found.account_offers
    if not account or not offers:
        failures = [wording.finding(each) for each in found.checks if each.status == "failed"]
        raise CloudError(
            "\n".join([*failures, "Nothing was rented. `spotrun doctor` checks again."])
        )
    notes = notes + [wording.finding(each) for each in found.checks if each.status == "warning"]
    bucket_region = account.bucket.region if account.bucket else None
    away = sorted(region for region in offers.region_configs if region != bucket_region)
    if bucket_region and away:
        notes.append(
            f"The bucket is in {bucket_region}. AWS charges about $0.02 a GB for checkpoints and "
            f"outputs sent there from {', '.join(away)}, which comes out of the budget."
        )
    prepared = replace(prepared, quotas=offers.quotas, bucket_region=bucket_region)
    plan = make_plan(cloud, prepared, offers.offers, offers.disk_gb, notes)
    if plan.pools:
        best = plan.pools[0]
        architecture = catalog.instance_types()[best.instance_type].architecture
        image = offers.region_configs[best.region].images[architecture]
        plan = with_image(plan, source.spec.fleet.image, image.name or image.id)
    targets = [priced(each) for each in found.checked_targets]
    return ApprovedPlan(plan, targets, CheckedAccount(cloud, account, offers), found.remote)


def _in_own_bucket(cloud: Cloud, source: SpecFile, ledger: Ledger) -> SpecFile:
    """A sweep that was copied to another bucket names the old one, whose role cannot read it."""
    spec, bucket = source.spec, ledger.bucket.bucket
    if bucket == (spec.fleet.bucket or default_bucket(cloud.account)):
        return source
    fleet = spec.fleet.model_copy(update={"bucket": bucket})
    return replace(source, spec=spec.model_copy(update={"fleet": fleet}))


def _launch_with_image(ledger: Ledger, spec: Spec) -> Launch | None:
    """Return the last launch for trials, whose image is kept, unless `fleet.image` has changed."""
    workers = [each.launch for each in ledger.history.rentals() if not each.launch.is_scheduler]
    if not workers:
        return None
    raw_spec_then = ledger.manifest.spec
    for revision in ledger.revisions:
        if revision.at <= workers[-1].at:
            raw_spec_then = revision.spec
    image_then = Fleet.model_validate(raw_spec_then.get("fleet") or {}).image
    return workers[-1] if image_then == spec.fleet.image else None
