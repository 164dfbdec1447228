"""The keys of a spec, their types and their defaults."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    WithJsonSchema,
    computed_field,
    field_validator,
    model_validator,
)

from spotrun import command as commands
from spotrun.spec import units
from spotrun.spec.datasets import Datasets
from spotrun.spec.defaults import DEFAULT_MAX_INSTANCES
from spotrun.spec.distributions import Axis, Range
from spotrun.spec.fields import (
    NOT_TINY,
    BucketName,
    Count,
    DockerImage,
    Dollars,
    Gigabytes,
    JumpHost,
    Keyword,
    Mistake,
    Number,
    OneOrMore,
    ProfileName,
    Seconds,
    Section,
    SubnetId,
    TagKey,
    TagValue,
    Text,
    VariableName,
    VariableValue,
    Whole,
)
from spotrun.spec.files import DEFAULT_OUTPUTS, CheckpointKey, Outputs
from spotrun.spec.metric import EarlyTerminate, Metric
from spotrun.spec.notify import NotifyKey
from spotrun.spec.owned import Hosts, Slurm
from spotrun.spec.parameters import InExperiment, Parameter, ParameterName, Repeated, flattened
from spotrun.spec.parents import FromKey

__all__ = ["DEFAULT_MAX_INSTANCES", "EarlyTerminate", "Fleet", "Metric", "Spec", "TrialNeeds"]

_SMALLEST_SHARE = 0.01
_MAX_TAGS = 45  # EC2 allows 50, and spotrun adds its own.


class TrialNeeds(Section):
    gpus: Annotated[Number, Field(ge=0), NOT_TINY] = 1
    """GPUs for each trial. 0.25 packs four on one, `auto` as many as pays, and 0 rents CPUs."""
    gpu_memory: Gigabytes | None = None
    """Memory that a trial needs on each of its GPUs, such as 4GB."""
    cpus: Annotated[Number, Field(gt=0), NOT_TINY] | None = None
    """vCPUs for each trial, at least. The default is 1, or 2 for each whole GPU."""
    memory: Gigabytes | None = None
    """Main memory for each trial, such as 2GB."""
    duration: Seconds | None = None
    """Your estimate of one trial's run time, such as 3m."""
    speed: dict[str, Annotated[float, Field(gt=0, le=1e12), NOT_TINY]] = {}
    """How many times faster than `duration` a trial runs on a GPU model, as in {L40S: 3}."""
    uploads: Gigabytes = Field(10 / 1024, json_schema_extra={"default": "10MB"})
    """What a trial sends to S3 in all, which costs money from another region."""
    timeout: Seconds | None = None
    """An attempt that runs longer than this fails."""
    stall: Seconds | None = None
    """An attempt fails after this long with no log, metric or file activity."""
    retries: Annotated[Whole, Field(ge=0)] = 0
    """Further attempts after a trial's own failures. Interruptions use none."""
    grace: Seconds = Field(30, json_schema_extra={"default": "30s"})
    """The time between SIGTERM and SIGKILL."""
    checkpoint_every: Seconds = Field(60, json_schema_extra={"default": "1m"})
    """How often a changed checkpoint folder is saved to S3."""
    keep_failed: Seconds | None = None
    """Keep a failed trial's folder and instance this long, for `spotrun ssh`. It is billed."""

    _is_auto: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def packs_itself(self) -> bool:
        """With `gpus: auto`. It is planned for as `gpus: 1`, since that is how it starts."""
        return self._is_auto and self.gpus == 1

    @model_validator(mode="wrap")
    @classmethod
    def _auto_starts_at_one(
        cls, written: Any, validate: ModelWrapValidatorHandler["TrialNeeds"]
    ) -> "TrialNeeds":
        if not isinstance(written, dict) or str(written.get("gpus")).strip().lower() != "auto":
            return validate(written)
        needs = validate(written | {"gpus": 1})
        needs._is_auto = True
        return needs

    @property
    def cpus_or_usual(self) -> float:
        return self.cpus or max(1, 2 * int(self.gpus))

    @field_validator("gpus")
    @classmethod
    def _whole_or_a_fraction(cls, gpus: float) -> float:
        if gpus > 1 and not gpus.is_integer():
            raise Mistake("must be a whole number, or a fraction of one GPU such as 0.5.")
        return gpus

    @model_validator(mode="after")
    def _gpu_memory_needs_a_gpu(self) -> "TrialNeeds":
        if self.gpu_memory and not self.gpus:
            raise Mistake("has no meaning with `gpus: 0`. Remove one of them.", "gpu_memory")
        return self

    @model_validator(mode="after")
    def _not_too_small(self) -> "TrialNeeds":
        if max(self.gpus, self.cpus_or_usual) < _SMALLEST_SHARE:
            message = f"would put too many trials on one instance. Give at least {_SMALLEST_SHARE}."
            raise Mistake(message, "cpus")
        return self


