"""Collects an attempt's outputs and metrics file, and tells of whatever it does not keep."""

import filecmp
import os
from contextlib import suppress
from pathlib import Path

from spotrun.agent import uncollected
from spotrun.agent.queue import Work
from spotrun.agent.trial_log import TrialLog
from spotrun.agent.uploads import OVER_BUDGET, Uploader
from spotrun.agent.workspace import Workspace, files_in
from spotrun.agent.written_files import WrittenFiles, rules_of
from spotrun.ledger import keys
from spotrun.ledger.archives import Location
from spotrun.ledger.records import GOOD_ENDS, OWN_FAILURES, EndReason, Job

_NAMES_SHOWN = 5
_MOST_UNCOLLECTED = 20


class Outputs:
    def __init__(
        self, uploader: Uploader, work: Work, space: Workspace, job: Job, log: TrialLog
    ) -> None:
        self.stored_bytes = 0
        self._uploader = uploader
        self._attempt = work.claim.trial, work.claim.attempt
        self._params = work.trial.params
        self._space = space
        self._job = job
        self._log = log
        self._kept: dict[str, Path] = {}  # from the working folder
        self._not_kept: dict[str, int] = {}  # sizes, by name

    @property
    def uncollected(self) -> list[str]:
        return self._largest_first()[:_MOST_UNCOLLECTED]

    def look(self, reason: EndReason) -> None:
        """Finds the files to keep, once the trial has ended, and mentions the others."""
        space = self._space
        written = WrittenFiles(space, rules_of(self._job))
        self._kept = written.kept
        for name in [*written.unwanted, *written.unstorable]:
            self._note_not_kept(name, space.work / name)
        if left := space.left_behind() + written.unstorable:
            self._log.warn(f"Not collected, being a link, unreadable or oddly named: {_some(left)}")
        for name, place in [("OUTPUT", space.output), ("CHECKPOINT", space.checkpoint)]:
            if place.is_file():
                self._log.warn(
                    f"It put a file in the place of the folder $SPOTRUN_{name}. That is kept as "
                    f"{place.name}/{place.name}. Have it write into the folder."
                )
        self._mention_unwanted(written, has_finished=reason in GOOD_ENDS + OWN_FAILURES)
        if reason == "succeeded":
            self._mention_missing(written)
        if reason == "stopped" and self._job.continues_parent:
            self._mention_inherited()

    def upload_metrics(self, files: dict[str, Path]) -> dict[Path, Location]:
        return self._upload(files, keys.attempt_folder(*self._attempt))

    def upload(self, *, with_state: bool) -> dict[Path, Location]:
        """`with_state` includes what the script saved to the spec's `checkpoint` paths."""
        outputs = files_in(self._space.output)
        taken = {name.partition("/")[0] for name in outputs}
        for name, file in self._kept.items():
            if with_state or not self._space.checkpoint_paths.hold_state(name):
                outputs[f"workdir/{name}" if name.partition("/")[0] in taken else name] = file
        return self._upload(outputs, keys.outputs(*self._attempt))

    def _mention_unwanted(self, written: WrittenFiles, has_finished: bool) -> None:
        if not written.unwanted:
            return
        names = [name for name in self._largest_first() if name in written.unwanted]
        self._log.say(f"Not kept, as `outputs` does not ask for it: {_some(names)}.")
        # `outputs: []` and a `!` pattern say that the user knows.
        declined = {name for name, rule in written.unwanted.items() if rule and rule.pattern}
        names = [name for name in names if name not in declined and self._not_kept.get(name)]
        advice = uncollected.advice(names, self._job.outputs, self._params)
        if advice and has_finished and self._job.outputs:
            self._log.warn(advice)

    def _mention_missing(self, written: WrittenFiles) -> None:
        for pattern in written.unmatched_patterns():
            self._log.say(f"The trial wrote no file of its own that matches `{pattern}`.")
        paths = self._space.checkpoint_paths
        if paths.paths and not any(map(paths.hold_state, written.kept)):
            self._log.warn(
                f"It saved no state in {', '.join(paths.paths)}, so it could not have resumed. "
                "Check that `checkpoint` names the place where the script saves."
            )

    def _mention_inherited(self) -> None:
        own, parents = self._kept | files_in(self._space.output), self._space.parent / "output"
        same = [
            name
            for name, file in files_in(parents).items()
            if name in own and filecmp.cmp(file, own[name], shallow=False)
        ]
        if same:
            self._log.warn(
                f"It was stopped early, and these outputs are still its parent's: {_some(same)}."
            )

    def _upload(self, files: dict[str, Path], prefix: str) -> dict[Path, Location]:
        uploaded = self._uploader.upload(files, prefix, keys.output_archives(*self._attempt))
        self.stored_bytes += sum(uploaded.sizes.values())
        if uploaded.over_budget:
            self._log.warn(f"Not kept: {_some(sorted(uploaded.over_budget))}. {OVER_BUDGET}")
        for name in uploaded.over_budget:
            self._note_not_kept(name, files[name])
        return {files[name]: location for name, location in uploaded.locations.items()}

    def _note_not_kept(self, name: str, file: Path) -> None:
        with suppress(OSError):
            self._not_kept[name] = os.lstat(file).st_size

    def _largest_first(self) -> list[str]:
        return sorted(self._not_kept, key=lambda name: (-self._not_kept[name], name))


def _some(names: list[str]) -> str:
    shown = ", ".join(repr(name[-100:]) for name in names[:_NAMES_SHOWN])
    hidden = len(names) - _NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown
