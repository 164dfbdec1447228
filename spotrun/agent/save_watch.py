"""Tells whether a running script's saved state is whole, and belongs to its last report."""

import time
from pathlib import Path

from spotrun.agent.checkpoint_files import CheckpointFiles, Signature
from spotrun.agent.workspace import Workspace

POLL_S = 0.1

_SETTLE_S = 1  # A save of several files is taken to be over after this long, or a third of a step.
_PROMPT_S = 5  # A save that follows a report begins within this time, or a third of a step.
_LOG_SUFFIXES = (".csv", ".err", ".jsonl", ".log", ".out", ".tsv", ".txt", ".wandb")
_TEXT_SUFFIXES = (*_LOG_SUFFIXES, ".json", ".yaml", ".yml")


class SaveWatch:
    def __init__(self, files: CheckpointFiles, space: Workspace) -> None:
        self.restored: dict[str, Signature] = {}
        self._files = files
        self._space = space
        self._reports = 0
        self._reported_at = self._previous_at = self._step_s = 0.0
        self._saved_before_reporting = False
        self._saves_first: bool | None = None  # it saves, then validates, and then reports
        self._open_since: dict[Path, int] = {}  # the report at which each was first seen open

    def signatures(self) -> dict[str, Signature]:
        try:
            return self._files.state_signatures()
        except OSError:  # The script is replacing a file, so this must equal no other look.
            return {"": (time.time_ns(), 0)}

    def note_report(self, now: float, step_s: float) -> None:
        self._previous_at, self._reported_at, self._step_s = self._reported_at, now, step_s
        self._reports += 1
        if self._reports == 1:
            self._saved_before_reporting = 0 < self.saved_at() < now - self._early_s

    def saved_at(self) -> float:
        """When it last wrote its model, or 0. A history or a log beside the model is no save."""
        found = self.signatures()
        models = [name for name in found if not _is_text(name, _TEXT_SUFFIXES)] or found
        new = [found[name] for name in models if found[name] != self.restored.get(name)]
        return max((written_ns for written_ns, _ in new), default=0) / 1e9

    def has_saved_last_report(self) -> bool:
        saved_at = self.saved_at()
        if not self._reports or not saved_at:
            return False
        after_s = saved_at - self._reported_at
        if self._saves_first is None and after_s >= -self._early_s:
            is_late = after_s > min(_PROMPT_S, self._step_s / 3)
            self._saves_first = self._saved_before_reporting and is_late
        if self._saves_first:
            return self._previous_at < saved_at <= self._reported_at
        return after_s >= -self._early_s

    def is_whole(self, being_written: set[Path]) -> bool:
        """Many scripts write their best model just after their checkpoint, and never again."""
        files = self._files
        is_still = time.time() - files.state_changed_at() >= min(_SETTLE_S, self._step_s / 3)
        folders = {self._space.work.resolve(), self._space.output.resolve()}
        self._open_since = {
            file: self._open_since.get(file, self._reports)
            for file in being_written
            if folders & set(file.parents) and not _is_text(file.name, _LOG_SUFFIXES)
        }
        # One that stays open for a whole step, such as a database, is never going to be closed.
        is_writing = any(self._reports < since + 2 for since in self._open_since.values())
        return is_still and not is_writing and not files.is_state_among(being_written)

    @property
    def _early_s(self) -> float:
        """A script may save just before it reports."""
        return POLL_S + min(_SETTLE_S, self._step_s / 10)


def _is_text(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.endswith(suffixes) or "tfevents" in name
