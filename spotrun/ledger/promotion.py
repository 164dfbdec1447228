"""The rule of `type: pause` for which trials go on past a bracket.

It is a pure function of the records, so agents, schedulers and readers agree with no further write.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from spotrun.ledger.records import Job, TrialState
from spotrun.ledger.values import mean

_ACTIVE = ("pending", "running")
_OUT = ("failed", "stopped")


class Promotions:
    """Which trials may go on, and so which of the paused ones are due to be resumed.

    Attributes:
        due: The paused trials to resume, the furthest and then the best first.
    """

    def __init__(
        self,
        job: Job,
        states: Mapping[str, TrialState],
        combinations: Mapping[str, str],
        rungs: Mapping[int, Mapping[str, float | None]],
        *,
        expects_more: bool,
        finalists: list[str] | None,
        cut_short: Collection[str] = (),
        diverged: Collection[str] = (),
    ) -> None:
        """
        Args:
            job: The sweep's settings.
            states: Each trial's state by its own attempts, in the order of the queue.
            combinations: For each trial, a key that its replicates share.
            rungs: The trials' values, by bracket.
            expects_more: Whether the search will add trials.
            finalists: The only trials that may go on, once the end phase has begun. The best is
                first.
            cut_short: Those of them whose last attempt was interrupted.
            diverged: The trials whose last attempt ended with a score that is not a number.
        """
        self._job = job
        # One that has run to its end with no score is no winner, so another must take its place.
        no_winners = [each for each in diverged if states[each] == "succeeded"]
        self._states = states = {**states, **dict.fromkeys(no_winners, "failed")}
        self._combinations = combinations
        self._rungs = rungs
        self._reached = dict.fromkeys(states, 0)
        for bracket in job.brackets:
            self._reached |= {each: bracket for each in rungs.get(bracket, {}) if each in states}
        self._spoilt = {combinations[each] for each in states if states[each] in _OUT}
        self._spoilt |= {combinations[each] for each in diverged}
        self._viable = {combinations[each] for each in states if states[each] not in _OUT}
        if finalists is None:
            going_on = self._promoted(expects_more)
        else:
            going_on = self._finalists(finalists, cut_short)
        self._going_on = set(going_on)
        self.due = [each for each in going_on if states[each] == "paused"]
        self.is_idle = not self.due and not any(each in _ACTIVE for each in states.values())

    def may_go_on(self, trial: str) -> bool:
        return trial in self._going_on

    def _promoted(self, expects_more: bool) -> list[str]:
        """The trials whose combination is among the best at their last bracket, or a later one."""
        replicates = defaultdict(list)
        for trial, combination in self._combinations.items():
            replicates[combination].append(trial)
        promoted = [trial for trial, bracket in self._reached.items() if not bracket]
        active = [trial for trial, state in self._states.items() if state in _ACTIVE]
        for bracket in self._job.brackets:
            scores = self._scores(bracket)
            ranked = self._ranked(scores)
            active += [each for each in promoted if self._states[each] == "paused"]
            is_full = not expects_more and all(self._reached[each] >= bracket for each in active)
            places = int(len(scores) / self._job.eta)
            if not is_full and bracket != self._job.brackets[-1]:
                # The best of the first few is seldom the best for long, and waiting costs nothing.
                places = max(0, places - 1)
            best = [each for each in ranked[:places] if scores[each] < math.inf]
            if is_full and not best:
                best = ranked[:1]  # No other trial will get here, and one must finish.
            passed = [t for each in best for t in replicates[each] if self._reached[t] <= bracket]
            promoted = passed + promoted
        return list(dict.fromkeys(promoted))

    def _finalists(self, chosen: list[str], cut_short: Collection[str]) -> list[str]:
        states = self._states
        alive = [each for each in chosen if each in states and states[each] not in _OUT]
        leaders = [
            each for each in alive if self._combinations[each] == self._combinations[alive[0]]
        ]
        if all(states[each] == "succeeded" for each in leaders):
            # The money or the time is likely gone, and the sweep has its winner.
            alive = [each for each in alive if each not in cut_short]
        if alive or "succeeded" in states.values():
            return alive
        # All that were chosen have failed, so the next best goes on.
        for bracket in reversed(self._job.brackets):
            for best in self._ranked(self._scores(bracket))[:1]:
                return [trial for trial, each in self._combinations.items() if each == best]
        return []

    def _scores(self, bracket: int) -> dict[str, float]:
        """Each combination's mean at the bracket, where lower is better."""
        sign = -1 if self._job.metric_goal == "maximize" else 1
        values = self._rungs.get(bracket, {})
        groups = defaultdict(list)
        for trial, combination in self._combinations.items():
            if trial in values:
                value = values[trial]
                groups[combination].append(math.inf if value is None else sign * value)
        return {key: math.inf if math.inf in each else mean(each) for key, each in groups.items()}

    def _ranked(self, scores: dict[str, float]) -> list[str]:
        """A tie goes to the earlier trial. One that cannot finish takes no other's place."""
        viable = [each for each in scores if each in self._viable]
        return sorted(viable, key=lambda each: (each in self._spoilt, scores[each]))
