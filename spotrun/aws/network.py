"""A region's default subnets, and the security group that lets this machine's SSH in."""

from __future__ import annotations

import hashlib
import ipaddress
import os
import socket
import time
import urllib.request
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spotrun.aws.account import unless
from spotrun.aws.cloud import Cloud
from spotrun.errors import CloudError

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import IpPermissionTypeDef, SecurityGroupTypeDef

GROUP = "spotrun"
GROUP_DESCRIPTION = "SSH for spotrun"
_ECHO_URL = "https://checkip.amazonaws.com"
_PROPAGATION_S = 120


@dataclass(frozen=True)
class Subnet:
    id: str
    vpc: str
    zone_id: str


def default_subnets(cloud: Cloud, region: str) -> dict[str, Subnet]:
    """By zone name."""
    pages = (
        cloud.ec2(region)
        .get_paginator("describe_subnets")
        .paginate(Filters=[{"Name": "default-for-az", "Values": ["true"]}])
    )
    subnets = {
        each["AvailabilityZone"]: Subnet(
            each["SubnetId"], each["VpcId"], each["AvailabilityZoneId"]
        )
        for page in pages
        for each in page["Subnets"]
    }
    if not subnets:
        raise CloudError(
            f"{region} has no default subnet. Run `aws ec2 create-default-vpc --region {region}`, "
            "or change `fleet.regions`."
        )
    return subnets


def own_address() -> str:
    url = os.environ.get("SPOTRUN_IP_ECHO_URL", _ECHO_URL)
    # Never through a proxy: SSH will not go through it, so its address is the wrong one.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=10) as reply:
            return str(ipaddress.IPv4Address(reply.read(64).decode().strip()))
    except (OSError, ValueError) as error:
        raise CloudError(
            f"Cannot learn this machine's public address from {url} ({error}), and SSH is opened "
            "to that address alone. Check the network, or name another in SPOTRUN_IP_ECHO_URL."
        ) from error


def ensure_ssh_access(cloud: Cloud, region: str, vpc: str, address: str) -> str:
    """Opens port 22 to `address`, closes it to this machine's earlier ones, and names the group."""
    ec2 = cloud.ec2(region)
    owner = f"spotrun {hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]}"
    give_up_at = time.monotonic() + _PROPAGATION_S
    while time.monotonic() < give_up_at:
        # A new group can be invisible for a while, to any of these calls.
        with unless("InvalidGroup.NotFound", "InvalidGroup.Duplicate"):
            group = _find_or_create_group(cloud, region, vpc)
            ranges = [each for rule in group["IpPermissions"] for each in rule["IpRanges"]]
            for each in ranges:
                if each.get("Description") == owner and each["CidrIp"] != f"{address}/32":
                    with unless("InvalidPermission.NotFound"):
                        ec2.revoke_security_group_ingress(
                            GroupId=group["GroupId"], IpPermissions=[_ssh(each["CidrIp"], owner)]
                        )
            with unless("InvalidPermission.Duplicate"):
                ec2.authorize_security_group_ingress(
                    GroupId=group["GroupId"], IpPermissions=[_ssh(f"{address}/32", owner)]
                )
            return group["GroupId"]
        time.sleep(1)
    raise CloudError(f"The new security group in {region} has not appeared. Submit again.")


def _find_or_create_group(cloud: Cloud, region: str, vpc: str) -> SecurityGroupTypeDef:
    ec2 = cloud.ec2(region)
    found = ec2.describe_security_groups(
        Filters=[{"Name": "group-name", "Values": [GROUP]}, {"Name": "vpc-id", "Values": [vpc]}]
    )["SecurityGroups"]
    if found:
        return found[0]
    made = ec2.create_security_group(GroupName=GROUP, Description=GROUP_DESCRIPTION, VpcId=vpc)
    return {"GroupId": made["GroupId"], "IpPermissions": []}


def _ssh(cidr: str, owner: str) -> IpPermissionTypeDef:
    ranges = [{"CidrIp": cidr, "Description": owner}]
    return {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": ranges}  # type: ignore[typeddict-item]
