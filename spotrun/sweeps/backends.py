"""The list of back ends. Pending trials are offered to them in this order."""

from collections.abc import Callable

from spotrun.backends.ec2.backend import Ec2Backend
from spotrun.backends.ec2.launcher import Launcher
from spotrun.backends.ssh.backend import SshBackend
from spotrun.backends.ssh.local_agents import LocalBackend
from spotrun.scheduler.backend import Backend
from spotrun.scheduler.context import SchedulerContext
from spotrun.sweeps.context import RunContext


def ssh_backend(run: RunContext, context: SchedulerContext) -> Backend | None:
    if not run.aws:
        return LocalBackend(context, None, run.targets, run.bundle)
    return SshBackend(context, run.aws.cloud, run.targets, run.bundle) if run.targets else None


def ec2_backend(run: RunContext, context: SchedulerContext) -> Backend | None:
    if not (aws := run.aws):
        return None
    launcher = Launcher(aws.cloud, run.ledger, aws.offers, aws.access, run.bundle)
    return Ec2Backend(context, aws.cloud, launcher, aws.own_rental)


BACKENDS: list[Callable[[RunContext, SchedulerContext], Backend | None]] = [
    ssh_backend,
    ec2_backend,
]
"""Each returns its back end, or None if the sweep does not use it."""
