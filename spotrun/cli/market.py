"""The commands about the spot market."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.options import IgnoredSandbox, Json, Offline, Overrides, SpecPath


def prices(
    regions: Annotated[
        list[str] | None,
        typer.Option("--region", metavar="NAME", help="Or `all`. May be repeated."),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        typer.Option("--gpu", metavar="MODEL", help="Such as T4. May be repeated."),
    ] = None,
    offline: Offline = False,
    as_json: Json = False,
) -> None:
    """List GPU instances by their spot price."""
    from spotrun.planning.prices import TABLE_PRICES
    from spotrun.report.tables import prices_table

    say = partial(output.say, stderr=True)
    found = spotrun.prices(regions=regions or (), gpus=gpus or (), offline=offline, on_message=say)
    if as_json:
        output.print_json([each.to_json() for each in found])
    elif not found:
        output.say("No such GPU is listed there. Try --region all.")
    else:
        sources = {"current" if each.zone else TABLE_PRICES for each in found}
        output.show(prices_table(found), "")
        output.say(
            f"USD an hour. Spot prices are {' and '.join(sorted(sources))}. `reclaimed` is the "
            "Spot Advisor's share of instances in a month."
        )


def simulate(
    spec: SpecPath,
    traces: Annotated[Path, typer.Option(metavar="DIR", help="A file of availability a zone.")],
    start_every: Annotated[str, typer.Option(metavar="TIME", help="Between two runs.")] = "6h",
    changeover: Annotated[
        str, typer.Option(metavar="TIME", help="Billed with no progress, for each new instance.")
    ] = "12m",
    lost_work: Annotated[
        str, typer.Option(metavar="TIME", help="Of a trial that is stopped, or `all`.")
    ] = "none",
    actual_duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="If trial.duration is wrong.")
    ] = None,
    spot_price: Annotated[
        float | None, typer.Option(metavar="USD", help="An hour. Default: the table's.")
    ] = None,
    on_demand_price: Annotated[float | None, typer.Option(metavar="USD", help="Likewise.")] = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Recorded spot prices of each zone.")
    ] = None,
    no_progress: Annotated[
        bool, typer.Option("--no-progress", help="Trials do not show their pace.")
    ] = False,
    overrides: Overrides = None,
    as_json: Json = False,
    in_sandbox: IgnoredSandbox = False,
) -> None:
    """Replay recorded spot availability through the scheduler."""
    from spotrun.report.tables import simulation_view

    result = spotrun.simulate(
        spec,
        traces=traces,
        overrides=overrides or (),
        start_every=start_every,
        changeover=changeover,
        lost_work=lost_work,
        actual_duration=actual_duration,
        spot_price=spot_price,
        on_demand_price=on_demand_price,
        prices=prices,
        progress=not no_progress,
    )
    if as_json:
        output.print_json(result.to_json())
    else:
        output.show(simulation_view(result))
