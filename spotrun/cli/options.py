"""The arguments and options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from spotrun.cli import sandbox
from spotrun.errors import InputError

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The sweep's YAML file.")]
SweepName = Annotated[
    str | None,
    typer.Argument(metavar="[SWEEP]", help="An id, its start, or a name. Default: the latest."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a spec key. May be repeated."),
]
TrialId = Annotated[str | None, typer.Option("--trial", metavar="ID", help="Only this trial.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
OptionalSpec = Annotated[
    Path | None,
    typer.Argument(metavar="[SPEC]", help="A sweep's YAML file. Default: your config's settings."),
]
Offline = Annotated[bool, typer.Option("--offline", help="Use the built-in price table, not AWS.")]
KeepFailed = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Keep an instance this long after a failure, such as 10m, or 0."
    ),
]
# For commands that need no account, so that a script can add it to every one.
NeedlessSandbox = Annotated[bool, typer.Option("--sandbox", hidden=True)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once the instances have the code.")]
Remote = Annotated[
    bool | None,
    typer.Option(
        "--remote/--no-remote",
        show_default=False,
        help="Schedule from a tiny instance, so that the laptop can be off. --detach implies it "
        "for a deadline or an open-ended search.",
    ),
]


def choose_account(
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="The AWS profile to use.")
    ] = None,
    bucket: Annotated[
        str | None, typer.Option(metavar="NAME", help="The bucket, in place of fleet.bucket.")
    ] = None,
    in_sandbox: Annotated[
        bool,
        typer.Option("--sandbox", envvar="SPOTRUN_SANDBOX", help="Use a free stand-in for AWS."),
    ] = False,
) -> None:
    remember(profile=profile, bucket=bucket)
    sandbox.enter(in_sandbox)


def remember(**options: str | None) -> None:
    """In the environment, which is also how the Python API is told."""
    for name, value in options.items():
        if value == "":
            raise InputError(f"--{name} is empty. Give a name, or leave it out.")
        if value:
            os.environ[f"SPOTRUN_{name.upper()}"] = value


def on_an_account(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `choose_account`, and applies them before it runs."""
    shared, own = inspect.signature(choose_account).parameters, inspect.signature(command)

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        choose_account(**{name: arguments.pop(name) for name in shared})
        command(**arguments)

    run.__signature__ = own.replace(parameters=[*own.parameters.values(), *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | choose_account.__annotations__
    return run


def with_keep_failed(overrides: list[str] | None, keep_failed: str | None) -> list[str]:
    from spotrun.spec.units import seconds

    if keep_failed is None:
        return overrides or []
    try:
        is_off = keep_failed == "0" or not seconds(keep_failed)
    except ValueError as error:
        raise InputError(f"--keep-failed: {error}") from error
    return [*(overrides or []), f"trial.keep_failed={'null' if is_off else keep_failed}"]
