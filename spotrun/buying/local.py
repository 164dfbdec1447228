"""What renting would have cost for a sweep that ran with `--local`, going by its measured times."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, cast

from spotrun.aws import catalog
from spotrun.backends.ec2.offers import DEFAULT_DISK_GB
from spotrun.buying import figures
from spotrun.buying.hosts import own_machine
from spotrun.buying.offers import gpu_offers, named_offer, nearest_offer
from spotrun.buying.power import at_measured_power
from spotrun.buying.purchase import purchase
from spotrun.buying.terms import Terms
from spotrun.buying.work import Work, busy_s, runs_by_machine
from spotrun.cost.gpu_names import known_gpu
from spotrun.cost.gpus import FILLS_A_GPU_S, gpu_of, speed_range
from spotrun.cost.offers import Offer, extras_usd_h
from spotrun.errors import InputError
from spotrun.models.comparison import Comparison
from spotrun.models.sweep import Sweep
from spotrun.planning.prices import TABLE_PRICES
from spotrun.policy.pools import slots
from spotrun.report.ranges import between, dollars, long_duration, number
from spotrun.report.wording import counted, duration, money
from spotrun.spec.machine import MachineOptions
from spotrun.spec.machine_file import load_machine
from spotrun.spec.model import TrialNeeds
from spotrun.timings import Timings


class LocalComparison:
    """Prices a local sweep's trials on as many rented GPUs, or slots, as it used."""

    def __init__(self, sweep: Sweep, needs: TrialNeeds, rent: str | None, region: str | None):
        self._sweep = sweep
        self._needs = needs
        self._rent = rent
        self._offers = gpu_offers(region)
        self._runs = runs_by_machine(sweep)
        self._trial_s: defaultdict[str, float] = defaultdict(float)
        for runs in self._runs.values():
            for run in runs:
                self._trial_s[run.trial] += run.end - run.start
        self._hosts = [each for each in sweep.hosts if each.id in self._runs]

    def compare(
        self,
        raw_spec: dict[str, Any],
        terms: Terms,
        memory_gb: float | None,
        options: MachineOptions,
    ) -> Comparison:
        if not self._hosts:
            verdict = (
                "No trial has run, so there is nothing to compare; --gpu-hours needs no sweep."
            )
            return figures.rented_only(self._sweep, None, verdict)
        if not any(each.gpus for each in self._hosts):
            return self._on_cpus()
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        host = max(self._hosts, key=lambda each: len(self._runs[each.id]))
        own = known_gpu(host.gpu) or known_gpu(given.get("gpu"))
        if not own:
            verdict = (
                f"spotrun does not know the speed of {f'the {host.gpu}' if host.gpu else 'its GPU'}"
                ". Name the most similar card with --gpu; `spotrun hardware --all` lists them."
            )
            return figures.rented_only(self._sweep, None, verdict)
        memory_gb = memory_gb or self._needs.gpu_memory
        if self._rent:
            offer = named_offer(self._offers, self._rent)
        else:
            offer = nearest_offer(self._offers, own, memory_gb)
        rented, width = gpu_of(offer.type), math.ceil(self._needs.gpus or 1)
        is_owned = "machine" not in given and known_gpu(given.get("gpu", own.name)) == own
        if is_owned:
            options = cast(MachineOptions, own_machine(raw_spec, host, given) | given)
        stated, _ = load_machine(options)
        fills_a_gpu = self._needs.gpus >= 1 and self._mean_s() >= FILLS_A_GPU_S
        low, high = speed_range(own, rented, fills_a_gpu=fills_a_gpu)
        if is_owned and stated.speed:
            low = high = stated.speed
        speed = math.sqrt(low * high)
        gpus = max(width, self._most_at_once(width))
        rented_s = self._unit_s(width) * speed
        work = self._work(offer, offer.type.gpus, gpus, rented_s, speed)
        work = replace(
            work,
            gpu=rented,
            gpu_hours=rented_s / 3600,
            trial_gpus=self._needs.gpus or 1,
            memory_gb=memory_gb,
            fills_a_gpu=fills_a_gpu,
            size_factors=(low / speed, 1, high / speed),
        )
        if is_owned and not (stated.price or stated.gpu_price or own.price_usd):
            found = figures.rented_only(self._sweep, work, "--gpu-price adds the cost of owning.")
            found = replace(found, gpu_hours=work.gpu_hours, rented_gpu=rented.name)
            found = figures.with_other_provider(found, work, terms.rent_price)
        else:
            bought, notes = at_measured_power(purchase(options, width), self._sweep, own)
            work = replace(work, assumptions=[*work.assumptions, *notes])
            found = figures.side_by_side(self._sweep, work, rented, bought, terms)
        if not memory_gb and rented.memory_gb < own.memory_gb:
            warning = (
                f"The {rented.name} has {rented.memory_gb:g} GB, less memory than your "
                f"{own.name}, so the trials may not fit. --memory says what one needs."
            )
            found = replace(found, warnings=[*found.warnings, warning])
        renting = self._renting(found, f"the {rented.name} of a {offer.type.name}")
        if not is_owned or not found.owned:
            return replace(found, verdict=f"{renting}. {found.verdict}")
        here = between(dollars, found.owned.cost_usd)
        return replace(found, verdict=f"{renting}, against {here} of wear and power here.")

    def _on_cpus(self) -> Comparison:
        needs = TrialNeeds.model_validate({"gpus": 0, "cpus": self._needs.cpus_or_usual})
        offers = catalog.offers_by_region()[self._offers[0].region]
        fitting = [each for each in offers if slots(each.type, needs)]
        if self._rent:
            raise InputError("--rent: this sweep ran on CPUs, so its time on a GPU is not known.")
        if not fitting:
            verdict = f"No instance in the price table has {number(needs.cpus_or_usual)} CPUs."
            return figures.rented_only(self._sweep, None, verdict)
        at_once = self._most_at_once(1)

        def fleet_usd_h(offer: Offer) -> float:
            count = math.ceil(at_once / len(slots(offer.type, needs)))
            return count * (offer.spot_usd_h + _extras_usd_h(offer))

        offer = min(fitting, key=fleet_usd_h)
        per_instance = len(slots(offer.type, needs))
        work = self._work(offer, per_instance, at_once, sum(self._trial_s.values()), 1)
        same_speed = "Its CPUs are taken to be as fast as this machine's."
        work = replace(work, assumptions=[*work.assumptions, same_speed])
        found = figures.rented_only(self._sweep, work, "")
        return replace(found, verdict=self._renting(found, f"a {offer.type.name}") + ".")

    def _work(
        self, offer: Offer, per_instance: int, at_once: int, unit_s: float, speed: float
    ) -> Work:
        """A unit is a GPU, or without GPUs a slot. `unit_s` is their rented time in all."""
        boot_s = Timings().boot_s
        instances = math.ceil(at_once / per_instance)
        longest_s = max(self._trial_s.values()) * speed
        seconds = boot_s + max(longest_s, unit_s / (instances * per_instance))
        billed_h = (instances * boot_s + max(longest_s, unit_s / per_instance)) / 3600
        extras = _extras_usd_h(offer)
        warnings = []
        if self._sweep.state != "finished":
            ran, total = len(self._trial_s), counted(len(self._sweep.trials), "trial")
            state = self._sweep.state
            warnings = [f"The sweep is {state}, so this covers what {ran:,} of its {total} ran."]
        return Work(
            gpu=None,
            gpu_hours=0,
            trial_count=len(self._trial_s),
            spot_usd=billed_h * (offer.spot_usd_h + extras),
            on_demand_usd=billed_h * (offer.on_demand_usd_h + extras),
            seconds=seconds,
            trial_hours=[each * speed / 3600 for each in self._trial_s.values()],
            assumptions=[
                f"A trial took {duration(self._mean_s())} here on average, as measured.",
                f"Renting takes {instances:,} x {offer.type.name} in {offer.region} (--rent, "
                f"--region), each for {duration(boot_s)} of start-up and then its trials. "
                "Reclaims, `setup` and S3 are left out.",
                f"An instance costs {money(offer.spot_usd_h)} an hour on spot and "
                f"{money(offer.on_demand_usd_h)} on demand ({TABLE_PRICES}), and {money(extras)} "
                "for its disk and address.",
            ],
            warnings=warnings,
        )

    def _renting(self, found: Comparison, what: str) -> str:
        assert found.spot
        cost, time = (
            between(dollars, found.spot.cost_usd),
            between(long_duration, found.spot.seconds),
        )
        if found.other_provider:
            cost += f" ({between(dollars, found.other_provider.cost_usd)} at the other provider)"
        return f"On spot, with {what}, this sweep would cost {cost} and take {time}"

    def _mean_s(self) -> float:
        return sum(self._trial_s.values()) / len(self._trial_s)

    def _unit_s(self, width: int) -> float:
        """Return the seconds in which a GPU held a trial, added up over the GPUs."""
        return sum(
            busy_s([(run.start, run.end) for run in self._runs[host.id]], width, host.gpus)
            for host in self._hosts
        )

    def _most_at_once(self, width: int) -> int:
        """Return the most GPUs, or without GPUs the most trials, that were busy at one time."""
        changes = sorted(
            (at, change, host.id)
            for host in self._hosts
            for run in self._runs[host.id]
            for at, change in [(run.start, width), (run.end, -width)]
        )
        gpus = {host.id: host.gpus for host in self._hosts}
        in_use: Counter[str] = Counter()
        most = 0
        for _, change, host_id in changes:
            in_use[host_id] += change
            most = max(most, sum(min(count, gpus[each] or count) for each, count in in_use.items()))
        return most


def _extras_usd_h(offer: Offer) -> float:
    return extras_usd_h(offer.region, DEFAULT_DISK_GB, public_address=True)
