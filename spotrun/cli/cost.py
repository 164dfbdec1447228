"""The command that shows what was spent."""

from typing import Annotated

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.options import Csv, Json, SweepName, refuse_both
from spotrun.errors import InputError


def cost(
    sweep: SweepName = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAM", help="Add up by this parameter. May be repeated."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Add up all sweeps since 30d ago, or since a date."),
    ] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Show what each experiment cost, and what for, or with --since what all sweeps cost."""
    from spotrun.report import costs, spreadsheet, tables

    refuse_both(as_csv, as_json)
    if since is not None:
        if sweep is not None or by:
            raise InputError("--since adds up all sweeps. Leave out the sweep's name and --by.")
        _show_spending(spotrun.spending(since), as_csv, as_json)
        return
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


def _show_spending(found: "spotrun.Spending", as_csv: bool, as_json: bool) -> None:
    from spotrun.report.spending import spending_csv, spending_view

    if as_json:
        output.print_json(found.to_json())
    elif as_csv:
        output.warn(*found.warnings)
        print(spending_csv(found), end="")
    else:
        output.show(spending_view(found))
