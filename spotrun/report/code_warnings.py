"""Warns when a sweep's results come from more than one version of its code."""

from collections import Counter

from spotrun.ledger.history import History
from spotrun.ledger.records import GOOD_ENDS, End
from spotrun.models.sweep import CodeVersion, Sweep
from spotrun.report.wording import counted, some_trials


def code_warnings(sweep: Sweep, history: History) -> list[str]:
    if len(sweep.code_versions) < 2:
        return []
    ended = [trial for trial in sweep.trials if trial.state in GOOD_ENDS and trial.attempts]
    counts = Counter(trial.code_version for trial in ended)
    found = []
    if len(counts) > 1:
        used = [each for each in sweep.code_versions if each.version in counts]
        listed = ", ".join(f"{_name(v)} ran {counted(counts[v.version], 'trial')}" for v in used)
        # The live view tells warnings apart by what follows the first colon.
        found.append(f"Of the code, {listed}: These results mix versions, and may not compare.")
    resumed = [each.id for each in ended if _has_older_checkpoint(history, each.id)]
    if resumed:
        found.append(
            f"{some_trials(resumed)}: It went on from a checkpoint that an earlier version of the "
            "code had saved."
        )
    return found


def _name(code: CodeVersion) -> str:
    if not code.git_commit:
        return f"version {code.version}"
    changes = " with changes" if code.git_dirty else ""
    return f"version {code.version} ({code.git_commit[:7]}{changes})"


def _has_older_checkpoint(history: History, trial: str) -> bool:
    *earlier, last = history.attempts(trial)
    refusals = [each for each in earlier if isinstance(each, End) and each.bad_checkpoint]
    if any(each.code_version == last.code_version for each in refusals):
        return False
    return any(history.last_save_of(e) and e.code_version != last.code_version for e in earlier)
