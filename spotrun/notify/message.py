"""What a notification says. Its figures and words are those of `results` and `cost`."""

import re
from dataclasses import dataclass
from typing import Any

from spotrun.models.sweep import Sweep
from spotrun.report import wording

# These keep a message within every service's limit, even if Slack's escapes make it 5 times longer.
_LONGEST_REASON = 200
_LONGEST_PARAMS = 250
_LONGEST_NAME = 40
# Where a chat program would begin a mention or a link. A dotted name before `=` is no host.
_MARKUP = re.compile(r"[@<]|\](?=\()|:(?=//)|\.(?=[^\W\d_]{2})(?![\w.]*=)")
_ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True)
class Message:
    title: str  # has no text of the user's but the sweep's id, which is a slug
    body: str
    facts: dict[str, Any]  # for programs


def compose(sweep: Sweep, *, cost_is_final: bool) -> Message:
    reason, command = _without_log(sweep.reason or ""), _next_command(sweep)
    best = wording.best(sweep)
    lines = {
        "Why": _inert(reason, _LONGEST_REASON),
        "Trials": wording.progress(sweep),
        "Best": _best_line(sweep, best) if best else "",
        "Cost": ("" if cost_is_final else "about ") + wording.spend(sweep),
        "Next": command,
    }
    all_failed = ": every trial failed" if wording.state(sweep) != sweep.state else ""
    rehearsal = " (a rehearsal in the sandbox)" if sweep.simulated else ""
    return Message(
        f"spotrun: {sweep.id} {sweep.state}{all_failed}{rehearsal}",
        "\n".join(f"{label}: {text}" for label, text in lines.items() if text),
        {
            "sweep": sweep.id,
            "state": sweep.state,
            "reason": reason or None,
            "succeeded": sweep.succeeded,
            "metric": sweep.metric,
            "best": _best_facts(sweep),
            "cost_usd": sweep.cost_usd,
            "cost_is_final": cost_is_final,
            "simulated": sweep.simulated,
            "next_command": command,
        },
    )


def _best_line(sweep: Sweep, best: wording.Best) -> str:
    source = "the mean of trials" if sweep.repeat else "trial"
    line = f"{_inert(sweep.metric or '', _LONGEST_NAME)} {best.value[:_LONGEST_NAME]}"
    params = _inert(wording.params(best.params), _LONGEST_PARAMS)
    return f"{line}, {source} {best.trials}" + (f": {params}" if params else "")


def _best_facts(sweep: Sweep) -> dict[str, Any] | None:
    if not (trial := sweep.best):
        return None
    if sweep.repeat:
        first = sweep.combinations[0]
        return {"trials": first.trials, "score": first.mean, "params": first.params}
    return {"trials": [trial.id], "score": trial.score, "params": trial.params}


def _next_command(sweep: Sweep) -> str:
    flags = wording.account_flags(sweep)
    if sweep.state == "paused":
        return wording.how_to_resume(sweep)
    if failed := next((each for each in sweep.trials if each.state == "failed"), None):
        return f"spotrun logs {sweep.id} --trial {failed.id}{flags}"
    return f"spotrun {'logs' if sweep.state == 'failed' else 'results'} {sweep.id}{flags}"


def _without_log(reason: str) -> str:
    """A reason may end with a log's last lines, which are not for a third party."""
    return re.sub(r"(?<=\.) [^.]* ends:$", "", reason.partition("\n")[0])


def _inert(text: str, longest: int) -> str:
    """Returns the user's text as one short line, in which nothing is a mention or a link."""
    line = wording.printable(text[: longest + 1]).replace("\n", " ").replace("`", "'")
    line = _MARKUP.sub(lambda found: found[0] + _ZERO_WIDTH_SPACE, line)
    return line if len(line) <= longest else line[: longest - 1] + "…"
