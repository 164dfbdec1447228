"""The command `cost --since`, which adds up all sweeps."""

import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from functools import partial

from spotrun.aws.cloud import Cloud, chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.cost.bill import storage_usd
from spotrun.errors import CloudError, InputError
from spotrun.ledger import keys
from spotrun.ledger.store import Store
from spotrun.ledger.sweep import Ledger
from spotrun.models.spending import Spending, SweepSpending
from spotrun.planning.stored import read_sweep, stored_sweeps
from spotrun.report.summary import known_sum
from spotrun.spec import units
from spotrun.spec.dates import read_date
from spotrun.sweeps.tally import Tally, keep_tally, last_use, read_tally, tally_of

_PARALLEL_SWEEPS = 16


@as_cloud_errors()
def spending(since: str | datetime = "30d") -> Spending:
    """Add up what all sweeps have cost since some time, and what their storage costs a month.

    A sweep that also ran before that time counts with only the later part of its cost.

    Args:
        since: How long ago the period starts, such as "30d" or "12h", or a date such as
            "2027-01-01". A time without a time zone is local.

    Returns:
        The totals, and each sweep's part. A sweep that cannot be read has a cost of None, and a
        line in `warnings`.

    Raises:
        InputError: `since` is neither a duration nor a date in the past.
        CloudError: AWS cannot be reached or refuses access.
    """
    start = _start_of(since)
    return spending_since(chosen_cloud(), start)


def spending_since(cloud: Cloud | None, start: float, *, may_write: bool = True) -> Spending:
    buckets, simulated = stored_sweeps(cloud), bool(cloud and cloud.simulated)
    # Threads help only while they wait for S3.
    with ThreadPoolExecutor(_PARALLEL_SWEEPS if cloud else 1) as pool:
        found = pool.map(partial(_tally, cloud, may_write=may_write), buckets.values(), buckets)
        tallies = dict(zip(buckets, found, strict=True))
    recent = {
        sweep: tally
        for sweep, tally in tallies.items()
        if tally.problems_until > start or any(each.share_since(start) for each in tally.machines)
    }
    rows = [_row(sweep, tally, start, is_free=not cloud) for sweep, tally in recent.items()]
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    distinct = {bucket.bucket: bucket for bucket in buckets.values()}.values()
    data_bytes = sum(each.size for bucket in distinct for each in bucket.entries(keys.DATA))
    stored_bytes = data_bytes + sum(tally.stored_bytes or 0 for tally in tallies.values())
    return Spending(
        since=datetime.fromtimestamp(start, timezone.utc),
        simulated=simulated,
        local=not cloud,
        cost_usd=sum(costs, 0.0) if costs or not rows else None,
        cost_is_upper_bound=any(row.cost_is_upper_bound for row in rows),
        cost_is_lower_bound=any(row.cost_is_lower_bound for row in rows),
        owned_cost_usd=known_sum(row.owned_cost_usd for row in rows),
        gpu_hours=sum((row.gpu_hours or 0 for row in rows), 0.0),
        rented_gpu_hours=_hours_by_gpu(recent.values(), start, is_owned=False),
        owned_gpu_hours=_hours_by_gpu(recent.values(), start, is_owned=True),
        stored_bytes=stored_bytes,
        storage_usd_month=storage_usd(stored_bytes) if cloud else 0.0,
        data_bytes=data_bytes,
        sweeps=rows,
        warnings=[
            f"The totals leave out what is not known of {sweep}. {tally.problems[0]}"
            for sweep, tally in tallies.items()
            if tally.problems_until > start or tally.stored_bytes is None
        ],
    )


def _start_of(since: str | datetime) -> float:
    now = time.time()
    try:
        start: float | None = now - units.seconds(since)
    except ValueError:
        try:
            start = since.timestamp() if isinstance(since, datetime) else read_date(str(since))
        except ValueError as error:
            raise InputError(f"--since: {error}") from None
    if start is None:
        raise InputError(
            f"--since: `{since}` is not a time. Give a duration such as 30d or 12h, or a date with "
            "its day, month and year, such as 2027-01-31."
        )
    if start > now:
        raise InputError(f"--since: `{since}` is in the future. Give an earlier date.")
    return max(0.0, start)


def _tally(cloud: Cloud | None, bucket: Store, sweep: str, *, may_write: bool) -> Tally:
    store = bucket.under(keys.sweep_prefix(sweep))
    try:
        with as_cloud_errors():
            if kept := read_tally(store):
                return kept
            ledger = Ledger(bucket, sweep)
            found = read_sweep(cloud, ledger)
            tally = tally_of(ledger, found)
            if may_write:
                keep_tally(ledger, found)
            return tally
    except CloudError as error:
        try:
            until = last_use(store)
        except store.errors:
            until = store.now()
        return Tally("unreadable", [], None, [str(error)], until)


def _row(sweep: str, tally: Tally, start: float, *, is_free: bool) -> SweepSpending:
    parts = [(each, share) for each in tally.machines if (share := each.share_since(start))]
    lacks_some = tally.problems_until > start

    def known(amount: float) -> float | None:
        return None if lacks_some and not amount else amount

    usd = sum((each.usd * share for each, share in parts), 0.0)
    owned_usd = known_sum(each.owned_usd and each.owned_usd * share for each, share in parts)
    size = tally.stored_bytes
    return SweepSpending(
        sweep=sweep,
        state=tally.state,
        cost_usd=0.0 if is_free else known(usd),
        cost_is_upper_bound=any(each.is_upper_bound for each, _ in parts),
        cost_is_lower_bound=lacks_some and not is_free,
        is_partial=any(each.start < start for each in tally.machines),
        owned_cost_usd=None if lacks_some else owned_usd,
        gpu_hours=known(sum((each.gpu_hours * share for each, share in parts), 0.0)),
        stored_bytes=size,
        storage_usd_month=0.0 if is_free else None if size is None else storage_usd(size),
    )


def _hours_by_gpu(tallies: Iterable[Tally], start: float, *, is_owned: bool) -> dict[str, float]:
    hours: defaultdict[str, float] = defaultdict(float)
    for tally in tallies:
        for each in tally.machines:
            if each.is_owned == is_owned:
                hours[each.gpu] += each.gpu_hours * each.share_since(start)
    return {gpu: hours[gpu] for gpu in sorted(hours, key=lambda gpu: -hours[gpu]) if hours[gpu]}
