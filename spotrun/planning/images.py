"""Which image a plan's instances will have, and which Python is in it."""

from contextlib import suppress
from dataclasses import replace

from spotrun.aws.check_log import CheckLog
from spotrun.aws.cloud import Cloud
from spotrun.aws.images import versions_in
from spotrun.backends.ec2.checks.images import ImageChoice
from spotrun.cost.offers import Offer
from spotrun.errors import CloudError
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.models.plan import Plan

# AWS's release notes do not give the version in /opt/pytorch. These are from users' reports.
_PYTHON_OF_PYTORCH = {
    (2, 7): "probably 3.12",
    (2, 9): "probably 3.12",
    (2, 10): "3.13",
    (2, 11): "3.13",
    (2, 12): "3.13",
    (2, 13): "probably 3.13 or 3.14",
    (2, 14): "probably 3.13 or 3.14",
}
_PYTHON_OF_UBUNTU = {(22, 4): "3.10", (24, 4): "3.12", (26, 4): "3.14"}
_UNRESOLVED = {
    "pytorch": "the newest Deep Learning AMI with PyTorch; `fleet.image: pytorch-2.9` pins one",
    "base": "the newest Deep Learning Base AMI",
}


def look_up_image(cloud: Cloud, wanted: str, listed: list[Offer]) -> tuple[str | None, list[str]]:
    """Return the name of the image that `submit` would choose, if EC2 tells, and any warnings."""
    check_log = CheckLog(cloud, {})
    choice, first = ImageChoice(check_log, wanted, listed, None), listed[0]
    with suppress(*AWS_ERRORS):
        try:
            image = choice.pick(first.region, first.type.architecture)
        except CloudError as error:
            return None, [str(error)]
        return image.name or image.id, [each.detail for each in check_log.checks]
    return None, []


def with_image(plan: Plan, wanted: str, name: str | None) -> Plan:
    """Add the image, by its `name` in EC2 if that is known, and otherwise by `fleet.image`."""
    if plan.image:  # Trials run in a container.
        return plan
    if not name and wanted.startswith("pytorch-"):
        name = f"the Deep Learning AMI with PyTorch {wanted.removeprefix('pytorch-')}"
    name = name or _UNRESOLVED.get(wanted, wanted)
    return replace(plan, image=name, python=None if name in _UNRESOLVED.values() else _python(name))


def _python(name: str) -> str | None:
    if "Deep Learning" not in name or not (versions := versions_in(name)):
        return None
    return (_PYTHON_OF_PYTORCH if "PyTorch" in name else _PYTHON_OF_UBUNTU).get(versions[0])
