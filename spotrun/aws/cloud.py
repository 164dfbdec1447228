"""Clients for one AWS account, from boto3's usual chain of settings."""

from __future__ import annotations

import ipaddress
import os
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import boto3
import botocore.loaders
import botocore.session
from botocore.config import Config

from spotrun.errors import InputError
from spotrun.ledger.store import S3_CONFIG

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_sts import STSClient

FALLBACK_REGION = "us-east-1"

_MODELS = botocore.loaders.Loader()  # shared, as reading EC2's takes a third of a second
_USUAL = Config(retries={"mode": "standard", "total_max_attempts": 5}, connect_timeout=10)
_ONE_TRY = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=5)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Cloud:
    def __init__(self) -> None:
        core = botocore.session.get_session()
        core.register_component("data_loader", _MODELS)
        self._session = boto3.Session(botocore_session=core)
        self._ec2: dict[tuple[str, bool], EC2Client] = {}
        # The AWS CLI reads AWS_REGION too, and people expect the two to agree.
        self.configured_region = os.environ.get("AWS_REGION") or self._session.region_name
        self.region: str = self.configured_region or FALLBACK_REGION
        wants_sandbox = os.environ.get("SPOTRUN_SANDBOX", "").lower() in ("1", "true", "yes", "on")
        if wants_sandbox and not self.simulated:
            raise InputError(
                "SPOTRUN_SANDBOX is set, but this process would talk to real AWS. From Python, "
                'run `eval "$(spotrun sandbox env)"` first.'
            )

    @property
    def simulated(self) -> bool:
        """Whether EC2 is a stand-in on this machine, so that no money is real."""
        return is_loopback(urlsplit(self.ec2(self.region).meta.endpoint_url).hostname or "")

    @property
    def has_credentials(self) -> bool:
        return self._session.get_credentials() is not None

    @cached_property
    def account(self) -> str:
        sts: STSClient = self._session.client("sts", self.region, config=_USUAL)
        return sts.get_caller_identity()["Account"]

    def ec2(self, region: str, *, retry: bool = True) -> EC2Client:
        if (region, retry) not in self._ec2:
            config = _USUAL if retry else _ONE_TRY
            self._ec2[region, retry] = self._session.client("ec2", region, config=config)
        return self._ec2[region, retry]

    def s3(self, region: str) -> S3Client:
        return self._session.client("s3", region, config=S3_CONFIG)

    def iam(self) -> IAMClient:
        return self._session.client("iam", self.region, config=_USUAL)
