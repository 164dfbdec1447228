"""The fixture `spotrun_sandbox`. Every run of pytest loads this, so it imports next to nothing."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import spotrun


@pytest.fixture
def spotrun_sandbox() -> Iterator[spotrun.Sandbox]:
    """Put spotrun's API and the test's subprocesses on a private sandbox, in place of AWS."""
    with spotrun.use_sandbox() as sandbox:
        yield sandbox
