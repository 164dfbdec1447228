"""What a command hands to the scheduler that it starts."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spotrun.aws.cloud import Cloud
from spotrun.backends.ec2.offers import AccountOffers
from spotrun.backends.ec2.ssh_access import SshAccess
from spotrun.backends.ssh.supervisor import CheckedTarget
from spotrun.ledger.lease import Lease
from spotrun.ledger.sweep import Ledger
from spotrun.models.sweep import Sweep
from spotrun.planning.prepared import PreparedSweep
from spotrun.ship.keys import own_key
from spotrun.ship.ssh import Bundle


@dataclass(frozen=True)
class Callbacks:
    update: Callable[[Sweep], None] = lambda _: None
    say: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class AwsContext:
    cloud: Cloud
    access: SshAccess
    offers: AccountOffers
    own_rental: str | None = None  # the instance that a remote scheduler runs on


@dataclass(frozen=True)
class RunContext:
    ledger: Ledger
    lease: Lease
    prepared: PreparedSweep
    bundle: Bundle
    targets: Sequence[CheckedTarget] = ()
    aws: AwsContext | None = None  # A sweep with --local has none.


@contextmanager
def empty_bundle() -> Iterator[Bundle]:
    """Yield a bundle with paths for the code and the agent, which `schedule` packs."""
    with tempfile.TemporaryDirectory(prefix="spotrun-") as folder:
        yield Bundle(Path(folder, "agent.tar.gz"), Path(folder, "code.tar.gz"), own_key())
