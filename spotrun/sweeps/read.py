"""The commands `status` and `list`. Nothing here writes."""

import sys
from collections.abc import Callable

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import CloudError, InputError
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.stored import open_ledger, read_sweep, stored_sweeps
from spotrun.report.wording import printable


def print_warning(warning: str) -> None:
    """For the functions whose plain rows have no place for a warning."""
    print(f"Warning: {printable(warning)}", file=sys.stderr)


@as_cloud_errors()
def status(sweep: str | None = None) -> Sweep:
    """Read a sweep's current state. It changes nothing.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.

    Returns:
        The sweep, with its trials, instances and costs so far.

    Raises:
        InputError: There is no such sweep, or the prefix matches several.
        CloudError: The sweep cannot be read from AWS.
    """
    cloud = chosen_cloud()
    return read_sweep(cloud, open_ledger(cloud, sweep))


@as_cloud_errors()
def list_sweeps(
    *, limit: int = 20, on_message: Callable[[str], None] = lambda _: None
) -> list[Sweep]:
    """List the account's latest sweeps.

    Args:
        limit: How many of the latest sweeps to read.
        on_message: Receives the reason for each sweep that cannot be opened and is left out.

    Returns:
        The sweeps, newest first.

    Raises:
        InputError: `limit` is less than 1.
        CloudError: AWS cannot be reached or refuses access.
    """
    if limit < 1:
        raise InputError(f"`limit` must be at least 1, not {limit}.")
    cloud = chosen_cloud()
    latest = list(stored_sweeps(cloud).items())[:limit]
    found = []
    for sweep, bucket in latest:
        try:
            found.append(read_sweep(cloud, Ledger(bucket, sweep)))
        except CloudError as error:
            on_message(str(error))
    return found
