"""The commands that start, resume and stop a sweep."""

from functools import partial
from typing import Annotated

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.options import (
    Detach,
    Json,
    KeepFailed,
    Overrides,
    Remote,
    SpecPath,
    SweepName,
    Yes,
    with_keep_failed,
)
from spotrun.resources import is_on


def submit(
    spec: SpecPath,
    overrides: Overrides = None,
    yes: Yes = False,
    detach: Detach = False,
    remote: Remote = None,
    first: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Pause after N trials, and estimate the rest."),
    ] = None,
    keep_failed: KeepFailed = None,
    as_json: Json = False,
) -> None:
    """Run a sweep and report what each experiment cost."""
    from spotrun.cli.live import watch

    overrides = with_keep_failed(overrides, keep_failed)
    run = partial(
        spotrun.submit, spec, overrides=overrides, detach=detach, first=first, remote=remote
    )
    raise typer.Exit(watch(run, "Submitted", ask=not yes, detach=detach, as_json=as_json))


def resume(
    sweep: SweepName = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A new total, with what is spent.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the failed trials again too.")
    ] = False,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change `trial`, `fleet`, `deadline` or `run_cap`, or add values.",
        ),
    ] = None,
    yes: Yes = False,
    detach: Detach = False,
    remote: Remote = None,
    keep_failed: KeepFailed = None,
    as_json: Json = False,
) -> None:
    """Run what a sweep has left unfinished."""
    from spotrun.cli.live import watch

    run = partial(
        spotrun.resume,
        sweep,
        budget=budget,
        retry_failed=retry_failed,
        overrides=with_keep_failed(overrides, keep_failed),
        detach=detach,
        remote=remote,
    )
    raise typer.Exit(watch(run, "Resumed", ask=not yes, detach=detach, as_json=as_json))


def cancel(sweep: SweepName = None, as_json: Json = False) -> None:
    """Stop a sweep and end its instances."""
    instances = "" if is_on("SPOTRUN_LOCAL") else " and their instances to end"
    output.say(f"Waiting for any running trials to save{instances}.", stderr=True)
    output.show_status(spotrun.cancel(sweep), as_json)
