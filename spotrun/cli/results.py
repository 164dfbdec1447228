"""The commands that show what came of a sweep."""

from typing import Annotated, Any

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.machine import with_machine_options
from spotrun.cli.options import Csv, Json, SweepName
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

    _refuse_both(as_csv, as_json)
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


def cost(
    sweep: SweepName = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAM", help="Add up by this parameter. May be repeated."),
    ] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Show what each experiment cost, and what for."""
    from spotrun.report import costs, spreadsheet, tables

    _refuse_both(as_csv, as_json)
    found = spotrun.status(sweep)
    names = list(dict.fromkeys(name.strip() for each in by or [] for name in each.split(",")))
    groups = costs.grouped(found, names) if names else []
    if as_csv:
        output.warn(*found.warnings)
    if as_json:
        output.print_json(found.to_json() | ({"groups": groups} if names else {}))
    elif as_csv and names:
        print(spreadsheet.groups_csv(found, groups, names), end="")
    elif as_csv:
        print(spreadsheet.trials_csv(found, with_metrics=False), end="")
    else:
        table = costs.groups_table(found, groups, names) if names else costs.trials_table(found)
        summary = tables.bill_view(found, **costs.breakdown(found))
        output.show(tables.headline(found), table, "", summary)


def _refuse_both(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")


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
