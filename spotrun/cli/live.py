"""What `submit`, `resume` and `watch` show: the plan, the progress, and the outcome."""

import re
import time
from collections.abc import Callable
from contextlib import closing

from rich.console import Console
from rich.live import Live

import spotrun
from spotrun.cli import output
from spotrun.cli.job_summary import write_job_summary
from spotrun.models.plan import Plan
from spotrun.models.sweep import Instance, Sweep, Trial
from spotrun.report import tables, wording
from spotrun.report.live import LiveScreen, running_line

_LEADERS_SHOWN = 15
_LINE_GAP_S = 60  # between two lines on one running trial, so that a long sweep's log stays short
_DETACHED_INSTANCES = (
    "The instances work through the queue and end themselves. Nothing replaces a reclaimed one, "
    "so if all are reclaimed the sweep pauses until `spotrun resume`. --remote avoids that."
)
_DETACHED_REMOTE = "The remote scheduler sees the sweep through, and then ends itself."
_DETACHED_HOSTS = (
    "The agents work through the queue for as long as their credentials last, and then leave. "
    "`spotrun resume` renews them."
)
_DETACHED_LOCAL = "The sweep goes on in the background, also after you log out."


def run_live(
    run: Callable[..., Sweep], verb: str, *, ask: bool, detach: bool, as_json: bool
) -> int:
    """Run a sweep in a live view.

    Args:
        run: `submit` or `resume`, with every argument but the callbacks.
        verb: The word that announces the start, such as "Submitted".
        ask: Whether to ask before spending money.
        detach: Whether `run` returns while the sweep is still running.
        as_json: Whether to print the sweep as JSON, with the view on stderr.

    Returns:
        The command's exit status.
    """
    output.ignore_write_errors()
    with closing(LiveView(output.console(stderr=as_json), ask=ask, verb=verb)) as view:
        sweep = run(confirm=view.confirm, on_update=view.update, on_message=view.say)
    is_detached = detach and _is_working(sweep)
    view.conclude(sweep, is_detached=is_detached)
    write_job_summary(sweep)
    if as_json:
        output.print_json(sweep.to_json())
    return 0 if sweep.succeeded or (is_detached and not sweep.reason) else 1


def watch_live(sweep: str | None, *, as_json: bool) -> None:
    """Show a sweep until it stops running, or until Ctrl-C."""
    found = None
    with closing(LiveView(output.console(stderr=as_json), ask=False, verb=None)) as view:
        try:
            for found in spotrun.watch(sweep, on_message=view.say):
                view.update(found)
        except KeyboardInterrupt:
            if not found:
                raise
    assert found
    if found.state != "running":
        view.conclude(found, is_detached=False)
    else:
        view.say(f"{wording.progress(found)}; {wording.spend(found)}")
        view.say(f"It goes on. To stop it: spotrun cancel {found.id}{wording.account_flags(found)}")
    if as_json:
        output.print_json(found.to_json())


def _is_working(sweep: Sweep) -> bool:
    """A running sweep with no instances counts, as its jobs may be waiting in Slurm's queue."""
    only_kept = {each.state for each in sweep.instances} - {"ended"} == {"kept"}
    has_live_host = any(not host.ended_at for host in sweep.hosts)
    return sweep.state == "running" and (has_live_host or not only_kept)


