"""What `spending` and `rm` return: the cost of all sweeps, and the files that one gives up."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from spotrun.models.base import JsonMixin


@dataclass(frozen=True, kw_only=True)
class SweepSpending:
    """What one sweep cost in a period. A figure that is not known is None.

    Attributes:
        sweep: Its id.
        state: As in `Sweep`, or `unreadable`.
        cost_usd: The part of its cost that falls in the period.
        cost_is_upper_bound: Whether an instance's end went unseen, so that it may have cost less.
        cost_is_lower_bound: Whether its records are damaged, so that it may have cost more.
        is_partial: Whether it also ran before the period.
        owned_cost_usd: The wear and power of your own machines. It is not part of `cost_usd`.
        gpu_hours: The hours in which a GPU held one of its trials, rented or not.
        stored_bytes, storage_usd_month: The size of its files now, without data sets, and what it
            costs to keep them.
    """

    sweep: str
    state: str
    cost_usd: float | None
    cost_is_upper_bound: bool
    cost_is_lower_bound: bool
    is_partial: bool
    owned_cost_usd: float | None
    gpu_hours: float | None
    stored_bytes: int | None
    storage_usd_month: float | None


@dataclass(frozen=True, kw_only=True)
class Spending:
    """What all sweeps have cost since some time, and what keeping their files costs.

    Attributes:
        since: The start of the period, which ends now.
        simulated, local: Whether the sweeps are those of the sandbox, or of `--local`.
        cost_usd: The sum of the sweeps' known costs, or None if none of them is known.
        cost_is_upper_bound, cost_is_lower_bound: Whether that is so for any of the sweeps.
        owned_cost_usd: The wear and power of your own machines, or None if a part is not known.
        gpu_hours: The sum of the sweeps' known GPU-hours.
        rented_gpu_hours, owned_gpu_hours: Those hours, by the GPU's model.
        stored_bytes, storage_usd_month: The size of all that is stored now, including data sets and
            earlier sweeps' files, and what it costs to keep. It is not part of `cost_usd`.
        data_bytes: The size of the data sets, each counted once however many sweeps use it.
        sweeps: The sweeps that ran in the period, newest first.
        warnings: Why a sweep's figures are missing or too low.
    """

    since: datetime
    simulated: bool
    local: bool
    cost_usd: float | None
    cost_is_upper_bound: bool
    cost_is_lower_bound: bool
    owned_cost_usd: float | None
    gpu_hours: float
    rented_gpu_hours: dict[str, float]
    owned_gpu_hours: dict[str, float]
    stored_bytes: int
    storage_usd_month: float
    data_bytes: int
    sweeps: list[SweepSpending]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain dicts and lists, as `--json` prints them."""
        return asdict(self) | {"since": self.since.isoformat(timespec="milliseconds")}


@dataclass(frozen=True, kw_only=True)
class Deletion(JsonMixin):
    """What `rm` would delete of a sweep, or has deleted.

    Attributes:
        sweep: The sweep's id.
        location: The URL of its records and files.
        kept: The ids of the trials whose files stay.
        files, file_bytes: How many of the sweep's stored objects go, and their size.
        data_bytes: The size of the stored data that goes, because no other sweep uses it.
        kept_bytes: The size of the files that stay.
        saved_usd_month: What it would cost to keep all that goes.
        notes: What else to know, such as why a data set stays.
        removed: Whether it has been deleted.
    """

    sweep: str
    location: str
    kept: list[str]
    files: int
    file_bytes: int
    data_bytes: int
    kept_bytes: int
    saved_usd_month: float
    notes: list[str]
    removed: bool = False
