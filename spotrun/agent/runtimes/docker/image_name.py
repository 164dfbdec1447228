"""The parts of an image's name, such as `ghcr.io/lab/trainer:v2`."""

import re
from dataclasses import dataclass

DOCKER_HUB = "docker.io"

_ECR = re.compile(r"(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com|on\.aws)")


@dataclass(frozen=True)
class EcrRepository:
    account: str
    region: str
    name: str

    @property
    def arn(self) -> str:
        return f"arn:aws:ecr:{self.region}:{self.account}:repository/{self.name}"


@dataclass(frozen=True)
class ImageName:
    registry: str
    repository: str

    @classmethod
    def parse(cls, image: str) -> "ImageName":
        """The spec has checked its form."""
        name = image.partition("@")[0]
        registry, _, rest = name.partition("/")
        if not rest or not (re.search("[.:A-Z]", registry) or registry == "localhost"):
            registry, rest = DOCKER_HUB, name
        return cls(registry, rest.partition(":")[0])

    @property
    def ecr(self) -> EcrRepository | None:
        """Its repository, if that is a private one in ECR."""
        found = _ECR.fullmatch(self.registry)
        return EcrRepository(found[1], found[2], self.repository) if found else None


def ecr_repository(image: str | None) -> EcrRepository | None:
    return ImageName.parse(image).ecr if image else None