class LiveView:
    """Shows progress by redrawing a terminal, or elsewhere by printing a line for each change."""

    def __init__(self, console: Console, *, ask: bool, verb: str | None = "Submitted") -> None:
        """`verb` announces the start. It is None for a command that only watches."""
        self._verb = verb
        self._console = console
        self._ask = ask
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._redraws = console.is_terminal and not console.is_dumb_terminal
        self._states: dict[str, str] = {}  # What was last shown of each machine, trial and warning.
        self._printed_at: dict[str, float] = {}  # by running trial

    def close(self) -> None:
        self._live.stop()

    def confirm(self, plan: Plan) -> bool:
        output.show_plan(plan, self._console)
        self.say("")
        if plan.simulated:
            self.say("This is the sandbox: trials run on this machine, and costs are simulated.")
        elif self._ask and plan.pools:
            question = f"Spend up to {wording.money(plan.budget_usd)} of real money?"
            return output.confirm(self._console, question, "spend real money")
        return True

    def say(self, message: str, style: str = "") -> None:
        self._console.print(tables.text(message, style))

    def update(self, sweep: Sweep) -> None:
        if self._changed(sweep.id, "submitted"):
            # What ended before this command began is not news.
            self._states |= {i.id: tables.instance_state(i) for i in sweep.instances if i.ended_at}
            self._states |= {each.id: each.state for each in sweep.hosts if each.ended_at}
            self._states |= {trial.id: trial.state for trial in sweep.trials}
            if sweep.state == "running" and not self._verb:
                self.say(f"Watching {sweep.id}. Ctrl-C leaves it running.")
            elif sweep.state == "running":
                safe = "Its instances end themselves even if this stops."
                self.say(f"{self._verb} {sweep.id}. {'Ctrl-C pauses it.' if sweep.local else safe}")
        for instance in sweep.instances:
            state = tables.instance_state(instance)
            was_reclaimed = instance.reclaimed and instance.ended_at
            if self._changed(instance.id, state) and (was_reclaimed or not self._redraws):
                self.say(f"{instance.id} ({instance.instance_type}, {instance.zone}): {state}")
        for host in sweep.hosts:
            if host.state == "waiting":
                if self._changed("shared GPUs", "explained"):
                    self.say("Another sweep is using the GPUs, so the two take turns.")
            elif self._changed(host.id, host.state) and not self._redraws:
                job = f" (job {host.job})" if host.job else ""
                self.say(f"{host.host}{job}: {host.state}")
        origin = wording.origin(sweep)
        if origin and self._changed("metric origin", "shown"):
            self.say(f"Reading {sweep.metric} from {origin}")
        ended = [t for t in sweep.trials if t.state in ("succeeded", "stopped", "failed")]
        news = [trial for trial in ended if self._changed(trial.id, trial.state) and trial.attempts]
        for trial in news:
            self._announce(sweep, trial)
        for warning in sweep.warnings:
            # The trials named before the colon grow in number, so only the rest is compared.
            is_new = self._changed(warning.partition(": ")[2] or warning, "warned")
            if is_new and sweep.state == "running":  # Otherwise the outcome is about to show it.
                self.say(f"Warning: {warning}", "yellow")
        for instance in sweep.instances:
            if self._changed(f"kept {instance.id}", instance.state) and instance.state == "kept":
                self._announce_kept(sweep, instance)
        if self._redraws:
            self._live.start()
            self._live.update(LiveScreen(sweep), refresh=True)
        else:
            self._print_progress(sweep, any_has_ended=bool(news))

    def _print_progress(self, sweep: Sweep, *, any_has_ended: bool) -> None:
        now, gap_s = time.monotonic(), _LINE_GAP_S if self._verb else 0
        for trial in sweep.trials:
            if trial.state != "running" or sweep.metric not in trial.metrics:
                continue
            is_due = now >= self._printed_at.get(trial.id, -gap_s) + gap_s
            latest = f"{trial.step} {trial.metrics[sweep.metric]}"
            if is_due and self._changed(f"value {trial.id}", latest):
                self._printed_at[trial.id] = now
                self.say(running_line(sweep, trial))
        if any_has_ended or (not self._verb and self._changed("progress", "shown")):
            self.say(f"{wording.progress(sweep)}; {wording.spend(sweep)}")
        # A change in a count or a time is not worth a line.
        if sweep.waiting_for and self._changed(
            "waiting", re.sub(r"[\d.,ms]", "", sweep.waiting_for)
        ):
            self.say(f"Waiting for {sweep.waiting_for}.")

    def conclude(self, sweep: Sweep, *, is_detached: bool) -> None:
        flags = wording.account_flags(sweep)
        if sweep.state == "running" and not is_detached:
            output.show("", tables.status_view(sweep, live_only=True), on=self._console)
            return
        if sweep.state == "running":
            if sweep.local:
                how = _DETACHED_LOCAL
            elif any(each.is_scheduler and not each.ended_at for each in sweep.instances):
                how = _DETACHED_REMOTE
            elif sweep.hosts or not sweep.instances:
                how = _DETACHED_HOSTS
            else:
                how = _DETACHED_INSTANCES
            self.say(f"Detached. {how}\nWatch it: spotrun watch {sweep.id}{flags}")
            return
        ran = any(trial.attempts for trial in sweep.trials)
        board = (tables.leaderboard(sweep, _LEADERS_SHOWN), "") if ran else ()
        output.show("", tables.headline(sweep), *board, tables.bill_view(sweep), on=self._console)
        if failed := [trial for trial in sweep.trials if trial.state == "failed"]:
            self.say(f"See why: spotrun logs {sweep.id} --trial {failed[0].id}{flags}")
        elif ran:
            self.say(f"Get the files: spotrun pull {sweep.id} --to results/{sweep.id}{flags}")

    def _changed(self, name: str, state: str) -> bool:
        previous = self._states.get(name)
        self._states[name] = state
        return previous != state

    def _announce_kept(self, sweep: Sweep, instance: Instance) -> None:
        failed = [t for t in sweep.trials if t.state == "failed"]
        here = [t for t in failed if t.attempts[-1].instance == instance.id]
        latest = max(here, key=lambda trial: trial.attempts[-1].started_at, default=None)
        where = f"--trial {latest.id}" if latest else f"--instance {instance.id}"
        if sweep.reason and not self._redraws:  # A redrawn view has it in the headline.
            self.say(sweep.reason)
        how = "Ctrl-C" if self._verb else "`spotrun cancel`"
        self.say(
            f"{instance.id} is kept after a failure, and billed. {how} ends it. To log in:\n"
            f"  spotrun ssh {sweep.id} {where}{wording.account_flags(sweep)}"
        )

    def _announce(self, sweep: Sweep, trial: Trial) -> None:
        last, params = trial.attempts[-1], wording.params(trial.params)
        if trial.state == "failed":
            why = f"exit status {last.exit_status}" if last.end == "failed" else last.end
            self.say(f"{trial.id} failed ({why}): {params}", "red")
            if trial.error:
                self.say(f"  {trial.error}", "red")
            return
        if not self._redraws:
            line = f"{trial.id} {trial.state}: {params}"
            if sweep.metric:
                line += f" {sweep.metric}={wording.metric(sweep, trial, sweep.metric)}"
            self.say(line)
