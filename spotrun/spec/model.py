"""The keys of a spec, their types and their defaults."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from spotrun.errors import suggest
from spotrun.spec import units

DEFAULT_MAX_INSTANCES = 4
_MOST_TAGS = 45  # EC2 allows 50, and spotrun adds its own

_T = TypeVar("_T")

_DISTRIBUTION_KEYS = {
    "distribution", "min", "max", "q", "mu", "sigma", "a", "b", "probabilities", "parameters",
}  # fmt: skip
_SET_BY_THE_AGENT = re.compile(r"SPOTRUN_\w*|CUDA_VISIBLE_DEVICES|(PET_)?MASTER_PORT")


class Mistake(ValueError):
    """A validation error that lies at `below`, under the key being validated."""

    def __init__(self, message: str, *below: str | int) -> None:
        super().__init__(message)
        self.below = below


def _parameter_values(written: Any) -> list[Any]:
    if isinstance(written, dict):
        for key in written:
            if key in _DISTRIBUTION_KEYS:
                raise Mistake("is not supported yet. List the `values` to try.", key)
            if key not in ("value", "values"):
                raise Mistake(f"unknown key. {suggest(key, ['values', 'value'])}", key)
        if len(written) != 1:
            raise Mistake("give either `value` or `values`.")
        if "value" in written:
            return [written["value"]]
        written = written["values"]
        if not isinstance(written, list):
            raise Mistake("must be a list, as in [1, 2]. For a single one, use `value`.", "values")
    if written is None or written == []:
        raise Mistake("has no values. List at least one; for None, write [null].")
    return written if isinstance(written, list) else [written]


def _parameter_name(name: str) -> str:
    if name == "args" or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise Mistake(
            "rename this parameter. A name starts with a letter or `_`, goes on with letters, "
            "digits and `_.-`, and is not `args`."
        )
    return name


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise Mistake("is not a variable name. Use letters, digits and `_`.")
    if _SET_BY_THE_AGENT.fullmatch(name):
        raise Mistake("is set by spotrun for each trial. Remove it.")
    return name


def _output_pattern(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise Mistake("must lie inside the trial's working folder, as in `out/*.pt`.")
    if any("**" in part and part != "**" for part in path.parts):
        raise Mistake("`**` must stand alone between slashes, as in `**/*.pt`.")
    return pattern


def _shaped(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Mistake(f"must be {expected}.")
        return text

    return AfterValidator(check)


def _tag_key(key: str) -> str:
    if key.lower().startswith(("aws:", "spotrun:")):
        raise Mistake("is reserved, as it starts with `aws:` or `spotrun:`. Rename it.")
    if not 0 < len(key) <= 127:
        raise Mistake("a tag's name has 1 to 127 characters. Rename it.")
    return key


def _tag_value(value: str) -> str:
    if len(value) > 256:
        raise Mistake("is longer than EC2's 256 characters. Shorten it.")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _unit(*json_types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(json_types)})


Seconds = Annotated[float, Field(gt=0), BeforeValidator(units.seconds), _unit("string")]
Gigabytes = Annotated[float, Field(gt=0), BeforeValidator(units.gigabytes), _unit("string")]
Dollars = Annotated[float, Field(gt=0), BeforeValidator(units.dollars), _unit("number", "string")]
Text = Annotated[str, Field(min_length=1)]
OneOrMore = Annotated[
    list[_T],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
ParameterName = Annotated[str, AfterValidator(_parameter_name)]
ParameterValues = Annotated[
    list[Any],
    BeforeValidator(_parameter_values),
    WithJsonSchema(
        {
            "properties": {"value": {}, "values": {"type": "array", "minItems": 1}},
            "additionalProperties": False,
            "minItems": 1,
        }
    ),
]
VariableName = Annotated[str, AfterValidator(_variable_name)]
VariableValue = Annotated[str, _unit("string", "number", "boolean")]
TagKey = Annotated[str, AfterValidator(_tag_key)]
TagValue = Annotated[VariableValue, AfterValidator(_tag_value)]
BucketName = Annotated[
    str, _shaped(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name alone, such as my-lab-runs")
]
SubnetId = Annotated[str, _shaped(r"subnet-[0-9a-f]+", "a subnet's id, such as subnet-0abc1234")]
ProfileName = Annotated[
    str, _shaped(r"[\w+=,.@-]{1,128}", "an instance profile's name, not its ARN")
]
JumpHost = Annotated[
    str,
    _shaped(r"(\w[\w.-]*@)?\w[\w.-]*(:\d{1,5})?", "a Host of ~/.ssh/config, or user@host[:port]"),
]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        return {k: v for k, v in written.items() if v is not None or k not in cls.model_fields}


class Metric(Section):
    name: Text
    """The metric that ranks trials."""
    goal: Literal["minimize", "maximize"] = "minimize"
    """Which way is better."""
    pattern: Text | None = None
    """A regular expression with one group, which finds the value in a line of the log."""

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise Mistake(f"is not a regular expression: {error}. Correct it.") from error
        if groups != 1:
            raise Mistake(r"needs exactly one group, around the number, as in `acc ([\d.]+)`.")
        return pattern


class TrialNeeds(Section):
    gpus: Annotated[float, Field(ge=0)] = 1
    """GPUs for each trial. 0.25 packs four trials on one; 0 rents CPU instances."""
    gpu_memory: Gigabytes | None = None
    """Memory that a trial needs on each of its GPUs, such as 4GB."""
    cpus: Annotated[float, Field(gt=0)] | None = None
    """vCPUs for each trial, at least. The default is 1, or 2 for each whole GPU."""
    memory: Gigabytes | None = None
    """Main memory for each trial, such as 2GB."""
    duration: Seconds | None = None
    """Your estimate of one trial's run time, such as 3m."""
    speed: dict[str, Annotated[float, Field(gt=0)]] = {}
    """How many times faster than `duration` a trial runs on a GPU model, as in {L40S: 3}."""
    uploads: Gigabytes = Field(10 / 1024, json_schema_extra={"default": "10MB"})
    """What a trial sends to S3 in all, which costs money from another region."""
    timeout: Seconds | None = None
    """An attempt that runs longer than this fails."""
    stall: Seconds | None = None
    """An attempt fails after this long with no log, metric or file activity."""
    retries: Annotated[int, Field(ge=0)] = 0
    """Further attempts after a trial's own failures. Interruptions use none."""
    grace: Seconds = Field(30, json_schema_extra={"default": "30s"})
    """The time between SIGTERM and SIGKILL."""
    checkpoint_every: Seconds = Field(60, json_schema_extra={"default": "1m"})
    """How often a changed checkpoint folder is saved to S3."""
    keep_failed: Seconds | None = None
    """Keep a failed trial's folder and instance this long, for `spotrun ssh`. It is billed."""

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


