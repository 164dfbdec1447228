"""Reads the results that `learn_from` names."""

import math

from spotrun.aws.cloud import Cloud
from spotrun.errors import InputError
from spotrun.ledger.records import GOOD_ENDS, Learned
from spotrun.ledger.replicates import combination_key, shared_params
from spotrun.ledger.values import as_number, mean
from spotrun.models.sweep import Sweep, Trial
from spotrun.planning.stored import open_ledger, read_sweep
from spotrun.report import wording
from spotrun.search.learning import near_the_ranges
from spotrun.spec.load import SpecFile
from spotrun.spec.metric import Metric
from spotrun.spec.model import Spec

_MOST_RESULTS = 1000  # of one sweep, as each of them slows every proposal


def find_learned(
    cloud: Cloud | None, source: SpecFile, metric: Metric
) -> tuple[list[Learned], list[str]]:
    """Return the earlier sweeps' results, and the plan's notes on them."""
    learned: list[Learned] = []
    notes: list[str] = []
    try:
        sweeps = [read_sweep(cloud, open_ledger(cloud, each)) for each in source.spec.learn_from]
        for sweep in {each.id: each for each in sweeps}.values():
            results = _results(sweep, metric)
            near = near_the_ranges(source.spec, results)
            used = near[:: math.ceil(len(near) / _MOST_RESULTS) or 1]
            learned += used
            notes.append(_note(sweep, results, len(used), source.spec))
            if far := len(results) - len(near):
                notes[-1] += f" It leaves out {far:,} from far outside this sweep's ranges."
    except InputError as error:
        raise source.document.error(("learn_from",), str(error)) from None
    return learned, notes


def _results(sweep: Sweep, metric: Metric) -> list[Learned]:
    """Failed trials are left out, because what made them fail may have been mended since."""
    if sweep.state == "running":
        raise InputError(f"{sweep.id} is still running. Wait for it, or `spotrun cancel` it.")
    if sweep.metric == metric.name and sweep.goal != metric.goal:
        raise InputError(
            f"{sweep.id} was to {sweep.goal} `{metric.name}`, and this sweep is to {metric.goal} "
            "it. Correct `metric.goal`, here or there with `spotrun results --set ... --save`."
        )
    groups: dict[str, list[tuple[Trial, float]]] = {}
    for trial in sweep.trials:
        is_ranked = sweep.metric == metric.name
        value = trial.score if is_ranked else as_number(trial.metrics.get(metric.name))
        if trial.state in GOOD_ENDS and value is not None:
            key = combination_key(trial.params, sweep.repeat)
            groups.setdefault(key, []).append((trial, value))
    results = [
        Learned(
            sweep.id, shared_params(each[0][0].params, sweep.repeat), mean([v for _, v in each])
        )
        for each in groups.values()
    ]
    if not results:
        raise InputError(
            f"no finished trial of {sweep.id} has a value of `{metric.name}`. Check `metric.name`."
        )
    results.sort(key=lambda each: each.value, reverse=metric.goal == "maximize")
    return results


def _note(sweep: Sweep, results: list[Learned], used: int, spec: Spec) -> str:
    theirs = {name for each in results for name in each.params}
    searched = {name for _, name, axis in spec.all_axes() if axis.size != 1}
    new = sorted(name for name in searched if not {name, name.partition(".")[0]} & theirs)
    if len(new) == len(searched) and len(spec.experiments) < 2:
        raise InputError(
            f"{sweep.id} has none of the parameters that this sweep searches. It has "
            f"{', '.join(sorted(theirs)) or 'none'}. Use the same names, or leave it out."
        )
    note = f"The search starts from {wording.counted(used, 'result')} of {sweep.id}."
    return f"{note} They say nothing about {', '.join(new)}." if new else note
