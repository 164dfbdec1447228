"""Chooses the runtime that a sweep asks for."""

from collections.abc import Callable
from pathlib import Path

import boto3

from spotrun.agent.assignment import Assignment
from spotrun.agent.runtimes.base import Runtime
from spotrun.agent.runtimes.docker.runtime import Container, DockerRuntime
from spotrun.agent.runtimes.native import NativeRuntime
from spotrun.ledger.records import Manifest


def runtime_for(
    folder: Path,
    assignment: Assignment,
    manifest: Manifest,
    aws: boto3.Session | None,
    may_go_on: Callable[[], bool],
) -> Runtime:
    is_owned = bool(assignment.owned)
    if not (image := assignment.job.container):
        return NativeRuntime(folder, is_owned=is_owned)
    data = [Path(each) for each in manifest.data_links.values()]
    # The sandbox's made-up login must not be sent to the real ECR.
    container = Container(image, assignment.gpu_names, data, None if manifest.simulated else aws)
    return DockerRuntime(folder, container, may_go_on, is_owned=is_owned)
