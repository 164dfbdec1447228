"""Finding the newest Deep Learning AMI of a region."""

import re
from dataclasses import dataclass

from spotrun.aws.cloud import Cloud
from spotrun.aws.meanings import unless
from spotrun.errors import CloudError

USER = "ubuntu"
PLAIN = "ubuntu"  # for a remote scheduler

_CANONICAL = "099720109477"
_NAMES = {
    (PLAIN, "arm64"): "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-????????",
    ("pytorch", "x86_64"): "Deep Learning OSS Nvidia Driver AMI GPU PyTorch * (Ubuntu *) *",
    ("pytorch", "arm64"): "Deep Learning ARM64 AMI OSS Nvidia Driver GPU PyTorch * (Ubuntu *) *",
    ("base", "x86_64"): "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu *) *",
    ("base", "arm64"): "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu *) *",
}


@dataclass(frozen=True)
class Image:
    id: str
    name: str
    root_device: str
    root_gb: int
    disks: list[str]


def find_image(cloud: Cloud, region: str, wanted: str, architecture: str = "x86_64") -> Image:
    """`wanted` is `pytorch`, `base`, PLAIN or an AMI id."""
    paginator = cloud.ec2(region).get_paginator("describe_images")
    if name := _NAMES.get((wanted, architecture)):
        by_name = [{"Name": "name", "Values": [name]}]
        owner = _CANONICAL if wanted == PLAIN else "amazon"
        pages = paginator.paginate(Owners=[owner], Filters=by_name)  # type: ignore[arg-type]
    else:
        pages = paginator.paginate(ImageIds=[wanted])  # a filter would hide a deprecated one
    found = []
    with unless("InvalidAMIID.NotFound", "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable"):
        found = [image for page in pages for image in page["Images"]]
    images = [
        Image(
            image["ImageId"],
            image.get("Name", ""),
            disk["DeviceName"],
            disk["Ebs"]["VolumeSize"],
            [each["DeviceName"] for each in image["BlockDeviceMappings"] if "Ebs" in each],
        )
        for image in found
        if image["State"] == "available" and image["Architecture"] == architecture
        for disk in image["BlockDeviceMappings"]
        if disk["DeviceName"] == image.get("RootDeviceName") and "Ebs" in disk
    ]
    if not images:
        raise CloudError(
            f"{region} has no {architecture.replace('_', '-')} image for `fleet.image: {wanted}`. "
            "An AMI id holds for one region only, and an Arm image needs `fleet.gpu: T4G`. Change "
            "`fleet.image` or `fleet.regions`."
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