class Fleet(Section):
    max_instances: Annotated[Whole, Field(ge=0, le=10**18)] = DEFAULT_MAX_INSTANCES
    """The most instances to rent at a time. With `hosts` or `slurm`, 0 rents nothing."""
    regions: OneOrMore[Keyword] = []
    """Where to rent. The default is the AWS profile's region."""
    gpu: OneOrMore[str] = []
    """Rent only these GPU models, such as T4."""
    instance_types: OneOrMore[Keyword] = []
    """Rent only these instance types, such as g4dn.xlarge."""
    max_price: Dollars | None = None
    """The highest bid, in USD for one hour of a whole instance."""
    market: Literal["spot", "on-demand", "auto"] = "spot"
    """How instances are bought. `auto`, the default with a deadline, falls back on on-demand."""
    image: Keyword = "pytorch"
    """The Deep Learning AMI, `pytorch`, `pytorch-2.9` or `base`, or the id of an Ubuntu AMI."""
    disk: Gigabytes | None = None
    """The root disk. The default is 100GB, or more for a large image, `data` or `container`."""
    bucket: BucketName | None = None
    """The S3 bucket for the code and the results. The default is spotrun-<account id>."""
    subnets: OneOrMore[SubnetId] = []
    """Launch only in these. The default is the public subnets of the default VPC."""
    security_groups: OneOrMore[Text] = []
    """Names or ids of groups that let your SSH in. spotrun then makes none of its own."""
    instance_profile: ProfileName | None = None
    """An instance profile that may use the bucket. spotrun then makes no role of its own."""
    tags: Annotated[dict[TagKey, TagValue], WithJsonSchema({"type": "object"})] = {}
    """More tags for the instances and their disks."""
    private_addresses: bool = False
    """Give instances no public address, and reach them over a VPN or through `jump_host`."""
    jump_host: JumpHost | None = None
    """The SSH host through which instances are reached. It implies `private_addresses`."""
    hosts: Hosts = []
    """Your own machines, reached over SSH. They are filled before anything is rented."""
    slurm: Slurm | None = None
    """A Slurm cluster, which is likewise filled first."""

    @property
    def has_owned(self) -> bool:
        return bool(self.hosts or self.slurm)

    @property
    def is_private(self) -> bool:
        return self.private_addresses or bool(self.jump_host)

    @field_validator("tags", mode="before")
    @classmethod
    def _null_clears_a_default(cls, tags: object) -> object:
        return {k: v for k, v in tags.items() if v is not None} if isinstance(tags, dict) else tags

    @field_validator("tags")
    @classmethod
    def _not_too_many_tags(cls, tags: dict[str, str]) -> dict[str, str]:
        if len(tags) > _MAX_TAGS:
            raise Mistake(f"has more than {_MAX_TAGS} tags. Remove some.")
        return tags

    @field_validator("image")
    @classmethod
    def _known_image(cls, image: str) -> str:
        if not re.fullmatch(r"pytorch(-[0-9]{1,3}\.[0-9]{1,3})?|base|ami-[0-9a-f]+", image):
            raise Mistake(
                "must be `pytorch`, a version of it such as `pytorch-2.9`, `base`, or an AMI id "
                "such as ami-0abc1234."
            )
        return image


