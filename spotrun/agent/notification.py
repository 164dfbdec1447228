"""The agent's part in `notify`: the last one to leave posts, if no scheduler is there."""

import logging

from spotrun.ledger.sweep import Ledger


def notify_if_last(ledger: Ledger, url: str, fault: str) -> None:
    try:
        from spotrun.notify.sending import notify_if_over  # here, so that agents start no slower

        why = fault and f"Its last machine gave up: {fault}"
        if warning := notify_if_over(ledger, url, fault=why):
            logging.warning("%s", warning)
    except Exception as error:  # whose text may quote the URL
        logging.warning("No notification was sent, because of a %s.", type(error).__name__)
