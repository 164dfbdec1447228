"""Decides what to rent and what to end, as a pure function of a snapshot and the time."""

from spotrun.ledger.machines import Rental
from spotrun.ledger.records import Extension
from spotrun.policy import budget
from spotrun.policy.launches import LaunchPlanner
from spotrun.policy.slack import Slack
from spotrun.policy.snapshot import Action, Extend, Pause, Release, Snapshot, Terminate
from spotrun.timings import timings


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    """Return the actions that the scheduler should take now, in order.

    Terminations come first, and a sweep that is stopping gets nothing else. If S3 costs have
    overdrawn the budget, the instances' shares are cut. Otherwise the available money goes to new
    instances or, if none is launched, to more time for the running ones.
    """
    terminations = (_termination(each, snapshot, now) for each in snapshot.live if each.started)
    actions: list[Action] = [each for each in terminations if each]
    if snapshot.stop:
        return actions
    slack = Slack(snapshot, now)
    if snapshot.s3_usd and slack.available_usd < -budget.MARGIN_USD / 2:
        return [*actions, *_cut_shares(snapshot, -slack.available_usd, now)]
    launch_planner = LaunchPlanner(snapshot, slack, now)
    launches = launch_planner.actions()
    if snapshot.image_in_doubt:  # Only one instance pays to find that the image's name is wrong.
        launches = [] if snapshot.live else launches[:1]
    spending = launches or _extensions(snapshot, launch_planner, now)
    return [*actions, *_releases(snapshot, slack), *spending]


def can_be_left(snapshot: Snapshot, now: float) -> bool:
    """Return whether the live instances will work through the queue with no scheduler."""
    if snapshot.image_in_doubt:  # The other instances have yet to be launched.
        return False
    return bool(snapshot.live) and all(
        each.agent and (snapshot.takes_trials(each, now) or (each.retired and not snapshot.pending))
        for each in snapshot.live
    )


def for_schedulers(
    snapshot: Snapshot, own: str | None, has_lease: bool, now: float
) -> list[Action]:
    """Return the actions for remote schedulers' instances: extend the caller's, end unneeded ones.

    Args:
        snapshot: The state of the sweep.
        own: The name of the rental that the caller runs on, if it is a remote scheduler.
        has_lease: Whether the caller holds the lease, so that no other scheduler is needed.
        now: The current time.
    """
    actions: list[Action] = []
    left_usd = budget.available_usd(snapshot.instances_usd, snapshot.rentals, now)
    for each in snapshot.rentals:
        if not each.launch.is_scheduler or not each.started or each.ended:
            continue
        if each.name == own:
            top_up = _with_more_time(each, timings.top_up_s)
            cost_usd = top_up.extension.reserved_usd - each.reserved_usd
            if budget.paid_until(each, now) - now < timings.top_up_s and cost_usd <= left_usd:
                actions.append(top_up)
        elif has_lease or (snapshot.stop and not snapshot.live):
            actions.append(Terminate(each, "it has nothing left to schedule"))
    return actions


def _termination(rental: Rental, snapshot: Snapshot, now: float) -> Terminate | None:
    """Return the action that ends a started instance, or None if it should keep running."""
    phase, stop = rental.phase, snapshot.stop
    if rental.dismissed:
        return Terminate(rental, "EC2 has not ended it yet")
    if rental.name in snapshot.broken:
        return Terminate(rental, snapshot.broken[rental.name], broken=True)
    if rental.agent and phase == "crashed":
        return Terminate(rental, rental.agent.detail, broken=True)
    if phase == "done":
        return Terminate(rental, "its work is done")
    if now >= rental.stop_at:
        return Terminate(rental, "its share of the budget is spent")
    if phase == "reclaimed" and not snapshot.hurry:
        # Its first hour is free only if EC2 does the terminating.
        return Terminate(rental, "its reclaim never came") if now >= rental.latest_end else None
    if phase == "kept":
        if snapshot.interrupted or (stop and stop.state != "failed"):
            return Terminate(rental, "the sweep is stopping")
    elif stop:
        saved_by = stop.at + snapshot.limits.grace_s + timings.save_s
        is_uploading = rental.is_heard(now) and snapshot.running.get(rental.name)
        if phase is None or snapshot.hurry or (now >= saved_by and not is_uploading):
            return Terminate(rental, "the sweep is stopping")
    elif phase is None and rental.name in snapshot.adopted:
        return Terminate(rental, "it never got the code")
    elif phase != "working" and not _has_work(rental, snapshot):
        return Terminate(rental, "no trial is left for it")
    if now >= rental.latest_end and rental.name not in snapshot.shipping:
        return Terminate(rental, "it has gone silent", broken=True)
    return None


