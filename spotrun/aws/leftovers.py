"""The volumes and security groups that spotrun made and that nothing uses."""

from spotrun.aws.account import unless
from spotrun.aws.cloud import Cloud
from spotrun.aws.instances import BUCKET_TAG, SWEEP_TAG
from spotrun.aws.network import GROUP, GROUP_DESCRIPTION


def enabled_regions(cloud: Cloud) -> set[str]:
    return {each["RegionName"] for each in cloud.ec2(cloud.region).describe_regions()["Regions"]}


def loose_volumes(cloud: Cloud, region: str, bucket: str) -> dict[str, str]:
    """The sweep of each, by id."""
    pages = (
        cloud.ec2(region)
        .get_paginator("describe_volumes")
        .paginate(Filters=[{"Name": f"tag:{BUCKET_TAG}", "Values": [bucket]}])
    )
    return {
        volume["VolumeId"]: {tag["Key"]: tag["Value"] for tag in volume["Tags"]}.get(SWEEP_TAG, "")
        for page in pages
        for volume in page["Volumes"]
        if volume["State"] == "available"
    }


def unused_groups(cloud: Cloud, region: str) -> list[str]:
    ec2 = cloud.ec2(region)
    named = ec2.describe_security_groups(Filters=[{"Name": "group-name", "Values": [GROUP]}])
    return [
        group["GroupId"]
        for group in named["SecurityGroups"]
        if group["Description"] == GROUP_DESCRIPTION
        and not ec2.describe_network_interfaces(
            Filters=[{"Name": "group-id", "Values": [group["GroupId"]]}]
        )["NetworkInterfaces"]
    ]


def delete_volume(cloud: Cloud, region: str, volume: str) -> bool:
    with unless("InvalidVolume.NotFound"):
        cloud.ec2(region).delete_volume(VolumeId=volume)
    return True


def delete_group(cloud: Cloud, region: str, group: str) -> bool:
    with unless("InvalidGroup.NotFound"):
        cloud.ec2(region).delete_security_group(GroupId=group)
    return True
