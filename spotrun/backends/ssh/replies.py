"""Parses what the scripts on a host or a login node print."""

from collections import defaultdict
from dataclasses import dataclass

from spotrun.agent.gpus import parse_listing
from spotrun.backends.ssh import slurm

_RUNNING = ("RUNNING", "COMPLETING")


@dataclass(frozen=True)
class Card:
    name: str
    memory_gb: float | None  # as nvidia-smi shows it
    uses_mig: bool


@dataclass(frozen=True)
class Inventory:
    system: str
    python: str | None
    missing_programs: list[str]
    cpus: int
    memory_gb: float
    gpus: dict[int, Card]  # by nvidia-smi's number
    docker_info: str  # what `docker info` printed, if it was asked
    # Only a cluster has the rest.
    partition: str  # where Slurm would put the job
    time_limits: dict[str, float]  # in minutes, by partition
    qos_may_lift_limit: bool


@dataclass(frozen=True)
class Agent:
    """A process on a host, or a Slurm job."""

    id: str
    state: str
    reason: str = ""  # why it waits

    @property
    def is_running(self) -> bool:
        return self.state in _RUNNING


def read_inventory(output: str) -> Inventory:
    facts = _facts(output)
    last = {name: values[-1] for name, values in facts.items()}
    limits = (line.partition(" ") for line in facts["time-limit"])
    has_lifting_qos = any("PartitionTimeLimit" in flags for flags in facts["qos-flags"])
    return Inventory(
        system=last.get("system", ""),
        python=last.get("python"),
        missing_programs=facts["missing"],
        cpus=int(last.get("cpus") or 1),
        memory_gb=int(last.get("memory") or 0) / 2**20,
        gpus=_cards(facts["gpu"], facts["gpu-details"]),
        docker_info=last.get("docker", ""),
        partition=last.get("partition", ""),
        time_limits={name: slurm.minutes(limit) for name, _, limit in limits},
        qos_may_lift_limit=has_lifting_qos or bool(last.get("qos")),
    )


def read_agents(output: str) -> tuple[list[Agent], str]:
    """Returns the agents that are running or queued, and why one could not start."""
    facts = _facts(output)
    return [_agent(line) for line in facts["agent"]], " ".join(facts["complaint"])


def _agent(line: str) -> Agent:
    name, state, partitions, reason = [*line.split(" ", 3), "", ""][:4]
    # A job that is queued in several partitions shows the reason of only one.
    is_about_one_of_many = "," in partitions and reason.startswith("Partition")
    if state in _RUNNING or is_about_one_of_many:
        return Agent(name, state)
    return Agent(name, state, reason.partition(",")[0])


def _cards(listing: list[str], details: list[str]) -> dict[int, Card]:
    """The details can be missing, since one lost GPU fails their whole query."""
    rows = [line.split(", ") for line in details]
    by_uuid = {row[0]: row[1:] for row in rows if len(row) == 3}
    cards = {}
    for gpu in parse_listing(listing):
        mib, mig_mode = by_uuid.get(gpu.uuid, ["", ""])
        memory_gb = int(mib) / 1024 if mib.isdigit() else None
        cards[gpu.number] = Card(gpu.name, memory_gb, bool(gpu.mig_uuids) or mig_mode == "Enabled")
    return cards


def _facts(output: str) -> defaultdict[str, list[str]]:
    """Collects the lines `spotrun NAME VALUE`. Any others come from the shell's start-up files."""
    facts = defaultdict(list)
    for line in output.splitlines():
        if line.startswith("spotrun "):
            name, _, value = line.removeprefix("spotrun ").partition(" ")
            facts[name].append(value.strip())
    return facts
