"""Starts a sweep's scheduler and waits for its end, for `submit`, `resume` and `cancel`."""

from spotrun.aws.cloud import Cloud
from spotrun.backends.ssh.local_agents import LocalBackend
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.report.summary import summarise
from spotrun.scheduler.context import SchedulerContext
from spotrun.scheduler.loop import Scheduler
from spotrun.sweeps.approval import ApprovedPlan
from spotrun.sweeps.context import Callbacks, RunContext, empty_bundle
from spotrun.sweeps.local import schedule_in_background
from spotrun.sweeps.remote import RemoteLauncher, closing_ssh_access, live_scheduler
from spotrun.sweeps.remote_watch import watch
from spotrun.sweeps.scheduling import end_instances, schedule, write_results


def start(
    run: RunContext, approved: ApprovedPlan, callbacks: Callbacks, detach: bool
) -> RemoteLauncher | None:
    """Schedule the sweep here, or else launch the instance that will."""
    if not approved.remote:
        schedule(run, callbacks, detach=detach)
        return None
    remote_launcher = RemoteLauncher(run, approved.remote, callbacks)
    remote_launcher.launch()
    return remote_launcher


def wait_for_end(
    cloud: Cloud | None,
    ledger: Ledger,
    remote_launcher: RemoteLauncher | None,
    callbacks: Callbacks,
    detach: bool,
) -> Sweep:
    """Return the outcome. The lease must be released first, for a remote scheduler to take it."""
    history = ledger.history
    needs_new_agents = any(each.retired and not each.has_left for each in history.host_runs())
    if not cloud and detach and (history.is_searching or (needs_new_agents and not history.stop)):
        schedule_in_background(ledger)
        return summarise(ledger, ledger.store.now())
    if cloud and remote_launcher:
        scheduler = remote_launcher.hand_over()
        if detach:  # The remote scheduler will write the results.
            return summarise(ledger, ledger.store.now())
        watch(cloud, ledger, scheduler, callbacks)
    return write_results(ledger, callbacks)


def see_to_its_end(cloud: Cloud | None, context: SchedulerContext) -> str | None:
    """Wait for a stopped sweep's machines. Return a message if EC2 did not confirm their end."""
    ledger = context.ledger
    if not cloud:
        with empty_bundle() as bundle:
            Scheduler(context, [LocalBackend(context, None, [], bundle)]).run()
        return None
    with closing_ssh_access(cloud, ledger, live_scheduler(ledger)):
        return end_instances(cloud, context)
