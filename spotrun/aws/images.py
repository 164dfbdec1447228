"""Finding a region's Deep Learning AMIs."""

import re
from dataclasses import dataclass
from typing import Any

from spotrun.aws.cloud import Cloud, paginate
from spotrun.aws.errors import unless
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
_OLDEST_UBUNTU = (22, 4)  # the agent needs its Python 3.10

Version = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Image:
    id: str
    name: str
    root_device: str
    root_gb: int
    disks: list[str]

    @property
    def version(self) -> Version:
        """The versions in the image's name: PyTorch's, if it has one, and then Ubuntu's."""
        return versions_in(self.name)

    @property
    def sort_key(self) -> tuple[Version, list[str]]:
        """Orders images by version and only then by date, as old versions get new builds too."""
        return self.version, re.findall(r"\d{8}$", self.name)


def find_image(cloud: Cloud, region: str, wanted: str, architecture: str = "x86_64") -> Image:
    """Returns the newest of the images that `find_images` finds."""
    return with_one_disk(find_images(cloud, region, wanted, architecture)[0])


def find_images(
    cloud: Cloud, region: str, wanted: str, architecture: str, *, deprecated_too: bool = False
) -> list[Image]:
    """Returns the images for `wanted`, newest first. Raises CloudError if there are none.

    `wanted` is PLAIN or a value of `fleet.image`.
    """
    if wanted.startswith("ami-"):
        # Ask by id, because a filter would hide a deprecated image.
        images = _describe(cloud, region, architecture, ImageIds=[wanted])
        pinned = None
    else:
        kind, _, pinned = wanted.partition("-")
        named = _describe(
            cloud,
            region,
            architecture,
            Owners=[_CANONICAL if kind == PLAIN else "amazon"],
            Filters=[{"Name": "name", "Values": [_NAMES[kind, architecture]]}],
            IncludeDeprecated=deprecated_too or bool(pinned),
        )
        images = [each for each in named if each.version and each.version[-1] >= _OLDEST_UBUNTU]
    problem = f"{region} has no {architecture.replace('_', '-')} image for `fleet.image: {wanted}`."
    if not images:
        raise CloudError(
            f"{problem} An AMI id holds for one region only, and an Arm image needs "
            "`fleet.gpu: T4G`. Change `fleet.image` or `fleet.regions`."
        )
    matching = [each for each in images if not pinned or each.version[:1] == versions_in(pinned)]
    if not matching:
        others = sorted({each.version[0] for each in images})
        choices = ", ".join(f"pytorch-{major}.{minor}" for major, minor in others)
        raise CloudError(f"{problem} Choose from: {choices}.")
    return sorted(matching, key=lambda each: each.sort_key, reverse=True)


def with_one_disk(image: Image) -> Image:
    if len(image.disks) > 1:
        raise CloudError(
            f"{image.id} has several disks ({', '.join(image.disks)}). The others would be "
            "outside the budget, and could outlive the instance. Set `fleet.image` to an image "
            "with a single disk."
        )
    return image


def _describe(cloud: Cloud, region: str, architecture: str, **request: Any) -> list[Image]:
    found = []
    with unless("InvalidAMIID.NotFound", "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable"):
        found = list(paginate(cloud.ec2(region), "describe_images", "Images", **request))
    return [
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


def versions_in(text: str) -> Version:
    """Parses each major.minor as numbers, so that 2.10 is neither 2.1 nor older than 2.9."""
    pairs = re.findall(r"(\d+)\.(\d+)[\d.]*", text)
    return tuple((int(major), int(minor)) for major, minor in pairs)
