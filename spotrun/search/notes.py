"""The notes in a plan on how its trials are chosen."""

from collections.abc import Iterator

from spotrun.ledger.records import TrialDefinition
from spotrun.search.space import Space
from spotrun.search.trials import MAX_TRIALS, most_trials
from spotrun.spec.distributions import identity
from spotrun.spec.model import Spec


def search_notes(spec: Spec, trials: list[TrialDefinition]) -> Iterator[str]:
    size, most = Space(spec).size, most_trials(spec)
    shown_size = f"{size:,}" if size and size <= MAX_TRIALS else ""
    if spec.is_open_ended and not spec.run_cap:
        until = "its budget is spent"
        if shown_size:
            until += f" or all {shown_size} combinations have run"
        if spec.metric and spec.metric.target is not None:
            until += " or `metric.target` is reached"
        yield (
            f"With no `run_cap`, this {spec.method} sweep runs until {until}. "
            "The trials shown are only its next ones."
        )
    elif spec.is_open_ended and (most or 0) > len(trials):
        yield "Only the next trials are known. The rest are chosen as results come in."
    elif spec.method == "grid" and size and (most or 0) < size * spec.replicates:
        of_all = f" of the grid's {shown_size} combinations" if shown_size else " of the grid"
        yield f"`run_cap` takes a part{of_all}, spread over all of it."
    elif spec.method == "random":
        repeats = len(trials) - len({identity([trial.parent, trial.params]) for trial in trials})
        if repeats:
            yield f"{repeats:,} of the draws repeat an earlier one. With no `run_cap`, none would."
    if spec.run_cap and spec.run_cap < spec.replicates:
        yield f"`run_cap` is below the {spec.replicates:,} replicates of one combination."
    elif spec.run_cap and most and 0 < spec.run_cap - most < spec.replicates:
        yield f"It stops at {most:,} trials, so that every combination has all its replicates."
    if spec.early_terminate:
        brackets = [str(each) for each in spec.early_terminate.brackets]
        shown = ", ".join([*brackets[:4], "..."] if len(brackets) > 4 else brackets)
        if spec.early_terminate.type == "pause":
            yield (
                f"Trials that fall behind are paused after {shown} reports of the metric, and the "
                "best are resumed from their checkpoints."
            )
        else:
            yield f"Trials that fall behind are stopped after {shown} reports of the metric."
