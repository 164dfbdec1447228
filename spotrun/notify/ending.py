"""Whether a sweep has come to its end, as a process that is leaving it can tell."""

import time
from dataclasses import replace

from spotrun.ledger.history import History
from spotrun.ledger.machines import HostRun, Rental
from spotrun.ledger.records import RECLAIMED, Ended
from spotrun.ledger.sweep import Ledger
from spotrun.timings import KNOCK_S, timings

KNOCK = "notify"
"""The knock of a process that wants no lease, and only asks whether a scheduler is there."""


def is_anyone_at_work(history: History, now: float) -> bool:
    """Whether another machine will go on, and so can tell of the end later."""
    machines: list[Rental | HostRun] = [each for each in history.host_runs() if each.is_live(now)]
    for rental in history.rentals():
        if rental.ended:
            continue
        if not rental.launch.is_scheduler and rental.is_heard(now):
            machines.append(rental)
        elif rental.launch.is_scheduler and not rental.agent and now < rental.latest_end:
            return True  # It is about to take the lease.
    phases = {each.name: each.phase for each in machines if each.phase not in ("done", "crashed")}
    if any(claim.rental in phases for claim in history.open_claims()) or "kept" in phases.values():
        return True
    # An agent with nothing to do is not waited for, as it may have died unseen.
    has_work = not history.stop and bool(history.pending() or history.open_claims())
    return has_work and any(phase != "reclaimed" for phase in phases.values())


def has_live_scheduler(ledger: Ledger) -> bool:
    """Knocks, since a killed or sleeping scheduler keeps its lease. That can take seconds."""
    if ledger.manifest.is_local and ledger.history.is_searching:
        # Nobody has the lease while `--detach` starts the background scheduler.
        give_up_at = time.monotonic() + timings.heartbeat_s
        while not ledger.read_control().scheduler and time.monotonic() < give_up_at:
            time.sleep(0.25)
    # Another's knock is left in place, as the answer to it tells as much.
    control = ledger.change_control(
        lambda old: replace(old, knock=old.knock or KNOCK) if old.scheduler else old
    )
    if not control.scheduler:
        return False
    give_up_at = time.monotonic() + KNOCK_S
    while control.knock and time.monotonic() < give_up_at:
        time.sleep(0.25)
        control = ledger.read_control()
    return not control.knock


def presume_ended(history: History, now: float) -> None:
    """Changes this process's history to what it will be once the last machines have gone."""
    for rental in history.rentals():
        if not rental.ended:
            reason = RECLAIMED if rental.is_reclaimed else ""
            history.apply([Ended(rental.name, min(now, rental.latest_end), reason, True)])
    history.apply(Ended(each.name, each.heard_at, "", False) for each in history.host_runs())
    history.apply(history.lost_attempts())
    history.control = replace(history.control, scheduler=None)
