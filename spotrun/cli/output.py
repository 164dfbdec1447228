"""Printing, to a terminal or a pipe."""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from spotrun.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from typing_extensions import Buffer

    from spotrun.models.plan import Plan
    from spotrun.models.sweep import Sweep

_UNWRAPPED_WIDTH = 10_000


def escape_unencodable_text() -> None:
    """Escape characters that the terminal's encoding lacks, as logs and parameters may have."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def ignore_write_errors() -> None:
    """Drop output that cannot be written, so that a sweep goes on after `| head` exits."""

    class QuietFile(io.FileIO):
        def write(self, data: Buffer) -> int:
            try:
                return super().write(data) or 0
            except OSError:
                return memoryview(data).nbytes

    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not stream.isatty():
            raw = io.BufferedWriter(QuietFile(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, text)


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNWRAPPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def show(*parts: RenderableType, on: Console | None = None) -> None:
    screen = on or console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part, crop=False)
    # Tables are padded to their full width, which shows in logs and in copied text.
    print(re.sub(r" +\n", "\n", captured.get()), end="", file=screen.file, flush=True)


def show_plan(plan: Plan, screen: Console) -> None:
    from spotrun.report.tables import plan_view, text

    show(plan_view(plan), on=screen)
    for note in plan.notes:
        # The terminal wraps the note, so that a command in it can be copied.
        screen.print(text(f"Note: {note}", "yellow"), soft_wrap=True)


def confirm(screen: Console, question: str, action: str) -> bool:
    """Ask a yes-or-no question.

    Raises:
        InputError: There is no terminal. The message says to add `--yes` to `action`.
    """
    from rich.prompt import Confirm

    if not sys.stdin.isatty():
        raise InputError(f"There is no terminal to ask on. Add --yes to {action}.")
    try:
        return Confirm.ask(question, console=screen, default=False)
    except EOFError:
        return False


def say(message: str, *, stderr: bool = False) -> None:
    from spotrun.report.wording import printable

    print(printable(message), file=sys.stderr if stderr else sys.stdout)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", stderr=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_json_array(items: Iterable[object]) -> None:
    """Print one item a line, as they come, so that they need not all be in memory."""
    print("[", end="")
    for number, item in enumerate(items):
        sys.stdout.write(f"{',' if number else ''}\n{json.dumps(item)}")
    print("\n]")


def show_status(sweep: Sweep, as_json: bool) -> None:
    from spotrun.report.tables import status_view

    if as_json:
        print_json(sweep.to_json())
    else:
        show(status_view(sweep))
