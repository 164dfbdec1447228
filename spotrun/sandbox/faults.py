"""Errors and lost replies, put into the sandbox's answers on request."""

import random
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qs

from werkzeug.wrappers import Request, Response


@dataclass
class Fault:
    service: Literal["s3", "ec2"]
    status: int = 0  # 0 carries the request out, and loses the reply
    code: str = ""
    request: str = ""  # a pattern for EC2's action, or for S3's "PUT /bucket/key"
    caller: Literal["user", "instance", "any"] = "any"
    rate: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)

    def strikes(self, request: Request) -> bool:
        signed = re.search(
            r"Credential=(\w+)/\d+/[\w-]+/(\w+)/", request.headers.get("Authorization", "")
        )
        if not signed or signed[2] != self.service:
            return False
        caller = "instance" if signed[1].startswith("ROLE") else "user"
        if self.service == "ec2":
            name = parse_qs(request.get_data(as_text=True)).get("Action", [""])[0]
        else:
            name = f"{request.method} {request.path}"
        applies = self.caller in (caller, "any") and re.search(self.request, name)
        return bool(applies) and self._random.random() < self.rate

    def error(self) -> Response:
        body = f"<Error><Code>{self.code}</Code><Message>A simulated fault</Message></Error>"
        if self.service == "ec2":
            body = f"<Response><Errors>{body}</Errors></Response>"
        return Response(body, self.status, content_type="application/xml")
