"""One search on a table of learning curves, with four workers on a virtual clock.

The searches of spotrun keep a real `History`, and decide with the code that agents and schedulers
run. The unit of time and of spending is one mean full training.
"""

import heapq
import math
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from spotrun.ledger.history import History
from spotrun.ledger.records import (
    Claim,
    End,
    MetricSummary,
    Pace,
    Rung,
    RunningTrial,
    TrialDefinition,
)
from spotrun.metrics.end_phase import Remaining, end_phase
from spotrun.metrics.halving import should_stop
from spotrun.metrics.pausing import should_pause
from spotrun.planning.prepared import job_of
from spotrun.scheduler.trial_feed import outcomes
from spotrun.search.trials import next_trials
from spotrun.spec.model import Spec

WORKERS = 4
LOOK_EVERY = 0.025  # how often the scheduler asks whether the end phase is due


class Task:
    def __init__(self, file: Path) -> None:
        table = np.load(file)
        self.name, self.is_surrogate = file.stem, bool(table["surrogate"])
        low, high, configs = (
            np.where(table["log"], np.log(np.maximum(table[key], 1e-30)), table[key])
            for key in ("low", "high", "configs")
        )
        self.points = (configs - low) / np.where(high > low, high - low, 1)
        curves = table["curves"].astype(float) * (-1 if table["goal"] == "maximize" else 1)
        self.curves = np.where(np.isfinite(curves), curves, math.inf)
        self.best_so_far = np.minimum.accumulate(self.curves, axis=1)
        self.steps = curves.shape[1]
        self.step_cost = table["step_cost"] / (self.steps * table["step_cost"].mean())
        self._optimum = self.best_so_far[:, -1].min()
        self._median = np.median(self.best_so_far[:, -1])

    def regret(self, value: float) -> float:
        return min(1, (value - self._optimum) / (self._median - self._optimum))

    def random(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(self.name.encode())])

    def take_nearest(self, point: list[float], used: np.ndarray) -> int:
        if used.all():
            used[:] = False
        distances = cdist([point], self.points, "sqeuclidean")[0]
        row = int(np.where(used, math.inf, distances).argmin())
        used[row] = True
        return row


@dataclass
class Trial:
    id: str
    point: list[float]
    row: int = -1
    step: int = 0


