"""Whether a sweep can run in one region, and what it would rent there."""

import math
from dataclasses import replace

from botocore.exceptions import BotoCoreError, ClientError

from spotrun.aws import firewall, meanings
from spotrun.aws.images import Image, find_image
from spotrun.aws.launches import Order, Site, rehearse
from spotrun.aws.market import live_offers
from spotrun.cost.offers import Offer
from spotrun.ledger.store import error_code
from spotrun.preflight import network
from spotrun.preflight.account import Account
from spotrun.preflight.findings import Findings
from spotrun.preflight.quotas import check_quotas
from spotrun.scheduler.policy import Limits, fits_quota
from spotrun.scheduler.pools import Pool
from spotrun.scheduler.supply import DEFAULT_DISK_GB, Supply, pools_at_any_price
from spotrun.spec.load import SpecFile

_FREE_DISK_GB = 25


class RegionChecks:
    def __init__(
        self, findings: Findings, source: SpecFile, account: Account, listed: list[Offer]
    ) -> None:
        self._findings = findings
        self._cloud = findings.cloud
        self._source = source
        self._fleet = source.spec.fleet
        self._account = account
        self._listed = listed
        self._region = listed[0].region

    def run(self, trials: int, limits: Limits, address: str | None) -> Supply | None:
        findings, fleet, region, account = self._findings, self._fleet, self._region, self._account
        offers, subnets, groups, images = [], {}, [], {}
        with findings.about("prices"):
            offers = live_offers(self._cloud, self._listed)
        if findings.has_failed:
            return None  # and every other call would say the same
        with findings.about("subnet"):
            subnets = network.choose_subnets(findings, fleet, region)
        with findings.about("security groups"):
            for vpc in {subnet.vpc for subnet in subnets.values()}:
                groups = network.choose_groups(findings, fleet, region, vpc, address)
        with findings.about("image"):
            images = self._images()
        disk_gb = self._disk_gb(images)
        offers = [offer for offer in offers if offer.zone in subnets]
        if subnets and not offers:
            findings.fail(
                "prices",
                f"EC2 lists no fitting instance type in {', '.join(sorted(subnets))}. Add to "
                "`fleet.regions` or `fleet.subnets`.",
            )
        pools = pools_at_any_price(self._source, offers or self._listed, disk_gb)
        pools = limits.workload(trials).ranked(pools)
        limits = check_quotas(findings, pools, trials, limits)
        if findings.has_failed:
            return None
        pools = [pool for pool in pools if fits_quota(pool, limits)]
        site = Site(
            region,
            images,
            subnets,
            groups,
            fleet.is_private,
            account.profile,
            account.bucket_name,
            fleet.tags,
        )
        with findings.about("launch"):
            self._rehearse(site, pools[0])
        offers, quotas = [pool.offer for pool in pools], dict(limits.quotas)
        supply = Supply(self._source, {region: site}, offers, quotas, disk_gb)
        return None if findings.has_failed else supply

    def _images(self) -> dict[str, Image]:
        images = {
            architecture: find_image(self._cloud, self._region, self._fleet.image, architecture)
            for architecture in sorted({offer.type.architecture for offer in self._listed})
        }
        for image in images.values():
            self._findings.ok("image", f"{image.id}, {image.root_gb}GB: {image.name}")
        return images

    def _disk_gb(self, images: dict[str, Image]) -> int:
        root_gb = max((image.root_gb for image in images.values()), default=0)
        disk_gb = math.ceil(self._fleet.disk or max(DEFAULT_DISK_GB, root_gb + _FREE_DISK_GB))
        if disk_gb < root_gb:
            raise self._source.document.error(
                ("fleet", "disk"), f"the image alone takes {root_gb}GB. Ask for more than that."
            )
        return disk_gb

    def _rehearse(self, site: Site, pool: Pool) -> None:
        """With as much of the real request as exists before `submit` has created anything."""
        findings, offer = self._findings, pool.offer
        own = firewall.find_groups(
            self._cloud, site.region, group_name=firewall.GROUP, vpc_id=site.vpc
        )
        site = replace(
            site,
            security_groups=site.security_groups or [each["GroupId"] for each in own],
            instance_profile=None if self._account.lacks_profile else site.instance_profile,
        )
        assert offer.zone
        bid = pool.bid_usd_h if pool.market == "spot" else None
        try:
            rehearse(self._cloud, Order("dry-run", offer.type, offer.zone, bid, pool.disk_gb), site)
        except (BotoCoreError, ClientError) as error:
            kind = meanings.refusal(error) if isinstance(error, ClientError) else None
            if isinstance(error, ClientError) and kind in ("region", "account"):
                is_to_be_made = self._account.may_lack_spot_role
                if not (is_to_be_made and error_code(error) == meanings.NO_SPOT_ROLE):
                    raise
            findings.warn("launch", f"A dry run did not pass. {meanings.explain(error)}")
        else:
            findings.ok("launch", f"A dry run of {pool.name} passed.")
