"""Starting, resuming and cancelling sweeps."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotrun import __version__
from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.backends.ec2.monitor import Ec2Monitor
from spotrun.backends.ssh.checks import within_reach
from spotrun.backends.ssh.cleanup import clean_up_targets
from spotrun.backends.ssh.local_agents import LocalBackend
from spotrun.backends.ssh.target import Target
from spotrun.errors import CloudError, InputError
from spotrun.ledger import keys
from spotrun.ledger.data_lock import storing_data
from spotrun.ledger.index import create_sweep
from spotrun.ledger.lease import Fence, Lease, TakenOver
from spotrun.ledger.records import Manifest, Revision, Stop, dump
from spotrun.ledger.removal import require_files
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.plan import Plan
from spotrun.models.sweep import Sweep
from spotrun.planning import inputs
from spotrun.planning.prepared import PreparedSweep
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.policy.snapshot import Limits
from spotrun.report import wording
from spotrun.report.summary import summarise
from spotrun.scheduler.context import SchedulerContext
from spotrun.scheduler.loop import Scheduler
from spotrun.ship.archives import pack_code
from spotrun.ship.ssh import Bundle
from spotrun.spec.load import assignments, default_spec
from spotrun.sweeps.approval import ApprovedPlan, approve, is_remote
from spotrun.sweeps.cancel_trials import cancel_trials
from spotrun.sweeps.code_update import stored_code, updated_code
from spotrun.sweeps.context import Callbacks, RunContext, empty_bundle
from spotrun.sweeps.local import local_target, schedule_in_background
from spotrun.sweeps.remote import RemoteLauncher, closing_ssh_access, end_scheduler, live_scheduler
from spotrun.sweeps.remote_watch import watch
from spotrun.sweeps.revision import revise, stored_source
from spotrun.sweeps.scheduling import end_instances, schedule, write_results
from spotrun.sweeps.tally import drop_tally

_NOT_RESUMABLE = "So it cannot be resumed. Submit a new sweep."


@as_cloud_errors()
def submit(
    spec: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    detach: bool = False,
    first: int | None = None,
    remote: bool | None = None,
    confirm: Callable[[Plan], bool] = lambda _: True,
    on_update: Callable[[Sweep], None] = lambda _: None,
    on_message: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """Run a sweep, and return once its last instance has ended.

    This spends money without asking, up to the spec's `budget`. To see the plan first, give
    `confirm`, as in `submit("sweep.yaml", confirm=lambda plan: plan.instances <= 4)`.

    Ctrl-C pauses the sweep, and `resume` continues it.

    Args:
        spec: The path of a spec file. `init` writes one to start from.
        overrides: Changes to the spec, each written as for `--set`, such as "budget=2".
        detach: Return as soon as the machines can work on without this process.
        first: Run only this many trials, and then pause until `resume`.
        remote: Run the scheduler on a small instance of its own. By default it runs there only if
            `detach` is set, the sweep has a deadline or an open-ended search, and the sweep uses
            none of your own machines.
        confirm: Receives the `Plan`, and returns whether to go ahead. Nothing is created or rented
            before that.
        on_update: Receives the `Sweep` repeatedly while it runs.
        on_message: Receives each progress message and warning.

    Returns:
        The sweep, with its trials and costs. Failed trials and a spent budget raise nothing, so
        check `succeeded` and `state`. `best` is its best trial, and `pull` takes its `id`.

    Raises:
        InputError: The spec, an argument or the files to ship are invalid, a secret is not set,
            or the budget cannot pay for one instance.
        CloudError: A check of the account failed, or AWS could not run the sweep.
        SpotrunError: `confirm` returned false, or a `resume` took the sweep over.
    """
    if first is not None and first < 1:
        raise InputError(f"`first` must be at least 1, not {first}.")
    overrides = assignments(overrides)
    whole = PreparedSweep.load(spec, overrides)
    secrets = inputs.secrets_of(whole.source)
    cloud = chosen_cloud()
    inputs.check_code_lacks(secrets, whole.selection, whole.source)
    if cloud:
        whole = replace(whole, data=[*whole.data, *inputs.stored_data(cloud, whole.source)])
    remote = is_remote(cloud, whole.source.spec, remote, detach=detach)
    prepared = replace(whole.cut_to(first), is_remote=remote)
    later = whole.trial_count - prepared.trial_count
    notes = [f"It then pauses, and `resume` runs the other {later:,}."] if later else []
    approved = approve(cloud, prepared, notes, confirm)
    callbacks = Callbacks(on_update, on_message)
    with empty_bundle() as bundle:
        bundle.secrets.update(secrets)
        pack_code(prepared.selection, bundle.code)
        bucket = approved.create_resources()
        manifest = _manifest(prepared, cloud, first)
        manifest = replace(manifest, spec_file=os.path.abspath(spec), overrides=overrides)
        with storing_data(bucket, on_message) if cloud and prepared.data else nullcontext():
            pieces = inputs.upload(bucket, prepared.data, on_message) if cloud else []
            ledger = create_sweep(
                bucket, manifest, whole.trials, bundle.code, pieces, partial(_store_earlier, whole)
            )
        lease = Lease(ledger)
        with lease.held():
            run = approved.run_context(ledger, lease, prepared, bundle)
            remote_launcher = _start(run, approved, callbacks, detach)
        return _wait_for_end(cloud, ledger, remote_launcher, callbacks, detach)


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
                remote_launcher = _start(run, approved, callbacks, detach)
            else:
                _end_with_no_trials(cloud, ledger, lease, prepared, revision, callbacks)
        return _wait_for_end(cloud, ledger, remote_launcher, callbacks, detach)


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
            unconfirmed = _see_to_its_end(cloud, SchedulerContext(ledger, limits, until_resumed))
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


def _see_to_its_end(cloud: Cloud | None, context: SchedulerContext) -> str | None:
    """Wait for a stopped sweep's machines. Return a message if EC2 did not confirm their end."""
    ledger = context.ledger
    if not cloud:
        with empty_bundle() as bundle:
            Scheduler(context, [LocalBackend(context, None, [], bundle)]).run()
        return None
    with closing_ssh_access(cloud, ledger, live_scheduler(ledger)):
        return end_instances(cloud, context)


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
        _see_to_its_end(cloud, SchedulerContext(ledger, prepared.limits, lease))


