"""The arguments and options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from spotrun.cli import sandbox
from spotrun.cli.completion import sweep_names
from spotrun.errors import InputError

Command = Callable[..., None]

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="The sweep's YAML file.")]
SweepName = Annotated[
    str | None,
    typer.Argument(
        metavar="[SWEEP]",
        help="An id, its start, or a name. Default: the latest.",
        autocompletion=sweep_names,
    ),
]
SweepNames = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SWEEP]...",
        help="An id, its start, or a name. Several are shown together. Default: the latest.",
        autocompletion=sweep_names,
    ),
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
# Commands that need no account accept the flag too, so that a script can add it to every command.
IgnoredSandbox = Annotated[bool, typer.Option("--sandbox", "--local", hidden=True)]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once the machines have the code.")]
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
    context: typer.Context,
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
    local: Annotated[
        bool,
        typer.Option("--local", envvar="SPOTRUN_LOCAL", help="Use this machine, and no AWS."),
    ] = False,
) -> None:
    if in_sandbox and local:
        in_sandbox, local = _is_typed(context, "in_sandbox"), _is_typed(context, "local")
        if in_sandbox == local:
            both = "--sandbox and --local" if local else "SPOTRUN_SANDBOX and SPOTRUN_LOCAL"
            raise InputError(f"{both} choose different places to run. Keep one of them.")
    if local:
        os.environ["SPOTRUN_LOCAL"] = "1"
    else:
        os.environ.pop("SPOTRUN_LOCAL", None)
    export_options(profile=profile, bucket=bucket)
    if in_sandbox:
        sandbox.enter()


def _is_typed(context: typer.Context, option: str) -> bool:
    """Whether a flag is on the command line, where it overrules the other's variable."""
    places = [each for each in (context, context.parent) if each and each.params.get(option)]
    sources = [each.get_parameter_source(option) for each in places]
    return any(source and source.name == "COMMANDLINE" for source in sources)


def export_options(**options: str | None) -> None:
    """Put options in `SPOTRUN_*` environment variables, where the Python API reads them."""
    for name, value in options.items():
        if value == "":
            raise InputError(f"--{name} is empty. Give a name, or leave it out.")
        if value:
            os.environ[f"SPOTRUN_{name.upper()}"] = value


def add_options(command: Command, options: Collection[inspect.Parameter]) -> Command:
    """Add options to the signature that Typer reads, in place of any `**kwargs`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    options = [each.replace(kind=each.KEYWORD_ONLY) for each in options]
    command.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in [*own, *options]}
    return command


def with_account_options(command: Command) -> Command:
    """Give a command the options of `choose_account`, and apply them before it runs."""
    shared = inspect.signature(choose_account).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        choose_account(**{name: arguments.pop(name) for name in shared})
        command(**arguments)

    return add_options(run, shared.values())


def with_keep_failed(overrides: list[str] | None, keep_failed: str | None) -> list[str]:
    """Return the overrides, with `--keep-failed` added as one more."""
    from spotrun.spec.units import seconds

    if keep_failed is None:
        return overrides or []
    try:
        is_off = keep_failed == "0" or not seconds(keep_failed)
    except ValueError as error:
        raise InputError(f"--keep-failed: {error}") from error
    return [*(overrides or []), f"trial.keep_failed={'null' if is_off else keep_failed}"]


def refuse_both(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
