"""Tells a bug in the script from a few bad combinations of parameters."""

from spotrun.ledger.history import History
from spotrun.ledger.records import GOOD_ENDS, OWN_FAILURES, Claim, End

FIRST_FEW = 5


def shows_that_the_code_works(attempt: Claim | End, history: History) -> bool:
    return (
        isinstance(attempt, End)
        and attempt.reason in (*GOOD_ENDS, "paused")
        and attempt.code_version == history.code_version
        and attempt.trial not in history.control.cancelled
    )


def failures_that_stop_the_sweep(history: History, now: float) -> list[End]:
    """The failures that should stop a sweep in which nothing has succeeded, if there are enough."""
    last_attempts = {each.id: history.attempts(each.id)[-1:] for each in history.trials}
    failures = [
        end
        for trial, last in last_attempts.items()
        for end in last
        if isinstance(end, End)
        and end.started_at >= history.revised_at
        and history.state(trial) == "failed"
        and not _failed_on_earlier_code(history, trial)
    ]
    if len(failures) < FIRST_FEW or not history.pending():
        return []
    first_failure_at = min(end.ended_at for end in failures)
    longest_s = max(end.ended_at - end.started_at for end in failures)

    def may_be_sound(claim: Claim) -> bool:
        return claim.started_at < first_failure_at or now - claim.started_at > 2 * longest_s + 5

    if any(map(may_be_sound, history.open_claims())):
        return []
    return sorted(failures, key=lambda end: end.ended_at)


def _failed_on_earlier_code(history: History, trial: str) -> bool:
    """Such trials run first after an update, and their parameters may be what is at fault."""
    ends = [each for each in history.attempts(trial) if isinstance(each, End)]
    return any(e.reason in OWN_FAILURES and e.code_version < history.code_version for e in ends)
