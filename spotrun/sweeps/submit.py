"""The command `submit`, which stores a new sweep and runs it."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from spotrun import __version__
from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger import keys
from spotrun.ledger.data_lock import storing_data
from spotrun.ledger.index import create_sweep
from spotrun.ledger.lease import Lease
from spotrun.ledger.records import Manifest, dump
from spotrun.ledger.store import Store
from spotrun.models.plan import Plan
from spotrun.models.sweep import Sweep
from spotrun.planning import inputs
from spotrun.planning.prepared import PreparedSweep
from spotrun.ship.archives import pack_code
from spotrun.spec.load import assignments
from spotrun.sweeps.approval import approve, is_remote
from spotrun.sweeps.context import Callbacks, empty_bundle
from spotrun.sweeps.lifecycle import start, wait_for_end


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
            remote_launcher = start(run, approved, callbacks, detach)
        return wait_for_end(cloud, ledger, remote_launcher, callbacks, detach)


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
