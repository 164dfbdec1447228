"""Plans and sweeps as terminal text and tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from spotrun.models.check import Check
from spotrun.models.plan import Plan, PlannedPool
from spotrun.models.simulation import Price, Simulation
from spotrun.models.sweep import Instance, Leftover, Sweep
from spotrun.report import wording
from spotrun.report.leaderboard import standings
from spotrun.report.machine_use import machine_use
from spotrun.report.wording import counted, duration, money, printable

_POOLS_SHOWN = 5
_METRICS_SHOWN = 3
_ERRORS_SHOWN = 5
_ROWS_MEASURED = 1000
_COLUMN_GAP = 2
_LONGEST_WORD = 45  # as in a sweep's id
_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def text(value: object, style: str = "") -> Text:
    """Return text that Rich will not read as markup, with control characters escaped."""
    return Text(printable(value), style)


def plan_view(plan: Plan) -> RenderableType:
    title = f"{plan.name}: {counted(plan.trial_count, 'trial')} on"
    code = f"{counted(plan.code_files, 'file')}, {wording.size(plan.code_bytes)}"
    facts = {"command": plan.command, "code": code}
    if plan.image:
        facts["image"] = plan.image
    if plan.python:
        facts["Python"] = plan.python
    if plan.local:
        time = f"about {duration(plan.estimated_seconds)}" if plan.estimated_seconds else None
        facts["estimate"] = f"free, and {time}" if time else "free"
        title = f"{plan.name}: {counted(plan.trial_count, 'trial')}, {plan.reasons[0]}"
        return Group(text(title, "bold"), fact_list(facts))
    if not plan.pools:
        facts["estimate"] = "S3 alone; nothing is rented"
        return Group(text(f"{title} your own machines", "bold"), fact_list(facts))
    if plan.estimated_cost_usd is None or plan.estimated_seconds is None:
        facts["estimate"] = "set trial.duration for one"
    else:
        cost = wording.span(money, plan.estimated_cost_usd, plan.estimated_cost_high_usd)
        time = wording.span(duration, plan.estimated_seconds, plan.estimated_high_seconds)
        facts["estimate"] = f"{cost}, and {time}"
    facts["budget"] = money(plan.budget_usd)
    left_s = plan.deadline_seconds
    if left_s is not None:
        facts["deadline"] = f"in {duration(left_s)}" if left_s > 0 else "passed"
    facts["why"] = " ".join(plan.reasons)
    facts["prices"] = f"{plan.prices}, in USD for an instance-hour"
    fleet = f"{plan.instances} x {plan.pools[0].instance_type} ({plan.market})"
    return Group(text(f"{title} {fleet}", "bold"), fact_list(facts), "", _pools_table(plan.pools))


def _pools_table(pools: list[PlannedPool]) -> Table:
    # Only each type's best zone is shown, as the others would crowd out the other types.
    best_zones = {(pool.instance_type, pool.region): pool for pool in reversed(pools)}
    shown = [pool for pool in pools if pool in best_zones.values()][:_POOLS_SHOWN]
    rows = [
        [
            pool.instance_type,
            pool.zone or pool.region,
            wording.gpus(pool.gpus, pool.gpu or "none"),
            pool.slots,
            *(f"{usd:.4f}" for usd in (pool.spot_usd_h, pool.bid_usd_h, pool.on_demand_usd_h)),
            f"{pool.speed:.1f}",
            f"{pool.cost_per_trial_usd / shown[0].cost_per_trial_usd:.2f}x",
        ]
        for pool in shown
    ]
    figures = [">slots", ">spot", ">bid", ">on-demand", ">speed", ">cost"]
    return table(["instance", "where", "GPUs", *figures], rows)


def status_view(sweep: Sweep, *, live_only: bool = False) -> RenderableType:
    facts = {"trials": wording.progress(sweep), "spent": wording.spend(sweep)}
    if sweep.deadline:
        facts["deadline"] = f"{sweep.deadline.astimezone():%Y-%m-%d %H:%M}"
    if best := wording.best(sweep):
        facts["best"] = (
            f"{sweep.metric}={best.value} in {best.trials}: {wording.params(best.params)}"
        )
    if sweep.waiting_for:
        facts["waiting for"] = sweep.waiting_for
    facts |= _use_facts(sweep)
    rows = [_instance_row(i) for i in sweep.instances if not (live_only and i.ended_at)]
    rows += [
        [h.host, h.gpu or ("-" if sweep.local else "your own"), h.job or "", h.state, "", ""]
        for h in sweep.hosts
        if not (live_only and h.ended_at)
    ]
    if sweep.hosts:
        facts["own machines"] = wording.owned(sweep)
    headings = ["instance", "type", "zone", "state", ">$/hour", ">cost"]
    if sweep.local:
        headings = ["machine", "GPU", "job" if any(h.job for h in sweep.hosts) else "", "state"]
    shown = table(headings, [row[: len(headings)] for row in rows])
    return Group(
        headline(sweep, with_warnings=not live_only),
        fact_list(facts | _resume_facts(sweep)),
        *([] if live_only else _errors(sweep)),
        Group("", shown) if rows else Group(),
    )


def _instance_row(instance: Instance) -> list[str]:
    kind, state = instance_kind(instance), instance_state(instance)
    price, cost = f"{instance.price_usd_h:.4f}", money(instance.cost_usd)
    return [instance.id, kind, instance.zone, state, price, cost]


def instance_kind(instance: Instance) -> str:
    is_fallback = instance.market != "spot" and not instance.is_scheduler
    return instance.instance_type + (" (on-demand)" if is_fallback else "")


def instance_state(instance: Instance) -> str:
    reclaimed = ", reclaimed" if instance.reclaimed else ""
    free = ", free" if instance.free else ""
    return f"{instance.state}{reclaimed}{free}"


def headline(sweep: Sweep, *, with_warnings: bool = True) -> Text:
    state = wording.state(sweep)
    shown = text(f"{sweep.id}: {state}", "bold red" if "failed" in state else "bold")
    if sweep.reason:
        shown += text(f". {sweep.reason}")
    if with_warnings:
        for warning in sweep.warnings:
            shown += text(f"\nWarning: {warning}", "yellow")
    return shown


def leaderboard(sweep: Sweep, limit: int | None = None) -> RenderableType:
    headings, rows = standings(sweep, 1 if sweep.metric else _METRICS_SHOWN)
    shown = table(headings, ([cell.text for cell in row] for row in rows[:limit]))
    notes = []
    if hidden := len(rows) - shown.row_count:
        notes.append(text(f"... and {hidden:,} more; see `spotrun results`."))
    if origin := wording.origin(sweep):
        notes.append(text(f"{sweep.metric} is read from {origin}", "dim"))
    return Group(shown, *notes, *_errors(sweep))


def _errors(sweep: Sweep) -> list[Text]:
    """Say why trials failed, with the commonest errors first."""
    by_error = defaultdict(list)
    for trial in sweep.trials:
        if trial.error:
            by_error[trial.error].append(trial.id)
    commonest = sorted(by_error.items(), key=lambda item: -len(item[1]))[:_ERRORS_SHOWN]
    return [text(f"{wording.some_trials(ids)} failed: {error}", "red") for error, ids in commonest]


def bill_view(sweep: Sweep, **details: str) -> RenderableType:
    facts = {"cost": wording.spend(sweep)}
    ran = [trial for trial in sweep.trials if trial.attempts]
    if ran and not sweep.local:
        facts["per trial"] = f"{money(sweep.cost_usd / len(ran))} on average"
    if sweep.unattributed_cost_usd:
        facts["unattributed"] = f"{money(sweep.unattributed_cost_usd)}, as no trial ran"
    if sweep.on_demand_cost_usd and any(each.market == "spot" for each in sweep.instances):
        facts["on-demand"] = f"{money(sweep.on_demand_cost_usd)}; {wording.saving(sweep)}"
    if sweep.hosts:
        facts["own machines"] = wording.owned(sweep)
    if sweep.early_stopping_saved_usd is not None:
        cost = money(sweep.early_stopping_saved_usd)
        time = duration(sweep.early_stopping_saved_seconds or 0)
        saved = time if sweep.local else f"{cost} and {time}"
        facts["early stopping"] = f"saved about {saved} of trial time"
    facts |= _use_facts(sweep)
    if reclaimed := [each for each in sweep.instances if each.reclaimed]:
        facts["reclaimed"] = counted(len(reclaimed), "instance")
        if free := sum(each.free for each in reclaimed):
            facts["reclaimed"] += f"; {free} in the first hour, free but for disk and address"
    return fact_list(facts | details | _resume_facts(sweep))


def leftovers_table(leftovers: list[Leftover]) -> RenderableType:
    rows = [[each.kind, each.id, each.region, each.sweep or "-", each.reason] for each in leftovers]
    return table(["kind", "id", "region", "sweep", "why"], rows)


def prices_table(prices: list[Price]) -> RenderableType:
    """Show each type's cheapest zone in each region."""
    cheapest = {(each.instance_type, each.region): each for each in reversed(prices)}
    rows = [
        [
            each.instance_type,
            each.zone or each.region,
            wording.gpus(each.gpus, f"{each.gpu} {each.gpu_memory_gb:g}GB", times="x"),
            f"{each.spot_usd_h / each.gpus:.3f}",
            f"{each.spot_usd_h:.3f}",
            f"{each.on_demand_usd_h:.3f}",
            each.reclaimed or "",
        ]
        for each in prices
        if cheapest[each.instance_type, each.region] is each
    ]
    headings = ["instance", "where", "GPUs", ">a GPU", ">spot", ">on-demand", ">reclaims"]
    return table(headings, rows)


