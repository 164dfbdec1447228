"""Sends a sweep's notification, from whichever process is the first to see its end."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace

from spotrun.ledger import keys
from spotrun.ledger.parsing import Damaged, load
from spotrun.ledger.records import dump
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.notify.delivery import deliver
from spotrun.notify.ending import has_live_scheduler, is_anyone_at_work, presume_ended
from spotrun.notify.message import compose
from spotrun.notify.services import BadUrl, Webhook
from spotrun.report.summary import summarise


@dataclass(frozen=True)
class _Notified:
    sender: str
    failure: str | None = None


def notify_if_over(
    ledger: Ledger, url: str | None, *, holds_lease: bool = False, fault: str = ""
) -> str | None:
    """Posts the outcome, unless the sweep goes on or another process has posted it.

    The caller must have recorded its own end. Of two that end together, one then sees both.
    Afterwards the ledger's history may count every machine as ended.

    Args:
        ledger: The sweep's records.
        url: The webhook, if this process has it.
        holds_lease: Whether the caller is the sweep's scheduler.
        fault: Why the caller gave up, if it did.

    Returns:
        A warning for the user, if the post failed.
    """
    if not url:
        return None
    history = ledger.history
    try:
        if not _has_news(ledger) or (not holds_lease and has_live_scheduler(ledger)):
            return None
        ledger.read_claims()  # A lost agent's last ones are in no journal.
        if not _has_news(ledger):
            return None
        now, cost_is_final = ledger.store.now(), all(each.ended for each in history.rentals())
        presume_ended(history, now)
        sweep = summarise(ledger, now)
        if fault and sweep.state == "paused" and not history.stop:
            sweep = replace(sweep, reason=fault)
        key, mine = _key(ledger, sweep), _Notified(secrets.token_hex(8))
        request = Webhook.parse(url).request(compose(sweep, cost_is_final=cost_is_final))
        if ledger.store.create(key, mine) != dump(mine):
            return None
    except BadUrl as error:
        return f"No notification was sent, as {ledger.settings.job.notify} {error}."
    except ledger.store.errors as error:
        return f"No notification was sent, as the sweep's records are out of reach ({error})."
    if not (why := deliver(request)):
        return None
    failure = (
        f"The notification that the sweep {sweep.state} may not have arrived: {why}. "
        f"Check the URL in {ledger.settings.job.notify}."
    )
    with suppress(*ledger.store.errors):
        ledger.store.write(key, dump(replace(mine, failure=failure)))
    return failure


def with_failed_posts(sweep: Sweep, ledger: Ledger) -> Sweep:
    """Adds a warning if the post of the sweep's present state failed, whoever sent it."""
    if ledger.settings.job.notify and sweep.state != "running":
        with suppress(Damaged, *ledger.store.errors):
            body = ledger.store.read(_key(ledger, sweep))
            if body and (failure := load(_Notified, body).failure):
                return replace(sweep, warnings=[*sweep.warnings, failure])
    return sweep


def _has_news(ledger: Ledger) -> bool:
    stop = ledger.read_control().stop
    if not ledger.settings.job.notify or (stop and stop.state == "cancelled"):
        return False
    ledger.read_journals()
    return not is_anyone_at_work(ledger.history, ledger.store.now())


def _key(ledger: Ledger, sweep: Sweep) -> str:
    """Each `resume` adds a revision. Within one, a scheduler may wake and finish a paused sweep."""
    return f"{keys.NOTIFIED}{len(ledger.history.control.revisions)}.{sweep.state}.json"
