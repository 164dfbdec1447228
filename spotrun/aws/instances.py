"""Launching, finding and terminating a sweep's instances."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from spotrun.aws import meanings
from spotrun.aws.account import ROLE, unless
from spotrun.aws.cloud import Cloud
from spotrun.aws.images import Image
from spotrun.aws.network import Subnet
from spotrun.ledger.records import RECLAIMED, Launch
from spotrun.ledger.store import AWS_ERRORS, error_code

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

BUCKET_TAG = "spotrun:bucket"
SWEEP_TAG = "spotrun:sweep"
RENTAL_TAG = "spotrun:rental"
SSH_PORT_TAG = "spotrun:ssh-port"

_REPLAYS = 3
_ENDING = ("shutting-down", "terminated")


@dataclass(frozen=True)
class Site:
    """What a launch in one region needs."""

    bucket: str
    image: Image
    subnets: dict[str, Subnet]
    security_group: str


@dataclass(frozen=True)
class Sighting:
    """An instance as EC2 describes it."""

    id: str
    region: str
    rental: str
    gone: bool
    launched_at: float
    ended_at: float | None
    end_reason: str
    address: str | None
    ssh_port: int
    sweep: str = ""


class LaunchRefused(Exception):
    """EC2 certainly made no instance."""

    def __init__(self, kind: meanings.RefusalKind, error: ClientError) -> None:
        super().__init__(meanings.explain(error))
        self.kind = kind
        self.code = error_code(error)


def run_instance(
    cloud: Cloud, sweep: str, launch: Launch, site: Site, user_data: str
) -> Sighting | None:
    """Launches one instance. None means that EC2's answer was lost, so there may be one."""
    request = _request(sweep, launch, site, user_data)
    # botocore would retry "no capacity", which arrives as HTTP 500.
    ec2 = cloud.ec2(launch.region, retry=False)
    for replay in range(_REPLAYS):
        time.sleep(replay)
        try:
            return _sighting(launch.region, ec2.run_instances(**request)["Instances"][0])
        except AWS_ERRORS as error:
            if isinstance(error, ClientError) and (kind := meanings.refusal(error)):
                if replay:
                    return None  # this refusal says nothing of the earlier, unanswered call
                raise LaunchRefused(kind, error) from error
    return None


def sight_instances(cloud: Cloud, sweep: str, regions: set[str]) -> list[Sighting]:
    # By tag, because asking by id fails whole while one new id is still invisible.
    return sight_tagged(cloud, SWEEP_TAG, sweep, regions)


def sight_tagged(cloud: Cloud, tag: str, value: str, regions: set[str]) -> list[Sighting]:
    return [
        _sighting(region, instance)
        for region in sorted(regions)
        for page in cloud.ec2(region)
        .get_paginator("describe_instances")
        .paginate(Filters=[{"Name": f"tag:{tag}", "Values": [value]}])
        for reservation in page["Reservations"]
        for instance in reservation["Instances"]
    ]


def terminate_instance(cloud: Cloud, region: str, instance_id: str) -> bool:
    """Whether EC2 says that it is ending. NotFound can mean "not visible yet"."""
    with unless("InvalidInstanceID.NotFound"):
        reply = cloud.ec2(region).terminate_instances(InstanceIds=[instance_id])
        return any(
            each["CurrentState"]["Name"] in _ENDING for each in reply["TerminatingInstances"]
        )
    return False


def _request(sweep: str, launch: Launch, site: Site, user_data: str) -> dict[str, Any]:
    tags = {
        "Name": f"spotrun {launch.rental}",
        BUCKET_TAG: site.bucket,
        SWEEP_TAG: sweep,
        RENTAL_TAG: launch.rental,
    }
    request: dict[str, Any] = {
        "ClientToken": launch.rental,
        "ImageId": launch.image_id,
        "InstanceType": launch.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "UserData": user_data,
        "IamInstanceProfile": {"Name": ROLE},
        "MetadataOptions": {"HttpTokens": "required", "HttpEndpoint": "enabled"},
        "NetworkInterfaces": [
            {
                "DeviceIndex": 0,
                "SubnetId": site.subnets[launch.zone].id,
                "Groups": [site.security_group],
                "AssociatePublicIpAddress": True,
                "DeleteOnTermination": True,
            }
        ],
        "BlockDeviceMappings": [
            {
                "DeviceName": site.image.root_device,
                "Ebs": {
                    "VolumeSize": launch.disk_gb,
                    "VolumeType": "gp3",
                    "Encrypted": True,
                    "DeleteOnTermination": True,
                },
            }
        ],
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
            for kind in ("instance", "volume")
        ],
    }
    if launch.market == "spot":
        # A one-time spot instance cannot stop, so powering off terminates it.
        request["InstanceMarketOptions"] = {
            "MarketType": "spot",
            "SpotOptions": {
                "MaxPrice": f"{launch.bid_usd_h:.6f}",
                "SpotInstanceType": "one-time",
                "InstanceInterruptionBehavior": "terminate",
            },
        }
    else:
        request["InstanceInitiatedShutdownBehavior"] = "terminate"
    return request


def _sighting(region: str, instance: InstanceTypeDef) -> Sighting:
    tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
    # Free text, such as "Service initiated (2026-11-11 10:33:45 GMT)", or with no time at all.
    transition = instance.get("StateTransitionReason", "")
    when = re.search(r"\(([\d-]{10} [\d:]{8}) (GMT|UTC)\)", transition)
    reason = instance.get("StateReason", {}).get("Code", "")
    reason = reason or (RECLAIMED if transition.startswith("Service initiated") else "")
    state = instance["State"]["Name"]
    return Sighting(
        id=instance["InstanceId"],
        region=region,
        rental=tags.get(RENTAL_TAG, ""),
        # The reason decides the bill, and can show later than the state.
        gone=state == "terminated" or (state in _ENDING and bool(reason)),
        launched_at=instance["LaunchTime"].timestamp(),
        ended_at=datetime.fromisoformat(f"{when[1]}+00:00").timestamp() if when else None,
        end_reason=reason,
        address=instance.get("PublicIpAddress"),
        ssh_port=int(tags.get(SSH_PORT_TAG, 22)),
        sweep=tags.get(SWEEP_TAG, ""),
    )