class Fleet(Section):
    max_instances: Annotated[int, Field(ge=1)] = DEFAULT_MAX_INSTANCES
    """The most instances to rent at a time."""
    regions: OneOrMore[str] = []
    """Where to rent. The default is the AWS profile's region."""
    gpu: OneOrMore[str] = []
    """Rent only these GPU models, such as T4."""
    instance_types: OneOrMore[str] = []
    """Rent only these instance types, such as g4dn.xlarge."""
    max_price: Dollars | None = None
    """The highest bid, in USD for one hour of a whole instance."""
    market: Literal["spot", "on-demand", "auto"] = "spot"
    """How instances are bought. `auto`, the default with a deadline, falls back on on-demand."""
    image: str = "pytorch"
    """The Deep Learning AMI, `pytorch` or `base`, or the id of an Ubuntu AMI."""
    disk: Gigabytes | None = None
    """The root disk. The default is 100GB, or more for a large image."""
    bucket: BucketName | None = None
    """The S3 bucket for the code and the results. The default is spotrun-<account id>."""
    subnets: OneOrMore[SubnetId] = []
    """Launch only in these. The default is the public subnets of the default VPC."""
    security_groups: OneOrMore[Text] = []
    """Names or ids of groups that let your SSH in. spotrun then makes none of its own."""
    instance_profile: ProfileName | None = None
    """An instance profile that may use the bucket. spotrun then makes no role of its own."""
    tags: dict[TagKey, TagValue] = {}
    """More tags for the instances and their disks."""
    private_addresses: bool = False
    """Give instances no public address, and reach them over a VPN or through `jump_host`."""
    jump_host: JumpHost | None = None
    """The SSH host through which instances are reached. It implies `private_addresses`."""

    @property
    def is_private(self) -> bool:
        return self.private_addresses or bool(self.jump_host)

    @field_validator("tags", mode="before")
    @classmethod
    def _null_clears_a_default(cls, tags: object) -> object:
        return {k: v for k, v in tags.items() if v is not None} if isinstance(tags, dict) else tags

    @field_validator("tags")
    @classmethod
    def _few_enough(cls, tags: dict[str, str]) -> dict[str, str]:
        if len(tags) > _MOST_TAGS:
            raise Mistake(f"has more than {_MOST_TAGS} tags. Remove some.")
        return tags

    @field_validator("image")
    @classmethod
    def _known_image(cls, image: str) -> str:
        if not re.fullmatch(r"pytorch|base|ami-[0-9a-f]+", image):
            raise Mistake("must be `pytorch`, `base` or an AMI id such as ami-0abc1234.")
        return image