def simulation_view(result: Simulation) -> RenderableType:
    cost = f"{money(result.cost_usd)} on average, {result.cost_vs_on_demand:.1%} of on-demand's"
    facts = {
        "runs": f"{result.runs:,}, with changeovers of {duration(result.changeover_seconds)}",
        "cost": f"{cost} (simulated)",
        "on-demand": f"{result.on_demand_share:.0%} of that cost",
        "reclaims": f"{result.reclaims:.1f} in a run",
    }
    if result.seconds is not None:
        facts["time"] = f"{duration(result.seconds)} on average"
    facts["late"] = counted(result.missed_deadlines, "run")
    if result.unfinished:
        cut = counted(result.unfinished, "run")
        facts["unfinished"] = f"{cut}, for want of `budget` or of traces, so the cost is too low"
    return fact_list(facts)


def checks_view(checks: list[Check]) -> RenderableType:
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    grid = Table.grid(*columns, padding=(0, 2))
    for check in checks:
        status = text(check.status, _STATUS_STYLES[check.status])
        grid.add_row(status, check.name, text(check.detail))
    return grid


def _use_facts(sweep: Sweep) -> dict[str, str]:
    use, advice = machine_use(sweep.trials), "\n".join(sweep.advice)
    facts = {"a trial used": use, "packing": sweep.packing, "advice": advice}
    return {name: value for name, value in facts.items() if value}


