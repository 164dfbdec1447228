"""The policy's input, which is a `Snapshot`, and the actions that it can return."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from spotrun.cost.offers import Quota
from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Extension, Stop
from spotrun.policy.pools import Pool
from spotrun.policy.refusals import Refusal
from spotrun.timings import timings


@dataclass(frozen=True)
class Limits:
    """The constraints and estimates that come from the spec and the AWS account.

    Attributes:
        budget_usd: The most that the whole sweep may cost.
        grace_s: The time that a trial gets between SIGTERM and SIGKILL.
        max_instances: The most instances to rent at a time.
        duration_s: The user's estimate of one trial's time, on a GPU with a speed of 1.
        any_pool_will_do: Whether the user chose the pools, so that even costly ones may be used.
        quotas: The account's limits in vCPUs, for the quotas that are known.
        falls_back: Whether the sweep may fall back from spot to on-demand.
        deadline_at: When the sweep should be finished.
        speeds: The relative speed of each GPU model. Any other model has a speed of 1.
        speeds_are_stated: Whether the user gave `speeds`. If not, they are guessed from the GPUs'
            specifications.
        uploads_gb: How much one trial is expected to send to S3.
        bucket_region: The bucket's region. Transfer to and from other regions is charged.
        data_gb: How much data each instance downloads.
        parent_gb: How much of its parent's files each trial downloads.
    """

    budget_usd: float
    grace_s: float
    max_instances: int = 0
    duration_s: float | None = None
    any_pool_will_do: bool = False
    quotas: Mapping[Quota, int] = field(default_factory=dict)
    falls_back: bool = False
    deadline_at: float | None = None
    speeds: Mapping[str, float] = field(default_factory=dict)
    speeds_are_stated: bool = False
    uploads_gb: float = 0
    bucket_region: str | None = None
    data_gb: float = 0
    parent_gb: float = 0


@dataclass(frozen=True)
class Estimate:
    """A trial's whole time, going by the pace that one of its attempts has shown.

    Attributes:
        length_s: The work saved before the attempt, plus the attempt's time to its expected end.
        ran_s: How long the attempt had run.
        gpu: The GPU model that it ran on.
    """

    length_s: float
    ran_s: float
    gpu: str


@dataclass(frozen=True)
class StartedTrial:
    """A trial that is running, or that was interrupted and waits.

    Attributes:
        done_s: The work that it has done, or has saved if it waits.
        estimates: One for each attempt that has shown its progress, oldest first.
    """

    done_s: float
    estimates: Sequence[Estimate] = ()


@dataclass(frozen=True)
class Progress:
    """Measurements of the sweep so far, with defaults for a sweep that has not started.

    Attributes:
        measured_s: The mean time of a successful trial, by GPU model.
        running_s: The work that each running trial has done so far, by rental.
        waiting_s: The saved work of each pending trial that has a checkpoint.
        unsaved_s: The most work that any one trial has done since its checkpoint, by rental.
        save_every_s: The time between checkpoints, or None until a trial has saved one.
        largest_upload_gb: The most that one attempt has uploaded.
        start_up_s: The time from a launch to the instance's first trial.
        reaction_s: The time from a trial's interruption to the launch of a replacement.
        poll_s: The time until the policy is called again.
        started: The trials of `running_s`, and the pending ones that have had an attempt.
    """

    measured_s: Mapping[str, float] = field(default_factory=dict)
    running_s: Mapping[str, Sequence[float]] = field(default_factory=dict)
    waiting_s: Sequence[float] = ()
    unsaved_s: Mapping[str, float] = field(default_factory=dict)
    save_every_s: float | None = None
    largest_upload_gb: float = 0
    start_up_s: float = field(default_factory=lambda: timings.boot_s)
    reaction_s: float = field(default_factory=lambda: timings.notice_s + timings.heartbeat_s)
    poll_s: float = field(default_factory=lambda: timings.heartbeat_s)
    started: Sequence[StartedTrial] = ()

    @cached_property
    def work_done_s(self) -> list[float]:
        """The work done so far by each trial that is running or is waiting with a checkpoint."""
        running = (each for slots in self.running_s.values() for each in slots)
        return [*running, *self.waiting_s]


@dataclass(frozen=True)
class Snapshot:
    """Everything that the policy knows about a sweep at one moment.

    Attributes:
        limits: The sweep's constraints.
        pending: How many trials are waiting for a slot.
        pools: The pools that could be rented from.
        rentals: Every rental of the sweep, including those that have ended.
        running: How many trials are running, by rental.
        shipping: The rentals to which the code is being sent.
        adopted: The rentals that an earlier scheduler launched. Only it had their SSH key.
        broken: What went wrong, by rental.
        refusals: The launches that EC2 has refused. Some may have expired.
        stop: The request to stop the sweep, if there is one.
        interrupted: Whether the user has interrupted the scheduler to end the sweep.
        hurry: Whether to end instances without waiting for their trials to save.
        detaching: Whether the scheduler is about to exit, and so cannot hand out money later.
        progress: The measurements so far.
        s3_usd: The S3 costs that no instance's share of the budget covers.
        image_in_doubt: Whether the sweep has a `container` that no instance has pulled yet.
    """

    limits: Limits
    pending: int
    pools: Sequence[Pool] = ()
    rentals: Sequence[Rental] = ()
    running: Mapping[str, int] = field(default_factory=dict)
    shipping: Collection[str] = ()
    adopted: Collection[str] = ()
    broken: Mapping[str, str] = field(default_factory=dict)
    refusals: Sequence[Refusal] = ()
    stop: Stop | None = None
    interrupted: bool = False
    hurry: bool = False
    detaching: bool = False
    progress: Progress = field(default_factory=Progress)
    s3_usd: float = 0
    image_in_doubt: bool = False

    @property
    def instances_usd(self) -> float:
        """The part of the budget that is for instances."""
        return self.limits.budget_usd - self.s3_usd

    @cached_property
    def workers(self) -> list[Rental]:
        """The rentals that are for trials. A remote scheduler's counts only against the budget."""
        return [rental for rental in self.rentals if not rental.launch.is_scheduler]

    @cached_property
    def live(self) -> list[Rental]:
        """The workers that have not ended."""
        return [rental for rental in self.workers if not rental.ended]

    @cached_property
    def being_replaced(self) -> set[str | None]:
        """The names of the rentals that a live instance was launched to replace."""
        return {each.launch.replaces for each in self.live if not each.is_leaving}

    @cached_property
    def fleet(self) -> list[Rental]:
        """The instances that count against `max_instances`."""
        return [each for each in self.live if each.name not in self.being_replaced]

    @cached_property
    def trials_left(self) -> int:
        return self.pending + sum(self.running.values())

    def takes_trials(self, rental: Rental, now: float) -> bool:
        """Return whether a rental will claim pending trials, now or once it has booted."""
        if not rental.agent:
            return not rental.dismissed and rental.name not in self.adopted
        return rental.is_heard(now) and not rental.is_leaving and not rental.retired


