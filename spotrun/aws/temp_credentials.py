"""Short-lived credentials for the user's own machines, good for one sweep's files alone."""

import json
import threading
import time
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from spotrun.agent.runtimes.docker.image_name import EcrRepository, ecr_repository
from spotrun.aws import roles
from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import DENIED_CODES, SIGN_IN_CODES, explain, once_visible, unless
from spotrun.aws.policies import policy
from spotrun.errors import CloudError
from spotrun.ledger import keys
from spotrun.ledger.s3 import error_code

_FEDERATED_S = 12 * 3600
_CHAINED_S = 3600  # the most that AWS gives a role that another role assumes
_SHORTEST_S = 900
_DENY_ALL = {"Effect": "Deny", "Action": "*", "Resource": "*"}

ROOT_SESSION = (
    "A session of the root user cannot lend credentials to your machines. Sign in as an IAM user "
    "or with single sign-on, or give each machine an `aws_profile`."
)


def is_root_session(cloud: Cloud) -> bool:
    """Whether the caller is the root user with temporary keys, who can issue no credentials.

    Root may assume no role, and may federate only with long-lived keys.
    """
    if not _is_root(cloud):
        return False
    with unless(*DENIED_CODES):
        scope = json.dumps({"Version": "2012-10-17", "Statement": [_DENY_ALL]})
        cloud.sts().get_federation_token(Name="spotrun", Policy=scope, DurationSeconds=_SHORTEST_S)
        return False
    return True


class CredentialIssuer:
    def __init__(self, cloud: Cloud, bucket: str, sweep: str, image: str | None = None) -> None:
        """The credentials may also pull `image`, if that is in ECR."""
        self._cloud = cloud
        self._sts = cloud.sts()
        self._bucket = bucket
        repository = ecr_repository(image)
        self._policy = json.dumps(_sweep_policy(bucket, sweep, repository))
        self._role_may_lack_ecr = bool(repository)
        self._lock = threading.Lock()
        self._issued = b""
        self._renew_at = 0.0

    def credentials(self) -> bytes:
        """Returns credentials as JSON for the agent, renewed once half of their life has passed.

        Raises CloudError for a refusal that neither time nor a new sign-in will lift.
        """
        with self._lock:
            now = time.time()
            if now >= self._renew_at:
                found = self._request_or_explain()["Credentials"]
                expires_at = found["Expiration"].timestamp()
                self._renew_at = (now + expires_at) / 2
                fields = {
                    "key": found["AccessKeyId"],
                    "secret": found["SecretAccessKey"],
                    "token": found["SessionToken"],
                    "expires_at": expires_at,
                }
                self._issued = json.dumps(fields).encode()
            return self._issued

    def _request_or_explain(self) -> Any:
        try:
            return self._request()
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if status >= 500 or error_code(error) in (*SIGN_IN_CODES, "Throttling"):
                raise
            raise CloudError(
                f"No credentials can be lent to it. {explain(error)} Lending takes what `spotrun "
                "policy owned` prints; a machine with an `aws_profile` needs none."
            ) from error

    def _request(self) -> Any:
        # Only long-lived keys may federate. Single sign-on and other sessions need a role.
        with unless(*DENIED_CODES):
            return self._sts.get_federation_token(
                Name="spotrun", Policy=self._policy, DurationSeconds=_FEDERATED_S
            )
        if _is_root(self._cloud):
            raise CloudError(ROOT_SESSION)
        name = roles.lending_role(self._bucket)
        account = self._cloud.account
        assume = partial(
            self._sts.assume_role,
            RoleArn=f"arn:aws:iam::{account}:role/{name}",
            RoleSessionName="spotrun",
            Policy=self._policy,
            DurationSeconds=_CHAINED_S,
        )
        if self._role_may_lack_ecr:
            call, arguments = roles.step_to_allow_ecr(name)
            # If this is denied, an administrator may have done it. A failed pull says so.
            with unless("NoSuchEntity", *DENIED_CODES):
                getattr(self._cloud.iam(), call)(**arguments)
        with unless(*DENIED_CODES):
            issued = assume()
            self._role_may_lack_ecr = False
            return issued
        # The role trusts the whole account, so each caller's own policy decides who may assume it.
        principal = {"AWS": f"arn:aws:iam::{account}:root"}
        trusted = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}
        trust = json.dumps({"Version": "2012-10-17", "Statement": [trusted]})
        create = "create_role", {"RoleName": name, "AssumeRolePolicyDocument": trust}
        for_ecr = [roles.step_to_allow_ecr(name)] if self._role_may_lack_ecr else []
        roles.take_steps(self._cloud, [create, roles.step_to_allow(name, self._bucket), *for_ecr])
        return once_visible(assume, *DENIED_CODES)


def _is_root(cloud: Cloud) -> bool:
    return cloud.identity.arn.endswith(":root")


def _sweep_policy(bucket: str, sweep: str, repository: EcrRepository | None) -> Any:
    document = policy("instance", bucket=bucket)
    prefix = keys.sweep_prefix(sweep)
    for statement in document["Statement"]:
        resource = statement["Resource"].replace("sweeps/*/", prefix)
        statement["Resource"] = resource.replace("sweeps/*", f"{prefix}*")
    data = f"arn:aws:s3:::{bucket}/{keys.DATA}*"
    document["Statement"].append({"Effect": "Allow", "Action": "s3:GetObject", "Resource": data})
    if repository:
        document["Statement"] += policy("ecr", repository=repository.arn)["Statement"]
    return document
