"""A sweep's outcome, leaderboard and cost, in GitHub's Markdown.

Users' text goes into code spans. A backslash would not do, as GitHub finds mentions, links and
emoji in the text that its Markdown parser returns, everywhere but in code.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from spotrun.models.sweep import Sweep
from spotrun.report import wording
from spotrun.report.leaderboard import standings

_ROWS_SHOWN = 50
_METRICS_SHOWN = 3
_NOTES_SHOWN = 5
_LONGEST_CELL = 100
_LONGEST_TEXT = 1000


def sweep_markdown(sweep: Sweep, max_bytes: int) -> str | None:
    """Describe a sweep, with as many rows as fit in `max_bytes`. Return None if it cannot fit."""
    has_run = any(trial.attempts for trial in sweep.trials)
    headings, rows = standings(sweep, _METRICS_SHOWN) if has_run else ([], [])
    if rows and sweep.simulated:
        headings[-1] = ">simulated cost"
    header = [
        _row(each.removeprefix(">") for each in headings),
        "".join("| --: " if each.startswith(">") else "| --- " for each in headings) + "|",
    ]
    lines = [_row(cell.text for cell in row) for row in rows[:_ROWS_SHOWN]]
    outcome, notes = _outcome(sweep), _notes(sweep)
    for shown in range(len(lines), -1, -1):
        board = ["\n".join([*header, *lines[:shown]])] if shown else []
        if hidden := len(rows) - shown:
            board.append(f"For {wording.counted(hidden, 'more row')}, run `spotrun results`.")
        # The blank lines keep it apart from whatever else is in the same file.
        text = "\n\n" + "\n\n".join([*outcome, *board, *notes]) + "\n\n"
        if len(text.encode()) <= max_bytes:
            return text
    return None


def _outcome(sweep: Sweep) -> list[str]:
    is_running = sweep.state == "running"
    facts = {
        "Trials": wording.progress(sweep),
        "Cost so far" if is_running else "Cost": _escaped(wording.spend(sweep)),
    }
    if sweep.hosts:
        facts["Own machines"] = _escaped(wording.owned(sweep))
    if sweep.metric and (best := wording.best(sweep)):
        facts["Best"] = f"{_code(f'{sweep.metric}={best.value}')} in {best.trials}"
    if sweep.reason:
        facts["Reason"] = _code(sweep.reason)
    if is_running:
        facts["To watch it"] = _code(f"spotrun status {sweep.id}{wording.account_flags(sweep)}")
    elif not sweep.succeeded and not sweep.removed:
        facts["To go on"] = _code(wording.how_to_resume(sweep))
    state = "still running" if is_running else wording.state(sweep)
    listed = "\n".join(f"- **{name}:** {value}" for name, value in facts.items())
    return [f"### Sweep {_code(sweep.id)}: {state}", listed]


def _notes(sweep: Sweep) -> list[str]:
    by_error = defaultdict(list)
    for trial in sweep.trials:
        if trial.error:
            by_error[trial.error].append(trial.id)
    commonest = sorted(by_error.items(), key=lambda item: -len(item[1]))[:_NOTES_SHOWN]
    notes = [f"{wording.some_trials(ids)} failed: {_code(error)}" for error, ids in commonest]
    notes += [f"Warning: {_code(each)}" for each in sweep.warnings[:_NOTES_SHOWN]]
    if more := sweep.warnings[_NOTES_SHOWN:]:
        notes.append(f"For {wording.counted(len(more), 'more warning')}, run `spotrun status`.")
    return notes


def _row(texts: Iterable[str]) -> str:
    # A table is split into cells before code spans are read.
    cells = (_code(text, _LONGEST_CELL).replace("|", r"\|") for text in texts)
    return f"| {' | '.join(cells)} |"


def _code(text: str, longest: int = _LONGEST_TEXT) -> str:
    text = text if len(text) <= longest else f"{text[: longest - 3]}..."
    text = wording.printable(text).replace("\n", r"\n")
    if not text.strip():
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text[0] in "` " or text[-1] in "` " else ""  # The parser removes it.
    return f"{fence}{padding}{text}{padding}{fence}"


def _escaped(sentence: str) -> str:
    """For spotrun's own sentences, in which two dollar signs could make a formula."""
    return re.sub(r"[$<]", r"\\\g<0>", sentence)
