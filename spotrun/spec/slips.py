"""Specs that are well formed, yet probably not what was meant."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from spotrun.spec.document import Document
from spotrun.spec.model import Spec

_NUMBERS = re.compile(r"-?[\d.]+(e-?\d+)?(,\s+-?[\d.]+(e-?\d+)?)+")


def check_shell_syntax(document: Document, spec: Spec) -> None:
    bash = os.name == "posix" and shutil.which("bash")
    for key, line in [("setup", spec.setup), ("command", spec.command)]:
        if bash and isinstance(line, str):
            said = subprocess.run([bash, "-n", "-c", line], capture_output=True, env={}).stderr
            # Other complaints may come from this machine's bash being older than the image's.
            if re.search(rb"unexpected (EOF|end of file)", said):
                raise document.error((key,), "leaves a quote, bracket or block open. Close it.")


def doubts(spec: Spec) -> Iterator[str]:
    for name, values in spec.parameters.items():
        if len(values) == 1 and _NUMBERS.fullmatch(str(values[0])):
            yield f"`{name}` is one piece of text. For several values, write [{values[0]}]."
        if _repeats(values):
            yield f"`{name}` lists a value twice, so some trials are the same."
    if _repeats(list(spec.experiments)):
        yield "`experiments` lists one twice, so some trials are the same."
    for name, value in spec.env.items():
        if re.search(r"\$\{?[A-Z_]", value):
            yield f"`env.{name}` is passed on as written. To expand its `$`, set it in `command`."
    if spec.trial.timeout and spec.trial.timeout < (spec.trial.duration or 0):
        yield "`trial.timeout` is shorter than `trial.duration`, so trials will time out."


def _repeats(values: list[object]) -> bool:
    return len({json.dumps(value, sort_keys=True) for value in values}) < len(values)
