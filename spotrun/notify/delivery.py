"""Sends one request within a fixed time, and words a failure without the secret URL."""

import os
import socket
import ssl
import threading
import time
import urllib.request
from contextlib import suppress
from queue import Empty, SimpleQueue
from urllib.error import HTTPError, URLError

from botocore.httpsession import get_cert_path

LONGEST_S = 5


def deliver(request: urllib.request.Request) -> str | None:
    """Returns why the request failed, if it did."""
    # A socket's timeout covers neither DNS nor a reply that comes a byte at a time.
    outcome: SimpleQueue[str | None] = SimpleQueue()
    threading.Thread(target=lambda: outcome.put(_post(request)), daemon=True).start()
    try:
        return outcome.get(timeout=LONGEST_S)
    except Empty:
        return f"it did not answer within {LONGEST_S} s"


def _post(request: urllib.request.Request) -> str | None:
    give_up_at = time.monotonic() + LONGEST_S
    while True:
        try:
            _opener(request).open(request, timeout=2 * LONGEST_S).close()
            return None
        except HTTPError as refusal:
            refusal.close()
            # After any other failure the message may have arrived, so it is not sent again.
            pause_s = _retry_after_s(refusal)
            if refusal.code != 429 or time.monotonic() + pause_s >= give_up_at:
                return f"it answered with HTTP status {refusal.code}"
            time.sleep(pause_s)
        except Exception as error:
            return _explain(error.reason if isinstance(error, URLError) else error)


def _opener(request: urllib.request.Request) -> urllib.request.OpenerDirector:
    """It follows no redirect, which would drop the message and pass on the login."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
    if request.type == "https":
        trusted = ssl.create_default_context()
        trusted.load_verify_locations(get_cert_path(True))  # as some Pythons come with none
        opener.add_handler(urllib.request.HTTPSHandler(context=trusted))
    return opener


def _retry_after_s(refusal: HTTPError) -> float:
    with suppress(ValueError):
        return max(0.5, float(refusal.headers.get("Retry-After", "")))
    return 1


def _explain(error: object) -> str:
    """An error's own text is never used, as it may quote the URL."""
    if isinstance(error, socket.gaierror):
        return "its host's name was not found"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return f"it could not be reached ({os.strerror(error.errno)})"
    return f"the request failed ({type(error).__name__})"