def _resume_facts(sweep: Sweep) -> dict[str, str]:
    if sweep.state == "running" or sweep.removed:
        return {}
    facts = {}
    if sweep.state == "failed" or any(trial.state == "failed" for trial in sweep.trials):
        flags = wording.account_flags(sweep)
        facts["after a code fix"] = f"spotrun resume {sweep.id} --update-code{flags}"
    if sweep.state == "finished":
        return facts
    if sweep.estimated_remaining_usd is not None:
        cost = money(sweep.estimated_remaining_usd)
        time = duration(sweep.estimated_remaining_seconds or 0)
        rest = time if sweep.local else f"{cost} and {time}"
        facts["the rest"] = f"about {rest}, as measured so far"
    return facts | {"to go on": wording.how_to_resume(sweep)}


def sweeps_table(sweeps: list[Sweep]) -> RenderableType:
    rows = []
    for sweep in sweeps:
        submitted = f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M}"
        state = f"{wording.state(sweep)}, with warnings" if sweep.warnings else wording.state(sweep)
        done = f"{sum(trial.state == 'succeeded' for trial in sweep.trials)}/{len(sweep.trials)}"
        best = wording.best(sweep)
        value = f"{sweep.metric}={best.value}" if best else "-"
        rows.append([sweep.id, submitted, state, done, value, money(sweep.cost_usd)])
    cost = ">simulated cost" if any(sweep.simulated for sweep in sweeps) else ">cost"
    headings = ["sweep", "submitted", "state", ">succeeded", "best", cost]
    return WideTable(headings, rows, optional=[">succeeded", "submitted"])


def fact_list(facts: dict[str, str]) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in facts.items():
        grid.add_row(text(name, "dim"), text(value))
    return grid


def streamed_table(rows: Iterator[list[str]]) -> Iterator[str]:
    """Yield the lines of a table of any length. Its first rows set the columns' widths."""
    shown = ([each if each.isprintable() else repr(each)[1:-1] for each in row] for row in rows)
    first = list(islice(shown, _ROWS_MEASURED))
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, shown):
        yield "  ".join(map(str.rjust, row, widths)).rstrip()


@dataclass(frozen=True)
class WideTable:
    """A table that breaks no id or word. In a narrow terminal, it drops `optional` columns."""

    headings: list[str]
    rows: list[list[str]]
    optional: Sequence[str] = ()  # in the order in which they go

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = list(zip(self.headings, *self.rows, strict=True))
        room, dropped = options.max_width + _COLUMN_GAP, []
        for heading in self.optional:
            is_too_wide = sum(_longest_word(each) + _COLUMN_GAP for each in columns) > room
            if is_too_wide and heading in self.headings:
                columns = [each for each in columns if each[0] != heading]
                dropped.append(heading.removeprefix(">"))
        headings, *rows = zip(*columns, strict=True)
        shown = table(headings, rows)
        if sum(max(map(cell_len, each)) + _COLUMN_GAP for each in columns) > room:
            for column, cells in zip(shown.columns, columns, strict=True):
                column.width, column.no_wrap = _longest_word(cells), False
            shown.width = sum(_longest_word(each) + _COLUMN_GAP for each in columns) - _COLUMN_GAP
        yield shown
        if dropped:
            yield text(f"A wider terminal also shows {', '.join(dropped)}.", "dim")


def _longest_word(column: Sequence[str]) -> int:
    words = [word for cell in [column[0].removeprefix(">"), *column[1:]] for word in cell.split()]
    return min(_LONGEST_WORD, max(map(cell_len, words), default=1))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Return a table with no borders. A heading that starts with `>` aligns its column right."""
    shown = Table(box=None, pad_edge=False)
    for heading in headings:
        right = heading.startswith(">")
        name = text(heading.removeprefix(">"))
        shown.add_column(name, justify="right" if right else "left", overflow="fold", no_wrap=right)
    for row in rows:
        shown.add_row(*map(text, row))
    return shown
