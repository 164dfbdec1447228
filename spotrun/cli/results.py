"""The commands that show what came of a sweep."""

import json
import sys
from itertools import chain
from typing import Annotated, Any

import typer

import spotrun
from spotrun.cli import output, sandbox
from spotrun.cli.machine import with_machine_options
from spotrun.cli.options import Csv, Json, SweepName, SweepNames, TrialId, refuse_both
from spotrun.errors import InputError

_REPORT_FILE = "report.html"


def results(
    sweeps: SweepNames = None,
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
    history: Annotated[
        bool, typer.Option("--history", help="Print every value, by trial and step.")
    ] = False,
) -> None:
    """Show the leaderboard of one sweep or several."""
    refuse_both(as_csv, as_json)
    names = sweeps or []
    if len(names) > 1 and (history or save):
        flag = "--history" if history else "--save"
        raise InputError(f"{flag} takes one sweep. Run the command once for each.")
    if history and (overrides or save):
        raise InputError(
            "--history ranks nothing, so it takes no --set or --save. To read another metric from "
            "the log, first run `spotrun results --set metric.name=NAME --save`."
        )
    sweep = names[0] if names else None
    if history:
        _show_history(sweep, as_csv, as_json)
    elif len(names) > 1:
        _show_several(names, overrides or [], as_csv, as_json)
    else:
        _show_one(sweep, overrides or [], save, as_csv, as_json)


def _show_one(
    sweep: str | None, overrides: list[str], save: bool, as_csv: bool, as_json: bool
) -> None:
    from spotrun.report import spreadsheet, tables

    found = spotrun.results(sweep, overrides=overrides, save=save)
    if as_csv:
        output.warn(*found.warnings)
        print(spreadsheet.trials_csv(found, with_metrics=True), end="")
    elif as_json:
        output.print_json(found.to_json())
    else:
        output.show(tables.headline(found), tables.leaderboard(found), "", tables.bill_view(found))
        if save:
            output.say(f"Saved. Later commands rank {found.id} this way too.")


def _show_several(sweeps: list[str], overrides: list[str], as_csv: bool, as_json: bool) -> None:
    from spotrun.report import combined, spreadsheet
    from spotrun.sweeps.leaderboard import read_board

    board = read_board(sweeps, overrides)
    if not as_csv and not as_json:
        output.show(combined.board_view(board))
        return
    for note in combined.board_notes(board):
        output.say(note, stderr=True)
    output.warn(*combined.board_warnings(board))
    headings, rows = combined.board_rows(board)
    if as_csv:
        spreadsheet.write_csv(sys.stdout, [headings, *rows])
    else:
        output.print_json([dict(zip(headings, row, strict=True)) for row in rows])


def _show_history(sweep: str | None, as_csv: bool, as_json: bool) -> None:
    from spotrun.report import spreadsheet, tables, wording
    from spotrun.sweeps.history import open_history

    is_table = not as_csv and not as_json
    with open_history(sweep, output.warn, only_varying=is_table) as (headings, rows):
        if as_csv:
            spreadsheet.write_csv(sys.stdout, chain([headings], rows))
        elif as_json:
            output.print_json_array(dict(zip(headings, row, strict=True)) for row in rows)
        else:
            texts = (["-" if each is None else wording.param(each) for each in row] for row in rows)
            lines = tables.streamed_table(chain([headings], texts))
            sys.stdout.writelines(f"{line}\n" for line in lines)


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
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the last N lines of each log.")
    ] = None,
) -> None:
    """Print what setup and the trials printed."""
    for piece in spotrun.logs(sweep, trial=trial, follow=follow, tail=tail):
        print(piece, end="", flush=True)


@with_machine_options
def report(
    sweeps: SweepNames = None,
    to: Annotated[str, typer.Option(metavar="FILE", help="The page to write.")] = _REPORT_FILE,
    serve: Annotated[
        bool, typer.Option("--serve", help="Show it at a local URL, updating as trials run.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="For --serve. Default: a free one."),
    ] = None,
    no_logs: Annotated[
        bool, typer.Option("--no-logs", help="Leave out the trials' logs and commands.")
    ] = False,
    gpu_hours: Annotated[
        float | None, typer.Option(metavar="N", help="Compare with owning at this use a month.")
    ] = None,
    as_json: Json = False,
    **machine: Any,
) -> None:
    """Write or serve a web page of the results, what mattered, and the costs."""
    if serve and to != _REPORT_FILE:
        raise InputError("--serve writes no file. Leave out --serve or --to.")
    if port is not None and not serve:
        raise InputError("--port is for --serve. Add that, or leave out --port.")
    options = {"logs": not no_logs, "gpu_hours": gpu_hours, **machine}
    if serve:
        with spotrun.serve_report(sweeps, port=port or 0, **options) as url:
            print(json.dumps({"url": url}) if as_json else url, flush=True)
            output.say("Open that in a browser. Ctrl-C ends the page, not the sweep.", stderr=True)
            sandbox.wait_for_ctrl_c()
        return
    file = spotrun.write_report(sweeps, to=to, **options)
    if as_json:
        output.print_json({"file": str(file)})
    elif no_logs:
        output.say(f"Wrote {file}. It works offline, and holds no logs or code.")
    else:
        output.say(
            f"Wrote {file}. It works offline. It holds the trials' commands and the ends of their "
            "logs; --no-logs leaves them out."
        )
