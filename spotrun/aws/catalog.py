"""The package's own table of instance types and prices.

The prices are AWS's for Linux, as instances.vantage.sh listed them; spot is the regional
average. `reclaim_rank` is the Spot Advisor's band in June 2025, as alexei-led/spotinfo had it.
The types are those that the Deep Learning AMIs support, two newer families, and some with no GPU.
"""

import csv
from functools import cache
from pathlib import Path

from spotrun.cost.offers import InstanceType, Offer

AS_OF = "May 2026"

_OLD_GPU = "The Deep Learning AMIs' driver cannot run its GPU."
_FRACTION = "Its fraction of a GPU needs a driver that the Ubuntu Deep Learning AMIs lack."
_NO_PRICE = "The built-in table has no price for it, and the budget needs one."
_UNSUPPORTED_FAMILIES = {
    **dict.fromkeys(["p2", "p3", "p3dn", "g3", "g3s", "g4ad"], _OLD_GPU),
    **dict.fromkeys(["g6f", "gr6f"], _FRACTION),
    **dict.fromkeys(["g7", "p5e"], _NO_PRICE),
}
_NEW_FAMILIES = ("g7e", "p6-b300")

# For remote schedulers. The next smaller type's 0.5 GB cannot hold Ubuntu, pip and SciPy.
SCHEDULER_TYPE = InstanceType("t4g.micro", 2, 1, 0, "", 0)
_SCHEDULER_USD_H = 0.0084  # in us-east-1


def scheduler_offer(region: str) -> Offer:
    """Prices a remote scheduler's instance, at the region's highest markup over us-east-1."""
    us_east_usd_h = {each.type: each.on_demand_usd_h for each in offers_by_region()["us-east-1"]}
    here = [each for each in offers_by_region().get(region, []) if each.type in us_east_usd_h]
    factor = max((each.on_demand_usd_h / us_east_usd_h[each.type] for each in here), default=2)
    usd_h = round(_SCHEDULER_USD_H * factor, 4)
    return Offer(SCHEDULER_TYPE, region, None, usd_h, usd_h)


def why_unsupported(instance_type: str) -> str | None:
    return _UNSUPPORTED_FAMILIES.get(instance_type.partition(".")[0])


def may_lack_a_driver(kind: InstanceType) -> bool:
    """Whether the type's family was not found in AWS's release notes for the PyTorch images."""
    return kind.name.partition(".")[0] in _NEW_FAMILIES


def is_rented_only_by_name(kind: InstanceType) -> bool:
    """Whether the spec must ask for this type before it is rented.

    Code and wheels for x86 may not run on Arm, and the image may not run on a new GPU.
    """
    return kind.architecture != "x86_64" or may_lack_a_driver(kind)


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
        kind = instance_types()[row["instance_type"]]
        rank = int(row["reclaim_rank"]) if row["reclaim_rank"] else None
        offer = Offer(kind, row["region"], None, spot, on_demand, rank)
        offers.setdefault(offer.region, []).append(offer)
    return offers


def _rows(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
