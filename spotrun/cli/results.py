"""The commands that show what came of a sweep."""

from typing import Annotated, Any

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.machine import with_machine_options
from spotrun.cli.options import Csv, Json, SweepName, TrialId, refuse_both
from spotrun.errors import InputError


def results(
    sweep: SweepName = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="metric.KEY=VALUE", help="Rank by another metric or pattern."
        ),
    ] = None,
    as_csv: Csv = False,
    as_json: Json = False,
    save: Annotated[
        bool, typer.Option("--save", help="Keep --set for later commands, and for the search.")
    ] = False,
) -> None:
    """Show the leaderboard."""
    from spotrun.report import spreadsheet, tables

    refuse_both(as_csv, as_json)
    found = spotrun.results(sweep, overrides=overrides or (), save=save)
    if as_csv:
        output.warn(*found.warnings)
        print(spreadsheet.trials_csv(found, with_metrics=True), end="")
    elif as_json:
        output.print_json(found.to_json())
    else:
        output.show(tables.headline(found), tables.leaderboard(found), "", tables.bill_view(found))
        if save:
            output.say(f"Saved. Later commands rank {found.id} this way too.")


def list_sweeps(
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    as_json: Json = False,
) -> None:
    """List the latest sweeps."""
    from spotrun.report.tables import sweeps_table

    sweeps = spotrun.list_sweeps(limit=limit, on_message=output.warn)
    if as_json:
        output.print_json([sweep.to_json() for sweep in sweeps])
    else:
        output.show(sweeps_table(sweeps) if sweeps else "No sweeps yet.")


def logs(
    sweep: SweepName = None,
    trial: TrialId = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
) -> None:
    """Print what setup and the trials printed."""
    for piece in spotrun.logs(sweep, trial=trial, follow=follow):
        print(piece, end="", flush=True)


@with_machine_options
def report(
    sweep: SweepName = None,
    to: Annotated[str, typer.Option(metavar="FILE", help="The page to write.")] = "report.html",
    gpu_hours: Annotated[
        float | None, typer.Option(metavar="N", help="Compare with owning at this use a month.")
    ] = None,
    as_json: Json = False,
    **machine: Any,
) -> None:
    """Write a web page of the results, costs and timeline."""
    file = spotrun.write_report(sweep, to=to, gpu_hours=gpu_hours, **machine)
    if as_json:
        output.print_json({"file": str(file)})
    else:
        output.say(f"Wrote {file}. It works offline, and holds no logs or code.")
