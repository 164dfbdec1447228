"""What AWS would charge. It shares no arithmetic with the bill, so each checks the other."""

import math
import time
from dataclasses import dataclass
from typing import Any

_MINIMUM_S = 60
_DISK_USD_GB_H = 0.08 / 730  # gp3 in us-east-1
_ADDRESS_USD_H = 0.005


@dataclass
class Reading:
    id: str
    spot: bool
    usd_h: float
    disk_gb: int
    has_public_address: bool
    started_at: float
    ended_at: float | None = None
    reclaimed: bool = False

    def to_json(self) -> dict[str, Any]:
        """Each second that is begun is charged."""
        lived_s = math.ceil(self.ended_at or time.time()) - math.floor(self.started_at)
        usd_h = self.disk_gb * _DISK_USD_GB_H + _ADDRESS_USD_H * self.has_public_address
        if not self.reclaimed or lived_s >= 3600:
            usd_h += self.usd_h
        return vars(self) | {"usd": usd_h * max(_MINIMUM_S, lived_s) / 3600}
