"""Plans and sweeps as terminal text and tables."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from spotrun.report import wording
from spotrun.report.check import Check
from spotrun.report.plan import Plan
from spotrun.report.sweep import Instance, Leftover, Sweep, Trial, ranked
from spotrun.report.wording import counted, duration, money, printable

_POOLS_SHOWN = 5
_METRICS_SHOWN = 3
_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


def text(value: object, style: str = "") -> Text:
    """Never read as markup."""
    return Text(printable(value), style)


def plan_view(plan: Plan) -> RenderableType:
    # A type's other zones would crowd out the alternatives.
    best_zones = {(p.instance_type, p.region): p for p in reversed(plan.pools)}
    pools = [pool for pool in plan.pools if pool in best_zones.values()][:_POOLS_SHOWN]
    rows = [
        [
            pool.instance_type,
            pool.zone or pool.region,
            f"{pool.gpus} x {pool.gpu}" if pool.gpu else "none",
            pool.slots,
            *(f"{usd:.4f}" for usd in (pool.spot_usd_h, pool.bid_usd_h, pool.on_demand_usd_h)),
        ]
        for pool in pools
    ]
    if plan.estimated_cost_usd is None or plan.estimated_seconds is None:
        estimate = "set trial.duration for one"
    else:
        estimate = f"about {money(plan.estimated_cost_usd)} and {duration(plan.estimated_seconds)}"
    fleet = f"{plan.instances} x {pools[0].instance_type} ({plan.market})"
    return Group(
        text(f"{plan.name}: {counted(plan.trial_count, 'trial')} on {fleet}", "bold"),
        _facts(
            command=plan.command,
            code=f"{counted(plan.code_files, 'file')}, {wording.size(plan.code_bytes)}",
            estimate=estimate,
            budget=money(plan.budget_usd),
            prices=f"{plan.prices}, in USD for an instance-hour",
        ),
        "",
        _table(["instance", "where", "GPUs", ">slots", ">spot", ">bid", ">on-demand"], rows),
    )


def status_view(sweep: Sweep, *, live_only: bool = False) -> RenderableType:
    facts = {"trials": wording.progress(sweep), "spent": wording.spend(sweep)}
    if sweep.metric and (best := sweep.best):
        value = wording.metric(best, sweep.metric)
        facts["best"] = f"{sweep.metric}={value} in {best.id}: {wording.params(best.params)}"
    rows = [
        [
            i.id,
            i.instance_type,
            i.zone,
            instance_state(i),
            f"{i.price_usd_h:.4f}",
            money(i.cost_usd),
        ]
        for i in sweep.instances
        if not (live_only and i.ended_at)
    ]
    table = _table(["instance", "type", "zone", "state", ">$/hour", ">cost"], rows)
    return Group(
        headline(sweep), _facts(**facts, **_way_on(sweep)), Group("", table) if rows else Group()
    )


def instance_state(instance: Instance) -> str:
    return instance.state + ", reclaimed" * instance.reclaimed + ", free" * instance.free


def headline(sweep: Sweep) -> Text:
    return text(f"{sweep.id}: {sweep.state}", "bold") + text(
        f". {sweep.reason}" * bool(sweep.reason)
    )


def leaderboard(sweep: Sweep, limit: int | None = None) -> RenderableType:
    trials = ranked(sweep)[:limit]
    names = _varying_params(sweep.trials)
    metrics = [sweep.metric] if sweep.metric else metric_names(sweep)[:_METRICS_SHOWN]
    rows = [
        [
            trial.id,
            *(trial.params.get(name, "") for name in names),
            *(wording.metric(trial, name) for name in metrics),
            trial.state,
            duration(trial.run_seconds),
            money(trial.cost_usd),
        ]
        for trial in trials
    ]
    right = [f">{name}" for name in metrics]
    table = _table(["trial", *names, *right, "state", ">time", ">cost"], rows)
    hidden = len(sweep.trials) - len(trials)
    return Group(table, *[text(f"... and {hidden:,} more; see `spotrun results`.")] * bool(hidden))


def cost_table(sweep: Sweep) -> RenderableType:
    names = _varying_params(sweep.trials)
    rows = [
        [
            trial.id,
            *(trial.params.get(name, "") for name in names),
            len(trial.attempts),
            duration(trial.run_seconds),
            money(trial.cost_usd),
            money(trial.on_demand_cost_usd),
        ]
        for trial in sweep.trials
    ]
    return _table(["trial", *names, ">attempts", ">time", ">cost", ">on-demand"], rows)


def bill_view(sweep: Sweep) -> RenderableType:
    facts = {"cost": wording.spend(sweep)}
    if ran := [trial for trial in sweep.trials if trial.attempts]:
        facts["per trial"] = f"{money(sweep.cost_usd / len(ran))} on average"
    if sweep.unattributed_cost_usd:
        facts["unattributed"] = f"{money(sweep.unattributed_cost_usd)}, as no trial ran"
    if sweep.cost_usd < sweep.on_demand_cost_usd:
        saved = 1 - sweep.cost_usd / sweep.on_demand_cost_usd
        facts["on-demand"] = f"{money(sweep.on_demand_cost_usd)}; spot saved {saved:.0%}"
    if reclaimed := [each for each in sweep.instances if each.reclaimed]:
        facts["reclaimed"] = counted(len(reclaimed), "instance")
        if free := sum(each.free for each in reclaimed):
            facts["reclaimed"] += f"; {free} in the first hour, free but for disk and address"
    return _facts(**facts, **_way_on(sweep))


def leftovers_table(leftovers: list[Leftover]) -> RenderableType:
    rows = [[each.kind, each.id, each.region, each.sweep or "-", each.reason] for each in leftovers]
    return _table(["kind", "id", "region", "sweep", "why"], rows)


def checks_view(checks: list[Check]) -> RenderableType:
    grid = Table.grid(
        Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2)
    )
    for check in checks:
        grid.add_row(
            text(check.status, _STATUS_STYLES[check.status]), check.name, text(check.detail)
        )
    return grid


def _way_on(sweep: Sweep) -> dict[str, str]:
    if sweep.state in ("running", "finished"):
        return {}
    facts = {}
    if (usd := sweep.estimated_remaining_usd) is not None:
        seconds = sweep.estimated_remaining_seconds or 0
        facts["the rest"] = f"about {money(usd)} and {duration(seconds)}, as measured so far"
    return facts | {"to go on": wording.how_to_resume(sweep)}


def sweeps_table(sweeps: list[Sweep]) -> RenderableType:
    rows = [
        [
            sweep.id,
            f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M}",
            sweep.state,
            f"{sum(trial.state == 'succeeded' for trial in sweep.trials)}/{len(sweep.trials)}",
            wording.metric(best, sweep.metric) if sweep.metric and (best := sweep.best) else "-",
            money(sweep.cost_usd),
        ]
        for sweep in sweeps
    ]
    cost = ">simulated cost" if any(sweep.simulated for sweep in sweeps) else ">cost"
    return _table(["sweep", "submitted", "state", ">succeeded", ">best", cost], rows)


def param_names(trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.params))


def metric_names(sweep: Sweep) -> list[str]:
    found = [name for trial in sweep.trials for name in trial.metrics]
    return list(dict.fromkeys([sweep.metric, *found] if sweep.metric else found))


def _varying_params(trials: list[Trial]) -> list[str]:
    names = param_names(trials)
    return [n for n in names if len({repr(t.params.get(n)) for t in trials}) > 1] or names


def _facts(**facts: str) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in facts.items():
        grid.add_row(text(name, "dim"), text(value))
    return grid


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with `>` is aligned right."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        right = heading.startswith(">")
        name = text(heading.removeprefix(">"))
        table.add_column(name, justify="right" if right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    return table
