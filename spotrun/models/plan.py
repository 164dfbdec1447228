"""A plan as the API returns it and `--json` prints it."""

from dataclasses import dataclass
from typing import Any

from spotrun.models.base import JsonMixin


@dataclass(frozen=True, kw_only=True)
class PlannedTrial:
    """A trial that a plan would run.

    Attributes:
        id: Its id within the sweep.
        params: Its parameters' values, by name.
    """

    id: str
    params: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class PlannedPool:
    """An instance type in one zone that a plan may rent. Prices are for an instance-hour.

    Attributes:
        zone: None when the prices come from the built-in table.
        gpu, gpus: The GPU model, if there is one, and how many an instance has.
        slots: How many trials an instance runs at once.
        bid_usd_h: The most that spotrun would pay.
        speed: How many times faster than `trial.duration` a trial is assumed to run.
        reclaimed: The share of instances that EC2 reclaims in a month, from the Spot Advisor.
        cost_per_trial_usd: The expected cost. With no `trial.duration` it assumes ten minutes.
    """

    instance_type: str
    region: str
    zone: str | None
    gpu: str | None
    gpus: int
    slots: int
    spot_usd_h: float
    bid_usd_h: float
    on_demand_usd_h: float
    speed: float
    reclaimed: str | None
    cost_per_trial_usd: float


@dataclass(frozen=True, kw_only=True)
class Plan(JsonMixin):
    """What a sweep would run, rent and cost, as `plan` returns it.

    The four estimates are None unless the spec gives `trial.duration`.

    Attributes:
        command: The first trial's command.
        trial_count: All trials, including those that a `bayes` sweep will choose later, up to its
            `run_cap`.
        trials: The trials that are already known, in the order that they run.
        pools: The pools, lowest cost per trial first. Any too slow for a deadline come last.
        market: The spec's `fleet.market`.
        prices: Where the prices come from.
        simulated: Whether the sweep would run in the sandbox.
        instances: How many instances would be rented.
        estimated_cost_usd, estimated_seconds: The low end of the estimate.
        estimated_cost_high_usd, estimated_high_seconds: The high end of the estimate.
        deadline_seconds: The time from now to the deadline, if there is one.
        code_files, code_bytes: The number and size of the files to upload.
        reasons: Why the first pool was chosen.
        notes: What to know before submitting.
        image: What the trials run in: the spec's `container`, or else the instances' AMI.
        python: The version of its Python, or of this machine's with `--local`, if it is known.
        local: Whether the sweep would run with `--local`. Its cost is then 0, and it has no pools.
        slots: How many trials would run at a time, with `--local`.
    """

    name: str
    command: str
    trial_count: int
    trials: list[PlannedTrial]
    pools: list[PlannedPool]
    market: str
    prices: str
    simulated: bool
    instances: int
    estimated_cost_usd: float | None
    estimated_seconds: float | None
    estimated_cost_high_usd: float | None
    estimated_high_seconds: float | None
    deadline_seconds: float | None
    budget_usd: float
    code_files: int
    code_bytes: int
    reasons: list[str]
    notes: list[str]
    image: str | None = None
    python: str | None = None
    local: bool = False
    slots: int | None = None
