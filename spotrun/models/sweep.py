"""A sweep as the API returns it and `--json` prints it."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from spotrun.ledger.records import GOOD_ENDS
from spotrun.ledger.replicates import combination_key, shared_params
from spotrun.ledger.values import deviation, mean
from spotrun.models.base import JsonMixin
from spotrun.models.importance import Result, parameter_importance
from spotrun.models.notebook import sweep_html, sweep_line


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One run of a trial on one machine.

    Attributes:
        instance: The id of the `Instance` or `Host` that it ran on.
        end: `succeeded`, `stopped`, `paused`, `failed`, `timeout`, `stalled`, `interrupted`, `lost`
            or `unresumable`. This and `ended_at` are None while it runs.
        exit_status: The command's exit status, if it is known.
        lost_seconds: How long it ran after its last checkpoint, if it was interrupted.
    """

    instance: str
    started_at: datetime
    ended_at: datetime | None
    end: str | None
    exit_status: int | None
    lost_seconds: float


@dataclass(frozen=True, kw_only=True)
class Parent:
    """The trial of an earlier sweep that a trial goes on from.

    Attributes:
        sweep, trial: The ids of that sweep and that trial.
    """

    sweep: str
    trial: str


@dataclass(frozen=True, kw_only=True)
class CodeVersion:
    """The code as `submit` or one `resume --update-code` shipped it.

    Attributes:
        version: Its number, from 1.
        git_commit, git_dirty: Its commit, and whether there were uncommitted changes.
        location: The URL of its archive.
    """

    version: int
    created_at: datetime
    git_commit: str | None
    git_dirty: bool
    location: str


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The command with one set of parameters, with its result and its cost.

    Attributes:
        state: `pending`, `running`, `paused`, `succeeded`, `stopped` (early, or by `cancel`) or
            `failed`.
        metrics: The last value of each metric. NaN and infinity are None.
        run_seconds: The time of all its attempts.
        cost_usd: Its share of the bill: the sum of `useful_usd`, `lost_usd`, `overhead_usd` and
            `s3_usd`.
        on_demand_cost_usd: What it would have cost on on-demand instances.
        useful_usd: The cost of its slot while it ran, less `lost_usd`.
        lost_usd: The cost of its slot between a last checkpoint and an interruption.
        overhead_usd: Its share of boot, set-up and idle time.
        s3_usd: Its share of S3's charges.
        owned_cost_usd: Its share of the cost of your own machines, or None if that is not known. It
            is not part of `cost_usd`.
        score: The value that ranks it: the last or the best of the sweep's metric.
        metric_source: `file`, `tensorboard`, `mlflow`, `csv` or `log`, if it has a value.
        metric_origin: The line of its log, or the file, that had its first value.
        uncollected: The 20 largest files that it wrote and that were not kept.
        error: The line that says why it failed.
        code_version: The version of the code that its last attempt ran, if it has had one.
        parent: The trial that it goes on from, if the spec has `from`.
        step: How many values of the sweep's metric it has reported.
        trend: While it runs, up to 25 of those values, evenly spaced.
        seconds_left: While it runs, an estimate from its progress, or else from the trials that
            have succeeded.
        gpu_utilization: The share of the time in which its GPUs were busy, from 0 to 1. On a shared
            GPU that includes the others' work. This and the figures below are None if unknown.
        gpu_memory_peak_gb: The most memory that it held on one GPU.
        gpu_watts: The mean power of one of its GPUs.
        cpus_used: How many CPUs it kept busy, on average.
        memory_peak_gb: The most main memory that its processes held.
    """

    id: str
    params: dict[str, Any]
    state: str
    metrics: dict[str, Any]
    run_seconds: float
    cost_usd: float
    on_demand_cost_usd: float
    useful_usd: float
    lost_usd: float
    overhead_usd: float
    s3_usd: float
    owned_cost_usd: float | None
    attempts: list[Attempt]
    score: float | None = None
    metric_source: str | None = None
    metric_origin: str | None = None
    uncollected: list[str] = field(default_factory=list)
    error: str | None = None
    code_version: int | None = None
    parent: Parent | None = None
    step: int = 0
    trend: list[float | None] = field(default_factory=list)
    seconds_left: float | None = None
    gpu_utilization: float | None = None
    gpu_memory_peak_gb: float | None = None
    gpu_watts: float | None = None
    cpus_used: float | None = None
    memory_peak_gb: float | None = None


@dataclass(frozen=True, kw_only=True)
class Combination:
    """The trials that differ only in their values of `repeat`.

    Attributes:
        params: The parameters that they share.
        trials: Their ids.
        count: How many trials the mean is over. These are the succeeded trials, or if there are
            none, all that reported the metric.
        mean: The metric's mean, or None if one of those trials has no number for it.
        deviation: The sample standard deviation, or None for one trial.
        state: `succeeded` if every trial did, and otherwise the commonest state of the others.
        run_seconds, cost_usd: The totals over all the trials.
    """

    params: dict[str, Any]
    trials: list[str]
    count: int
    mean: float | None
    deviation: float | None
    state: str
    run_seconds: float
    cost_usd: float


@dataclass(frozen=True, kw_only=True)
class Instance:
    """An EC2 instance that a sweep rented.

    Attributes:
        state: `booting`, `setup`, `working`, `idle`, `kept`, `scheduling`, `ending` or `ended`.
        price_usd_h: Its price when it was launched.
        cost_usd: Its cost, with its disk and address but without S3.
        cost_is_upper_bound: Whether its end went unseen, so that it may have cost less.
        reclaimed: Whether EC2 took it back.
        free: Whether EC2 waived its price, so that only its disk and address are billed.
        is_scheduler: Whether it runs the remote scheduler instead of trials.
    """

    id: str
    instance_type: str
    zone: str
    market: str
    state: str
    launched_at: datetime
    ended_at: datetime | None
    price_usd_h: float
    cost_usd: float
    cost_is_upper_bound: bool
    reclaimed: bool
    free: bool
    is_scheduler: bool


@dataclass(frozen=True, kw_only=True)
class Host:
    """One agent's time on a machine of your own.

    Attributes:
        host: The machine's name in the spec, or the name of the cluster's login node.
        job: The Slurm job's id, on a cluster.
        gpu, gpus: The GPU model, if there is one, and how many.
        state: `setup`, `working`, `idle`, `waiting` (for another sweep's trial to leave a GPU),
            `ending` or `ended`.
        cost_usd: The cost of owning the machine for that time, or None if its price is not known.
    """

    id: str
    host: str
    job: str | None
    gpu: str | None
    gpus: int
    state: str
    started_at: datetime
    ended_at: datetime | None
    cost_usd: float | None


@dataclass(frozen=True, kw_only=True)
class Bill:
    """A sweep's cost, divided as AWS bills it.

    The S3 fields, from `requests_usd` on, are None for a sweep that did not record its use of S3.

    Attributes:
        compute_usd, disk_usd, address_usd: The cost of the instances, their disks and their public
            addresses.
        requests_usd, storage_usd, transfer_usd: The cost of S3 requests, storage and transfer.
        stored_bytes: The size of the sweep's files.
        storage_usd_month: What it costs to keep those files. It is not part of the sweep's cost.
    """

    compute_usd: float
    disk_usd: float
    address_usd: float
    requests_usd: float | None
    storage_usd: float | None
    transfer_usd: float | None
    stored_bytes: int | None
    storage_usd_month: float | None


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """One submitted spec, with its progress, results and cost at one moment.

    Attributes:
        state: `running`, `finished`, `paused`, `cancelled` or `failed`.
        reason: Why it stopped early or is failing.
        location: The URL of its records and files.
        git_commit, git_dirty: The code's commit, and whether there were uncommitted changes.
        metric, goal: The metric that ranks trials, and `minimize` or `maximize`.
        simulated: Whether it ran in the sandbox.
        cost_usd: Its estimated cost so far, which `bill` divides into items.
        on_demand_cost_usd: What it would have cost on on-demand instances.
        unattributed_cost_usd: The cost that belongs to no trial, because none ran.
        owned_cost_usd: The wear and power of your own machines, or None if that is not known. It
            counts in neither `cost_usd` nor the budget.
        estimated_remaining_usd, estimated_remaining_seconds: What a stopped sweep needs to finish,
            estimated from its succeeded trials.
        early_stopping_saved_usd, early_stopping_saved_seconds: What the stopped trials would have
            added by running as long as the succeeded ones.
        repeat: The parameters that tell replicates apart.
        warnings: Problems to know of, such as a damaged record or files that were not kept.
        summary: Whether a trial is ranked by the `last` or the `best` value of the metric.
        local: Whether it ran with `--local`. Its `location` is then a folder, and it costs 0.
        code_versions: Every version of its code, oldest first.
        removed: Whether `rm` has deleted its files, so that it cannot be resumed.
        waiting_for: While it runs, what it is waiting for, in words.
        advice: How it could cost less, going by the measured use of the GPUs and CPUs.
        packing: With `trial.gpus: auto`, what was chosen and what that saved, in words.
        trials_per_gpu: With `trial.gpus: auto`, the most trials on a GPU that raised throughput.
        packing_saved_usd: What one trial on each GPU would have added to the cost.
    """

    id: str
    name: str
    state: str
    reason: str | None
    created_at: datetime
    deadline: datetime | None
    location: str
    git_commit: str | None
    git_dirty: bool
    metric: str | None
    goal: str
    simulated: bool
    budget_usd: float
    cost_usd: float
    on_demand_cost_usd: float
    unattributed_cost_usd: float
    bill: Bill
    owned_cost_usd: float | None
    estimated_remaining_usd: float | None
    estimated_remaining_seconds: float | None
    early_stopping_saved_usd: float | None
    early_stopping_saved_seconds: float | None
    repeat: list[str]
    trials: list[Trial]
    instances: list[Instance]
    hosts: list[Host]
    warnings: list[str] = field(default_factory=list)
    summary: str = "last"
    local: bool = False
    code_versions: list[CodeVersion] = field(default_factory=list)
    removed: bool = False
    waiting_for: str | None = None
    advice: list[str] = field(default_factory=list)
    packing: str | None = None
    trials_per_gpu: int | None = None
    packing_saved_usd: float | None = None

    @property
    def succeeded(self) -> bool:
        """Whether every trial succeeded or was stopped early, and the sweep was not cut short."""
        was_cut_short = self.state in ("paused", "cancelled", "failed")
        return not was_cut_short and all(trial.state in GOOD_ENDS for trial in self.trials)

    @property
    def combinations(self) -> list[Combination]:
        """The combinations, best first. There are none without `repeat`."""
        if not self.repeat:
            return []
        groups: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            groups[combination_key(trial.params, self.repeat)].append(trial)
        found = [_combination(self, trials) for trials in groups.values()]
        return sorted(found, key=lambda each: sort_key(self, each.mean, each.state))

    @property
    def best(self) -> Trial | None:
        """The succeeded trial with the best value of the metric, in the best combination."""
        for first in ranked(self)[:1]:
            if first.state == "succeeded" and first.score is not None:
                return first
        return None

    @property
    def importance(self) -> dict[str, float] | None:
        """Each varying parameter's share in what sets the best results apart, largest first.

        The shares add up to 1. It is None with too few results to tell.
        """
        return parameter_importance(ended_results(self))

    def to_json(self) -> dict[str, Any]:
        """Return the fields, `combinations` and `importance` as `--json` prints them."""
        derived = {"combinations": self.combinations, "importance": self.importance}
        document: dict[str, Any] = _plain(vars(self) | derived)
        return document

    def _repr_html_(self) -> str:
        return sweep_html(self, ranked(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython's text, which a notebook also stores. `repr` has every field of every trial."""
        printer.text(f"<{sweep_line(self)}>")


@dataclass(frozen=True, kw_only=True)
class Leftover(JsonMixin):
    """A resource that `gc` found left behind.

    Attributes:
        kind: `instance`, `volume`, `security group`, `file` (with `--local`), or `region` for one
            that could not be searched.
        sweep: The id of its sweep, if that is known.
        reason: Why it counts as left behind.
        removed: Whether `gc` removed it.
        error: Why it could not be removed.
    """

    kind: str
    id: str
    region: str
    sweep: str | None
    reason: str
    removed: bool = False
    error: str | None = None


def ranked(sweep: Sweep) -> list[Trial]:
    """Return the trials, best first. With `repeat`, each combination's trials stay together."""
    ranks = {trial: n for n, each in enumerate(sweep.combinations) for trial in each.trials}
    return sorted(
        sweep.trials, key=lambda t: (ranks.get(t.id, 0), sort_key(sweep, t.score, t.state))
    )


def ended_results(sweep: Sweep) -> list[Result]:
    """Return the trials, or combinations, that have a value and succeeded, stopped or paused."""
    if sweep.repeat:
        found = [(each.params, each.mean, each.state) for each in sweep.combinations if each.count]
    else:
        found = [(t.params, t.score, t.state) for t in sweep.trials if sweep.metric in t.metrics]
    return [
        Result(params, sort_key(sweep, value, state))
        for params, value, state in found
        if state in (*GOOD_ENDS, "paused")
    ]


def sort_key(sweep: Sweep, value: float | None, state: str) -> tuple[bool, bool, float]:
    """Sort succeeded results first, then unfinished ones, then those with no value."""
    sign = -1 if sweep.goal == "maximize" else 1
    return value is None, state != "succeeded", sign * (value or 0)


def _combination(sweep: Sweep, trials: list[Trial]) -> Combination:
    succeeded = [trial for trial in trials if trial.state == "succeeded"]
    counted = succeeded or [trial for trial in trials if sweep.metric in trial.metrics]
    scores = [trial.score for trial in counted]
    values = [each for each in scores if each is not None]
    if None in scores:
        values = []
    others = [trial.state for trial in trials if trial.state != "succeeded"]
    return Combination(
        params=shared_params(trials[0].params, sweep.repeat),
        trials=[trial.id for trial in trials],
        count=len(counted),
        mean=mean(values) if values else None,
        deviation=deviation(values),
        state=statistics.mode(others or ["succeeded"]),
        run_seconds=sum(trial.run_seconds for trial in trials),
        cost_usd=sum(trial.cost_usd for trial in trials),
    )


def _plain(value: Any) -> Any:
    """Copy a value for JSON. `asdict` is too slow for a sweep of 10,000 trials."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, list):
        return [_plain(each) for each in value]
    fields = value if isinstance(value, dict) else vars(value)
    return {key: _plain(each) for key, each in fields.items()}
