"""A running sweep as one screen of a terminal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from spotrun.models import columns
from spotrun.models.sweep import Sweep, Trial, ranked, sort_key
from spotrun.report import tables, wording
from spotrun.report.wording import duration, money

_LEADERS = 3
_FEWEST_RUNNING = 3
_GAP = "  "
_LONGEST_TEXT = 16
_BAR_WIDTH = 16
_WIDE_SCREEN = 120
_LEVELS, _ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-=*#"


class _Column(NamedTuple):
    heading: str
    cells: list[str]
    need: int  # In a narrow terminal, the columns with the lowest go first.
    is_figure: bool = True

    @property
    def width(self) -> int:
        return max(map(cell_len, [self.heading, *self.cells]))


@dataclass(frozen=True)
class LiveScreen:
    """It leaves out rows and columns to fit, and so never wraps or cuts a number."""

    sweep: Sweep

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        sweep = self.sweep
        headline = tables.headline(sweep, with_warnings=False)
        top = Group("", headline, tables.fact_list(_facts(sweep, options.ascii_only)))
        params = _differing_params(sweep)
        leaders = _leaders(sweep, params, options.max_width)
        room = console.height - len(console.render_lines(top, options)) - 1
        running = [trial for trial in sweep.trials if trial.state == "running"]
        if room - len(leaders) < 3 + min(len(running), _FEWEST_RUNNING):
            leaders = []
        yield top
        if running:
            yield from _running(sweep, running, params, options, room - len(leaders) - 2)
        yield from leaders


def running_line(sweep: Sweep, trial: Trial) -> str:
    """Describe a running trial in plain words, for output that is not a terminal."""
    facts = [f"{sweep.metric}={_latest(sweep, trial)} at step {trial.step}"]
    if trial.seconds_left is not None:
        facts.append(f"{duration(trial.seconds_left)} left")
    if trial.gpu_utilization is not None:
        facts.append(f"GPU {trial.gpu_utilization:.0%} busy")
    if not sweep.local:
        facts.append(money(trial.cost_usd))
    return f"{trial.id} running: {wording.params(trial.params)} {', '.join(facts)}"


def trend(values: Sequence[float | None], width: int, levels: str = _LEVELS) -> str:
    """Draw values as a line of bars, with a gap for one that is not a number."""
    if len(values) > width:
        values = [values[round(n * (len(values) - 1) / (width - 1))] for n in range(width)]
    numbers = [each / 2 for each in values if each is not None]  # Halves cannot overflow.
    low, high = min(numbers, default=0), max(numbers, default=0)

    def level(value: float) -> str:
        share = (value / 2 - low) / (high - low) if high > low else 0.5
        return levels[round(share * (len(levels) - 1))]

    return "".join(" " if each is None else level(each) for each in values)


def _facts(sweep: Sweep, is_ascii: bool) -> dict[str, str]:
    facts = {"trials": wording.progress(sweep)}
    if not sweep.local:
        share = min(1, sweep.cost_usd / sweep.budget_usd) if sweep.budget_usd else 0
        full, empty = "#." if is_ascii else "█░"
        bar = (full * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, empty)
        facts["spent"] = f"{bar} {wording.spend(sweep)}"
    if sweep.deadline:
        facts["deadline"] = f"{sweep.deadline.astimezone():%Y-%m-%d %H:%M}"
    known = {
        "machines": _machines(sweep),
        "waiting for": sweep.waiting_for,
        "packing": sweep.packing,
        "advice": " ".join(sweep.advice),
    }
    return facts | {name: value for name, value in known.items() if value}


def _machines(sweep: Sweep) -> str:
    live = [each for each in sweep.instances if not each.ended_at]
    kinds = Counter((tables.instance_kind(each), each.state) for each in live)
    kinds.update((each.host, each.state) for each in sweep.hosts if not each.ended_at)
    listed = [f"{wording.gpus(n, kind)} {state}" for (kind, state), n in kinds.most_common()]
    price = f"; {money(sum(each.price_usd_h for each in live))} an hour" if live else ""
    return wording.first_few(listed) + price


def _differing_params(sweep: Sweep) -> list[str]:
    flat = [columns.flat_params(trial.params) for trial in sweep.trials]
    names = dict.fromkeys(name for each in flat for name in each)
    return [n for n in names if any(each.get(n) != flat[0].get(n) for each in flat)]


def _running(
    sweep: Sweep, trials: list[Trial], params: list[str], options: ConsoleOptions, room: int
) -> list[RenderableType]:
    hidden = len(trials) - max(1, room - 1) if len(trials) > max(1, room) else 0
    if hidden:
        best_first = sorted(trials, key=lambda trial: sort_key(sweep, trial.score, trial.state))
        trials = best_first[:-hidden]
    width = 24 if options.max_width >= _WIDE_SCREEN else 8
    levels = _ASCII_LEVELS if options.ascii_only else _LEVELS
    found = [_Column("running", [t.id for t in trials], 100, False)]
    found += _param_columns(trials, params)
    if sweep.metric:
        found += [
            _Column("step", [str(trial.step) for trial in trials], 60),
            _Column(_shortened(sweep.metric), [_latest(sweep, trial) for trial in trials], 90),
            _Column("trend", [trend(t.trend, width, levels) for t in trials], 55, False),
        ]
    if any(trial.gpu_utilization is not None for trial in trials):
        found.append(_Column("GPU", [_figure(t.gpu_utilization, "{:.0%}") for t in trials], 48))
        found.append(_Column("GPU GB", [_figure(t.gpu_memory_peak_gb) for t in trials], 3))
    if any(trial.cpus_used is not None for trial in trials):
        found.append(_Column("CPUs", [_figure(trial.cpus_used) for trial in trials], 2))
        found.append(_Column("RAM GB", [_figure(trial.memory_peak_gb) for trial in trials], 1))
    left = ["-" if t.seconds_left is None else duration(t.seconds_left) for t in trials]
    found += [_Column("left", left, 70), _spent(sweep, trials)]
    which = "best" if sweep.metric else "first"
    more = f"... and {hidden:,} more running. These are the {which} so far."
    return ["", *_lines(found, options.max_width), *([tables.text(more, "dim")] if hidden else [])]


def _leaders(sweep: Sweep, params: list[str], width: int) -> list[RenderableType]:
    if not sweep.metric:
        return []
    name = columns.score_name(sweep)
    if sweep.repeat:
        best = [each for each in sweep.combinations if each.state == "succeeded"]
        scores = {each.trials[0]: each.mean for each in best}
        name, params = f"mean {name}", [each for each in params if each not in sweep.repeat]
    else:
        scores = {trial.id: trial.score for trial in sweep.trials if trial.state == "succeeded"}
    trials = [trial for trial in ranked(sweep) if scores.get(trial.id) is not None][:_LEADERS]
    if not trials:
        return []
    found = [
        _Column("leaders", [trial.id for trial in trials], 100, False),
        *_param_columns(trials, params),
        _Column(_shortened(name), [wording.number(scores[trial.id]) for trial in trials], 90),
        *([] if sweep.repeat else [_spent(sweep, trials)]),
    ]
    return ["", *_lines(found, width)]


def _param_columns(trials: list[Trial], names: list[str]) -> list[_Column]:
    def cell(value: object) -> str:
        text = wording.param(value)
        return text if isinstance(value, int | float) else _shortened(text)

    flat = [columns.flat_params(trial.params) for trial in trials]
    return [
        _Column(_shortened(name), [cell(each.get(name, "-")) for each in flat], max(4, 50 - n))
        for n, name in enumerate(names)
    ]


def _spent(sweep: Sweep, trials: list[Trial]) -> _Column:
    if sweep.local:
        return _Column("time", [duration(trial.run_seconds) for trial in trials], 65)
    return _Column("cost", [money(trial.cost_usd) for trial in trials], 65)


def _lines(found: list[_Column], width: int) -> list[Text]:
    found = list(found)
    while len(found) > 1 and sum(each.width + len(_GAP) for each in found) > width + len(_GAP):
        found.remove(min(reversed(found), key=lambda each: each.need))

    def padded(column: _Column, cell: str) -> str:
        room = " " * (column.width - cell_len(cell))
        return room + cell if column.is_figure else cell + room

    rows = zip(*([padded(c, cell) for cell in [c.heading, *c.cells]] for c in found), strict=True)
    return [Text(_GAP.join(row), "" if n else "bold") for n, row in enumerate(rows)]


def _latest(sweep: Sweep, trial: Trial) -> str:
    value = trial.metrics.get(sweep.metric or "", "-")
    return _shortened(value) if isinstance(value, str) else wording.number(value)


def _figure(value: float | None, shape: str = "{:.1f}") -> str:
    return "-" if value is None else shape.format(value)


def _shortened(text: str) -> str:
    text = wording.printable(text).replace("\n", "\\n")
    is_short = cell_len(text) <= _LONGEST_TEXT
    return text if is_short else set_cell_size(text, _LONGEST_TEXT - 2) + ".."
