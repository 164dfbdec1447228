"""A comparison and the GPUs to choose from, as terminal text and tables."""

from collections.abc import Callable, Iterable

from rich.console import Group, RenderableType
from rich.table import Column, Table

from spotrun.models.comparison import Comparison, Hardware
from spotrun.report.ranges import between, dollars, long_duration, number
from spotrun.report.tables import table, text
from spotrun.report.wording import counted, gpus, money


def comparison_view(found: Comparison) -> RenderableType:
    parts: list[RenderableType] = [text(found.verdict, "bold"), "", text(_title(found), "bold")]
    if found.spot:
        parts.append(_ways_table(found))
    if found.warnings:
        parts += ["", text("Warnings", "bold"), _bullets(found.warnings, "yellow")]
    if found.assumptions:
        parts += ["", text("Assumptions", "bold"), _bullets(found.assumptions)]
    return Group(*parts)


def _title(found: Comparison) -> str:
    hours = f"{number(found.gpu_hours)} GPU-hours"
    if found.sweep:
        title = f"{found.sweep}: {counted(int(found.trial_count), 'trial')}"
        if found.rented_gpu:
            title += f", {hours} on {found.rented_gpu}"
    else:
        title = f"{hours} a month on {found.rented_gpu}"
    if found.machine:
        title += f", against {found.machine}"
    return f"{title} (simulated)" if found.simulated else title


def _ways_table(found: Comparison) -> Table:
    rented = {"spot": found.spot, "on-demand": found.on_demand, "other": found.other_provider}
    ways = {name: way for name, way in (rented | {"owned": found.owned}).items() if way}
    blank = [""] * (len(ways) - 1)

    def row(name: str, show: Callable[[float], str], field: str) -> list[str]:
        figures = [getattr(way, field) for way in ways.values()]
        return [name, *(between(show, each) if each else "" for each in figures)]

    rows = [
        row("cost per trial", money, "cost_per_trial_usd"),
        row("cost of the sweep" if found.sweep else "cost a month", dollars, "cost_usd"),
        row("time to finish", long_duration, "seconds"),
    ]
    if found.energy_kwh and found.electricity_usd:
        rows += [
            ["energy, kWh", *blank, between(number, found.energy_kwh)],
            ["electricity, included", *blank, between(dollars, found.electricity_usd)],
            row("break-even, GPU-hours a month", number, "break_even_gpu_hours"),
            row("payback, months", number, "payback_months"),
        ]
    return table(["", *(f">{name}" for name in ways)], rows)


def hardware_view(found: Hardware) -> RenderableType:
    parts: list[RenderableType] = []
    needed = found.network_memory_gb
    if needed is not None:
        size = f"{number(needed)} GiB" if needed >= 0.1 else f"{number(needed * 1024)} MiB"
        parts += [text(f"Training this network needs about {size} of GPU memory.", "bold"), ""]
    count = counted(found.count, "GPU")
    return Group(
        *parts,
        text(f"To buy: {count}", "bold"),
        _buy_table(found) if found.buy else text("None fits. Ask for less, or raise --budget."),
        "",
        text(f"To rent: {count} in {found.region}", "bold"),
        _rent_table(found) if found.rent else text("None fits. Ask for less, or change --region."),
        "",
        _bullets(found.notes),
    )


def _buy_table(found: Hardware) -> Table:
    rows = [
        [
            each.gpu,
            f"{each.memory_gb:g}",
            f"{each.speed:.1f}",
            dollars(each.price_usd) if each.price_usd else "unknown",
            f"{each.speed_per_1000_usd:.2f}" if each.speed_per_1000_usd else "-",
            f"{each.power_supply_watts:.0f}-{each.power_supply_high_watts:.0f}",
            f"{each.ram_gb:g}",
            each.cpu_threads,
        ]
        for each in found.buy
    ]
    headings = ["GB", "speed", "price", "speed\n/$1000", "supply\nW", "RAM\nGB", "CPU\nthreads"]
    return table(["GPU", *(f">{name}" for name in headings)], rows)


def _rent_table(found: Hardware) -> Table:
    rows = [
        [
            gpus(each.gpus, each.gpu),
            each.instance_type,
            f"{each.memory_gb:g}",
            f"{each.speed:.1f}",
            f"{each.spot_usd_h:.2f}",
            f"{each.on_demand_usd_h:.2f}",
            f"{each.speed_per_usd_h:.2f}",
            *([number(each.budget_hours)] if each.budget_hours else []),
        ]
        for each in found.rent
    ]
    headings = ["GB", "speed", "spot", "on-\ndemand", "speed\n/$", "budget\nhours"]
    return table(["GPU", "instance", *(f">{name}" for name in headings)][: len(rows[0])], rows)


def _bullets(lines: Iterable[str], style: str = "") -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for line in lines:
        grid.add_row("-", text(line, style))
    return grid
