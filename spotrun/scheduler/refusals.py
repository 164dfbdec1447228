"""Which pools to leave alone after EC2 refused a launch, and for how long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spotrun.ledger import timing
from spotrun.ledger.history import Rental
from spotrun.scheduler.pools import Pool

if TYPE_CHECKING:
    from spotrun.aws.meanings import RefusalKind

_REST_S = {"capacity": timing.REST_S, "quota": timing.REST_S, "not yet": 3}
_QUOTA_RELEASE_S = 900  # a terminated instance counts against the quota for a while


@dataclass(frozen=True)
class Refusal:
    pool: Pool
    at: float
    kind: RefusalKind
    message: str

    def expired(self, now: float) -> bool:
        return self.kind in _REST_S and now >= self.at + _REST_S[self.kind]

    def blocks(self, pool: Pool) -> bool:
        refused, other = self.pool.offer, pool.offer
        if self.kind in ("capacity", "unsupported"):
            return pool.name == self.pool.name
        if self.kind == "quota":
            same_quota = _quota_family(refused.type.name) == _quota_family(other.type.name)
            no_smaller = other.type.vcpus >= refused.type.vcpus
            return other.region == refused.region and same_quota and no_smaller
        return other.region == refused.region

    def is_final(self, rentals: Sequence[Rental]) -> bool:
        """Whether waiting cannot help."""
        if self.kind == "quota":
            return all(r.ended and r.ended.at < self.at - _QUOTA_RELEASE_S for r in rentals)
        return self.kind not in _REST_S


def _quota_family(instance_type: str) -> str:
    return instance_type[0] if instance_type[0] in "gp" else "standard"
