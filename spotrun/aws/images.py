"""Finding the newest Deep Learning AMI of a region."""

import re
from dataclasses import dataclass

from spotrun.aws.cloud import Cloud
from spotrun.errors import CloudError

USER = "ubuntu"

_NAMES = {
    "pytorch": "Deep Learning OSS Nvidia Driver AMI GPU PyTorch * (Ubuntu *) *",
    "base": "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu *) *",
}


@dataclass(frozen=True)
class Image:
    id: str
    name: str
    root_device: str
    root_gb: int
    disks: list[str]


def find_image(cloud: Cloud, region: str, wanted: str) -> Image:
    """`wanted` is `pytorch`, `base` or an AMI id."""
    paginator = cloud.ec2(region).get_paginator("describe_images")
    if wanted in _NAMES:
        by_name = [{"Name": "name", "Values": [_NAMES[wanted]]}]
        pages = paginator.paginate(Owners=["amazon"], Filters=by_name)  # type: ignore[arg-type]
    else:
        pages = paginator.paginate(Filters=[{"Name": "image-id", "Values": [wanted]}])
    images = [
        Image(
            image["ImageId"],
            image.get("Name", ""),
            disk["DeviceName"],
            disk["Ebs"]["VolumeSize"],
            [each["DeviceName"] for each in image["BlockDeviceMappings"] if "Ebs" in each],
        )
        for page in pages
        for image in page["Images"]
        if image["State"] == "available" and image["Architecture"] == "x86_64"
        for disk in image["BlockDeviceMappings"]
        if disk["DeviceName"] == image["RootDeviceName"]
    ]
    if not images:
        raise CloudError(
            f"{region} has no x86-64 image for `fleet.image: {wanted}`. An AMI id holds for one "
            "region only. Change `fleet.image` or `fleet.regions`."
        )
    newest = max(images, key=_newness)
    if len(newest.disks) > 1:
        raise CloudError(
            f"{newest.id} has several disks ({', '.join(newest.disks)}). The others would be "
            "outside the budget, and could outlive the instance. Give `fleet.image` one with one."
        )
    return newest


def _newness(image: Image) -> list[int]:
    """PyTorch's version, then Ubuntu's, then the date: old lines get new builds too."""
    versions = re.findall(r"(\d+)\.(\d+)[\d.]*", image.name)
    date = re.findall(r"\d{8}$", image.name)
    return [int(part) for version in versions for part in version] + [int(day) for day in date]
