"""The IAM policies in templates/, and asking IAM whether someone has what they allow."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spotrun.aws.buckets import default_bucket
from spotrun.aws.cloud import Cloud, paginate
from spotrun.resources import template

KINDS = ("user", "setup", "instance", "trust", "scheduler", "owned", "backstop", "ecr")

# These statements of the user's policy are left out of a remote scheduler's.
_USER_ONLY = (
    "CheckTheBucket",
    "CheckRolesAndPermissions",
    "FindLeftovers",
    "RemoveOwnLeftovers",
    "RemoveSweepFiles",
    "MakeOwnGroup",
)

_ANY_ACCOUNT = "${aws:PrincipalAccount}"  # IAM fills it in, so printing needs no credentials
_ANY_REPOSITORY = "arn:aws:ecr:*:*:repository/*"


@dataclass(frozen=True)
class Denial:
    action: str
    is_certain: bool


def policy(
    kind: str, *, bucket: str | None = None, role: str | None = None, repository: str | None = None
) -> Any:
    bucket = bucket or default_bucket(_ANY_ACCOUNT)
    role = role or "spotrun-instance*"
    if kind != "scheduler":
        repository = repository or _ANY_REPOSITORY
        text = template(f"{kind}-policy.json", bucket=bucket, role=role, repository=repository)
        return json.loads(text)
    document = policy("user", bucket=bucket, role=role)
    statements = {s["Sid"]: s for s in document["Statement"] if s["Sid"] not in _USER_ONLY}
    statements["ChooseWhatToRent"]["Action"] = [
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSpotPriceHistory",
    ]
    statements["EndOwnInstances"]["Action"] = [
        "ec2:TerminateInstances",
        "ec2:ModifyInstanceCreditSpecification",
    ]
    statements["KeepTheLedger"]["Resource"] = f"arn:aws:s3:::{bucket}/sweeps/*"
    return document | {"Statement": list(statements.values())}


def simulate(
    cloud: Cloud, principal: str, statements: Iterable[Any], region: str, tags: Mapping[str, str]
) -> Iterator[Denial]:
    """Yields the statements' actions that IAM's simulator denies to the principal.

    Each action is tried on a resource and in a context that its statement allows.
    """
    for statement in statements:
        context = {
            "aws:PrincipalAccount": cloud.account,
            "aws:RequestedRegion": region,
            **{f"aws:ResourceTag/{key}": value for key, value in tags.items()},
            **statement.get("Condition", {}).get("StringEquals", {}),
        }
        resource = _as_list(statement["Resource"])[0]
        resource = re.sub(r":(ec2|scheduler):\*:", rf":\1:{region}:", resource)
        resource = resource.replace(":*:", f":{cloud.account}:")
        results = paginate(
            cloud.iam(),
            "simulate_principal_policy",
            "EvaluationResults",
            PolicySourceArn=principal,
            ActionNames=_as_list(statement["Action"]),
            ResourceArns=[resource if resource == "*" else resource.replace("*", "example")],
            ContextEntries=[
                {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                for key, value in context.items()
            ],
        )
        for result in results:
            if result["EvalDecision"] != "allowed":
                yield Denial(result["EvalActionName"], _is_certain(result))


def _is_certain(result: Any) -> bool:
    """Whether a denial can be trusted.

    The simulator cannot follow all conditions, an organisation's rules or a bucket's policy.
    """
    organisation = result.get("OrganizationsDecisionDetail", {})
    boundary = result.get("PermissionsBoundaryDecisionDetail", {})
    parts = [result, *result.get("ResourceSpecificResults", [])]
    # An organisation's statements are never listed.
    is_unexplained = result["EvalDecision"] == "explicitDeny" and not any(
        each.get("MatchedStatements") for each in parts
    )
    return (
        organisation.get("AllowedByOrganizations", True)
        and boundary.get("AllowedByPermissionsBoundary", True)
        and not is_unexplained
        and not any(each.get("MissingContextValues") for each in parts)
        and not result["EvalActionName"].endswith(("Object", "Upload", "ListBucket"))
    )


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