class Spec(Section):
    """A spotrun sweep."""

    name: Text | None = None
    """Names the sweep. The default comes from the file's or the folder's name."""
    workdir: Text = "."
    """The folder to ship, relative to this file."""
    max_code_size: Gigabytes = Field(200 / 1024, json_schema_extra={"default": "200MB"})
    """Shipping more than this is refused."""
    setup: Text | None = None
    """Shell lines that run once on each instance, before its trials."""
    command: Annotated[
        str | list[str] | None,
        WithJsonSchema({"type": ["string", "array"]}),
    ] = None
    """A shell line or an argv list. ${name} is a parameter's value; ${args} is all of them."""
    program: Text | None = None
    """Short for `command: python PROGRAM ${args}`."""
    method: Literal["grid"] = "grid"
    """How trials are chosen."""
    parameters: dict[ParameterName, ParameterValues] = {}
    """Each parameter's value, or its list of values. Every combination is a trial."""
    experiments: list[dict[ParameterName, Any]] = []
    """Hand-picked combinations, each crossed with `parameters`."""
    metric: Metric | None = None
    """What ranks the trials."""
    outputs: OneOrMore[Annotated[str, AfterValidator(_output_pattern)]] = []
    """Glob patterns of files to collect from each trial's working folder."""
    env: dict[VariableName, VariableValue] = {}
    """Environment variables for `setup` and the trials."""
    trial: TrialNeeds = Field(default_factory=lambda: TrialNeeds.model_validate({}))
    """What one trial needs, and its limits."""
    fleet: Fleet = Field(default_factory=Fleet)
    """What may be rented."""
    budget: Dollars = 10
    """The most that the sweep's instances may cost, in USD."""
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
    def _a_moment(cls, deadline: str) -> str:
        units.moment(deadline, now=0)
        return deadline

    @field_validator("command", mode="before")
    @classmethod
    def _line_or_argv(cls, command: object) -> object:
        words: list[Any] = command if isinstance(command, list) else [command]
        if not words or not all(isinstance(word, str) for word in words) or not words[0].strip():
            raise Mistake("must be a shell line or a list of words, as in `python train.py`.")
        return command

    @model_validator(mode="after")
    def _consistent(self) -> "Spec":
        if self.command is None and self.program is None:
            raise Mistake("`command` is missing. Add one, as in `command: python train.py`.")
        if self.command is not None and self.program is not None:
            raise Mistake("is not supported beside `command` yet. Keep one of them.", "program")
        if "$" in self.env.get("PATH", ""):
            message = 'is not expanded here. Start `command` with `PATH="...:$PATH"`.'
            raise Mistake(message, "env", "PATH")
        if self.fleet.is_private and not self.fleet.security_groups:
            message = "private addresses need a group that lets the jump host or the VPN reach "
            raise Mistake(f"{message}port 22. Name one.", "fleet", "security_groups")
        for index, experiment in enumerate(self.experiments):
            for name in experiment:
                if name in self.parameters:
                    message = "is also under `parameters`. Set it in one place."
                    raise Mistake(message, "experiments", index, name)
        return self

    @property
    def trial_command(self) -> str | list[str]:
        return self.command or ["python", str(self.program), "${args}"]
