"""Reads a webhook's URL, and makes the request that its service documents."""

import base64
import html
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit
from urllib.request import Request

from spotrun import __version__
from spotrun.notify.message import Message

_DISCORDS_SUPPRESS_EMBEDS = 4


class BadUrl(ValueError):
    """Says what is wrong with a URL, as the end of a sentence. It never quotes the URL."""


@dataclass(frozen=True)
class Webhook:
    service: str
    url: SplitResult = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Webhook":
        """Takes a URL, which may start with its service, as in ntfy+https://host/topic."""
        if not (url := _split(text.strip())):
            raise BadUrl("is not a URL. Set it to one that starts with https:// and has no spaces")
        named, _, scheme = url.scheme.rpartition("+")
        if scheme not in ("http", "https") or (named and named not in _SHAPES):
            raise BadUrl("must start with https://, http:// or a service, as in ntfy+https://")
        service = named or _service_at(url)
        if service == "ntfy" and not re.fullmatch(r".*/[\w-]{1,64}", url.path):
            raise BadUrl("must end in an ntfy topic: up to 64 letters, digits, `-` and `_`")
        return cls(service, url._replace(scheme=scheme, fragment=""))

    def request(self, message: Message) -> Request:
        login, _, host = self.url.netloc.rpartition("@")
        request = _SHAPES[self.service](self.url._replace(netloc=host), message)
        request.add_header("User-Agent", f"spotrun/{__version__}")  # Discord blocks urllib's own.
        if login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            request.add_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
        return request


def _split(text: str) -> SplitResult | None:
    with suppress(ValueError):  # whose message may quote the URL
        url = urlsplit(text)
        if re.fullmatch(r"[!-~]+", text) and url.hostname and url.port != 0:
            return url
    return None


def _service_at(url: SplitResult) -> str:
    host = url.hostname or ""
    if host.startswith("ntfy."):
        return "ntfy"
    if re.fullmatch(r"/services/T\w+/B\w+/\w+", url.path):
        return "slack"
    if re.fullmatch(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?", url.path):
        return "discord"
    return "json"


def _ntfy(url: SplitResult, message: Message) -> Request:
    headers = {"Content-Type": "text/plain; charset=utf-8", "Title": message.title}
    return Request(url.geturl(), message.body.encode(), headers)


def _slack(url: SplitResult, message: Message) -> Request:
    text = html.escape(f"{message.title}\n{message.body}", quote=False)
    block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return _json_request(url, {"text": message.title, "blocks": [block]})


def _discord(url: SplitResult, message: Message) -> Request:
    # Without `wait`, Discord reports no error for a message that it drops.
    query = [each for each in url.query.split("&") if each and not each.startswith("wait=")]
    document = {
        "content": f"{message.title}\n```\n{message.body}\n```",
        "allowed_mentions": {"parse": []},
        "flags": _DISCORDS_SUPPRESS_EMBEDS,
    }
    return _json_request(url._replace(query="&".join([*query, "wait=true"])), document)


def _json(url: SplitResult, message: Message) -> Request:
    return _json_request(url, {"text": f"{message.title}\n{message.body}", **message.facts})


def _json_request(url: SplitResult, document: object) -> Request:
    headers = {"Content-Type": "application/json"}
    return Request(url.geturl(), json.dumps(document).encode(), headers)


_SHAPES: dict[str, Callable[[SplitResult, Message], Request]] = {
    "ntfy": _ntfy,
    "slack": _slack,
    "discord": _discord,
    "json": _json,
}
