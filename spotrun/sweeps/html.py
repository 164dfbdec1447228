"""Writing a report as a file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from spotrun.errors import InputError
from spotrun.report.web.page import page
from spotrun.spec.machine import MachineOptions
from spotrun.sweeps.report_reader import ReportReader


def write_report(
    sweep: str | Iterable[str] | None = None,
    *,
    to: str | os.PathLike[str] = "report.html",
    logs: bool = True,
    gpu_hours: float | None = None,
    **machine: Unpack[MachineOptions],
) -> Path:
    """Write a sweep's report as one HTML file that works offline.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name. The default is the latest.
            Several in a list share one report, and are ranked as by `leaderboard`.
        to: The file to write. An existing .html or .htm file is replaced.
        logs: Whether it holds the trials' commands and the ends of their logs.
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
    reader = ReportReader(sweep, gpu_hours, machine, with_logs=logs)
    text = page(reader.with_details(reader.read()))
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
