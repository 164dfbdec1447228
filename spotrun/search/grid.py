"""Every combination of `experiments` and `parameters`."""

import itertools
import math

from spotrun import command
from spotrun.errors import InputError
from spotrun.ledger.records import TrialDefinition
from spotrun.spec.load import SpecFile

MAX_TRIALS = 100_000


def grid_trials(source: SpecFile) -> list[TrialDefinition]:
    """The trials, each checked against the command. The last parameter varies fastest."""
    spec = source.spec
    experiments = spec.experiments or [{}]
    count = len(experiments) * math.prod(len(values) for values in spec.parameters.values())
    if count > MAX_TRIALS:
        raise source.document.error(
            ("parameters",), f"make {count:,} trials; the limit is {MAX_TRIALS:,}. List fewer."
        )
    width = max(4, len(str(count)))
    trials: list[TrialDefinition] = []
    for number, experiment in enumerate(experiments, start=1):
        for values in itertools.product(*spec.parameters.values()):
            params = experiment | dict(zip(spec.parameters, values, strict=True))
            try:
                command.argv(spec.trial_command, params)
            except InputError as error:
                which = f"in experiment {number}, " if spec.experiments else ""
                raise source.document.error(("command",), f"{which}{error}") from None
            trials.append(TrialDefinition(f"{len(trials) + 1:0{width}}", params))
    return trials
