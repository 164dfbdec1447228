"""Clients for one AWS account, from boto3's usual chain of settings."""

from __future__ import annotations

import ipaddress
import json
import os
import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import boto3
import botocore.loaders
from botocore.config import Config

from spotrun.aws.credentials import renewing_session
from spotrun.aws.errors import clock_error_s
from spotrun.errors import InputError
from spotrun.ledger.s3 import S3_CONFIG
from spotrun.resources import is_on
from spotrun.spec.config import load_config
from spotrun.timings import timings

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_service_quotas import ServiceQuotasClient

FALLBACK_REGION = "us-east-1"

_MODELS = botocore.loaders.Loader()  # shared, as reading EC2's takes a third of a second
_RETRYING = Config(
    retries={"mode": "standard", "total_max_attempts": 5}, connect_timeout=10, read_timeout=30
)
_ONE_TRY = Config(
    retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=5, read_timeout=20
)
_PRICING_REGION = "us-east-1"  # one of three regions that serve the prices of all regions
# EC2 allows 5 launch calls at once and 2 a second after, to all of an account's programs.
_LAUNCH_BURST = 4
_LAUNCH_GAP_S = 0.6
_CREDENTIAL_VARIABLES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_ACCESS_KEY_ID")


@dataclass(frozen=True)
class Identity:
    account: str
    arn: str
    clock_error_s: float  # how far this machine's clock is ahead of AWS's


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def paginate(client: Any, call: str, key: str, **arguments: Any) -> Iterator[Any]:
    """Yields the items under `key` in every page of a call's reply, fetching pages as needed."""
    for page in client.get_paginator(call).paginate(**arguments):
        yield from page[key]


def chosen_cloud() -> Cloud | None:
    """Returns the account to use, or None with `--local`, which uses none."""
    return None if is_on("SPOTRUN_LOCAL") else Cloud()


class Cloud:
    """One signed-in AWS account, with a cached client for each service and region."""

    def __init__(self) -> None:
        self.config = load_config()
        shell_has_chosen = any(os.environ.get(name) for name in _CREDENTIAL_VARIABLES)
        default_profile = None if shell_has_chosen else self.config.profile
        self.profile = os.environ.get("SPOTRUN_PROFILE") or default_profile
        self._core = renewing_session(self.profile)
        self._core.register_component("data_loader", _MODELS)
        self._session = boto3.Session(botocore_session=self._core)
        self._clients: dict[tuple[str, str, Config], Any] = {}
        self._launch_rate_used_until: dict[str, float] = {}
        # The AWS CLI reads AWS_REGION too, and people expect the two to agree.
        self.configured_region = os.environ.get("AWS_REGION") or self._session.region_name
        self.region: str = self.configured_region or FALLBACK_REGION
        if is_on("SPOTRUN_SANDBOX") and not self.simulated:
            raise InputError(
                "SPOTRUN_SANDBOX is set, but this process would talk to real AWS. From Python, "
                'use `spotrun.use_sandbox()`, or run `eval "$(spotrun sandbox env)"` first.'
            )
        if timings.scale != 1 and not self.simulated:
            raise InputError(
                "SPOTRUN_TIME_SCALE works only in the sandbox, because the budget depends on "
                "AWS's real delays. Unset it, or add --sandbox."
            )

    @property
    def simulated(self) -> bool:
        """Whether EC2 is a stand-in on this machine, so that no money is real."""
        return is_loopback(urlsplit(self.ec2(self.region).meta.endpoint_url).hostname or "")

    @property
    def has_credentials(self) -> bool:
        return self._session.get_credentials() is not None

    @cached_property
    def identity(self) -> Identity:
        found = self.sts().get_caller_identity()
        return Identity(found["Account"], found["Arn"], clock_error_s(found))

    @property
    def account(self) -> str:
        return self.identity.account

    def ec2(self, region: str, *, retry: bool = True) -> EC2Client:
        return cast("EC2Client", self._client("ec2", region, _RETRYING if retry else _ONE_TRY))

    def s3(self, region: str) -> S3Client:
        return cast("S3Client", self._client("s3", region, S3_CONFIG))

    def sts(self) -> Any:
        return self._client("sts", self.region, _RETRYING)

    def iam(self) -> IAMClient:
        return cast("IAMClient", self._client("iam", self.region, _RETRYING))

    def quotas(self, region: str) -> ServiceQuotasClient:
        return cast("ServiceQuotasClient", self._client("service-quotas", region, _RETRYING))

    def schedules(self, region: str) -> Any:
        """Returns a client of EventBridge Scheduler. It never retries, as its callers do."""
        return self._client("scheduler", region, _ONE_TRY)

    def pricing(self) -> Any:
        return self._client("pricing", _PRICING_REGION, _ONE_TRY)

    def wait_for_turn_to_launch(self, region: str) -> None:
        """Sleeps as long as it takes to keep launches within EC2's rate limit."""
        now = time.monotonic()
        until = max(now, self._launch_rate_used_until.get(region, now)) + _LAUNCH_GAP_S
        self._launch_rate_used_until[region] = until
        time.sleep(max(0, until - now - _LAUNCH_BURST * _LAUNCH_GAP_S))

    def command(self, service: str, call: str, **arguments: object) -> str:
        """The `aws` command line for a call as boto3 names it, for the user to run."""
        words = ["aws", service, call.replace("_", "-")]
        region = arguments.pop("Region", None)
        for name, value in (arguments | {"Region": region, "Profile": self.profile}).items():
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value, default=str)
                words += [f"--{botocore.xform_name(name, '-')}", text]
        return shlex.join(words)

    def sign_in_command(self) -> str:
        settings = self._core.get_scoped_config()
        option = f" --profile {shlex.quote(self.profile)}" if self.profile else ""
        if "sso_session" in settings or "sso_start_url" in settings:
            return f"aws sso login{option}"
        if "login_session" in settings:
            return f"aws login{option}"
        return f"aws configure{option}"

    def _client(self, service: Any, region: str, config: Config) -> Any:
        key = service, region, config
        if key not in self._clients:
            self._clients[key] = self._session.client(service, region, config=config)
        return self._clients[key]