def _start(
    run: RunContext, approved: ApprovedPlan, callbacks: Callbacks, detach: bool
) -> RemoteLauncher | None:
    """Schedule the sweep here, or else launch the instance that will."""
    if not approved.remote:
        schedule(run, callbacks, detach=detach)
        return None
    remote_launcher = RemoteLauncher(run, approved.remote, callbacks)
    remote_launcher.launch()
    return remote_launcher


def _wait_for_end(
    cloud: Cloud | None,
    ledger: Ledger,
    remote_launcher: RemoteLauncher | None,
    callbacks: Callbacks,
    detach: bool,
) -> Sweep:
    """Return the outcome. The lease must be released first, for a remote scheduler to take it."""
    history = ledger.history
    is_searching = history.may_grow and not history.stop and len(history.trials) != history.first
    needs_new_agents = any(each.retired and not each.has_left for each in history.host_runs())
    if not cloud and detach and (is_searching or (needs_new_agents and not history.stop)):
        schedule_in_background(ledger)
        return summarise(ledger, ledger.store.now())
    if cloud and remote_launcher:
        scheduler = remote_launcher.hand_over()
        if detach:  # The remote scheduler will write the results.
            return summarise(ledger, ledger.store.now())
        watch(cloud, ledger, scheduler, callbacks)
    return write_results(ledger, callbacks)


def _store_earlier(prepared: PreparedSweep, store: Store) -> None:
    """Give a new sweep its own copy of what it takes from earlier ones."""
    if prepared.learned:
        store.write(keys.LEARNED, dump(prepared.learned))
    if not prepared.parents:
        return
    try:
        prepared.parents.copy_to(store)
    except BaseException:  # No command would ever find the copies of a sweep that is not listed.
        with suppress(*store.errors):
            store.delete([each.key for each in store.entries("")])
        raise


def _manifest(prepared: PreparedSweep, cloud: Cloud | None, first: int | None) -> Manifest:
    return Manifest(
        id="",
        name=prepared.source.name,
        created_at=time.time(),
        job=prepared.job,
        spec=prepared.source.document.data,
        budget_usd=prepared.source.spec.budget,
        simulated=bool(cloud and cloud.simulated),
        git_commit=prepared.selection.git_commit,
        git_dirty=prepared.selection.git_dirty,
        spotrun_version=__version__,
        default_region=cloud.region if cloud else None,
        first=first,
        deadline_at=prepared.deadline_at(time.time()),
        is_local=not cloud,
        parents_bytes=prepared.parents.size if prepared.parents else 0,
        data_links={} if cloud else inputs.data_links(prepared.data),
    )
