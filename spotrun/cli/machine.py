"""The options that describe a machine to own, for any command that compares with one."""

from inspect import Parameter
from typing import Annotated

import typer

from spotrun.cli.options import Command, add_options

# Each option's type, metavar and help, by name.
_OPTIONS = {
    "machine": (str, "FILE", "A machine's YAML file, `workstation` or `digits-devbox`."),
    "gpu": (str, "MODEL", "The card to own. Default: RTX 4090."),
    "count": (int, "N", "How many. Default: what a trial takes."),
    "price": (str, "USD", "Of the whole machine."),
    "gpu_price": (str, "USD", "Of one card. Default: its launch price."),
    "host_price": (str, "USD", "Of the machine without its cards."),
    "lifetime": (str, "YEARS", "Until it is sold. Default: 3."),
    "resale": (str, "SHARE", "Of its price, by then. Default: 20%."),
    "utilization": (str, "SHARE", "Of the time it is busy. Default: from your use, or 25%."),
    "electricity": (str, "USD", "For a kWh. Default: 0.20."),
    "gpu_watts": (str, "W", "Of one busy card. Default: as measured, or its rating."),
    "system_watts": (str, "W", "Of the rest, when busy. Default: 200."),
    "idle_watts": (str, "W", "Of the whole machine, when idle."),
    "efficiency": (str, "SHARE", "Of the power supply. Default: 90%."),
    "speed": (str, "RATIO", "Of the card over the rented GPU, as measured."),
}


def with_machine_options(command: Command) -> Command:
    """Give a command all of these options, which arrive in its `**machine`."""
    options = []
    for name, (kind, metavar, help_text) in _OPTIONS.items():
        hint = Annotated[kind | None, typer.Option(metavar=metavar, help=help_text)]  # type: ignore[valid-type]
        options.append(
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=hint)
        )
    return add_options(command, options)
