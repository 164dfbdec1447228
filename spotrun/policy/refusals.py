"""Decides which pools to skip after EC2 has refused a launch, and for how long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spotrun.ledger.machines import Rental
from spotrun.policy.pools import Pool
from spotrun.timings import timings

if TYPE_CHECKING:
    from spotrun.aws.errors import RefusalKind

_LONGEST_BACK_OFF_S = 30
_QUOTA_RELEASE_S = 900  # A terminated instance counts against the quota for a while.
_HEADLINES = {
    "capacity": "EC2 has no {pool.name} to spare, so that pool is skipped for now.",
    "unanswered": "EC2 did not answer a launch of {pool.name}. It may yet appear.",
    "price": "The price of {pool.name} has passed the bid, so prices are read again.",
    "repriced": "The price of {pool.name} has changed.",
    "outage": "{pool.offer.region} does not answer, so it is skipped for now.",
    "unsupported": "There is no {pool.name}, so that pool is dropped.",
    "subnet": "The subnet in {pool.offer.zone} is full, so that zone is skipped for now.",
    "quota": "The {pool.quota} has no room for one more {pool.offer.type.name}.",
    "storage": "The storage quota in {pool.offer.region} has no room for one more disk.",
    "throttled": "EC2 is limiting launches in {pool.offer.region}, so they slow down.",
    "not yet": "EC2 is not ready to launch in {pool.offer.region}.",
    "barred": "This account may not rent {pool.offer.type.name} in {pool.offer.region}.",
    "region": "Nothing can be launched in {pool.offer.region}.",
    "account": "This account cannot launch.",
}


@dataclass(frozen=True)
class Refusal:
    pool: Pool
    at: float
    kind: RefusalKind
    message: str
    repeats: int = 0  # This many refusals of the same kind came just before it.

    @property
    def headline(self) -> str:
        return _HEADLINES[self.kind].format(pool=self.pool)

    @property
    def _skip_s(self) -> float:
        """How long the pools that it blocks are skipped."""
        match self.kind:
            case "capacity" | "unanswered" | "subnet":
                return timings.skip_s
            case "quota" | "storage":
                return timings.skip_s / 3
            case "outage" | "price":
                return timings.skip_s / 6
            case "throttled":
                return min(2.0**self.repeats, _LONGEST_BACK_OFF_S)
            case "not yet":
                return 3
            case "repriced":
                return 0
        return math.inf

    def expired(self, now: float) -> bool:
        return now >= self.at + self._skip_s

    def blocks(self, pool: Pool) -> bool:
        """Return whether a launch from `pool` would be refused for the same reason."""
        refused, other = self.pool.offer, pool.offer
        match self.kind:
            case "capacity" | "unanswered" | "price" | "unsupported":
                return pool.name == self.pool.name
            case "subnet":
                return other.zone == refused.zone
            case "barred":
                return (other.type, other.region) == (refused.type, refused.region)
            case "quota":
                return pool.quota == self.pool.quota and other.type.vcpus >= refused.type.vcpus
        return self.kind == "account" or other.region == refused.region

    def is_final(self, rentals: Sequence[Rental]) -> bool:
        """Return whether waiting cannot help.

        A quota or a subnet may be full of the sweep's own `rentals`. Such a refusal is final only
        if they had all ended well before it.
        """
        if self.kind in ("quota", "storage", "subnet"):
            return all(r.ended and r.ended.at < self.at - _QUOTA_RELEASE_S for r in rentals)
        return self._skip_s == math.inf

    @property
    def is_spot_shortage(self) -> bool:
        return self.kind == "capacity" and self.pool.is_spot


def with_refusal(refusals: Sequence[Refusal], new: Refusal) -> list[Refusal]:
    """Return `refusals` with one more at the end, and without those that no longer matter.

    Each pool's last shortage of spot capacity is kept after it expires, for the ranking.
    """

    def matters(old: Refusal) -> bool:
        if old.is_spot_shortage:
            return not (new.is_spot_shortage and new.pool.name == old.pool.name)
        return not old.expired(new.at)

    return [*filter(matters, refusals), new]
