"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
Sandbox = Annotated[
    bool,
    typer.Option("--sandbox", envvar="SPOTRUN_SANDBOX", help="Use a free stand-in for AWS."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once the instances have the code.")]
