"""Writing a sweep's report."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Unpack

from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.errors import InputError
from spotrun.ledger.removal import read_removal
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Trial, ranked
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.report.page import Curve, page
from spotrun.spec.machine import MachineOptions
from spotrun.sweeps.compare import compare_sweep, last_month
from spotrun.sweeps.stored_metrics import stored_values

_MAX_CURVES = 100
_MAX_POINTS = 300
_PARALLEL_READS = 8


@as_cloud_errors()
def write_report(
    sweep: str | None = None,
    *,
    to: str | os.PathLike[str] = "report.html",
    gpu_hours: float | None = None,
    **machine: Unpack[MachineOptions],
) -> Path:
    """Write a sweep's report as one HTML file that works offline.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
        to: The file to write. An existing .html or .htm file is replaced.
        gpu_hours: How many rented GPU-hours of such work you have in a month, for the report's
            comparison of renting and buying.
        **machine: The machine that you would own, such as `gpu` and `gpu_price`. See `compare`.

    Returns:
        The path of the report.

    Raises:
        InputError: There is no such sweep, an argument is invalid, or `to` is a folder, is an
            existing file of another type, or cannot be written.
        CloudError: The sweep cannot be read from AWS.
    """
    file = Path(to).expanduser()
    _check_destination(file)
    cloud = chosen_cloud()
    ledger = open_ledger(cloud, sweep)
    found = read_sweep(cloud, ledger)
    spec, measure = ledger.settings.spec, partial(last_month, cloud)
    comparison = compare_sweep(found, spec, gpu_hours=gpu_hours, measure=measure, **machine)
    removal = read_removal(ledger.store)
    stored = [t for t in ranked(found) if not removal or t.id in removal.kept]
    leaders = [t for t in stored if found.metric in t.metrics][:_MAX_CURVES]
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        curves = list(zip(leaders, pool.map(partial(_curve, ledger), leaders), strict=True))
    text = page(found, curves, comparison, removal.describe(found.id) if removal else "")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another --to.") from error
    return file


def _check_destination(file: Path) -> None:
    if file.is_dir():
        raise InputError(f"--to: {file} is a folder. Name a file, such as {file / 'report.html'}.")
    if file.is_file() and file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--to: {file} exists and is not a web page. Name a .html file.")


def _curve(ledger: Ledger, trial: Trial) -> Curve:
    try:
        values = stored_values(ledger, trial.id, ledger.settings.job).values
    except InputError:  # The sweep's warnings already say that its pattern is too slow.
        values = []
    every = math.ceil(len(values) / _MAX_POINTS) or 1
    # Thin the points from the end, so that the last one is kept.
    return list(enumerate(values, start=1))[::-every][::-1]
