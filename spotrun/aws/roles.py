"""spotrun's own roles, and the one that lets EC2 run spot instances."""

import hashlib
import json
from functools import partial
from typing import Any

from spotrun.aws.buckets import default_bucket
from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import DENIED_CODES, once_visible, unless
from spotrun.aws.policies import policy

ROLE = "spotrun-instance"
BACKSTOP_ROLE = "spotrun-instance-backstop"
BACKSTOP_SERVICE = "scheduler.amazonaws.com"
SPOT_ROLE = "AWSServiceRoleForEC2Spot"
SPOT_SERVICE = "spot.amazonaws.com"

Step = tuple[str, dict[str, str]]  # an IAM call and its arguments


def own_profile(account: str, bucket: str) -> str:
    """Names spotrun's instance profile for a bucket, and the role in it.

    Each bucket has its own, so that an instance can reach no other bucket.
    """
    if bucket == default_bucket(account):
        return ROLE
    return _named(ROLE, bucket)


def scheduler_profile(bucket: str, workers_profile: str) -> str:
    """Names a remote scheduler's profile like the workers', so the same permissions cover it."""
    return _named(f"{ROLE}-scheduler", f"{bucket} {workers_profile}")


def lending_role(bucket: str) -> str:
    return _named(f"{ROLE}-lent", bucket)


def role_of_profile(cloud: Cloud, profile: str) -> str | None:
    """Returns the ARN of a profile's role, or None if the profile or its role is missing."""
    with unless("NoSuchEntity"):
        found = cloud.iam().get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]
        return next((role["Arn"] for role in found["Roles"]), None)
    return None


def role_arn(cloud: Cloud, name: str) -> str | None:
    with unless("NoSuchEntity"):
        return cloud.iam().get_role(RoleName=name)["Role"]["Arn"]
    return None


def step_to_allow(role: str, bucket: str, document: Any = None) -> Step:
    allowed = json.dumps(document or policy("instance", bucket=bucket))
    name = f"spotrun-ledger-{bucket}"
    return "put_role_policy", {"RoleName": role, "PolicyName": name, "PolicyDocument": allowed}


def step_to_allow_ecr(role: str) -> Step:
    """It covers every repository, because a role has room for only a few policies."""
    document = {"PolicyName": "spotrun-ecr", "PolicyDocument": json.dumps(policy("ecr"))}
    return "put_role_policy", {"RoleName": role, **document}


def steps_to_create(name: str, bucket: str, document: Any = None) -> list[Step]:
    """Returns the calls that create a role and its instance profile.

    The role joins its profile last, so a profile that has a role shows that every step was done.
    """
    trust = json.dumps(policy("trust"))
    return [
        ("create_role", {"RoleName": name, "AssumeRolePolicyDocument": trust}),
        step_to_allow(name, bucket, document),
        ("create_instance_profile", {"InstanceProfileName": name}),
        ("add_role_to_instance_profile", {"InstanceProfileName": name, "RoleName": name}),
    ]


def steps_to_create_backstop(account: str) -> list[Step]:
    trusted = {
        "Effect": "Allow",
        "Principal": {"Service": BACKSTOP_SERVICE},
        "Action": "sts:AssumeRole",
        "Condition": {"StringEquals": {"aws:SourceAccount": account}},
    }
    trust = json.dumps({"Version": "2012-10-17", "Statement": [trusted]})
    allowed = json.dumps(policy("backstop"))
    name = {"RoleName": BACKSTOP_ROLE}
    return [
        ("create_role", name | {"AssumeRolePolicyDocument": trust}),
        ("put_role_policy", name | {"PolicyName": "spotrun-backstop", "PolicyDocument": allowed}),
    ]


def take_steps(cloud: Cloud, steps: list[Step]) -> None:
    for call, arguments in steps:
        # A profile holds one role, so the second try to add it is over a limit.
        done_before = "LimitExceeded" if call.startswith("add_") else "EntityAlreadyExists"
        with unless(done_before):
            once_visible(partial(getattr(cloud.iam(), call), **arguments), "NoSuchEntity")


def create_spot_role(cloud: Cloud) -> None:
    # InvalidInput means that the role exists. After a denial, the first launch shows if it does.
    with unless("InvalidInput", *DENIED_CODES):
        cloud.iam().create_service_linked_role(AWSServiceName=SPOT_SERVICE)


def _named(prefix: str, purpose: str) -> str:
    return f"{prefix}-{hashlib.sha256(purpose.encode()).hexdigest()[:8]}"
