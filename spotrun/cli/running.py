"""The commands that start, resume, watch and stop a sweep."""

from functools import partial
from pathlib import Path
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
    from spotrun.cli.live import run_live

    overrides = with_keep_failed(overrides, keep_failed)
    run = partial(
        spotrun.submit, spec, overrides=overrides, detach=detach, first=first, remote=remote
    )
    raise typer.Exit(run_live(run, "Submitted", ask=not yes, detach=detach, as_json=as_json))


def resume(
    sweep: SweepName = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A new total, with what is spent.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the failed trials again too.")
    ] = False,
    update_code: Annotated[
        bool,
        typer.Option(
            "--update-code", help="Ship your changes, and run the failed and unfinished trials."
        ),
    ] = False,
    spec: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The spec for --update-code, if it moved.")
    ] = None,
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
    from spotrun.cli.live import run_live

    run = partial(
        spotrun.resume,
        sweep,
        budget=budget,
        retry_failed=retry_failed,
        update_code=update_code,
        spec=spec,
        overrides=with_keep_failed(overrides, keep_failed),
        detach=detach,
        remote=remote,
    )
    raise typer.Exit(run_live(run, "Resumed", ask=not yes, detach=detach, as_json=as_json))


def watch(sweep: SweepName = None, as_json: Json = False) -> None:
    """Follow a sweep's trials as they run. Ctrl-C leaves it running."""
    from spotrun.cli.live import watch_live

    watch_live(sweep, as_json=as_json)


def cancel(
    sweep: SweepName = None,
    trials: Annotated[
        list[str] | None,
        typer.Option("--trial", metavar="ID", help="Stop only this trial. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Stop a sweep and end its instances, or stop some of its trials."""
    if trials:
        _cancel_trials(sweep, [each.strip() for each in ",".join(trials).split(",")], as_json)
        return
    instances = "" if is_on("SPOTRUN_LOCAL") else " and their instances to end"
    output.say(f"Waiting for any running trials to save{instances}.", stderr=True)
    output.show_status(spotrun.cancel(sweep), as_json)


def _cancel_trials(sweep: str | None, wanted: list[str], as_json: bool) -> None:
    from spotrun.planning.stored import find_trial

    found = spotrun.cancel(sweep, trials=wanted)
    outcomes = {
        "stopped": "is stopped",
        "running": "has been told to stop, but its machine has not yet said that it has",
        "succeeded": "had already succeeded",
        "failed": "had already failed",
    }
    for each in wanted:
        trial = find_trial(found, each)
        output.say(f"Trial {trial.id} of {found.id} {outcomes[trial.state]}.", stderr=as_json)
    if as_json:
        output.print_json(found.to_json())
