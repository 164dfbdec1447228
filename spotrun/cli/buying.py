"""The commands about renting or buying."""

from typing import Annotated, Any

import typer

import spotrun
from spotrun.cli import output
from spotrun.cli.machine import with_machine_options
from spotrun.cli.options import IgnoredSandbox, Json, SweepName

GpuHours = Annotated[
    float | None,
    typer.Option(
        metavar="N",
        help="Rented GPU-hours a month. Alone, it needs no account. Default: the last 30 days'.",
    ),
]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="GPU memory that a trial needs, such as 20GB.")
]
Region = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where to rent. Default: your usual region.")
]


@with_machine_options
def compare(
    sweep: SweepName = None,
    gpu_hours: GpuHours = None,
    rent: Annotated[
        str | None,
        typer.Option(metavar="GPU", help="Or an instance type. Default: the nearest in speed."),
    ] = None,
    rent_price: Annotated[
        str | None,
        typer.Option(metavar="USD", help="Another provider's price for an hour of that GPU."),
    ] = None,
    region: Region = None,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Of a trial, with no sweep. Default: 1h.")
    ] = None,
    memory: Memory = None,
    as_json: Json = False,
    **machine: Any,
) -> None:
    """Compare spot, on-demand and a machine of your own."""
    from spotrun.report.buying import comparison_view

    found = spotrun.compare(
        sweep,
        gpu_hours=gpu_hours,
        memory=memory,
        rent=rent,
        region=region,
        duration=duration,
        rent_price=rent_price,
        **machine,
    )
    if as_json:
        output.print_json(found.to_json())
    else:
        output.show(comparison_view(found))


def hardware(
    budget: Annotated[
        str | None, typer.Option(metavar="USD", help="The most to pay for the cards.")
    ] = None,
    memory: Memory = None,
    count: Annotated[int, typer.Option(metavar="N", help="GPUs in the machine.")] = 1,
    layers: Annotated[
        str | None,
        typer.Option(metavar="AxBxC", help="A dense network's units, to estimate its memory."),
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", help="Its batch size. Default: 128.")
    ] = None,
    cpu_watts: Annotated[
        str | None, typer.Option(metavar="W", help="For the power supply. Default: 150.")
    ] = None,
    region: Region = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also old cards, and those of unknown price.")
    ] = False,
    as_json: Json = False,
    in_sandbox: IgnoredSandbox = False,
) -> None:
    """Rank GPUs to buy or rent by speed per dollar."""
    from spotrun.report.buying import hardware_view

    found = spotrun.hardware(
        budget=budget,
        memory=memory,
        count=count,
        layers=layers,
        batch=batch,
        cpu_watts=cpu_watts,
        region=region,
        everything=everything,
    )
    if as_json:
        output.print_json(found.to_json())
    else:
        output.show(hardware_view(found))
