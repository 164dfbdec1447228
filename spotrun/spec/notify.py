"""The `notify` key."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from spotrun.spec.fields import Mistake


def _variable_name(written: object) -> str:
    """The message never quotes what was written, which may be the secret URL."""
    if isinstance(written, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", written):
        return written
    raise Mistake(
        "must be a variable's name, with no `$`, since the URL is a secret and the spec is stored. "
        "Write `notify: SWEEP_WEBHOOK`, and run `export SWEEP_WEBHOOK=<the URL>`."
    )


NotifyKey = Annotated[str, BeforeValidator(_variable_name)]
