"""Takes the secrets that came over SSH, and keeps them out of the logs."""

import json
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from spotrun.agent.assignment import SECRETS_FILE

SHORTEST_TELLING = 8  # shorter text is found everywhere by chance
WEBHOOK = "the `notify` variable"  # its key among the secrets, which is no variable's name


def take_secrets(folder: Path) -> dict[str, str]:
    file = folder / SECRETS_FILE
    secrets: dict[str, str] = json.loads(file.read_bytes()) if file.exists() else {}
    file.unlink(missing_ok=True)
    return secrets


def redacted(text: str, secrets: Collection[str]) -> str:
    pieces: list[bytes] = []
    redactor = Redactor(secrets, pieces.append)
    redactor.feed(text.encode(errors="replace"))
    redactor.finish()
    return b"".join(pieces).decode(errors="replace")


class Redactor:
    """Passes output on with each secret replaced, even one that arrives in two pieces."""

    def __init__(self, secrets: Collection[str], write: Callable[[bytes], None]) -> None:
        # A secret of several lines is often printed with other line ends or an indent.
        lines = {line.strip() for each in secrets for line in each.splitlines()}
        texts = {each.strip() for each in secrets} | {
            s for s in lines if len(s) >= SHORTEST_TELLING
        }
        self._secrets = sorted(map(os.fsencode, texts - {""}), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._write = write
        self._held = b""

    def feed(self, chunk: bytes) -> None:
        if not self._secrets:
            return self._write(chunk)
        text = self._held + chunk
        cut = self._start_of_unfinished(text)
        for match in self._pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = text[cut:]
        return self._write(self._pattern.sub(b"***", text[:cut]))

    def finish(self) -> None:
        held, self._held = self._held, b""
        if held:
            self._write(self._pattern.sub(b"***", held))

    def _start_of_unfinished(self, text: bytes) -> int:
        for start in range(max(0, len(text) - len(self._secrets[0]) + 1), len(text)):
            ending = text[start:]
            if any(each != ending and each.startswith(ending) for each in self._secrets):
                return start
        return len(text)
