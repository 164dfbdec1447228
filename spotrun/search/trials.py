"""Which trials a sweep starts with, and which it adds as results come in."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING

from spotrun import command
from spotrun.agent import resume_args
from spotrun.errors import InputError
from spotrun.ledger.records import Learned, TrialDefinition
from spotrun.ledger.replicates import shared_params
from spotrun.search import grid
from spotrun.search.learning import Results, on_one_scale
from spotrun.search.outcomes import Outcome, by_combination, results_of
from spotrun.search.parents import as_trial, with_parents
from spotrun.search.space import Params, Space
from spotrun.spec.distributions import Choice, identity
from spotrun.spec.load import SpecFile
from spotrun.spec.model import DEFAULT_MAX_INSTANCES, Spec

if TYPE_CHECKING:
    from spotrun.search.bayes import Proposer

MAX_TRIALS = 100_000
RANDOM_START = 10  # Bayesian search samples at random until this many combinations have values.


def first_trials(source: SpecFile, learned: Sequence[Learned] = ()) -> list[TrialDefinition]:
    """Return all the trials in running order, or a first batch if the spec is open-ended.

    Raises:
        InputError: There are too many trials, or the command cannot be filled in for one.
    """
    spec = source.spec
    _check_size(source)
    _check_place_of_resume_args(source)
    _check_command(source)
    if spec.is_open_ended:
        return next_trials(spec, [], max(RANDOM_START - len(learned), _fleet_slots(spec)), learned)
    space, count = Space(spec), most_trials(spec) or 0
    if spec.method == "random":
        return _numbered(spec, _replicated(spec, space.samples()), range(count), _id_width(count))
    total = (space.size or 0) * spec.replicates
    order: Iterable[int] = grid.spread_order(space.grid_sizes, spec.seed)
    if count == total and (space.size or 0) <= DEFAULT_MAX_INSTANCES:
        order = range(space.size or 0)  # With so few, the order does not matter.
    indices = list(itertools.islice(order, math.ceil(count / spec.replicates)))
    # A whole grid's ids follow the written order, whatever the seed.
    numbers = (at * spec.replicates + each for at in indices for each in range(spec.replicates))
    params = _replicated(spec, (grid.combination_at(space, index) for index in indices))
    return _numbered(spec, params, numbers if count == total else range(count), _id_width(count))


def next_trials(
    spec: Spec, outcomes: Sequence[Outcome], count: int, learned: Sequence[Learned] = ()
) -> list[TrialDefinition]:
    """Return `count` more trials, rounded up to whole combinations, given every trial so far.

    It returns fewer at `run_cap`, or when no untried combination is left.
    """
    known = len(outcomes)
    wanted = math.ceil((known + count) / spec.replicates) * spec.replicates
    numbers = range(known, min(wanted, _capped(spec, MAX_TRIALS)))
    if count < 1 or not numbers or not spec.is_open_ended:
        return []
    groups = by_combination(spec, with_parents(spec, list(outcomes)))
    untried = _replicated(spec, _untried(spec, groups, learned))
    params = itertools.chain(_missing_replicates(spec, groups.values()), untried)
    widths = (len(each.definition.id) for each in outcomes)
    return _numbered(spec, params, numbers, min(widths, default=_id_width(spec.run_cap or 0)))


def most_trials(spec: Spec) -> int | None:
    """Return the most trials that the sweep can run, or None if only its budget limits them."""
    size = None if spec.method == "random" and spec.run_cap else Space(spec).size
    if size:
        return _capped(spec, size * spec.replicates)
    return _capped(spec, spec.run_cap) if spec.run_cap else None


def _capped(spec: Spec, count: int) -> int:
    """Limit `count` to `run_cap`, and round it down to whole combinations if at least one fits."""
    count = min(count, spec.run_cap or count)
    return count - count % spec.replicates or count


def _untried(
    spec: Spec, groups: dict[str, list[Outcome]], learned: Sequence[Learned]
) -> Iterator[Params]:
    space, seen = Space(spec), set(groups)
    samples = space.new_samples(seen)
    results = results_of(spec, list(groups.values())) if spec.method == "bayes" else []
    # Every other proposal ignores the earlier sweeps, so that they cannot hold the search in place.
    proposers = [_proposer(spec, space, results, learned)]
    if learned:
        proposers.append(_proposer(spec, space, results, []))
    while len(seen) != space.size:
        proposer = proposers[len(seen) % len(proposers)]
        proposal = proposer.ask(seen) if proposer else None
        combination = next(samples, None) if proposal is None else proposal
        if combination is None:
            return
        for each in filter(None, proposers):
            each.expect(combination)
        seen.add(identity(combination))
        yield combination


def _proposer(
    spec: Spec, space: Space, results: Results, learned: Sequence[Learned]
) -> "Proposer | None":
    """Return None while the search draws at random."""
    ended = [each.badness for each in results if each.badness is not None]
    has_a_result = bool(learned) or min(ended, default=math.inf) < math.inf
    if spec.method != "bayes" or len(ended) + len(learned) < RANDOM_START or not has_a_result:
        return None
    from spotrun.search.bayes import Proposer  # SciPy is slow to import.

    results, earlier = on_one_scale(spec, results, learned)
    return Proposer(space, results, spec.seed, earlier)


def _replicated(spec: Spec, combinations: Iterable[Params]) -> Iterator[Params]:
    for combination in combinations:
        for values in itertools.product(*(each.values for each in spec.repeat.values())):
            yield combination | dict(zip(spec.repeat, values, strict=True))


def _missing_replicates(spec: Spec, groups: Iterable[list[Outcome]]) -> Iterator[Params]:
    """Yield the replicates that an earlier, smaller `run_cap` had no room for."""
    for group in groups:
        if len(group) < spec.replicates:
            whole = _replicated(spec, [shared_params(group[0].definition.params, spec.repeat)])
            yield from itertools.islice(whole, len(group), None)


def _numbered(
    spec: Spec, params: Iterable[Params], order: Iterable[int], width: int
) -> list[TrialDefinition]:
    pairs = zip(order, params, strict=False)
    return [as_trial(spec, f"{index + 1:0{width}}", each) for index, each in pairs]


def _id_width(count: int) -> int:
    return max(4, len(str(count)))


def _fleet_slots(spec: Spec) -> int:
    """Estimate the slots of a full fleet, assuming instances with one GPU each."""
    share = min(1, max(spec.trial.gpus or 0.5, 1 / 16))
    return spec.fleet.max_instances * int(1 / share)


def _check_size(source: SpecFile) -> None:
    spec = source.spec
    count = spec.replicates if spec.is_open_ended and not spec.run_cap else most_trials(spec) or 0
    if count <= MAX_TRIALS:
        return
    shown = f"{count:,}" if count < 10**15 else f"over 10^{int(math.log10(count))}"
    too_many = f"{shown} trials; the limit is {MAX_TRIALS:,}."
    if spec.run_cap:
        raise source.document.error(("run_cap",), f"allows {too_many} Lower it.")
    key = "parameters" if spec.parameters else "experiments"
    key = "repeat" if spec.replicates > MAX_TRIALS else key
    raise source.document.error((key,), f"make {too_many} List fewer, or set `run_cap`.")


def _check_place_of_resume_args(source: SpecFile) -> None:
    checkpoint, line = source.spec.checkpoint, source.spec.trial_command
    if not checkpoint or not checkpoint.resume_args or resume_args.has_placeholder(line):
        return
    if resume_args.cannot_go_at_end(line):
        raise source.document.error(
            ("checkpoint", "resume_args"),
            "might not reach your script at the end of this `command`. Write "
            f"`{resume_args.PLACEHOLDER}` in the command, where they belong.",
        )


def _check_command(source: SpecFile) -> None:
    """Fill in the command with each experiment and listed value, as a trial may get any."""
    spec, space = source.spec, Space(source.spec)
    arguments = spec.checkpoint.resume_args if spec.checkpoint else None
    line = spec.trial_command
    used = {part for name in command.mentioned(line) for part in (name, name.partition(".")[0])}
    sample = space.point(next(space.samples()))
    repeated = {name: each.values[0] for name, each in spec.repeat.items()}

    some_have = {name for experiment in spec.experiments for name in experiment}

    def check(params: Params, which: str = "") -> None:
        try:
            command.argv(line, repeated | params)
        except InputError as error:
            key = "program" if spec.command is None else "command"
            problem = str(error)
            for name in sorted(used & some_have - params.keys()):
                if problem.startswith((f"`${{{name}}}`", f"`${{{name}.")):
                    problem = (
                        f"`{name}` has no value. Give it one there, or use `${{args}}`, which "
                        "passes only the parameters that a trial has."
                    )
            raise source.document.error((key,), f"{which}{problem}") from None
        try:
            if arguments:
                resume_args.argv(line, arguments, repeated | params)
        except InputError as error:
            raise source.document.error(("checkpoint", "resume_args"), f"{which}{error}") from None

    for number, entry in enumerate(space.experiments.entries, start=1):
        which = f"in experiment {number}, " if spec.experiments else ""
        drawn = {path: axis.sample(Random(spec.seed)) for path, axis in entry.axes.items()}
        check(space.combination([entry.params(drawn), *sample[1:]]), which)
        for path, axis in entry.axes.items():
            for value in axis.values if isinstance(axis, Choice) and path[0] in used else []:
                check(space.combination([entry.params(drawn | {path: value}), *sample[1:]]), which)
    for index, (path, axis) in enumerate(spec.axes.items(), start=1):
        if isinstance(axis, Choice) and path[0] in used:
            for value in axis.values:
                check(space.combination([*sample[:index], value, *sample[index + 1 :]]))
    for name in used & spec.repeat.keys():
        for value in spec.repeat[name].values:
            check(space.combination(sample) | {name: value})
