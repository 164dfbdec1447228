"""Serves a report on loopback. It only reads, and only while a browser asks."""

import json
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Unpack

from spotrun.errors import InputError, SpotrunError
from spotrun.report.web.page import page, page_data
from spotrun.report.web.subject import Subject
from spotrun.report.web.trials import details
from spotrun.spec.machine import MachineOptions
from spotrun.sweeps.report_reader import ReportReader

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@contextmanager
def serve_report(
    sweep: str | Iterable[str] | None = None,
    *,
    port: int = 0,
    logs: bool = True,
    gpu_hours: float | None = None,
    **machine: Unpack[MachineOptions],
) -> Iterator[str]:
    """Serve a report that updates itself, for as long as the `with` block lasts.

    Args:
        sweep: A sweep's id, a unique prefix of its id, or its name, or a list of them. The default
            is the latest.
        port: The port on 127.0.0.1. The default is any that is free.
        logs: Whether it shows the trials' commands and the ends of their logs.
        gpu_hours: How many rented GPU-hours of such work you have in a month.
        **machine: The machine that you would own, such as `gpu` and `gpu_price`. See `compare`.

    Returns:
        A context manager that gives the page's URL. Its path cannot be guessed.

    Raises:
        InputError: There is no such sweep, an argument is invalid, or the port cannot be used.
        CloudError: The sweep cannot be read from AWS at the start.
    """
    report = _Report(ReportReader(sweep, gpu_hours, machine, with_logs=logs))
    root = f"/{secrets.token_urlsafe(24)}/"
    try:
        server = ThreadingHTTPServer((_LOOPBACK, port), partial(_Handler, report, root))
    except (OSError, OverflowError) as error:
        why = getattr(error, "strerror", error)
        raise InputError(f"Port {port} cannot be used: {why}. Give another --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{_LOOPBACK}:{server.server_port}{root}"
        finally:
            server.shutdown()


class _Report:
    """Several tabs share one reading of the ledger."""

    def __init__(self, reader: ReportReader) -> None:
        self._reader = reader
        self._lock = threading.Lock()
        self._subject = reader.read()
        self._read_at = time.monotonic()

    def answer(self, name: str) -> tuple[str, str] | None:
        """Return the type and the text of what lies under the secret path."""
        with self._lock:
            if name == "":
                return "text/html", page(self._newest(), self._reader.pause_s)
            if name == "data":
                return "application/json", page_data(self._newest(), self._reader.pause_s)
            for entry in self._subject.entries:
                if name == f"trials/{entry.key}":
                    return "application/json", json.dumps(details(self._reader.details_of(entry)))
        return None

    def _newest(self) -> Subject:
        if time.monotonic() >= self._read_at + self._reader.pause_s:
            self._subject = self._reader.read()
            self._read_at = time.monotonic()
        return self._subject


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(self, report: _Report, root: str, *arguments: Any) -> None:
        self._report, self._root = report, root
        with suppress(ConnectionError):  # The tab was closed.
            super().__init__(*arguments)

    def do_GET(self) -> None:
        # A web page can point a name of its own at loopback, but it cannot forge this header.
        port = self.connection.getsockname()[1]
        if self.headers.get("Host") not in (f"{_LOOPBACK}:{port}", f"localhost:{port}"):
            self._send(HTTPStatus.FORBIDDEN, "Open the URL that spotrun printed.")
            return
        root, name = self.path[: len(self._root)], self.path[len(self._root) :].partition("?")[0]
        try:
            is_known = secrets.compare_digest(root.encode(), self._root.encode())
            found = self._report.answer(name) if is_known else None
        except SpotrunError as error:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            return
        if found:
            self._send(HTTPStatus.OK, found[1], found[0])
        else:
            self._send(HTTPStatus.NOT_FOUND, "Open the URL that spotrun printed.")

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each poll would bury the URL."""

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (own | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
