"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import errno
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import spotrun
from spotrun.cli import account, buying, cost, market, output, results, running, sandbox
from spotrun.cli.completion import sweep_names
from spotrun.cli.options import (
    Json,
    Offline,
    Overrides,
    SpecPath,
    SweepName,
    TrialId,
    Yes,
    export_options,
    with_account_options,
)
from spotrun.errors import SpotrunError
from spotrun.startup import apply_time_scale, collect_garbage_less

app = typer.Typer(
    help="Run a machine-learning sweep on EC2 spot instances, and see what each experiment cost.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"spotrun {spotrun.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
    in_sandbox: Annotated[bool, typer.Option("--sandbox", hidden=True)] = False,
    local: Annotated[bool, typer.Option("--local", hidden=True)] = False,
    profile: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    # These options are also accepted before the command's name, where people often type them.
    export_options(sandbox="1" if in_sandbox else None, local="1" if local else None)
    export_options(profile=profile)


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("sweep.yaml"),
    script: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The script that trains, if it is not the likeliest."),
    ] = None,
) -> None:
    """Read the project, without running it, and write a spec for it."""
    from spotrun.planning.starter import write_spec

    written, summary = write_spec(file, script)
    output.say(f"Wrote {written}, with a comment on each guess.")
    for line in summary:
        output.say(line)
    output.say(f"Try it for free with `spotrun submit {shlex.quote(str(written))} --sandbox`.")


@app.command()
@with_account_options
def plan(
    spec: SpecPath,
    overrides: Overrides = None,
    offline: Offline = False,
    as_json: Json = False,
) -> None:
    """Show the trials, instances and estimate. Rents nothing."""
    planned = spotrun.plan(spec, overrides=overrides or (), offline=offline)
    if as_json:
        output.print_json(planned.to_json())
    else:
        output.show_plan(planned, output.console())


app.command()(with_account_options(running.submit))
app.command()(with_account_options(running.resume))


app.command("list")(with_account_options(results.list_sweeps))


@app.command()
@with_account_options
def status(sweep: SweepName = None, as_json: Json = False) -> None:
    """Show a sweep's progress, instances and spend."""
    output.show_status(spotrun.status(sweep), as_json)


app.command()(with_account_options(running.watch))
app.command()(with_account_options(results.logs))
app.command()(with_account_options(results.results))
app.command()(with_account_options(cost.cost))
app.command()(with_account_options(results.report))


@app.command()
@with_account_options
def pull(
    to: Annotated[str, typer.Option(metavar="DIR", help="The folder to write into.")],
    sweep: SweepName = None,
    trial: TrialId = None,
    best: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the best N.")] = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also each trial's last checkpoint.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Download logs, metrics and outputs."""
    from spotrun.report.wording import counted

    folders = spotrun.pull(sweep, to=to, trial=trial, best=best, checkpoints=checkpoints)
    if as_json:
        output.print_json({"folders": [str(folder) for folder in folders]})
    else:
        output.say(f"Pulled {counted(len(folders), 'trial')} into {to}.")


@app.command()
@with_account_options
def ssh(
    sweep: SweepName = None,
    trial: Annotated[
        str | None, typer.Option(metavar="ID", help="Start in this trial's folder and environment.")
    ] = None,
    instance: Annotated[str | None, typer.Option(metavar="ID", help="This instance.")] = None,
    ports: Annotated[
        list[str] | None,
        typer.Option("-L", metavar="[LOCAL:]PORT", help="Tunnel to this port. May be repeated."),
    ] = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", metavar="LINE", help="Run this, not a shell.")
    ] = None,
) -> None:
    """Open a shell on an instance, or a tunnel to its ports."""
    from spotrun.sweeps.shell import ssh as open_shell

    say = partial(output.say, stderr=True)
    raise typer.Exit(open_shell(sweep, trial, instance, ports or [], command, say))


app.command()(with_account_options(running.cancel))


@app.command()
@with_account_options
def rm(
    sweep: Annotated[
        str,
        typer.Argument(
            metavar="SWEEP", help="An id, its start, or a name.", autocompletion=sweep_names
        ),
    ],
    keep_best: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep the code and the best N trials' files."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete an ended sweep's files. Its results and cost stay."""
    from spotrun.cli.cleanup import remove

    remove(sweep, keep_best, ask=not yes, as_json=as_json)


@app.command()
@with_account_options
def gc(
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show.")] = False,
    as_json: Json = False,
) -> None:
    """Remove instances, volumes and security groups left behind."""
    from spotrun.cli.cleanup import clean

    clean(ask=not yes, dry_run=dry_run, as_json=as_json)


app.command()(with_account_options(account.doctor))
app.command()(account.policy)
app.command()(with_account_options(market.prices))
app.command()(market.simulate)
app.command()(with_account_options(buying.compare))
app.command()(buying.hardware)


@app.command()
def schema(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print the spec's JSON Schema."""
    output.print_json(spotrun.schema())


app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    collect_garbage_less()
    output.escape_unencodable_text()
    try:
        apply_time_scale()
        app(prog_name="spotrun")
    except SpotrunError as error:
        output.say(f"Error: {error}", stderr=True)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        output.say(f"Error: {error.strerror}. Free some space and try again.", stderr=True)
        os._exit(1)  # A normal exit would try to flush the output again.
