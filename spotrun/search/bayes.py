"""Proposals from Optuna's TPE sampler, whose study is built anew from the outcomes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from spotrun.search.experiments import has_value, value_at
from spotrun.search.learning import Results
from spotrun.search.space import Params, Space
from spotrun.spec.distributions import Axis, Range, identity

_ENTRY = "0"  # Optuna's name for the choice among `experiments`.
_MISSING = object()
_TRIES = 8  # This many proposals are tried to find a combination that has not been run.


class Proposer:
    def __init__(self, space: Space, results: Results, seed: int, earlier: Results) -> None:
        """`earlier` are other sweeps' results, whose parameters and ranges may differ."""
        self._space = space
        # An entry that is written twice counts once.
        self._entries = list({each.key: each for each in space.experiments.entries}.values())
        self._fixed = {each.key: i for i, each in enumerate(self._entries) if not each.axes}
        self._shared = {str(i): _Scale(axis) for i, axis in enumerate(space.shared_axes, start=1)}
        # Each entry's own parameters have names of their own, so only its trials inform them.
        self._own = [
            {f"{i} {path}": _Scale(axis) for path, axis in entry.axes.items()}
            for i, entry in enumerate(self._entries)
        ]
        self._distributions = {
            _ENTRY: CategoricalDistribution(range(len(self._entries))),
            **{name: each.distribution for name, each in self._shared.items()},
        }
        with _quiet_optuna():
            sampler = optuna.samplers.TPESampler(
                seed=Random(f"bayes {seed} {len(results)}").getrandbits(32),
                n_startup_trials=0,
                multivariate=True,
                group=any(self._own),  # It models the parameters of each entry together.
                constant_liar=True,  # Unfinished trials count as poor, so it looks elsewhere.
            )
            self._study = optuna.create_study(sampler=sampler, direction="minimize")
            for combination, result in earlier:
                self._learn(combination, result)
            for combination, result in results:
                self.tell(combination, result)

    def tell(self, combination: Params, result: float | None) -> None:
        experiment, *values = self._space.point(combination)
        index = self._entry_of(experiment)
        if index is None:  # An earlier release passed an entry's `values` on as one map.
            return
        values += [value_at(experiment, path) for path in self._entries[index].axes]
        own = self._own[index]
        point = zip((self._shared | own).items(), values, strict=True)
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING if result is None else TrialState.COMPLETE,
            value=result,
            params={_ENTRY: index} | {name: scale.position(each) for (name, scale), each in point},
            distributions=self._distributions | {name: own[name].distribution for name in own},
        )
        self._study.add_trial(trial)

    def ask(self, seen: set[str]) -> Params | None:
        """Return a combination that is not in `seen`, or None if the sampler finds none."""
        with _quiet_optuna():
            for _ in range(_TRIES):
                trial = self._study.ask(self._distributions)
                index = trial.params[_ENTRY]
                shared = [scale.suggest(trial, name) for name, scale in self._shared.items()]
                own = [scale.suggest(trial, name) for name, scale in self._own[index].items()]
                entry = self._entries[index]
                experiment = entry.params(dict(zip(entry.axes, own, strict=True)))
                combination = self._space.combination([experiment, *shared])
                if identity(combination) not in seen:
                    return combination
        return None

    def _learn(self, combination: Params, result: float | None) -> None:
        """Tell the study as much of another sweep's combination as this search has a place for."""
        positions: dict[str, float] = {}
        distributions = dict(self._distributions)
        axes = list(zip(self._space.paths, self._shared.items(), strict=True))
        shared = [entry.count_shared(combination) for entry in self._entries]
        if shared.count(max(shared)) == 1:
            index = positions[_ENTRY] = shared.index(max(shared))
            axes += zip(self._entries[index].axes, self._own[index].items(), strict=True)
        for path, (name, scale) in axes:
            value = value_at(combination, path) if has_value(combination, path) else _MISSING
            if (position := scale.nearest(value)) is not None:
                positions[name], distributions[name] = position, scale.distribution
        used = {name: distributions[name] for name in positions}
        self._study.add_trial(
            optuna.trial.create_trial(value=result, params=positions, distributions=used)
        )

    def _entry_of(self, experiment: Params) -> int | None:
        if identity(experiment) in self._fixed:
            return self._fixed[identity(experiment)]
        return next((i for i, each in enumerate(self._entries) if each.holds(experiment)), None)


class _Scale:
    """One axis in Optuna's terms. Listed values go by index, as they may be lists or maps."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        self.distribution: BaseDistribution
        if isinstance(axis, Range):
            self.distribution = FloatDistribution(*axis.span)
            return
        self._values = list(axis.possible.values())
        if all(type(value) in (int, float) for value in self._values):
            self._values.sort()  # In order, a result also says something about its neighbours.
            self.distribution = IntDistribution(0, len(self._values) - 1)
        else:
            self.distribution = CategoricalDistribution(range(len(self._values)))
        self._indices = {identity(value): index for index, value in enumerate(self._values)}

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        if isinstance(self._axis, Range):
            return self._axis.value(trial.suggest_float(name, *self._axis.span))
        if isinstance(self.distribution, IntDistribution):
            return self._values[trial.suggest_int(name, 0, len(self._values) - 1)]
        return self._values[trial.suggest_categorical(name, range(len(self._values)))]

    def position(self, value: Any) -> float:
        axis = self._axis
        return axis.position(value) if isinstance(axis, Range) else self._indices[identity(value)]

    def nearest(self, value: Any) -> float | None:
        """Return the position of the closest value that the axis has, if there is such a thing."""
        axis, is_number = self._axis, type(value) in (int, float)
        if isinstance(axis, Range):
            return axis.position(value) if is_number else None
        if len(self._values) == 1:
            return 0
        if isinstance(self.distribution, IntDistribution) and is_number:
            return self.position(min(self._values, key=lambda each: abs(each - value)))
        return None if value is _MISSING else self._indices.get(identity(value))


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
