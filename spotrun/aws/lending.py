"""Short-lived credentials for the user's own machines, good for one sweep's files alone."""

import json
import threading
import time
from functools import partial
from typing import Any

from spotrun.aws import roles
from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import DENIED_CODES, once_visible, unless
from spotrun.aws.policies import policy
from spotrun.ledger import keys

_FEDERATED_S = 12 * 3600
_CHAINED_S = 3600  # the most that AWS gives a role that another role assumes


class Lender:
    def __init__(self, cloud: Cloud, bucket: str, sweep: str) -> None:
        self._cloud = cloud
        self._sts = cloud.sts()
        self._bucket = bucket
        self._scope = json.dumps(_scope(bucket, sweep))
        self._lock = threading.Lock()
        self._lent = b""
        self._renew_at = 0.0

    def credentials(self) -> bytes:
        """As the agent reads them. They are new once half of their life has passed."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                found = self._ask()["Credentials"]
                expires_at = found["Expiration"].timestamp()
                self._renew_at = (now + expires_at) / 2
                lent = {
                    "key": found["AccessKeyId"],
                    "secret": found["SecretAccessKey"],
                    "token": found["SessionToken"],
                    "expires_at": expires_at,
                }
                self._lent = json.dumps(lent).encode()
            return self._lent

    def _ask(self) -> Any:
        # Only long-lived keys may federate. Single sign-on and other sessions need a role.
        with unless(*DENIED_CODES):
            return self._sts.get_federation_token(
                Name="spotrun", Policy=self._scope, DurationSeconds=_FEDERATED_S
            )
        name, account = roles.lending_role(self._bucket), self._cloud.account
        assume = partial(
            self._sts.assume_role,
            RoleArn=f"arn:aws:iam::{account}:role/{name}",
            RoleSessionName="spotrun",
            Policy=self._scope,
            DurationSeconds=_CHAINED_S,
        )
        with unless(*DENIED_CODES):
            return assume()
        # The account as the principal leaves it to each caller's own policy.
        principal = {"AWS": f"arn:aws:iam::{account}:root"}
        trusted = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}
        trust = json.dumps({"Version": "2012-10-17", "Statement": [trusted]})
        create = "create_role", {"RoleName": name, "AssumeRolePolicyDocument": trust}
        roles.take_steps(self._cloud, [create, roles.step_to_allow(name, self._bucket)])
        return once_visible(assume, *DENIED_CODES)


def _scope(bucket: str, sweep: str) -> Any:
    document = policy("instance", bucket=bucket)
    for statement in document["Statement"]:
        own = keys.sweep_prefix(sweep)
        every = statement["Resource"]
        statement["Resource"] = every.replace("sweeps/*/", own).replace("sweeps/*", f"{own}*")
    data = f"arn:aws:s3:::{bucket}/{keys.DATA}*"
    document["Statement"].append({"Effect": "Allow", "Action": "s3:GetObject", "Resource": data})
    return document
