"""Takes trials from the ledger, in an order that seldom collides with other agents."""

import random
import threading
import time
from collections import deque
from functools import partial

from spotrun.agent.assignment import Assignment
from spotrun.agent.patience import patiently
from spotrun.ledger.journal import Journal
from spotrun.ledger.records import Claim, End, TrialDefinition
from spotrun.ledger.sweep import Ledger

_IDLE_LOOK_S = 30


class Queue:
    def __init__(self, ledger: Ledger, journal: Journal, assignment: Assignment) -> None:
        self._ledger = ledger
        self._journal = journal
        self._rental = assignment.rental
        self._lock = threading.Lock()
        trials = ledger.history.trials
        own = trials[assignment.lane :: assignment.lanes]
        others = [t for i, t in enumerate(trials) if i % assignment.lanes != assignment.lane]
        random.Random(assignment.rental).shuffle(others)
        self._preferred = own + others
        self._by_id = {trial.id: trial for trial in trials}
        self._candidates: deque[TrialDefinition] = deque()
        self._next_look = 0.0

    def take(self, last_chance: bool) -> tuple[Claim, TrialDefinition] | None:
        """Claims a trial. With `last_chance`, None means that the ledger has none to give."""
        history = self._ledger.history
        with self._lock:
            if not self._candidates and (last_chance or time.monotonic() >= self._next_look):
                self._look()
            while self._candidates:
                trial = self._candidates.popleft()
                number = max((each.attempt for each in history.attempts(trial.id)), default=0) + 1
                claim = Claim(trial.id, number, self._rental, time.time())
                holder = patiently(partial(self._ledger.claim, claim))
                history.apply([holder])
                if holder == claim:
                    self._journal.append(claim)
                    return claim, trial
                self._look()
            return None

    def finish(self, end: End) -> None:
        standing = patiently(partial(self._ledger.end, end))
        with self._lock:
            self._ledger.history.apply([standing])
            self._journal.append(standing)
            trial = self._by_id[end.trial]
            if self._ledger.history.state(trial.id) == "pending" and trial not in self._candidates:
                self._candidates.appendleft(trial)

    def _look(self) -> None:
        patiently(self._ledger.read_journals)
        patiently(self._ledger.read_claims)
        state = self._ledger.history.state
        self._candidates = deque(each for each in self._preferred if state(each.id) == "pending")
        self._next_look = time.monotonic() + _IDLE_LOOK_S
