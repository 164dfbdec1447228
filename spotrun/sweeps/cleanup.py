"""Finding and removing what sweeps have left behind."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from botocore.exceptions import ClientError

from spotrun.aws import leftovers
from spotrun.aws.buckets import default_bucket, look_up_buckets, used_regions
from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import DENIED_CODES, as_cloud_errors, explain
from spotrun.aws.instances import (
    BUCKET_TAG,
    InstanceStatus,
    describe_tagged_instances,
    terminate_instance,
)
from spotrun.backends.ec2.events import terminated
from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.index import sweeps_in
from spotrun.ledger.journal import Journal
from spotrun.ledger.lease import Lease
from spotrun.ledger.s3 import AWS_ERRORS, error_code
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Leftover
from spotrun.planning.stored import read_sweep
from spotrun.sweeps.local import remove_abandoned_writes

_NOT_ALLOWED = (*DENIED_CODES, "AuthFailure")  # A region that is not enabled gives AuthFailure.


@dataclass(frozen=True)
class _Removal:
    leftover: Leftover
    remove: Callable[[], bool]  # Returns whether AWS has confirmed the removal.


@as_cloud_errors()
def gc(*, confirm: Callable[[list[Leftover]], bool] = lambda _: True) -> list[Leftover]:
    """Find the instances, volumes and security groups that spotrun left behind, and remove them.

    It looks in every region that spotrun has used. It never touches a working instance, anything
    of a sweep that is being scheduled, or a result.

    Args:
        confirm: Receives the leftovers, if there are any, and returns whether to remove them. By
            default they are removed without asking.

    Returns:
        The leftovers. Each one's `removed` says whether it was removed, and its `error` gives the
        reason if that failed. A region that cannot be searched is listed with an `error` too.

    Raises:
        InputError: Your defaults file is invalid.
        CloudError: AWS cannot be reached or refuses access, or no region can be searched.
    """
    if not (cloud := chosen_cloud()):
        return remove_abandoned_writes(confirm)
    shown = [each.leftover for each in _Scan(cloud).removals()]
    if not shown or not confirm(shown):
        return shown
    approved = {each.id for each in shown}
    # Scan again, because things may have changed while `confirm` waited for an answer.
    removals = list(_Scan(cloud).removals())
    return [_remove(each) for each in removals if each.leftover.id in approved]


def _leftover(kind: str, name: str, region: str, sweep: str | None, why: str) -> Leftover:
    return Leftover(kind=kind, id=name, region=region, sweep=sweep, reason=why)


def _remove(removal: _Removal) -> Leftover:
    if removal.leftover.error:
        return removal.leftover
    try:
        error = None if removal.remove() else "EC2 has not confirmed it. Run `spotrun gc` again."
    except AWS_ERRORS as refusal:
        error = explain(refusal)
    return replace(removal.leftover, removed=not error, error=error)


class _Scan:
    """One search of the account for leftovers."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        by_name = look_up_buckets(cloud)
        self._tags = list(by_name)
        buckets = [bucket for bucket in by_name.values() if bucket]
        used = {region for bucket in buckets for region in used_regions(bucket)}
        # A deleted bucket has taken its list of regions with it.
        missing = {name for name, bucket in by_name.items() if not bucket}
        is_listed = bool(buckets) and missing <= {default_bucket(cloud.account)}
        regions = used | ({cloud.region} if is_listed else leftovers.enabled_regions(cloud))
        self._regions: list[str] = []
        self._live: list[InstanceStatus] = []
        self._unreadable: dict[str, str] = {}  # The error in each region that may hold leftovers.
        # EC2 is read before the ledger. A launch is recorded before it is sent, so the ledger then
        # knows every instance that EC2 has listed.
        for region in sorted(regions):
            try:
                tagged = describe_tagged_instances(cloud, BUCKET_TAG, self._tags, region)
            except AWS_ERRORS as error:
                is_denied = isinstance(error, ClientError) and error_code(error) in _NOT_ALLOWED
                if region in used or not is_denied:
                    self._unreadable[region] = explain(error)
            else:
                self._regions.append(region)
                self._live += [each for each in tagged if not each.gone]
        if not self._regions:
            raise CloudError(
                "EC2 would list instances in no region. "
                + next(iter(self._unreadable.values()), "See `spotrun doctor`.")
            )
        self._sweeps = sweeps_in(buckets)

    def removals(self) -> Iterator[_Removal]:
        for sweep in sorted({each.sweep for each in self._live}):
            yield from self._useless_instances(sweep)
        for region, refusal in self._unreadable.items():
            why = "it may hold leftovers, and it cannot be looked into"
            found = _leftover("region", region, region, None, why)
            yield _Removal(replace(found, error=refusal), lambda: False)
        cloud = self._cloud
        for region in self._regions:
            for volume, sweep in leftovers.loose_volumes(cloud, region, self._tags).items():
                if not self._is_running(sweep):
                    why = "it is attached to no instance"
                    found = _leftover("volume", volume, region, sweep, why)
                    yield _Removal(found, partial(leftovers.delete_volume, cloud, region, volume))
            for group in leftovers.unused_groups(cloud, region):
                if not self._any_is_running:
                    why = "it is free, but unused and open to your address"
                    found = _leftover("security group", group, region, None, why)
                    yield _Removal(found, partial(leftovers.delete_group, cloud, region, group))

    def _open_ledger(self, sweep: str) -> Ledger | None:
        bucket = self._sweeps.get(sweep)
        if bucket and bucket.read(keys.sweep_prefix(sweep) + keys.MANIFEST):
            return Ledger(bucket, sweep)
        return None

    @cached_property
    def _any_is_running(self) -> bool:
        return any(map(self._is_running, self._sweeps))

    def _is_running(self, sweep: str) -> bool:
        try:
            ledger = self._open_ledger(sweep)
        except CloudError:  # A newer release wrote this sweep, and it may be running.
            return True
        return bool(ledger and read_sweep(self._cloud, ledger).state == "running")

    def _useless_instances(self, sweep: str) -> Iterator[_Removal]:
        try:
            ledger = self._open_ledger(sweep)
        except CloudError:  # A newer release wrote this sweep, and looks after its instances.
            return
        if ledger:
            if Lease(ledger).is_someone_elses():
                return
            ledger.read_journals()
        for each in self._live:
            if each.sweep != sweep:
                continue
            if why := _why_useless(each, ledger):
                found = _leftover("instance", each.id, each.region, sweep, why)
                yield _Removal(found, partial(self._terminate, each, ledger))

    def _terminate(self, instance: InstanceStatus, ledger: Ledger | None) -> bool:
        termination = terminate_instance(self._cloud, instance.region, instance.id)
        if termination and ledger:
            journal = Journal(ledger.store, f"gc.{secrets.token_hex(4)}")
            for event in terminated(instance, termination, ledger.store.now()):
                journal.append(event)
            journal.flush()
        return bool(termination)


def _why_useless(instance: InstanceStatus, ledger: Ledger | None) -> str | None:
    """Return why an instance that no scheduler looks after should end, or None to keep it."""
    if not ledger:
        return "its sweep is no longer in the bucket"
    if ledger.history.damaged:
        return f"{ledger.store.url(min(ledger.history.damaged))} is damaged"
    now = ledger.store.now()
    rental = next((r for r in ledger.history.rentals() if r.name == instance.rental), None)
    if not rental or rental.ended:
        return "its sweep has written it off"
    if not rental.agent and not (rental.launch.is_scheduler and now < rental.latest_end):
        return "it never got the code"
    if rental.agent_left or rental.dismissed:
        return "its work is over"
    if ledger.history.stop and not rental.is_heard(now):
        return "its sweep has stopped"
    return "it should have ended itself by now" if now >= rental.latest_end else None
