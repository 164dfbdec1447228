"""The commands that prepare an account."""

from typing import Annotated

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.options import IgnoredSandbox, Json, OptionalSpec, Overrides, export_options
from spotrun.errors import CloudError


def doctor(spec: OptionalSpec = None, overrides: Overrides = None, as_json: Json = False) -> None:
    """Check the AWS account, and print how to fix it. Changes nothing."""
    from spotrun.report import tables, wording

    checks = spotrun.doctor(spec, overrides=overrides or ())
    failures = sum(check.status == "failed" for check in checks)
    if as_json:
        output.print_json({"ok": not failures, "checks": [check.to_json() for check in checks]})
    else:
        output.show(tables.checks_view(checks))
        # Fixes go outside the table, whose wrapping would break a copied command.
        for fix, name in {check.fix: check.name for check in checks if check.fix}.items():
            output.say(f"\nTo fix the {name}:\n  {fix}")
        failed = wording.counted(failures, "check")
        output.say(f"\n{failed} failed." if failures else "\nReady to submit.")
    raise typer.Exit(CloudError.exit_status if failures else 0)


def policy(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="[KIND]",
            help="user (every day), setup (first use), instance, trust, "
            "scheduler, owned, backstop or ecr.",
        ),
    ] = "user",
    spec: OptionalSpec = None,
    overrides: Overrides = None,
    bucket: Annotated[str | None, typer.Option(metavar="NAME", help="For this bucket.")] = None,
    role: Annotated[
        str | None, typer.Option(metavar="NAME", help="For instances with this role.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
    in_sandbox: IgnoredSandbox = False,
) -> None:
    """Print an IAM policy with the least that spotrun needs."""
    from spotrun.sweeps import doctor

    export_options(bucket=bucket)
    output.print_json(doctor.policy(kind, spec, overrides or (), role))
