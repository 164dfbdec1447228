"""`fleet.hosts` and `fleet.slurm`: machines that the user already has."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from spotrun.spec.fields import (
    Count,
    JumpHost,
    Mistake,
    OneOrMore,
    Seconds,
    Section,
    Text,
    Whole,
    matching,
)
from spotrun.spec.machine import MachineSpec

LOCALHOST = "localhost"

_GpuIndex = Annotated[Whole, Field(ge=0)]
_Flag = Annotated[str, matching(r"-.+", "one option of sbatch, as in --qos=low")]


def _refuse_one_number(written: object) -> object:
    if isinstance(written, int):
        raise Mistake(f"could be a count or a GPU's number. Write a list, as in [{written}].")
    return written


class Owned(Section):
    folder: Text = "~/.spotrun"
    """Where a sweep's files are kept there while it runs."""
    python: Text | None = None
    """A Python of 3.10 or later for the agent. The default is the first on the PATH."""
    aws_profile: Text | None = None
    """Use this profile of its own, such as `default`, and not short-lived credentials."""
    machine: MachineSpec | None = None
    """What it costs, in the keys of a machine file. The default goes by its GPUs."""


class Host(Owned):
    host: JumpHost
    """A Host of ~/.ssh/config, or user@host[:port]."""
    gpus: Annotated[list[_GpuIndex] | None, BeforeValidator(_refuse_one_number)] = None
    """The GPUs that may be used, by nvidia-smi's numbers. The default is all."""
    cpus: Count | None = None
    """How many CPUs may be used. The default is all."""


class Slurm(Owned):
    login: JumpHost | None = None
    """The login node: a Host of ~/.ssh/config, or user@host[:port]. --local needs none."""
    partition: Text | None = None
    account: Text | None = None
    gpus: Count | None = None
    """For each job. The default is what one trial takes."""
    time: Seconds = Field(4 * 3600, json_schema_extra={"default": "4h"})
    """Each job's time limit. A job that reaches it saves its trials and queues again."""
    jobs: Count = 4
    """The most jobs at a time."""
    flags: OneOrMore[_Flag] = []
    """More options for sbatch."""


def _no_duplicates(hosts: list[Host]) -> list[Host]:
    for index, host in enumerate(hosts):
        if host.host in [each.host for each in hosts[:index]]:
            raise Mistake("is listed twice. List it once, with all its `gpus`.", index)
    return hosts


def _long_form(written: object) -> object:
    hosts = written if isinstance(written, list) else [written]
    return [{"host": each} if isinstance(each, str) else each for each in hosts]


Hosts = Annotated[
    list[Host],
    BeforeValidator(_long_form),
    AfterValidator(_no_duplicates),
    WithJsonSchema({"type": ["array", "object", "string"]}),
]
