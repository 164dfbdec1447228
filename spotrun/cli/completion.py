"""Completes a sweep's name in the shell. Typer completes the commands and the flags."""

import threading
from contextlib import suppress
from typing import Any

import typer

_PATIENCE_S = 5
_MOST_SWEEPS = 100


def sweep_names(context: typer.Context, incomplete: str) -> list[str]:
    """Offer nothing, rather than an error or a frozen prompt, if the account cannot be read."""
    found: list[str] = []

    def look() -> None:
        with suppress(Exception):
            found.extend(_sweep_ids(context))

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    thread.join(_PATIENCE_S)
    return [each for each in found if each.startswith(incomplete)][:_MOST_SWEEPS]


def _sweep_ids(context: typer.Context) -> list[str]:
    from spotrun.aws.cloud import chosen_cloud
    from spotrun.cli.options import choose_account
    from spotrun.planning.stored import stored_sweeps

    # While it completes, Typer runs no command, so the options are applied here.
    before = context.parent.params if context.parent else {}
    names = ("profile", "bucket", "in_sandbox", "local")
    given: dict[str, Any] = {name: context.params.get(name) or before.get(name) for name in names}
    choose_account(context, **given)
    return list(stored_sweeps(chosen_cloud()))
