"""Runs the checks that come before a sweep, and creates what they find missing."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from spotrun.agent.runtimes.docker.engine import engine_problem_here
from spotrun.aws import buckets, roles
from spotrun.aws.account_checks import Account, AccountChecks, check_sign_in
from spotrun.aws.check_log import CheckLog
from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.checks.images import ImageChoice
from spotrun.backends.ec2.checks.network import check_ssh_source
from spotrun.backends.ec2.checks.region import RegionChecks
from spotrun.backends.ec2.checks.remote import RemotePlacement, check_remote
from spotrun.backends.ec2.offers import AccountOffers
from spotrun.backends.ssh.checks import check_targets
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.cost.offers import Offer
from spotrun.ledger import keys
from spotrun.ledger.records import Launch
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.store import Store
from spotrun.models.check import Check
from spotrun.policy.snapshot import Limits
from spotrun.spec.load import SpecFile


@dataclass(frozen=True)
class PreflightResult:
    checks: list[Check]
    account: Account | None = None
    account_offers: AccountOffers | None = None  # This is None if a check has failed.
    checked_targets: list[CheckedTarget] = field(default_factory=list)
    remote: RemotePlacement | None = None


def run_preflight(
    cloud: Cloud,
    source: SpecFile,
    listed: list[Offer],
    trials: int,
    limits: Limits,
    *,
    is_remote: bool = False,
    keep_image_of: Launch | None = None,
) -> PreflightResult:
    """Run every check, and change nothing. A region that fails is skipped if another passes."""
    fleet = source.spec.fleet
    regions = list(dict.fromkeys(offer.region for offer in listed))
    check_log = CheckLog(cloud, {"bucket": fleet.bucket} if fleet.bucket else {})
    check_sign_in(check_log)
    if check_log.has_failed:
        return PreflightResult(check_log.checks)
    first_region = [*regions, cloud.region][0]
    account = AccountChecks(check_log, fleet, first_region, source.spec.container).run()
    checked_targets = check_targets(check_log, source.spec)
    if not fleet.max_instances:
        no_offers = None if check_log.has_failed else AccountOffers(source, {}, [], {}, 0)
        return PreflightResult(check_log.checks, account, no_offers, checked_targets)
    if cloud.simulated and source.spec.container and (problem := engine_problem_here()):
        where = "The sandbox runs containers on this machine, and"
        way_out = "To rehearse without the image, add --set container=null."
        check_log.fail("container", f"{where} {problem}. {way_out}")
    address = check_ssh_source(check_log, fleet)
    regional: list[Check] = []
    passed = []
    images = ImageChoice(check_log, fleet.image, listed, keep_image_of)
    for region in regions:
        region_log = CheckLog(cloud, check_log.own, region)
        offers = [each for each in listed if each.region == region]
        region_checks = RegionChecks(region_log, source, account, offers, images)
        if account_offers := region_checks.run(trials, limits, address):
            passed.append(account_offers)
        regional += region_log.checks
    if not passed or check_log.has_failed:
        return PreflightResult(check_log.checks + regional)
    account_offers = AccountOffers(
        source,
        {name: config for each in passed for name, config in each.region_configs.items()},
        [offer for each in passed for offer in each.offers],
        {quota: vcpus for each in passed for quota, vcpus in each.quotas.items()},
        max(each.disk_gb for each in passed),
    )
    _warn_of_unknown_groups(check_log, account_offers)
    remote = check_remote(check_log, account, account_offers) if is_remote else None
    checks = check_log.checks + [_as_skipped(check) for check in regional]
    if check_log.has_failed:
        return PreflightResult(checks)
    return PreflightResult(checks, account, account_offers, checked_targets, remote)


def provide(
    cloud: Cloud, account: Account, account_offers: AccountOffers, bucket_region: str
) -> Store:
    """Create the bucket and the roles that the account lacks, and return the bucket."""
    bucket = buckets.ensure_bucket(cloud, bucket_region, account.bucket_name)
    if account.may_lack_spot_role:
        roles.create_spot_role(cloud)
    if account.lacks_profile:
        roles.take_steps(cloud, roles.steps_to_create(account.profile, bucket.bucket))
    with suppress(*AWS_ERRORS):  # If these fail, the scheduler later says what is missing.
        roles.take_steps(cloud, account.optional_steps)
    for region in account_offers.region_configs:
        bucket.write(keys.REGIONS + region, b"")  # This tells `gc` where to look.
    return bucket


def _as_skipped(check: Check) -> Check:
    if check.status != "failed":
        return check
    return replace(check, status="warning", detail=f"{check.region} is skipped. {check.detail}")


def _warn_of_unknown_groups(check_log: CheckLog, account_offers: AccountOffers) -> None:
    configs = account_offers.region_configs.values()
    used = {group for config in configs for group in config.security_groups}
    named = account_offers.source.spec.fleet.security_groups
    if unknown := [each for each in named if each.startswith("sg-") and each not in used]:
        check_log.warn("security groups", f"Not found, and so not used: {', '.join(unknown)}.")
