"""Warns the user when the deadline will be missed or is at risk."""

from spotrun.policy.launches import fits_quota
from spotrun.policy.pools import Pool
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Snapshot


def deadline_warning(snapshot: Snapshot, now: float) -> tuple[str, str] | None:
    """Return a topic and a message, or None if there is nothing to warn about.

    The topic is `late`, `slow` or `at risk`. The caller uses it to give each warning only once.
    """
    slack = Slack(snapshot, now, at_pace=False)
    fallback = slack.best("on-demand")
    best = slack.best("spot") or fallback
    if not slack.is_timed or not best or not snapshot.trials_left or snapshot.stop:
        return None
    start_up_s = 0 if snapshot.running else snapshot.progress.start_up_s
    late_s = start_up_s - max(slack.slack_s(pool) for pool in (best, fallback or best))
    if late_s > 0:
        return "late", (
            f"The deadline cannot be met: the rest takes about {_format_duration(late_s)} too "
            "long. Raise `fleet.max_instances`, or move the deadline."
        )
    if why := _why_on_spot_only(snapshot, slack, best, fallback):
        return "at risk", f"The deadline now depends on spot capacity, as {why}."
    paced = Slack(snapshot, now, at_pace=True)
    if paced.has_warmed_up and max(map(paced.slack_s, (best, fallback or best))) < start_up_s:
        return "slow", (
            "The trials' progress shows that they take longer than planned, so the deadline may be "
            "missed. Check `trial.duration`, `fleet.max_instances` and the deadline."
        )
    return None


def _why_on_spot_only(
    snapshot: Snapshot, slack: Slack, best: Pool, fallback: Pool | None
) -> str | None:
    """Return why there is no on-demand instance to rent, if the deadline now needs one."""
    limits = snapshot.limits
    is_waiting = snapshot.pending and len(snapshot.fleet) < limits.max_instances
    if not limits.falls_back or not is_waiting or slack.can_wait(fallback or best):
        return None
    if not fallback or not fits_quota(fallback, limits):
        return "`fleet.max_price` or the quota allows no on-demand instance"
    if not slack.can_afford_launch(fallback):
        return "the budget, which takes priority, has nothing to spare for on-demand"
    return None


def _format_duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(1, seconds / 60):.0f} min"
