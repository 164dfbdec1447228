"""The options that describe a machine to own, for any command that compares with one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


MachineFile = Annotated[
    str | None, _option("FILE", "A machine's YAML file, `workstation` or `digits-devbox`.")
]
GpuModel = Annotated[str | None, _option("MODEL", "The card to own. Default: RTX 4090.")]
Count = Annotated[int | None, _option("N", "How many. Default: what a trial takes.")]
Price = Annotated[str | None, _option("USD", "Of the whole machine.")]
GpuPrice = Annotated[str | None, _option("USD", "Of one card. Default: its launch price.")]
HostPrice = Annotated[str | None, _option("USD", "Of the machine without its cards.")]
Lifetime = Annotated[str | None, _option("YEARS", "Until it is sold. Default: 3.")]
Resale = Annotated[str | None, _option("SHARE", "Of its price, by then. Default: 20%.")]
Utilization = Annotated[
    str | None, _option("SHARE", "Of the time it is busy. Default: from --gpu-hours, or 25%.")
]
Electricity = Annotated[str | None, _option("USD", "For a kWh. Default: 0.20.")]
GpuWatts = Annotated[str | None, _option("W", "Of one busy card. Default: its rating.")]
SystemWatts = Annotated[str | None, _option("W", "Of the rest, when busy. Default: 200.")]
IdleWatts = Annotated[str | None, _option("W", "Of the whole machine, when idle.")]
Efficiency = Annotated[str | None, _option("SHARE", "Of the power supply. Default: 90%.")]
Speed = Annotated[str | None, _option("RATIO", "Of the card over the rented GPU, as measured.")]

_OPTIONS = {
    "machine": MachineFile,
    "gpu": GpuModel,
    "count": Count,
    "price": Price,
    "gpu_price": GpuPrice,
    "host_price": HostPrice,
    "lifetime": Lifetime,
    "resale": Resale,
    "utilization": Utilization,
    "electricity": Electricity,
    "gpu_watts": GpuWatts,
    "system_watts": SystemWatts,
    "idle_watts": IdleWatts,
    "efficiency": Efficiency,
    "speed": Speed,
}


def with_a_machine(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all of these options, which arrive in its `**machine`."""
    own = inspect.signature(command)
    named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
    added = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=a)
        for name, a in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(**arguments)

    run.__signature__ = own.replace(parameters=[*named, *added])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | _OPTIONS
    return run
