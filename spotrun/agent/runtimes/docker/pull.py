"""Gets the spec's image onto the machine, and tells a wrong name from a passing failure."""

import base64
import json
import logging
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import boto3
from botocore.config import Config

from spotrun.agent.health import Broken
from spotrun.agent.process import UserProcess
from spotrun.agent.runtimes.base import UnusableImage
from spotrun.agent.runtimes.docker.client import Docker, DockerFailed
from spotrun.agent.runtimes.docker.image_name import ImageName
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.timings import timings

# The words of Docker's own image store, and of containerd's.
_MISSING = re.compile(
    r"manifest unknown|name unknown|manifest for \S+ not found|\S+: not found$|"
    r"no matching manifest|no match for platform|invalid reference format"
)
# Most registries answer so for a repository that does not exist.
_DENIED = re.compile(
    r"pull access denied|: denied|unauthorized|no basic auth credentials|403 forbidden",
    re.IGNORECASE,
)
_ECR_CONFIG = Config(retries={"mode": "standard"}, connect_timeout=10, read_timeout=30)
_CHECK_THE_NAME = (
    "Check the name and its tag. A private image must be in ECR, unless it is for your own "
    "machine and you have run `docker login` there"
)
_ALLOW_ECR = "Check the name, and that the machine has what `spotrun policy ecr` prints"


def ensure_image(
    docker: Docker, image: str, aws: boto3.Session | None, may_go_on: Callable[[], bool]
) -> bool:
    """Returns whether the image is there, which it is unless `may_go_on` ended the pull.

    Raises:
        UnusableImage: The registry has no such image, or keeps it from this machine.
        Broken: The pull keeps failing for another reason.
    """
    with suppress(DockerFailed):
        docker.run("image", "inspect", "--format", "{{.Id}}", image)
        return True
    logging.warning("Pulling %s.", image)
    is_in_ecr = bool(aws and ImageName.parse(image).ecr)
    failing_since, pause_s = 0.0, timings.heartbeat_s / 15
    while may_go_on():
        try:
            return _pull(docker, image, aws if is_in_ecr else None, may_go_on)
        except DockerFailed as failure:
            failing_since = failing_since or time.monotonic()
            _give_up_if_final(image, failure.output, is_in_ecr, time.monotonic() - failing_since)
            logging.warning("Trying again after: %s", failure.output)
        try_at = time.monotonic() + pause_s
        pause_s = min(2 * pause_s, timings.heartbeat_s)
        while time.monotonic() < try_at and may_go_on():
            time.sleep(0.1)
    return False


def _give_up_if_final(image: str, said: str, is_in_ecr: bool, failing_s: float) -> None:
    what = f"the image {image} cannot be pulled ({said})"
    is_denied = _DENIED.search(said)
    if _MISSING.search(said) or (is_denied and not is_in_ecr):
        raise UnusableImage(f"{what}. {_CHECK_THE_NAME}")
    # A new permission takes a while to count, and a name server can fail for a moment.
    if (is_denied or "no such host" in said) and failing_s > timings.report_in_s:
        raise UnusableImage(f"{what}. {_ALLOW_ECR if is_denied else _CHECK_THE_NAME}")
    if "no space left" in said:
        raise Broken(f"{what}. Make room for Docker's images, or raise `fleet.disk`")
    if failing_s > timings.outage_s:
        raise Broken(f"{what}. Check the registry and the route to it, and then `resume`")


def _pull(
    docker: Docker, image: str, aws: boto3.Session | None, may_go_on: Callable[[], bool]
) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        config = _log_in(docker, ImageName.parse(image), aws, Path(folder)) if aws else None
        output = bytearray()
        argv = docker.argv("pull", "--quiet", image, config=config)
        process = UserProcess(argv, Path("/"), docker.env, output.extend)
        while not process.exited.wait(0.1) and may_go_on():
            pass
        is_finished = process.exited.is_set()
        process.kill()
    if is_finished and process.exit_status != 0:
        raise DockerFailed("pull", output.decode(errors="replace"))
    return is_finished


def _log_in(docker: Docker, name: ImageName, aws: boto3.Session, config: Path) -> Path | None:
    """Returns the config to pull with, or None for the user's own, which may have a login."""
    assert name.ecr
    try:
        answer = aws.client("ecr", name.ecr.region, config=_ECR_CONFIG).get_authorization_token()
    except AWS_ERRORS as error:
        if "AccessDenied" not in str(error):
            raise DockerFailed("login", str(error)) from error
        logging.warning("ECR gives no login: %s", error)
        return None
    token = base64.b64decode(answer["authorizationData"][0]["authorizationToken"]).decode()
    user, _, password = token.partition(":")
    # With no entry at all, Docker would put the password in the user's keyring.
    (config / "config.json").write_text(json.dumps({"auths": {name.registry: {}}}))
    login = "login", "--username", user, "--password-stdin", name.registry
    docker.run(*login, stdin=password, config=config)
    return config
