"""The package's own table of instance types and prices.

The prices are AWS's for Linux, as instances.vantage.sh listed them; spot is the regional
average. The types are the x86 ones that the Deep Learning AMIs support, and a few with no GPU.
"""

import csv
from functools import cache
from pathlib import Path

from spotrun.cost.offers import InstanceType, Offer

AS_OF = "May 2026"


@cache
def instance_types() -> dict[str, InstanceType]:
    return {
        row["name"]: InstanceType(
            row["name"],
            int(row["vcpus"]),
            float(row["memory_gb"]),
            int(row["gpus"]),
            row["gpu"],
            float(row["gpu_memory_gb"]),
        )
        for row in _rows("instance_types.csv")
    }


@cache
def offers_by_region() -> dict[str, list[Offer]]:
    offers: dict[str, list[Offer]] = {}
    for row in _rows("prices.csv"):
        on_demand = float(row["on_demand_usd_h"])
        spot = float(row["spot_usd_h"] or on_demand)
        offer = Offer(instance_types()[row["instance_type"]], row["region"], None, spot, on_demand)
        offers.setdefault(offer.region, []).append(offer)
    return offers


def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
