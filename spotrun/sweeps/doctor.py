"""What a sweep needs of an account: `doctor` and `policy`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spotrun.aws import policies
from spotrun.aws.cloud import chosen_cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.backends.ec2.offers import listed_offers
from spotrun.backends.ssh.local_checks import check_this_machine
from spotrun.errors import InputError, suggest
from spotrun.models.check import Check
from spotrun.planning.planner import require_login_node
from spotrun.planning.prepared import PreparedSweep
from spotrun.spec.load import SpecFile, default_spec, load_spec
from spotrun.sweeps.preflight import run_preflight


@as_cloud_errors()
def doctor(
    spec: str | os.PathLike[str] | None = None, *, overrides: Iterable[str] = ()
) -> list[Check]:
    """Check the AWS account and your own machines as `submit` would. It changes nothing.

    Args:
        spec: The path of the spec file to check for. The default is a spec with default settings.
        overrides: Changes to the spec, each written as for `--set`, such as "budget=2".

    Returns:
        The checks, each with a `status` of "ok", "warning" or "failed", and any `fix`. A failed
        check is returned, not raised.

    Raises:
        InputError: The spec or an override is invalid, or no instance type suits the spec.
        CloudError: The AWS settings cannot be used, for example because the profile is unknown.
    """
    source = _load_or_default(spec, overrides)
    prepared = PreparedSweep.without_code(source)
    trials = prepared.trial_count if spec else source.spec.fleet.max_instances
    if not (cloud := chosen_cloud()):
        return check_this_machine(source.spec)[0]
    require_login_node(source)
    listed = listed_offers(source, cloud.region)
    return run_preflight(cloud, source, listed, trials, prepared.limits).checks


def policy(
    kind: str, spec_path: Path | None, overrides: Iterable[str], role: str | None = None
) -> Any:
    """Return an IAM policy, without the statements that `fleet.security_groups` makes needless."""
    if kind not in policies.KINDS:
        raise InputError(f"There is no policy `{kind}`. {suggest(kind, policies.KINDS)}")
    if role is not None and not re.fullmatch(r"[\w+=,.@/-]+", role):
        raise InputError("--role takes a role's name, after any path, as in lab/runner.")
    fleet = _load_or_default(spec_path, overrides).spec.fleet
    document = policies.policy(kind, bucket=fleet.bucket, role=role or fleet.instance_profile)
    if fleet.security_groups:
        statements = document["Statement"]
        document["Statement"] = [s for s in statements if not s.get("Sid", "").endswith("OwnGroup")]
    return document


def _load_or_default(
    spec_path: str | os.PathLike[str] | None, overrides: Iterable[str]
) -> SpecFile:
    return load_spec(Path(spec_path), overrides) if spec_path else default_spec(overrides)
