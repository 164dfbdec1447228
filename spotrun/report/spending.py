"""The cost of all sweeps, and what `rm` deletes, as terminal text and CSV."""

import csv
import io
from dataclasses import asdict, fields

from rich.console import Group, RenderableType
from rich.table import Table

from spotrun.cost.bill import storage_usd
from spotrun.models.spending import Deletion, Spending, SweepSpending
from spotrun.report.ranges import number
from spotrun.report.tables import fact_list, table, text
from spotrun.report.wording import counted, money, size

_TRIALS_SHOWN = 12


def spending_view(found: Spending) -> RenderableType:
    since = f"{found.since.astimezone():%Y-%m-%d %H:%M}"
    parts: list[RenderableType] = [
        text(f"{counted(len(found.sweeps), 'sweep')} since {since}", "bold")
    ]
    parts += [text(f"Warning: {each}", "yellow") for each in found.warnings]
    if found.sweeps:
        parts.append(_sweeps_table(found))
    if any(each.is_partial for each in found.sweeps):
        parts.append(text(f"* It also ran before {since}, which is not counted.", "dim"))
    return Group(*parts, "", fact_list(_totals(found)))


def spending_csv(found: Spending) -> str:
    """Return a row for each sweep, and rows for what else is stored, so that the columns add up."""
    sheet = io.StringIO()
    names = [each.name for each in fields(SweepSpending)]
    writer = csv.DictWriter(sheet, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(map(asdict, found.sweeps))
    for name, count in _also_stored(found).items():
        usd = 0.0 if found.local else storage_usd(count)
        writer.writerow({"sweep": name, "stored_bytes": count, "storage_usd_month": usd})
    return sheet.getvalue()


def deletion_view(found: Deletion) -> RenderableType:
    whose = "the other trials'" if found.kept else "its code, and its trials'"
    what = f"{whose} logs, outputs, checkpoints and metric histories"
    amount = f"{counted(found.files, 'file')}, {size(found.file_bytes)}"
    facts = {"deletes": f"{amount}: {what}", "from": found.location} if found.files else {}
    if found.data_bytes:
        facts["frees"] = f"{size(found.data_bytes)} of data that no other sweep uses"
    facts["saves"] = saving(found)
    facts["keeps"] = "its results and its cost, but it cannot be resumed"
    if found.kept:
        hidden = len(found.kept) - _TRIALS_SHOWN
        trials = ", ".join(found.kept[:_TRIALS_SHOWN]) + (f" and {hidden:,} more" * (hidden > 0))
        facts["also keeps"] = f"{size(found.kept_bytes)}: its code, and the files of {trials}"
    notes = [text(f"Note: {each}", "yellow") for each in found.notes]
    return Group(text(f"Removing {found.sweep}", "bold"), fact_list(facts), *notes)


def saving(found: Deletion) -> str:
    freed = size(found.file_bytes + found.data_bytes)
    usd = found.saved_usd_month
    return f"{freed}, or {money(usd)} a month" if usd else f"{freed} of disk space"


def _sweeps_table(found: Spending) -> Table:
    def shown(each: SweepSpending) -> dict[str, str]:
        hours, stored, usd_month = each.gpu_hours, each.stored_bytes, each.storage_usd_month
        return {
            "sweep": each.sweep + " *" * each.is_partial,
            "state": each.state,
            ">GPU-hours": "unknown" if hours is None else _hours(hours),
            ">cost": _cost(each),
            ">wear and power": _money(each.owned_cost_usd),
            ">stored": "unknown" if stored is None else size(stored),
            ">a month": _money(usd_month),
        }

    rows = [shown(each) for each in found.sweeps]
    left_out = (">cost", ">a month") if found.local else (">wear and power",)
    headings = [name for name in rows[0] if name not in left_out]
    return table(headings, ([row[name] for name in headings] for row in rows))


def _totals(found: Spending) -> dict[str, str]:
    label = "simulated" if found.simulated else "estimated"
    facts = {"cost": "$0.00, as nothing is rented" if found.local else f"{_cost(found)} ({label})"}
    owned_usd = [each.owned_cost_usd for each in found.sweeps if each.owned_cost_usd]
    if owned_usd:
        bound = "at least" if found.owned_cost_usd is None else "about"
        facts["own machines"] = f"{bound} {money(sum(owned_usd))} of wear and power, on no bill"
    hours = [f"{_hours(h)} on the rented {gpu}" for gpu, h in found.rented_gpu_hours.items()]
    hours += [f"{_hours(h)} on your own {gpu}" for gpu, h in found.owned_gpu_hours.items()]
    if hours:
        facts["GPU-hours"] = ", ".join(hours)
    facts["stored"] = size(found.stored_bytes)
    if not found.local:
        facts["stored"] += f", at {money(found.storage_usd_month)} a month on top"
    if others := _also_stored(found):
        facts["of which"] = ", ".join(f"{name} {size(count)}" for name, count in others.items())
    return facts


def _also_stored(found: Spending) -> dict[str, int]:
    listed = sum(each.stored_bytes or 0 for each in found.sweeps)
    earlier = found.stored_bytes - found.data_bytes - listed
    sizes = {"data sets": found.data_bytes, "earlier sweeps": earlier}
    return {name: count for name, count in sizes.items() if count}


def _cost(of: Spending | SweepSpending) -> str:
    bounds = {(True, False): "at most ", (False, True): "at least ", (True, True): "roughly "}
    bound = bounds.get((of.cost_is_upper_bound, of.cost_is_lower_bound), "")
    return "unknown" if of.cost_usd is None else bound + money(of.cost_usd)


def _money(usd: float | None) -> str:
    return "unknown" if usd is None else money(usd)


def _hours(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.01 else number(hours)
