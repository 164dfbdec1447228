"""The command `resume`, which runs a stored sweep's unfinished trials."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Revision
from spotrun.ledger.removal import require_files
from spotrun.ledger.sweep import Ledger
from spotrun.models.plan import Plan
from spotrun.models.sweep import Sweep
from spotrun.planning import inputs
from spotrun.planning.prepared import PreparedSweep
from spotrun.planning.stored import open_ledger
from spotrun.report import wording
from spotrun.report.summary import summarise
from spotrun.scheduler.context import SchedulerContext
from spotrun.ship.ssh import Bundle
from spotrun.spec.load import assignments
from spotrun.sweeps.approval import ApprovedPlan, approve, is_remote
from spotrun.sweeps.code_update import stored_code, updated_code
from spotrun.sweeps.context import Callbacks, empty_bundle
from spotrun.sweeps.lifecycle import see_to_its_end, start, wait_for_end
from spotrun.sweeps.remote import end_scheduler, live_scheduler
from spotrun.sweeps.revision import revise
from spotrun.sweeps.tally import drop_tally

_NOT_RESUMABLE = "So it cannot be resumed. Submit a new sweep."


@as_cloud_errors()
def resume(
    sweep: str | None = None,
    *,
    budget: float | None = None,
    retry_failed: bool = False,
    update_code: bool = False,
    spec: str | os.PathLike[str] | None = None,
    overrides: Iterable[str] = (),
    detach: bool = False,
    remote: bool | None = None,
    confirm: Callable[[Plan], bool] = lambda _: True,
    on_update: Callable[[Sweep], None] = lambda _: None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """Run a sweep's unfinished trials, with its stored spec and code.

    It adopts the sweep's live instances. Like `submit`, it spends money without asking, and
    returns once the last instance has ended.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        budget: The new total budget in USD, including what has been spent.
        retry_failed: Run the failed trials again too.
        update_code: Ship the working folder again, and read `command`, `program`, `setup`, `env`,
            `secrets`, `outputs` and `checkpoint` from the spec again. The failed and the
            unfinished trials then run with that code.
        spec: The spec file for `update_code`, if it is no longer where it was submitted from.
        overrides: Changes to the spec, each written as for `--set`, such as "run_cap=50". They may
            change `trial`, `fleet`, `budget`, `deadline`, `run_cap` and `notify`, and add values
            to a grid's parameters.
        detach: Return as soon as the machines can work on without this process.
        remote: Run the scheduler on a small instance of its own. The default is as for `submit`,
            except that a live remote scheduler is replaced by another remote one.
        confirm: Receives the `Plan`, if there are trials to run, and returns whether to go ahead.
            Nothing is created or rented before that.
        on_update: Receives the `Sweep` repeatedly while it runs.
        on_message: Receives each progress message and warning.

    Returns:
        The sweep, as from `submit`.

    Raises:
        InputError: There is no such sweep, another `submit` or `resume` is its scheduler, an
            override is not allowed, a secret is not set, or the budget is too low.
        CloudError: A check of the account failed, the stored sweep is damaged, or AWS could not
            run the sweep.
        SpotrunError: `confirm` returned false, or a later `resume` took the sweep over.
    """
    if spec and not update_code:
        raise InputError("--spec names the file for --update-code. Add that, or leave it out.")
    cloud = chosen_cloud()
    callbacks = Callbacks(on_update, on_message)
    ledger = open_ledger(cloud, sweep)
    ledger.read_journals()
    _require_resumable(ledger, budget)
    has_lost_stop_times = keys.CONTROL in ledger.history.damaged
    if live_scheduler(ledger):
        _catch_up(cloud, ledger)  # The remote scheduler may have ended without a record.
    predecessor = live_scheduler(ledger)
    was_remote = bool(predecessor)
    overrides = assignments(overrides)

    def prepare(bundle: Bundle) -> tuple[PreparedSweep, Revision]:
        require_files(ledger.store, ledger.manifest.id, None, _NOT_RESUMABLE)
        if update_code:
            code = updated_code(ledger, bundle.code, spec, overrides)
        else:
            code = stored_code(ledger, bundle.code)
        prepared, revision = revise(ledger, code, overrides, budget, retry_failed or update_code)
        wanted = is_remote(
            cloud, prepared.source.spec, remote, detach=detach, was_remote=was_remote
        )
        if prepared.trials:
            bundle.secrets.update(inputs.secrets_of(prepared.source))
        if code.record:
            inputs.check_code_lacks(bundle.secrets, code.selection, prepared.source)
        return replace(prepared, is_remote=wanted), revision

    def ask(prepared: PreparedSweep) -> ApprovedPlan:
        inputs.check_data_is_kept(ledger)
        spent = summarise(ledger, ledger.store.now()).cost_usd
        notes = [f"{wording.money(spent)} of the budget is already spent."] if cloud else []
        if was_remote:
            notes.append("Its remote scheduler is ended, and this one takes over.")
        if budget is None and any(not each.ended for each in prepared.rentals):
            notes.append("Live instances hold the rest. To rent more beside them, raise --budget.")
        return approve(cloud, prepared, notes, confirm, resumed=ledger)

    approved = remote_launcher = None
    with empty_bundle() as bundle:
        if cloud and predecessor:  # The old scheduler is ended only once the user has agreed.
            prepared, _ = prepare(bundle)
            approved = ask(prepared) if prepared.trials else None
            end_scheduler(cloud, ledger, [predecessor.name])
        lease = Lease(ledger)
        with lease.held():
            _catch_up(cloud, ledger)
            if has_lost_stop_times:  # What the live instances may still spend is not known.
                lease.release([each.name for each in ledger.history.rentals() if not each.ended])
            prepared, revision = prepare(bundle)
            if prepared.trials:
                approved = approved or ask(prepared)
                approved.create_resources()
                if revision.code:
                    ledger.store.upload(revision.code.key, bundle.code)
                lease.revise(revision)
                drop_tally(ledger)
                run = approved.run_context(ledger, lease, prepared, bundle)
                remote_launcher = start(run, approved, callbacks, detach)
            else:
                _end_with_no_trials(cloud, ledger, lease, prepared, revision, callbacks)
        return wait_for_end(cloud, ledger, remote_launcher, callbacks, detach)


def _require_resumable(ledger: Ledger, budget: float | None) -> None:
    require_files(ledger.store, ledger.manifest.id, None, _NOT_RESUMABLE)
    ledger.require_whole()
    if ledger.history.may_lack_rentals and budget is None:
        raise InputError(
            f"A journal of {ledger.manifest.id} is damaged, so part of what it has spent is not "
            "known; `spotrun status` names it. To go on, give --budget, which then leaves that "
            "part out."
        )


def _catch_up(cloud: Cloud | None, ledger: Ledger) -> None:
    """Record the starts and ends of instances that no scheduler has seen."""
    ledger.read_journals()
    monitor = Ec2Monitor(cloud, ledger) if cloud else None
    if monitor:
        monitor.look()
    ledger.read_claims()
    # With no news, a refused `resume` must write nothing.
    if monitor and monitor.observer.journal.has_news:
        monitor.observer.journal.flush()


def _end_with_no_trials(
    cloud: Cloud | None,
    ledger: Ledger,
    lease: Lease,
    prepared: PreparedSweep,
    revision: Revision,
    callbacks: Callbacks,
) -> None:
    callbacks.say(f"{ledger.manifest.id} has no trial left to run.")
    if revision.code:
        callbacks.say("Its code stays as it was. To run the new code, submit a new sweep.")
    elif prepared.notes and any(
        ledger.history.state(t.id) == "failed" for t in ledger.history.trials
    ):
        callbacks.say("`spotrun resume --update-code` runs the failed trials with your changes.")
    if ledger.history.may_grow and not revision.code:  # A lower `run_cap` may have ended it.
        lease.revise(revision)
        drop_tally(ledger)
        lease.change(lambda old: replace(old, search_is_over=True))
    if any(each.phase == "kept" and not each.ended for each in prepared.rentals):
        callbacks.say("An instance is kept after a failure. `spotrun cancel` ends it.")
    else:
        see_to_its_end(cloud, SchedulerContext(ledger, prepared.limits, lease))
