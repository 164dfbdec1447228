"""The command `cancel`, which stops a sweep and waits for its machines to end."""

from collections.abc import Iterable
from pathlib import Path

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.backends.ssh.checks import within_reach
from spotrun.backends.ssh.cleanup import clean_up_targets
from spotrun.backends.ssh.target import Target
from spotrun.errors import CloudError
from spotrun.ledger.lease import Fence, TakenOver
from spotrun.ledger.records import Stop
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.policy.snapshot import Limits
from spotrun.scheduler.context import SchedulerContext
from spotrun.spec.load import default_spec
from spotrun.sweeps.cancel_trials import cancel_trials
from spotrun.sweeps.context import Callbacks
from spotrun.sweeps.lifecycle import see_to_its_end
from spotrun.sweeps.local import local_target
from spotrun.sweeps.revision import stored_source
from spotrun.sweeps.scheduling import write_results


@as_cloud_errors()
def cancel(sweep: str | None = None, *, trials: Iterable[str] | None = None) -> Sweep:
    """Stop a sweep, and return once its last instance has ended.

    Running trials get their grace period to save. A finished sweep stays as it is, and `resume`
    continues a cancelled one.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        trials: Stop only the trials with these ids, for good, and let the others go on. They
            become `stopped`, and keep what they wrote.

    Returns:
        The sweep, with its trials and costs.

    Raises:
        InputError: There is no such sweep or trial.
        CloudError: AWS cannot be reached, or has not confirmed that every instance has ended.
    """
    cloud = chosen_cloud()
    ledger = open_ledger(cloud, sweep)
    if trials is not None:
        return cancel_trials(cloud, ledger, trials)
    found = read_sweep(cloud, ledger)
    is_finished = found.state == "finished" and not ledger.history.damaged
    unconfirmed = None
    if not is_finished:
        # Start afresh, so that the ends that `read_sweep` only presumed are checked and recorded.
        ledger = Ledger(ledger.bucket, found.id)
        ledger.read_journals()  # This also learns S3's clock, which the stop is dated by.
        ledger.request_stop(Stop(ledger.store.now(), "cancelled", "`spotrun cancel` was run."))
        ledger.read_journals()
        limits = Limits(ledger.settings.budget_usd, ledger.settings.job.grace_s)
        until_resumed = Fence(ledger, lambda control: control.stop is not None)
        try:
            unconfirmed = see_to_its_end(cloud, SchedulerContext(ledger, limits, until_resumed))
        except TakenOver:
            return read_sweep(cloud, ledger)
    clean_up_targets(ledger, _own_machines(cloud, ledger), say=lambda _: None)
    if not is_finished:
        found = write_results(ledger, Callbacks())
    if unconfirmed:
        raise CloudError(f"{found.id} is cancelled. {unconfirmed}")
    return found


def _own_machines(cloud: Cloud | None, ledger: Ledger) -> list[Target]:
    if not (ledger.settings.spec.get("fleet") or {}).keys() & {"hosts", "slurm"}:
        return [] if cloud else [local_target(default_spec().spec)]
    spec = stored_source(ledger, Path()).spec
    return within_reach(cloud, spec) if cloud else [local_target(spec)]