@dataclass(frozen=True)
class Rent:
    """Launch an instance.

    Attributes:
        pool: Where to launch it.
        reserved_usd: Its share of the budget.
        stop_at: When it must power off to stay within that share.
        lane: Its agent prefers the trials whose position is `lane` modulo `lanes`, so that agents
            seldom compete for the same trial.
        lanes: How many lanes there are.
        replaces: The name of the on-demand rental whose trials it will take over, if any.
    """

    pool: Pool
    reserved_usd: float
    stop_at: float
    lane: int
    lanes: int
    replaces: str | None = None


@dataclass(frozen=True)
class Terminate:
    rental: Rental
    reason: str
    broken: bool = False


@dataclass(frozen=True)
class Release:
    """Ask an instance to save its trials and shut down."""

    rental: Rental


@dataclass(frozen=True)
class Extend:
    """Change an instance's share of the budget and its stop time, usually upwards."""

    rental: Rental
    extension: Extension


@dataclass(frozen=True)
class Pause:
    """Pause the sweep because the budget cannot pay for more work."""

    reason: str
    includes_own_machines: bool = False


@dataclass(frozen=True)
class Fail:
    """Fail the sweep because AWS cannot provide a working instance."""

    reason: str


Action = Rent | Terminate | Release | Extend | Pause | Fail