def _has_work(rental: Rental, snapshot: Snapshot) -> bool:
    """Return whether a trial is pending, or is running on this rental or the one it replaces."""
    names = (rental.name, rental.launch.replaces or "")
    return bool(snapshot.pending) or any(snapshot.running.get(name) for name in names)


def _cut_shares(snapshot: Snapshot, deficit_usd: float, now: float) -> list[Action]:
    """Return the cuts to the instances' shares that pay for a deficit caused by S3.

    Each instance loses the same time, but keeps enough to save its trials. If the budget is spent
    and no instance is left, the sweep is paused instead.
    """
    if budget.spent_usd(snapshot.rentals, now) >= snapshot.instances_usd and not snapshot.live:
        spent = f"The budget of ${snapshot.limits.budget_usd:g} is spent, the last of it on S3."
        return [Pause(f"{spent} `resume --budget` raises it.", includes_own_machines=True)]
    spare_s = {
        each.name: timings.winding_down_at(each.stop_at, snapshot.limits.grace_s) - now
        for each in snapshot.rentals
        if not each.ended and not each.is_leaving
    }
    payers = [each for each in snapshot.rentals if spare_s.get(each.name, 0) > 0]
    if not payers:
        return []
    cut_s = 3600 * deficit_usd / sum(map(budget.rental_ceiling_usd_h, payers))
    return [_with_more_time(each, -min(cut_s, spare_s[each.name])) for each in payers]


def _with_more_time(rental: Rental, seconds: float) -> Extend:
    """Return the action that moves a stop time by `seconds`, and adjusts the share to match."""
    usd = budget.rental_ceiling_usd_h(rental) * seconds / 3600
    return Extend(rental, Extension(rental.reserved_usd + usd, rental.stop_at + seconds))


def _releases(snapshot: Snapshot, slack: Slack) -> list[Release]:
    """Release on-demand instances before they use up the money needed to finish on spot."""
    on_demand = [r for r in snapshot.live if r.launch.market != "spot" and not r.is_leaving]
    if not snapshot.limits.falls_back or not on_demand:
        return []
    usd_h = sum(map(budget.rental_ceiling_usd_h, on_demand))
    until_gone_s = snapshot.progress.poll_s + timings.save_s
    if not any(pool.is_spot for pool in snapshot.pools) or slack.can_afford(usd_h, until_gone_s):
        return []
    return [Release(each) for each in on_demand if slack.is_worth_moving(each)]


def _extensions(snapshot: Snapshot, launch_planner: LaunchPlanner, now: float) -> list[Extend]:
    """Give the money that no new instance needs to the instances that are running out of time.

    A scheduler that is detaching cannot do this later, so it divides all the money now.
    """

    def work_left_s(rental: Rental) -> float:
        paid_until = budget.paid_until(rental, now)
        return timings.winding_down_at(paid_until, snapshot.limits.grace_s) - now

    staying = [each for each in snapshot.live if each.is_heard(now) and not each.is_leaving]
    working = [each for each in staying if work_left_s(each) > 0]
    soon_s = timings.top_up_s + snapshot.progress.poll_s
    due = [each for each in working if snapshot.detaching or work_left_s(each) < soon_s]
    if not due:
        return []
    on_demand_count = sum(each.launch.market != "spot" for each in working)
    money_usd = launch_planner.spendable_usd(0 if snapshot.detaching else on_demand_count)
    extra_s = 3600 * money_usd / sum(map(budget.rental_ceiling_usd_h, working))
    if not snapshot.detaching:
        most_s = launch_planner.horizon_s() if snapshot.limits.falls_back else timings.top_up_s
        extra_s = min(extra_s, most_s)
    if extra_s < timings.shortest_work_s:
        return []
    return [_with_more_time(each, extra_s) for each in due]
