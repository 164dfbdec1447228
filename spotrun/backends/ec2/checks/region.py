"""Whether a sweep can run in one region, and what it would rent there."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from botocore.exceptions import ClientError

from spotrun.aws import errors, firewall
from spotrun.aws.account_checks import Account
from spotrun.aws.check_log import CheckLog
from spotrun.aws.images import Image
from spotrun.aws.launches import RegionConfig, dry_run_launch
from spotrun.aws.market import live_offers
from spotrun.backends.ec2.checks import network
from spotrun.backends.ec2.checks.images import ImageChoice
from spotrun.backends.ec2.checks.quotas import check_quotas
from spotrun.backends.ec2.offers import (
    DEFAULT_DISK_GB,
    AccountOffers,
    container_gb,
    launch_request_for,
    pools_at_any_price,
)
from spotrun.cost.offers import Offer
from spotrun.ledger.s3 import AWS_ERRORS, error_code
from spotrun.policy.launches import fits_quota
from spotrun.policy.pools import Pool, slots
from spotrun.policy.ranking import Ranking
from spotrun.policy.snapshot import Limits
from spotrun.spec.load import SpecFile

_FREE_DISK_GB = 25


@dataclass(frozen=True)
class RegionChecks:
    check_log: CheckLog
    source: SpecFile
    account: Account
    listed: list[Offer]  # one region's, from the price table
    choice: ImageChoice

    def run(self, trials: int, limits: Limits, address: str | None) -> AccountOffers | None:
        """Logs each check, and returns what can be rented, or None if a check fails."""
        check_log, account = self.check_log, self.account
        fleet, region = self.source.spec.fleet, self.listed[0].region
        offers, subnets, groups, images = [], {}, [], {}
        with check_log.about("prices"):
            offers = live_offers(check_log.cloud, self.listed)
        if check_log.has_failed:
            return None  # every other call would fail in the same way
        has_bucket = account.bucket.region == region if account.bucket else len(fleet.regions) < 2
        with check_log.about("subnet"):
            subnets = network.choose_subnets(check_log, fleet, region, has_bucket)
        with check_log.about("security groups"):
            for vpc in {subnet.vpc for subnet in subnets.values()}:
                groups = network.choose_groups(check_log, fleet, region, vpc, address)
        with check_log.about("image"):
            images = self._images(region)
        disk_gb = self._disk_gb(images, limits, trials)
        offers = [offer for offer in offers if offer.zone in subnets]
        if subnets and not offers:
            check_log.fail(
                "prices",
                f"EC2 lists no fitting instance type in {', '.join(sorted(subnets))}. Add to "
                "`fleet.regions` or `fleet.subnets`.",
            )
        pools = pools_at_any_price(self.source, offers or self.listed, disk_gb)
        pools = Ranking(limits).ranked(pools, trials)
        limits = check_quotas(check_log, pools, trials, limits)
        if check_log.has_failed:
            return None
        pools = [pool for pool in pools if fits_quota(pool, limits)]
        config = RegionConfig(
            region,
            images,
            subnets,
            groups,
            fleet.is_private,
            account.profile,
            account.bucket_name,
            fleet.tags,
        )
        with check_log.about("launch"):
            barred = self._dry_run_launch(config, Ranking(limits).acceptable(pools, trials))
            offers = [pool.offer for pool in pools if pool.offer.type.name not in barred]
            return AccountOffers(
                self.source, {region: config}, offers, dict(limits.quotas), disk_gb
            )
        return None

    def _images(self, region: str) -> dict[str, Image]:
        images = {
            architecture: self.choice.pick(region, architecture)
            for architecture in sorted({offer.type.architecture for offer in self.listed})
        }
        for image in images.values():
            self.check_log.ok("image", f"{image.id}, {image.root_gb}GB: {image.name}")
        return images

    def _disk_gb(self, images: dict[str, Image], limits: Limits, trials: int) -> int:
        data_gb, parent_gb = math.ceil(limits.data_gb), math.ceil(limits.parent_gb)
        root_gb = max((image.root_gb for image in images.values()), default=0)
        most_slots = max(len(slots(each.type, self.source.spec.trial)) for each in self.listed)
        # Half as much again is for the copy that is made to save a checkpoint.
        parents_gb = math.ceil(1.5 * limits.parent_gb * min(trials, most_slots))
        roomy_gb = max(DEFAULT_DISK_GB, root_gb + data_gb + parents_gb + _FREE_DISK_GB)
        roomy_gb += container_gb(self.source)
        disk_gb = math.ceil(self.source.spec.fleet.disk or roomy_gb)
        if disk_gb < (least_gb := root_gb + data_gb + parent_gb):
            what = "the image and `data` take" if data_gb else "the image alone takes"
            if parent_gb:
                what = "the image, any `data` and the files of one trial's parent take"
            raise self.source.document.error(
                ("fleet", "disk"), f"{what} {least_gb}GB. Ask for more than that."
            )
        return disk_gb

    def _dry_run_launch(self, config: RegionConfig, pools: Sequence[Pool]) -> list[str]:
        """Tries pools until one is allowed. Returns the types that the organisation barred."""
        check_log, barred = self.check_log, list[str]()
        own = firewall.find_groups(
            check_log.cloud, config.region, group_name=firewall.GROUP, vpc_id=config.vpc
        )
        # The request leaves out what `submit` has yet to create.
        groups = config.security_groups or [each["GroupId"] for each in own]
        profile = None if self.account.lacks_profile else config.instance_profile
        config = replace(config, security_groups=groups, instance_profile=profile)
        types = {pool.offer.type.name for pool in pools}
        for pool in pools:
            if pool.offer.type.name in barred:
                continue
            try:
                dry_run_launch(check_log.cloud, launch_request_for(pool, "dry-run"), config)
            except AWS_ERRORS as error:
                kind = self._lasting_refusal(error, config)
                if kind == "barred" and len(barred) + 1 < len(types):
                    barred.append(pool.offer.type.name)
                    continue
                if kind:
                    raise
                check_log.warn("launch", f"A dry run did not pass. {errors.explain(error)}")
            else:
                check_log.ok("launch", f"A dry run of {pool.name} passed.")
            break
        if barred:
            check_log.warn("launch", f"Your organisation does not allow {', '.join(barred)}.")
        return barred

    def _lasting_refusal(self, error: Exception, config: RegionConfig) -> str | None:
        """Returns its kind, or None if it is temporary or due to what the dry run left out."""
        if not isinstance(error, ClientError):
            return None
        kind = errors.refusal(error)
        is_about_groups = re.search("security.group", str(error), re.IGNORECASE)
        submit_may_fix = (
            (not config.security_groups and is_about_groups)
            or (not config.instance_profile and kind == "barred")
            or (self.account.may_lack_spot_role and error_code(error) == errors.NO_SPOT_ROLE)
        )
        return kind if kind in ("barred", "region", "account") and not submit_may_fix else None