class Replay:
    """The clock. A subclass chooses the trials, and says after each step whether one goes on."""

    def __init__(self, task: Task, overhead: float, budget: float) -> None:
        self.task, self.overhead, self.budget = task, overhead, budget
        self.now = self.spent = 0.0
        self._used = np.zeros(len(task.points), dtype=bool)
        self._step_ends: list[tuple[float, str, Trial]] = []

    def next_trial(self) -> Trial | None:
        raise NotImplementedError

    def goes_on(self, trial: Trial, value: float, best: float) -> bool:
        raise NotImplementedError

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the Seen and the Finished regret, at each tenth of a unit spent."""
        task = self.task
        seen, finished = np.ones((2, round(10 * self.budget) + 1))
        while True:
            while len(self._step_ends) < WORKERS and (trial := self.next_trial()):
                if trial.row < 0:
                    trial.row = task.take_nearest(trial.point, self._used)
                self._begin_step(trial, self.overhead)
            if not self._step_ends:
                break
            self.spent += (self._step_ends[0][0] - self.now) * len(self._step_ends)
            if self.spent > self.budget + 1e-9:
                break
            self.now, _, trial = heapq.heappop(self._step_ends)
            value, best = (float(e[trial.row, trial.step]) for e in (task.curves, task.best_so_far))
            trial.step += 1
            regret, tenth = task.regret(best), math.ceil(10 * self.spent - 1e-6)
            seen[tenth:] = min(seen[-1], regret)
            if trial.step == task.steps:
                finished[tenth:] = min(finished[-1], regret)
            if self.goes_on(trial, value, best) and trial.step < task.steps:
                self._begin_step(trial, 0)
        return seen, finished

    def _begin_step(self, trial: Trial, overhead: float) -> None:
        ends_at = self.now + overhead + float(self.task.step_cost[trial.row])
        heapq.heappush(self._step_ends, (ends_at, trial.id, trial))


class SpotrunReplay(Replay):
    def __init__(
        self, task: Task, overhead: float, budget: float, seed: int, name: str, queued: int
    ) -> None:
        """`name` is a `method`, and after a plus sign any `early_terminate.type`."""
        super().__init__(task, overhead, budget)
        self._queued = queued
        self._spec = _spec(task, seed, *name.split("+"))
        self._job = job_of(self._spec)
        self._history = history = History([], retries=0)
        history.job, history.is_open_ended = self._job, True
        for heard in (history.progress, history.summaries, history.running):
            heard["worker"] = {}
        self._trials: dict[str, Trial] = {}
        self._waiting: list[TrialDefinition] = []
        self._claims: dict[str, Claim] = {}
        self._first_reports: dict[str, tuple[int, float]] = {}
        self._look_at = 0.0

    def next_trial(self) -> Trial | None:
        history = self._history
        if self._job.pauses and history.promotions.due:
            trial = self._trials[history.promotions.due[0]]
        elif history.may_grow:
            self._top_up()
            new = self._waiting.pop(0)
            trial = self._trials[new.id] = Trial(new.id, list(new.params.values()))
        else:
            return None
        self._claims[trial.id] = history.next_claim(trial.id, "worker", self.now)
        self._first_reports.pop(trial.id, None)
        history.apply([self._claims[trial.id]])
        return trial

    def _top_up(self) -> None:
        # Random draws use no results, and are quicker to make many at a time.
        wanted = 1 + self._queued if self._spec.method == "bayes" else 0 if self._waiting else 50
        if wanted > len(self._waiting):
            so_far = outcomes(self._history, self._job)
            trials = next_trials(self._spec, so_far, wanted - len(self._waiting))
            self._history.add(trials)
            self._waiting += trials

    def goes_on(self, trial: Trial, value: float, best: float) -> bool:
        history, job, claim = self._history, self._job, self._claims[trial.id]
        pace, number = self._pace(trial), best if best < math.inf else None
        latest = {"loss": value if value < math.inf else None}
        summary = MetricSummary("loss", None, "file", "", number, None)
        history.progress["worker"][trial.id] = latest
        history.summaries["worker"][trial.id] = summary
        history.running["worker"][trial.id] = RunningTrial(claim.attempt, trial.step, pace=pace)
        if trial.step in job.brackets:
            history.apply([Rung(trial.id, trial.step, number)])
        if job.pauses and self.now >= self._look_at and not history.control.end_phase:
            self._look_at = self.now + LOOK_EVERY
            self._begin_end_phase_if_due()
        if reason := self._reason_to_end(trial, pace):
            end = End(trial.id, claim.attempt, "worker", claim.started_at, self.now, reason)
            end = replace(end, metrics=latest, summary=summary, reports=trial.step, pace=pace)
            history.apply([end])
        return not reason

    def _reason_to_end(self, trial: Trial, pace: Pace) -> str | None:
        history, job = self._history, self._job
        if trial.step == self.task.steps:
            return "succeeded"
        if history.control.end_phase:
            return None if history.promotions.may_go_on(trial.id) else "paused"
        if trial.step not in job.brackets:
            return None
        if job.pauses:
            return "paused" if should_pause(history, job, trial.id, trial.step, pace) else None
        peers = history.rungs[trial.step]
        is_beaten = should_stop(peers[trial.id], list(peers.values()), job.eta, "minimize")
        return "stopped" if is_beaten else None

    def _pace(self, trial: Trial) -> Pace:
        """As an agent measures it, from the times of the reports alone."""
        step, at = self._first_reports.setdefault(trial.id, (trial.step, self.now))
        step_s = (self.now - at) / (trial.step - step) if trial.step > step else None
        return Pace(at - self._claims[trial.id].started_at, step_s)

    def _begin_end_phase_if_due(self) -> None:
        history, money = self._history, self.budget - self.spent
        left = Remaining(WORKERS, paid_s=money, paid_work_s=money, look_s=2 * LOOK_EVERY)
        if phase := end_phase(history, self._job, left):
            history.control = replace(history.control, end_phase=phase)


def _spec(task: Task, seed: int, method: str, stopping: str | None = None) -> Spec:
    written = {
        "command": "train",
        "method": method,
        "seed": int(task.random(seed).integers(2**31)),
        "parameters": {f"x{i}": {"min": 0.0, "max": 1.0} for i in range(task.points.shape[1])},
        "metric": {"name": "loss", "summary": "best"},
    }
    if stopping:
        written["early_terminate"] = {"type": stopping, "max_iter": task.steps}
    if stopping == "hyperband":
        written["early_terminate"]["min_iter"] = math.ceil(task.steps / 27)
    return Spec.model_validate(written)


class OptunaReplay(Replay):
    """Optuna's TPE sampler with its defaults, and its Hyperband pruner."""

    def __init__(self, task: Task, overhead: float, budget: float, seed: int) -> None:
        import optuna

        super().__init__(task, overhead, budget)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        first = math.ceil(task.steps / 27)
        self._rungs = [first, 3 * first, 9 * first]
        self._pruned = optuna.trial.TrialState.PRUNED
        self._study = optuna.create_study(
            study_name=f"{task.name} {seed}",  # It decides each trial's bracket.
            sampler=optuna.samplers.TPESampler(seed=int(task.random(seed).integers(2**31))),
            pruner=optuna.pruners.HyperbandPruner(first, task.steps, 3),
        )
        self._asked: dict[str, optuna.Trial] = {}

    def next_trial(self) -> Trial:
        asked = self._study.ask()
        self._asked[name := f"{asked.number:04}"] = asked
        point = [asked.suggest_float(f"x{i}", 0, 1) for i in range(self.task.points.shape[1])]
        return Trial(name, point)

    def goes_on(self, trial: Trial, value: float, best: float) -> bool:
        asked = self._asked[trial.id]
        if trial.step == self.task.steps:
            self._study.tell(asked, best)
        elif trial.step in self._rungs:
            asked.report(best, trial.step)
            if asked.should_prune():
                self._study.tell(asked, state=self._pruned)
                return False
        return True
