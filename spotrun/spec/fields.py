"""The kinds of value that a spec holds, and the base of its sections."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from spotrun.spec import units

_T = TypeVar("_T")

_SMALLEST = 1e-12
_SET_BY_THE_AGENT = re.compile(r"SPOTRUN_\w*|CUDA_VISIBLE_DEVICES|(PET_)?MASTER_PORT")


class Mistake(ValueError):
    """A validation error that lies at `below`, under the key being validated."""

    def __init__(self, message: str, *below: str | int) -> None:
        super().__init__(message)
        self.below = below


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise Mistake("is not a variable name. Use letters, digits and `_`.")
    if _SET_BY_THE_AGENT.fullmatch(name):
        raise Mistake("is set by spotrun for each trial. Remove it.")
    return name


def matching(pattern: str, expected: str) -> AfterValidator:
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


def keyword(written: object) -> object:
    """Accept a keyword in any letter case. Every keyword of a spec is in lower case."""
    return written.lower() if isinstance(written, str) else written


def any_case_schema(keywords: Iterable[str]) -> dict[str, str]:
    """Return a JSON Schema for the keywords in any case. Its patterns have no flag for that."""
    pattern = re.sub(
        "[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(keywords)
    )
    return {"type": "string", "pattern": f"^({pattern})$"}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def unquoted(value: object) -> object:
    """Turn `"4"` or `"1e-5"`, as JSON and YAML 1.1 writers leave them, into a number."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d{1,2})?", value):
        with suppress(ValueError):
            if math.isfinite(float(value)):
                return float(value) if re.search("[.eE]", value) else int(value)
    return value


def _whole(value: object) -> object:
    number = unquoted(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _not_tiny(number: float) -> float:
    if 0 < number < _SMALLEST:
        raise Mistake("is too close to 0 to compute with. Raise it.")
    return number


def _written_as(*json_types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(json_types)})


_SCALARS = ["string", "number", "boolean"]

NOT_TINY = AfterValidator(_not_tiny)

Whole = Annotated[int, BeforeValidator(_whole), _written_as("integer", "string")]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole), _written_as("integer", "string")]
Number = Annotated[float, BeforeValidator(unquoted), _written_as("number", "string")]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(units.seconds), _written_as("string")]
Gigabytes = Annotated[
    float, Field(gt=0), NOT_TINY, BeforeValidator(units.gigabytes), _written_as("string")
]
Dollars = Annotated[
    float, Field(gt=0), BeforeValidator(units.dollars), _written_as("number", "string")
]
Text = Annotated[str, Field(min_length=1), _written_as(*_SCALARS)]
Keyword = Annotated[str, BeforeValidator(keyword)]
OneOrMore = Annotated[
    list[_T],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
VariableName = Annotated[str, AfterValidator(_variable_name)]
VariableValue = Annotated[str, _written_as(*_SCALARS)]
TagKey = Annotated[str, AfterValidator(_tag_key)]
TagValue = Annotated[VariableValue, AfterValidator(_tag_value)]
BucketName = Annotated[
    str, matching(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name alone, such as my-lab-runs")
]
SubnetId = Annotated[str, matching(r"subnet-[0-9a-f]+", "a subnet's id, such as subnet-0abc1234")]
ProfileName = Annotated[
    str, matching(r"[\w+=,.@-]{1,128}", "an instance profile's name, not its ARN")
]
DockerImage = Annotated[
    str,
    matching(
        r"([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
        r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
        "an image's name as `docker pull` takes it, such as python:3.12 or ghcr.io/lab/trainer:v2",
    ),
]
JumpHost = Annotated[
    str,
    matching(r"(\w[\w.-]*@)?\w[\w.-]*(:\d{1,5})?", "a Host of ~/.ssh/config, or user@host[:port]"),
]


def _allow_other_spellings(schema: dict[str, Any], section: type["Section"]) -> None:
    for key, described in schema["properties"].items():
        if key not in schema.get("required", []) and "anyOf" not in described:
            about = {k: described.pop(k) for k in ("description", "default") if k in described}
            forms = [described, {"type": "null"}]
            if keywords := section.keywords(key):
                forms.append(any_case_schema(keywords))
            schema["properties"][key] = {"anyOf": forms, **about}
    schema["properties"] |= {key: {"description": "Ignored."} for key in section.service_keys}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        use_attribute_docstrings=True,
        json_schema_extra=_allow_other_spellings,
    )
    service_keys: ClassVar[tuple[str, ...]] = ()  # Ignored, as only the W&B service uses them.

    @classmethod
    def written_keys(cls) -> list[str]:
        """Return the keys as a file has them. Some, such as `from`, cannot name a field."""
        return [each.alias or name for name, each in cls.model_fields.items()]

    @classmethod
    def keywords(cls, key: str) -> tuple[str, ...]:
        """Return the words that `key` chooses from, or none if it takes other values."""
        annotation = cls.model_fields[key].annotation if key in cls.model_fields else None
        return get_args(annotation) if get_origin(annotation) is Literal else ()

    @model_validator(mode="before")
    @classmethod
    def _keywords_in_any_case(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        lowered = {key: keyword(value) for key, value in written.items()}
        return written | {key: word for key, word in lowered.items() if word in cls.keywords(key)}

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        known = cls.written_keys()
        return {
            key: value
            for key, value in written.items()
            if key not in cls.service_keys and (value is not None or key not in known)
        }
