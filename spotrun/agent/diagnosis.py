"""Decides whether a failure is the fault of the trial, its checkpoint or the machine."""

from dataclasses import dataclass

from spotrun.agent.attempt_context import AttemptContext
from spotrun.agent.checkpoints import Checkpoints
from spotrun.agent.disk import DISK_IS_FULL
from spotrun.agent.health import Broken
from spotrun.agent.memory import oom_kills
from spotrun.agent.queue import Work
from spotrun.agent.trial_log import TrialLog
from spotrun.agent.workspace import Workspace
from spotrun.ledger.records import GOOD_ENDS, OWN_FAILURES, End, EndReason

_CANNOT_START = 127
_SIGKILLED = 137


@dataclass
class Ending:
    """How an attempt has ended, as far as is known. `Diagnosis` may correct it."""

    reason: EndReason = "failed"
    exit_status: int | None = _CANNOT_START
    left_in_order: bool = False  # whether its files can be trusted as a checkpoint
    broken: Broken | None = None
    folder_error: OSError | None = None  # why its folders could not be made
    disk_was_full: bool = False
    had_copy_aside: bool = False  # whether a copy of its checkpoint took room on the disk
    has_run_short: bool = False  # of memory or time, which neighbours on its GPU take from it
    needs_own_gpu: bool = False


class Diagnosis:
    """Make it before the attempt starts."""

    def __init__(
        self,
        around: AttemptContext,
        work: Work,
        space: Workspace,
        checkpoints: Checkpoints,
        log: TrialLog,
        ending: Ending,
    ) -> None:
        self._around = around
        self._job = around.job
        self._work = work
        self._space = space
        self._checkpoints = checkpoints
        self._log = log
        self._ending = ending
        self._oom_kills_before = oom_kills()
        self.met_full_disk = any(isinstance(e, End) and e.disk_was_full for e in work.earlier)

    def judge(self, filled_disk: bool, *, was_packed: bool) -> None:
        """A failure is the trial's own only if the instance and the checkpoint are sound."""
        self._ending.disk_was_full = self._around.disk.full_at >= self._work.claim.started_at
        if self._ending.disk_was_full:
            self._judge_full_disk(filled_disk)
        elif self._ending.reason in OWN_FAILURES:
            self._judge_failure(was_packed)

    def _judge_full_disk(self, filled_disk: bool) -> None:
        ending = self._ending
        has_failed = ending.reason in OWN_FAILURES
        ending.left_in_order &= ending.reason in GOOD_ENDS  # its last save may be half a file
        if filled_disk and has_failed and ending.had_copy_aside and not self.met_full_disk:
            ending.reason = "interrupted"
            self._log.say("The disk filled up with a copy of its checkpoint, so it runs again.")
        elif filled_disk:
            size_gb = self._space.disk_bytes() / 2**30
            self._log.warn(
                f"It filled the disk, with {size_gb:.3g} GB in its folders and its log. Have it "
                "write less, or raise `fleet.disk`."
            )
            if has_failed and self._around.may_share_disk_with_ledger:
                self._space.empty()
                self._log.warn("Its files were deleted, to make room for the ledger.")
        elif not has_failed:
            self._log.warn("The disk was full while it ran, so its files may be incomplete.")
        elif self._around.disk.has_culprit:
            ending.reason = "interrupted"
            self._log.say("Another trial filled the disk, so this one runs again.")
        elif self.met_full_disk:
            self._log.warn(
                "The disk filled up during two of its attempts. Have it write less outside its "
                "own folders, or raise `fleet.disk`."
            )
        else:
            self.blame_instance(Broken(DISK_IS_FULL))

    def _judge_failure(self, was_packed: bool) -> None:
        ending = self._ending
        try:
            if ending.folder_error:  # which every later trial here would meet too
                raise Broken(f"it cannot make a trial's folders ({ending.folder_error})")
            self._around.check_health()
        except Broken as broken:
            self.blame_instance(broken)
            return
        was_killed = ending.exit_status == _SIGKILLED and oom_kills() > self._oom_kills_before
        is_late = ending.reason == "timeout"
        ending.has_run_short = was_killed or is_late or self._log.shows_full_gpu
        if ending.has_run_short and was_packed:
            ending.reason, ending.needs_own_gpu = "interrupted", True
            what = "time" if is_late else "memory"
            self._log.say(f"It ran out of {what} on a shared GPU, so it runs again on its own.")
            return
        if was_killed:
            self._log.warn(
                "Linux killed it when memory ran out. Have it use less, or raise `trial.memory`."
            )
        if ending.reason == "failed" and self._checkpoints.got_no_further and self._may_fall_back():
            self._fall_back()

    def _fall_back(self) -> None:
        self._ending.reason, self._ending.left_in_order = "unresumable", False
        if self._checkpoints.count > 1:
            self._log.say("It got no further than its checkpoint, so the one before is tried next.")
        else:
            advice = " Check `checkpoint.resume_args`." if self._job.resume_args else ""
            self._log.warn(
                "It failed when it resumed from its only checkpoint, so it starts from the "
                f"beginning. Its log shows why.{advice}"
            )

    def blame_instance(self, broken: Broken) -> None:
        self._around.shutdown.request()
        self._ending.broken = broken
        self._ending.reason, self._ending.left_in_order = "interrupted", False
        self._log.say(f"The instance is at fault: {broken}.")

    def _may_fall_back(self) -> bool:
        """Once, until another interruption, unless there is more reason to doubt it."""
        if self._job.pauses:
            return True  # Or the best trials, which are the ones resumed, would all fail.
        if self._job.checkpoint_paths or self._job.resume_args:
            return True  # A script's folder may hold files before it holds any state.
        savers = [each for each in self._work.earlier if isinstance(each, End) and each.saved_at]
        if savers and savers[-1].code_version < self._work.claim.code_version:
            return True  # The new code may not be able to load it.
        if self._checkpoints.count < 2:
            return False
        reasons = [each.reason for each in self._work.earlier if isinstance(each, End)]
        return [each for each in reasons if each not in OWN_FAILURES][-1:] != ["unresumable"]
