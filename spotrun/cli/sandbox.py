"""The `sandbox` commands, and what `--sandbox` does."""

import os
import shlex
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

_PING_S = 20

app = typer.Typer(
    help="Manage the free stand-in for AWS.", no_args_is_help=True, rich_markup_mode=None
)


def enter() -> None:
    """Point this process at the sandbox through its environment, starting it if necessary."""
    from spotrun.sandbox import control

    for name in control.conflicting_variables():
        del os.environ[name]
    os.environ.update(control.start(stay=False))


def wait_for_ctrl_c() -> None:
    """Meanwhile, keep any sandbox from ending itself for lack of use."""
    from spotrun.sandbox import control

    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_PING_S)
            control.keep_running()


@app.command()
def env(
    new_account: Annotated[
        bool,
        typer.Option("--new-account", help="Have no GPU quota, and answer late and in pages."),
    ] = False,
) -> None:
    """Start it, and print exports that point a shell at it.

    Run: eval "$(spotrun sandbox env)"
    """
    from spotrun.sandbox import control
    from spotrun.sandbox.conditions import NEW_ACCOUNT

    variables = control.start(stay=True)
    if new_account:
        control.set_conditions(**asdict(NEW_ACCOUNT))
    if conflicting := control.conflicting_variables():
        print("unset", *conflicting)
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


@app.command()
def reclaim(
    instance: Annotated[
        str | None,
        typer.Argument(metavar="[INSTANCE]", help="Its id. Default: all spot instances."),
    ] = None,
    notice: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="The warning. 0 gives none.")
    ] = 120,
) -> None:
    """Take instances back, as EC2 does."""
    from spotrun.sandbox import control

    when = f"in {notice:g} s" if notice else "now"
    if reclaimed := control.reclaim(instance, notice):
        print(f"Reclaiming {', '.join(reclaimed)} {when}.")
    else:
        print("No spot instance is running.")


@app.command()
def stop() -> None:
    """Stop it and its instances. Its bucket is kept."""
    from spotrun.sandbox import control

    print("The sandbox has stopped." if control.stop() else "The sandbox was not running.")
