"""The scheduler that a detached sweep with `--local` leaves in the background."""

import sys

from spotrun.errors import SpotrunError
from spotrun.ledger.lease import Lease
from spotrun.ledger.sweep import Ledger
from spotrun.planning import inputs
from spotrun.planning.prepared import PreparedSweep
from spotrun.planning.stored import local_bucket
from spotrun.ship.archives import list_code
from spotrun.startup import apply_time_scale
from spotrun.sweeps.approval import local_approval
from spotrun.sweeps.context import Callbacks, RunContext, empty_bundle
from spotrun.sweeps.revision import stored_source
from spotrun.sweeps.scheduling import schedule, write_results


def main(sweep: str) -> None:
    apply_time_scale()
    ledger = Ledger(local_bucket(), sweep)
    ledger.read_journals()
    with empty_bundle() as bundle:
        ledger.store.download(ledger.code_versions[-1].key, bundle.code)
        source = stored_source(ledger, bundle.code)
        bundle.secrets.update(inputs.secrets_of(source))
        prepared = PreparedSweep(source, ledger.history.trials, list_code(bundle.code))
        targets = local_approval(prepared, []).checked_targets
        lease = Lease(ledger)
        with lease.held(gives_way=True):  # to a `resume`, as nobody can press Ctrl-C here
            run = RunContext(ledger, lease, prepared, bundle, targets)
            schedule(run, Callbacks(say=lambda message: print(message, flush=True)))
    write_results(ledger, Callbacks())


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except SpotrunError as error:
        sys.exit(str(error))
