"""Ends an attempt of `type: pause` at a whole checkpoint, once its trial has fallen behind."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spotrun.agent.checkpoint_files import CheckpointFiles, Signature
from spotrun.agent.diagnosis import Ending
from spotrun.agent.early_stopping import EarlyStopper
from spotrun.agent.metric_reader import MetricReader
from spotrun.agent.queue import Work
from spotrun.agent.resume_check import ResumeCheck
from spotrun.agent.save_watch import SaveWatch
from spotrun.agent.trial_log import TrialLog
from spotrun.ledger.records import End, EndReason, Job, Pace
from spotrun.metrics.readings import MetricState

_HOW_TO_RESUME = "Have the script load its checkpoint, or give `checkpoint.resume_args`."


@dataclass(frozen=True)
class _Whole:
    """A moment at which the script's saved state was whole, and matched what it had reported."""

    signatures: dict[str, Signature]
    metrics: MetricState
    metrics_bytes: int


class Pauser:
    """One thread calls `observe` while the script runs, and another calls `reason_to_stop`."""

    def __init__(
        self,
        job: Job,
        work: Work,
        judge: EarlyStopper,
        files: CheckpointFiles,
        saves: SaveWatch,
        metrics: MetricReader,
        log: TrialLog,
    ) -> None:
        self.pace: Pace | None = None
        self.cannot_resume = False
        self.saves_on_signal = False
        self._job = job
        self._work = work
        self._judge = judge
        self._files = files
        self._saves = saves
        self._metrics = metrics
        self._log = log
        ends = [each for each in work.earlier if isinstance(each, End)]
        savers = [e for e in ends if e.saved_at or e.reason == "paused" or e.cannot_resume]
        self._last_save = savers[-1] if savers else None
        self._check: ResumeCheck | None = None
        self._restored_reports = self._reports = 0
        self._first_count = 0  # when this attempt's reports were first seen
        self._first_report_at = 0.0
        self._awaits_pace = False  # it was at a bracket before a step had been timed
        self._behind_since: int | None = None  # the count at which it was first to be paused
        self._reason: EndReason | None = None
        self._whole: _Whole | None = None
        # These two are set if it is told to stop with no checkpoint of its last report.
        self._outdated: dict[str, Signature] | None = None
        self._has_saved = False

    @property
    def follows_pause(self) -> bool:
        return bool(self._last_save and self._last_save.reason == "paused")

    @property
    def starts_over(self) -> bool:
        """A script that does not resume would count its first values twice."""
        last = self._last_save
        if last and last.cannot_resume and last.code_version == self._work.claim.code_version:
            return True
        return self.follows_pause and self._judge.has_fallen_back()

    def note_restored(self) -> None:
        self._saves.restored = self._files.state_signatures()
        self._restored_reports = self._reports = self._metrics.chosen.count
        if self.follows_pause and not self.starts_over:
            state = [self._files.place_of(name) for name in self._saves.restored]
            self._check = ResumeCheck(state, self._metrics.latest)

    def observe(self, has_new_rung: bool, open_for_writing: Callable[[], set[Path]]) -> None:
        """Call it just after the metrics have been read."""
        if self._check:
            self._check.look()
        self._note_reports()
        has_pace = bool(self.pace and self.pace.step_s)
        is_due = has_new_rung or (self._awaits_pace and has_pace)
        self._awaits_pace = (self._awaits_pace or has_new_rung) and not has_pace
        trial, judge = self._work.trial, self._judge
        if self._reason:
            return
        if judge.is_left_out(trial):
            self._pause_at_once(open_for_writing)
        elif not is_due and self._behind_since is None:
            return
        elif judge.has_fallen_back():
            self._behind_since = None
            if judge.is_beaten(trial) and not judge.is_promoted(trial):
                self._reason = "stopped"
        elif judge.should_pause(trial, self._reports, self.pace):
            self._behind_since = self._behind_since or self._reports
            self._pause_at_next_save(self._reports - self._behind_since, open_for_writing)
        elif judge.is_promoted(trial):
            self._behind_since = None

    def reason_to_stop(self) -> EndReason | None:
        if self._whole and self._whole.signatures != self._saves.signatures():
            self._whole = self._reason = None  # It has begun another save.
        return self._reason

    def conclude(self, ending: Ending) -> None:
        """Corrects how the attempt ended, once its processes are gone."""
        if self._check:
            self._check.close()
        signatures = self._saves.signatures()
        if self._whole and self._whole.signatures != signatures:
            self._whole = None
        if ending.reason == "unresumable":
            ending.left_in_order = False
        if ending.reason != "paused":
            self._whole = None
        elif self._whole:
            ending.left_in_order = True
        elif ending.left_in_order and signatures not in ({}, self._outdated):
            self.saves_on_signal = self._outdated is not None
        elif self._outdated is not None:
            ending.reason = "stopped"
            self._note_missing_checkpoint()
        else:
            ending.reason = "interrupted"  # The signal came as it began to save.

    def drop_later_rows(self) -> MetricState | None:
        """If it reported again after its checkpoint, returns the metrics as they were then."""
        self._metrics.poll()
        if not self._whole or self._whole.metrics.count >= self._metrics.chosen.count:
            return None
        file = self._files.metrics_file
        with suppress(OSError):
            os.truncate(file, min(self._whole.metrics_bytes, file.stat().st_size))
        return self._whole.metrics

    def judge_resume(self, ending: Ending) -> None:
        """Looks for the signs of a script that does not resume that show only at its end."""
        if not self._check or self.cannot_resume:
            return
        own_reports = self._metrics.chosen.count - self._restored_reports
        has_repeated = self._restored_reports > 1 and own_reports == self._judge.whole_length()
        if ending.reason == "unresumable" and not self._judge.has_any_resumed():
            self._fall_back("It failed when it was resumed", "Its log shows why.")
        elif ending.reason == "succeeded" and has_repeated and not self._check.went_forward:
            self._fall_back(
                "It ran all of `max_iter` again when it was resumed, which may flatter its result",
                "Have the script go on from the saved epoch, or raise `max_iter`.",
            )

    def _note_reports(self) -> None:
        count, now = self._metrics.chosen.count, time.time()
        if count <= self._reports:
            return
        self._reports = count
        if not self._first_count:
            self._first_count, self._first_report_at = count, now
            if self._check and (fault := self._check.fault(self._metrics.latest)):
                self._fall_back(fault, _HOW_TO_RESUME)
                self._reason = "unresumable"
        steps, first_at = count - self._first_count, self._first_report_at
        step_s = (now - first_at) / steps if steps else None
        self.pace = Pace(first_at - self._work.claim.started_at, step_s)
        self._saves.note_report(now, step_s or self.pace.first_s)

    def _pause_at_once(self, open_for_writing: Callable[[], set[Path]]) -> None:
        if self._saves.has_saved_last_report():
            self._pause_if_whole(open_for_writing)
        else:
            self._reason = "interrupted"

    def _pause_at_next_save(self, waited: int, open_for_writing: Callable[[], set[Path]]) -> None:
        judge = self._judge
        is_out_of_patience = waited > max(2, (self._job.max_iter or 0) // 3)
        if self._saves.has_saved_last_report():
            self._pause_if_whole(open_for_writing)
        elif judge.saves_on_signal() or (is_out_of_patience and judge.is_beaten(self._work.trial)):
            self._has_saved = (
                bool(self._saves.restored) or self._saves.saved_at() >= self._first_report_at - 1
            )
            self._outdated = self._saves.signatures()
            self._reason = "paused"  # It will be, if it saves when it gets SIGTERM.

    def _pause_if_whole(self, open_for_writing: Callable[[], set[Path]]) -> None:
        files, signatures = self._files, self._saves.signatures()
        if self._saves.is_whole(open_for_writing()):
            size = files.metrics_file.stat().st_size if files.metrics_file.is_file() else 0
            self._whole = _Whole(signatures, self._metrics.state, size)
            self._reason = "paused"

    def _note_missing_checkpoint(self) -> None:
        if self._has_saved:
            self._log.warn(
                "It saved no checkpoint for its last reports, so it was stopped late, and not "
                "paused. Have the script save each time that it reports."
            )
        else:
            self._fall_back(
                "It saved no checkpoint to be paused at",
                "Have the script save to $SPOTRUN_CHECKPOINT after each report, or say where it "
                "saves, as in `checkpoint: out/`.",
            )

    def _fall_back(self, fault: str, fix: str) -> None:
        self.cannot_resume = True
        self._log.warn(
            f"{fault}. The script does not resume, so trials that fall behind are now stopped, and "
            f"not paused. {fix}"
        )
