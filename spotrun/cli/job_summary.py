"""Adds a sweep to the job summary, under GitHub Actions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from spotrun.cli import output

if TYPE_CHECKING:
    from spotrun.models.sweep import Sweep

_MAX_BYTES = 1_000_000  # Above 1 MiB, GitHub drops everything that the step wrote.


def write_job_summary(sweep: Sweep) -> None:
    """Append to the file that GITHUB_STEP_SUMMARY names, if any. A failure is only a warning."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return
    from spotrun.report.markdown import sweep_markdown

    try:
        with open(path, "ab") as file:
            text = sweep_markdown(sweep, _MAX_BYTES - os.fstat(file.fileno()).st_size)
            file.write((text or "").encode())
    except OSError as error:
        output.warn(
            f"The job summary was not written to {path}: {error.strerror}. "
            "Set GITHUB_STEP_SUMMARY to a file that can be written, or unset it."
        )
        return
    if not text:
        output.warn("This step's job summary is full. Give the sweep a step of its own.")
