"""The words and figures at the top of the page."""

from dataclasses import replace
from datetime import datetime

from spotrun.models.sweep import Combination, Sweep
from spotrun.report import wording
from spotrun.report.combined import board_notes, board_warnings
from spotrun.report.machine_use import machine_use, mean_by_time
from spotrun.report.summary import known_sum
from spotrun.report.web.subject import Subject
from spotrun.report.web.timeline import elapsed_s
from spotrun.report.wording import counted, duration, money, printable

_LONGEST_LABEL = 80


def as_one_sweep(subject: Subject) -> Sweep:
    """Add up the report's sweeps. Each trial's id is its label, and trials come best first."""
    sweeps, is_several = subject.sweeps, len(subject.sweeps) > 1
    return replace(
        subject.lead,
        trials=[replace(e.trial, id=e.label) if is_several else e.trial for e in subject.entries],
        instances=[each for sweep in sweeps for each in sweep.instances],
        hosts=[each for sweep in sweeps for each in sweep.hosts],
        budget_usd=sum(each.budget_usd for each in sweeps),
        cost_usd=sum(each.cost_usd for each in sweeps),
        on_demand_cost_usd=sum(each.on_demand_cost_usd for each in sweeps),
        owned_cost_usd=known_sum(each.owned_cost_usd for each in sweeps),
    )


def about(subject: Subject) -> str:
    lines = []
    for sweep in subject.sweeps:
        commit = f", from commit {sweep.git_commit[:10]}" if sweep.git_commit else ""
        changed = " with uncommitted changes" if sweep.git_dirty else ""
        submitted = f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M %Z}"
        lines.append(f"Sweep {sweep.id}, submitted {submitted}{commit}{changed}.")
    return printable(" ".join(lines + (board_notes(subject.board) if len(lines) > 1 else [])))


def warning(subject: Subject) -> str:
    lines, is_several = [], len(subject.sweeps) > 1
    for sweep in subject.sweeps:
        name = sweep.id if is_several else "This sweep"
        if sweep.waiting_for:
            lines.append(f"{name} is running, and waits for {sweep.waiting_for}.")
        if sweep.state != "finished" and (sweep.reason or not sweep.waiting_for):
            state = "has failed" if sweep.state == "failed" else f"is {sweep.state}"
            lines.append(f"{name} {state}. {sweep.reason or ''}")
        elif sweep.trials and all(trial.state == "failed" for trial in sweep.trials):
            which = f" of {sweep.id}" if is_several else ""
            lines.append(f"Every trial{which} failed. {sweep.trials[0].error or ''}")
    if subject.lead.simulated:
        lines.append("It ran in the sandbox: results are real, and costs are simulated.")
    lines += board_warnings(subject.board) if is_several else subject.lead.warnings
    return printable("\n".join(lines))


def advice(subject: Subject) -> list[str]:
    is_several = len(subject.sweeps) > 1
    return [
        f"{sweep.id}: {text}" if is_several else text
        for sweep in subject.sweeps
        for text in [*sweep.advice, *([f"Packing: {sweep.packing}"] if sweep.packing else [])]
    ]


def tiles(subject: Subject, whole: Sweep, names: list[str], now: datetime) -> list[tuple[str, ...]]:
    found = [*_best(subject, names), ("Trials", f"{len(whole.trials):,}", wording.progress(whole))]
    time = duration(elapsed_s(whole, now))
    if whole.local:
        found += [("Cost", money(0), "nothing is rented"), ("Time", time, "from the first start")]
    else:
        instances = counted(len(whole.instances), "instance")
        reclaimed = sum(each.reclaimed for each in whole.instances)
        found += [
            ("Cost", money(whole.cost_usd), wording.spend(whole)),
            ("On on-demand", money(whole.on_demand_cost_usd), wording.saving(whole)),
            ("Time", time, f"{instances}, {reclaimed} reclaimed"),
        ]
    if (busy := mean_by_time(whole.trials, "gpu_utilization")) is not None:
        found.append(("GPU busy", f"{busy:.0%}", machine_use(whole.trials).partition(", ")[2]))
    if whole.hosts:
        usd = whole.owned_cost_usd
        found.append(("Own machines", "?" if usd is None else money(usd), wording.owned(whole)))
    return found


def _best(subject: Subject, names: list[str]) -> list[tuple[str, ...]]:
    first = subject.places[0] if subject.places else None
    if not first or first.value is None or first.own.state != "succeeded":
        return []
    value, entries = wording.number(first.value), subject.entries[: len(first.trials)]
    if isinstance(first.scored, Combination) and first.scored.deviation is not None:
        value += f" ± {first.scored.deviation:.2g}"
    params = wording.params({n: entries[0].params[n] for n in names if n in entries[0].params})
    label = printable(f"{wording.first_few(sorted(each.label for each in entries))}: {params}")
    label = (
        label
        if len(label) <= _LONGEST_LABEL
        else f"{label[:_LONGEST_LABEL].rpartition(' ')[0]} ..."
    )
    return [(printable(f"Best {subject.lead.metric}"), value, label)]
