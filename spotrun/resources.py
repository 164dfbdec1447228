"""Where spotrun's own files are: its templates, and its folder on this machine."""

import os
import re
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent


def home() -> Path:
    folder = os.environ.get("SPOTRUN_HOME") or platformdirs.user_data_dir("spotrun")
    return Path(folder).expanduser().absolute()


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y", "on")


def templates() -> Path:
    in_wheel = _PACKAGE / "_templates"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "templates"


def template(name: str, /, **values: object) -> str:
    """Return the text of a template, with each `{{key}}` filled in."""
    text = (templates() / name).read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)\}\}", lambda match: str(values[match[1]]), text)