class Spec(Section):
    """A spotrun sweep."""

    service_keys = (
        "description", "entity", "project", "apiVersion", "kind", "controller", "scheduler", "job",
        "image_uri",
    )  # fmt: skip

    name: Text | None = None
    """Names the sweep. The default comes from the file's or the folder's name."""
    workdir: Text = "."
    """The folder to ship, relative to this file."""
    max_code_size: Gigabytes = Field(200 / 1024, json_schema_extra={"default": "200MB"})
    """Shipping more than this is refused."""
    container: DockerImage | None = None
    """A Docker image. `setup` runs once in it, and each trial in a container of the result."""
    setup: Text | None = None
    """Shell lines that run once on each instance, before its trials."""
    command: Annotated[
        str | list[str] | None, WithJsonSchema({"type": ["string", "array", "boolean", "number"]})
    ] = None
    """A shell line or an argv list. ${name} is a parameter's value; ${args} is all of them."""
    program: Text | None = None
    """What ${program} stands for. Alone, it is short for `command: python PROGRAM ${args}`."""
    method: Literal["grid", "random", "bayes"] = "grid"
    """How trials are chosen."""
    parameters: dict[ParameterName, Parameter] = {}
    """Each parameter's value, list of values, distribution or nested `parameters`."""
    experiments: list[dict[ParameterName, InExperiment]] = []
    """Hand-picked combinations, each crossed with `parameters`. They may hold `values` too."""
    repeat: dict[ParameterName, Repeated] = {}
    """Every combination runs once for each of these values, and is ranked by their mean."""
    parents: FromKey | None = Field(None, alias="from")
    """Go on from an earlier sweep's best or chosen trials, with their parameters and files."""
    learn_from: OneOrMore[Text] = []
    """Earlier sweeps whose results `bayes` starts from."""
    run_cap: Count | None = None
    """At most this many trials."""
    seed: Whole = 0
    """Decides the samples and a grid's order. It is not passed to trials."""
    metric: Metric | None = None
    """What ranks the trials."""
    early_terminate: EarlyTerminate | None = None
    """Stops trials that fall behind."""
    outputs: Outputs = DEFAULT_OUTPUTS
    """Files to keep from a trial's working folder, as in .gitignore. `[]` keeps none."""
    checkpoint: CheckpointKey | None = None
    """Where the script saves its state, so that an interrupted trial can go on from there."""
    env: dict[VariableName, VariableValue] = {}
    """Environment variables for `setup` and the trials."""
    secrets: OneOrMore[VariableName] = []
    """Variables to take from the submitter's environment."""
    notify: NotifyKey | None = None
    """The name of a variable that holds a webhook's URL, which is told when the sweep ends."""
    data: Datasets = {}
    """S3 prefixes and local folders, by the name that each has under $SPOTRUN_DATA."""
    trial: TrialNeeds = Field(default_factory=lambda: TrialNeeds.model_validate({}))
    """What one trial needs, and its limits."""
    fleet: Fleet = Field(default_factory=Fleet)
    """What may be rented."""
    budget: Dollars = 10
    """The most to spend, in USD."""
    deadline: Text | None = None
    """When the sweep should be finished: a duration such as 8h, or a date and time."""

    @model_validator(mode="before")
    @classmethod
    def _a_deadline_may_need_on_demand(cls, written: Any) -> Any:
        if isinstance(written, dict) and written.get("deadline"):
            fleet = written.get("fleet") or {}
            if isinstance(fleet, dict) and fleet.get("market") is None:
                return written | {"fleet": fleet | {"market": "auto"}}
        return written

    @field_validator("deadline")
    @classmethod
    def _valid_deadline(cls, deadline: str) -> str:
        units.moment(deadline, now=0)
        return deadline

    @field_validator("command", mode="before")
    @classmethod
    def _line_or_argv(cls, command: object) -> object:
        if isinstance(command, list):
            command = [str(word) for word in command]
        words: list[Any] = command if isinstance(command, list) else [command]
        if not words or not all(isinstance(word, str) for word in words) or not words[0].strip():
            raise Mistake("must be a shell line or a list of words, as in `python train.py`.")
        return command

    @model_validator(mode="after")
    def _consistent(self) -> "Spec":
        if self.command is None and self.program is None:
            raise Mistake(
                "`command` is missing, and so is `program`. Add one, as in "
                "`command: python train.py`, or pass --set program=train.py."
            )
        if both := self.env.keys() & self.secrets:
            raise Mistake("is also under `secrets`. Keep one of them.", "env", min(both))
        if "$" in self.env.get("PATH", ""):
            message = 'is not expanded here. Start `command` with `PATH="...:$PATH"`.'
            raise Mistake(message, "env", "PATH")
        if not self.fleet.max_instances and not self.fleet.has_owned:
            message = "must be at least 1, unless `fleet` has `hosts` or `slurm`."
            raise Mistake(message, "fleet", "max_instances")
        if self.container and self.fleet.slurm:
            raise Mistake(
                "needs Docker, which spotrun does not use on Slurm. Leave out `fleet.slurm`, or "
                "leave out `container` and start `command` with `apptainer exec --nv IMAGE`.",
                "container",
            )
        if self.fleet.is_private and not self.fleet.security_groups:
            message = "private addresses need a group that lets the jump host or the VPN reach "
            raise Mistake(f"{message}port 22. Name one.", "fleet", "security_groups")
        return self

    @model_validator(mode="after")
    def _searchable(self) -> "Spec":
        for index, experiment in enumerate(self.experiments):
            if both := experiment.keys() & (self.parameters.keys() | self.repeat.keys()):
                other = "repeat" if min(both) in self.repeat else "parameters"
                message = f"is also under `{other}`. Set it in one place."
                raise Mistake(message, "experiments", index, min(both))
        if both := self.repeat.keys() & self.parameters.keys():
            raise Mistake("is also under `parameters`. Set it in one place.", "repeat", min(both))
        if not self.metric and (self.method == "bayes" or self.early_terminate):
            message = "needs a `metric`. Add one, as in `metric: {name: val_loss}`."
            raise Mistake(message, "early_terminate" if self.early_terminate else "method")
        if self.learn_from and self.method != "bayes":
            message = f"only `method: bayes` learns from results, and this is `{self.method}`."
            raise Mistake(f"{message} Set that, or remove this key.", "learn_from")
        for key, _, axis in self.all_axes():
            if self.method == "grid" and isinstance(axis, Range) and not axis.size:
                raise Mistake(
                    f"a grid cannot step through `{axis.distribution}`. List its `values`, or "
                    "set `method` to random or bayes.",
                    *key,
                )
        return self

    @property
    def axes(self) -> dict[tuple[str, ...], Axis]:
        """Every parameter that is not a group, by its path of names."""
        return flattened(self.parameters)

    def all_axes(self) -> Iterator[tuple[tuple[str | int, ...], str, Axis]]:
        """Yield the key, dotted name and axis of each parameter, with those of `experiments`."""
        sections = [(("parameters",), self.parameters)]
        numbered = [(("experiments", i), each) for i, each in enumerate(self.experiments)]
        for section, parameters in [*sections, *numbered]:
            for path, axis in flattened(parameters).items():
                inner = [key for name in path[1:] for key in ("parameters", name)]
                yield (*section, path[0], *inner), ".".join(path), axis

    @property
    def replicates(self) -> int:
        """How many trials each combination has."""
        return math.prod(len(each.values) for each in self.repeat.values())

    @property
    def is_open_ended(self) -> bool:
        """Whether a scheduler has to add trials as the sweep goes on."""
        return self.method == "bayes" or (self.method == "random" and not self.run_cap)

    @property
    def trial_command(self) -> str | list[str]:
        if self.command is None:
            return ["python", str(self.program), "${args}"]
        return commands.with_program(self.command, self.program)
