"""Finds GPU instances to rent in the built-in price table, without asking AWS."""

import math
from collections.abc import Callable
from typing import TypeVar

from spotrun.aws import catalog
from spotrun.aws.cloud import FALLBACK_REGION, chosen_cloud
from spotrun.cost.gpu_names import find_gpu
from spotrun.cost.gpus import Gpu, gpu_of, speed_ratio
from spotrun.cost.offers import Offer
from spotrun.errors import InputError, suggest
from spotrun.planning.prices import usual_regions

_T = TypeVar("_T")


def option(name: str, read: Callable[[object], _T], written: object) -> _T:
    """Parse an option's value with `read`, and name the option in any error."""
    try:
        return read(written)
    except ValueError as error:
        raise InputError(f"--{name}: {error}") from None


def gpu_offers(region: str | None) -> list[Offer]:
    """Return a region's offers with GPUs, cheapest first. There is always at least one.

    The default region is the user's own, if it has GPUs.
    """
    by_region = {}
    for name, offers in catalog.offers_by_region().items():
        if with_gpus := [each for each in offers if each.type.gpus]:
            by_region[name] = with_gpus
    if region is None:
        cloud = chosen_cloud()
        usual = [*usual_regions(cloud), cloud.region if cloud else "", FALLBACK_REGION]
        region = next(each for each in usual if each in by_region)
    if region not in by_region:
        raise InputError(f"--region: `{region}` has no listed GPUs. {suggest(region, by_region)}")
    return sorted(by_region[region], key=lambda each: each.spot_usd_h)


def cheapest_of_each_gpu(offers: list[Offer], count: int = 1) -> dict[Gpu, Offer]:
    """Pick from `offers`, which are cheapest first. Types rented only by name are left out."""
    usual = [each for each in offers if not catalog.is_rented_only_by_name(each.type)]
    usable = [each for each in usual if each.type.gpus >= count]
    return {gpu_of(offer.type): offer for offer in reversed(usable)}


def named_offer(offers: list[Offer], name: str) -> Offer:
    """Return the offer for `name`, which is an instance type or a GPU."""
    by_type = {each.type.name: each for each in offers}
    by_gpu = cheapest_of_each_gpu(offers)
    region = offers[0].region
    if name.lower() in by_type:
        return by_type[name.lower()]
    try:
        return by_gpu[find_gpu(name, by_gpu)]
    except ValueError:
        gpus = ", ".join(gpu.name for gpu in reversed(by_gpu))
        hint = suggest(name, by_type) if "." in name else f"Give an instance type, or {gpus}."
        raise InputError(f"--rent: `{name}` does not name one offer in {region}. {hint}") from None


def nearest_offer(offers: list[Offer], to: Gpu, memory_gb: float | None) -> Offer:
    """Return the offer of the same GPU, or else the nearest in speed, preferring single GPUs."""
    cheapest = cheapest_of_each_gpu(offers)
    by_gpu = {gpu: offer for gpu, offer in cheapest.items() if gpu.memory_gb >= (memory_gb or 0)}
    if not by_gpu:
        raise InputError(
            f"--memory: no GPU in {offers[0].region} has {memory_gb:g} GB. Lower it, or try "
            "another --region."
        )

    def distance(gpu: Gpu) -> tuple[bool, bool, float]:
        apart = abs(math.log(speed_ratio(to, gpu))) if to.bandwidth_gb_s else 0
        return gpu != to, by_gpu[gpu].type.gpus > 1, apart

    return by_gpu[min(reversed(by_gpu), key=distance)]
