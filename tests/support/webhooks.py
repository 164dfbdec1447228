"""A server on loopback that takes only what ntfy, Slack and Discord document."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "s3cr3tT0ken"
PATHS = {
    "ntfy": f"/{TOKEN}",
    "slack": f"/services/T0001/B0001/{TOKEN}",
    "discord": f"/api/webhooks/1234/{TOKEN}",
    "json": f"/hooks/{TOKEN}",
}


@dataclass
class Post:
    text: str  # as a person would see it
    document: dict
    headers: dict
    query: dict


def _ntfy(headers, query, body):
    assert len(body) <= 4096, "ntfy would turn it into an attachment"
    assert not {"Markdown", "Click", "Actions", "Attach", "Email"} & headers.keys()
    assert headers["Title"].isascii() and headers["Content-Type"].startswith("text/plain")
    return f"{headers['Title']}\n{body.decode()}", {}


def _slack(headers, query, body):
    document = _document(headers, body)
    [block] = document["blocks"]
    assert (block["type"], block["text"]["type"]) == ("section", "plain_text")
    text = block["text"]["text"]
    assert 0 < len(text) <= 3000
    assert not re.search(r"[<>]|&(?!(amp|lt|gt);)", text + document["text"])
    return text, document


def _discord(headers, query, body):
    document = _document(headers, body)
    assert 0 < len(document["content"].encode("utf-16-le")) // 2 <= 2000
    assert document["allowed_mentions"] == {"parse": []}
    assert query["wait"] == ["true"]
    assert not headers["User-Agent"].startswith("Python")
    return document["content"], document


def _json(headers, query, body):
    document = _document(headers, body)
    return document["text"], document


def _document(headers, body):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert headers["Content-Type"] == "application/json"
    return json.loads(body, parse_constant=refuse)


_READERS = dict(zip(PATHS.values(), [_ntfy, _slack, _discord, _json], strict=True))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = server.answers.pop(0) if server.answers else 200
        if status == "drip":
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not server.closing.wait(0.05):
                    self.wfile.write(b"x")
            return
        if status == 200:
            headers, query = dict(self.headers), parse_qs(url.query)
            try:
                server.posts.append(Post(*_READERS[url.path](headers, query, body), headers, query))
            except (AssertionError, LookupError, ValueError) as error:
                server.faults.append(error)
                status = 400
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Location", self.path)
        self.end_headers()

    def log_message(self, *_):
        pass


class WebhookServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.faults = [], []
        self.answers = []  # for the next requests: a status, or "drip" for a reply with no end
        self.closing = threading.Event()

    def url(self, service="json"):
        named = "ntfy+" if service == "ntfy" else ""
        return f"{named}http://127.0.0.1:{self.server_port}{PATHS[service]}"


@contextmanager
def webhook_server():
    with WebhookServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
    assert not server.faults
