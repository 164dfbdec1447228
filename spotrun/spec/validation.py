"""Validates a document, and words each mistake with its place and its fix."""

import json
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from spotrun.errors import InputError, suggest
from spotrun.spec import units
from spotrun.spec.document import Document, KeyPath, dotted
from spotrun.spec.fields import Section
from spotrun.spec.machine import MachineSpec
from spotrun.spec.model import EarlyTerminate, Fleet, Metric, Spec, TrialNeeds
from spotrun.spec.owned import Host, Slurm
from spotrun.spec.parents import From

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_S = TypeVar("_S", bound=Section)

_SECTIONS: dict[KeyPath, type[Section]] = {
    (): Spec,
    ("trial",): TrialNeeds,
    ("fleet",): Fleet,
    ("metric",): Metric,
    ("early_terminate",): EarlyTerminate,
    ("from",): From,
}
_HINTS = {
    "metrics": "A sweep is ranked by one `metric`.",
    **dict.fromkeys(
        ("count", "max_runs", "num_runs", "n_trials"), "Remove it; `run_cap` limits the trials."
    ),
}
_EXAMPLES = {"repeat": "{seed: [1, 2, 3]}", "data": "{mnist: s3://my-bucket/mnist/}"}
_EXPECTED = {
    "int_type": "a whole number, such as 2",
    "float_type": "a number, such as 1 or 0.5",
    "bool_type": "true or false",
    "string_type": "text",
    "string_too_short": "text",
    "list_type": "a list, as in [a, b]",
    "dict_type": "a set of keys, as in {key: value}",
}


def validate_as(model: type[_S], document: Document) -> _S:
    try:
        return model.model_validate(document.data)
    except ValidationError as invalid:
        mistakes = [str(document.error(*_explain(e, document, model))) for e in invalid.errors()]
        raise InputError("\n".join(mistakes[:10])) from None


def _explain(error: "ErrorDetails", document: Document, top: type[Section]) -> tuple[KeyPath, str]:
    path = tuple(key for key in error["loc"] if key != "[key]")
    context = error.get("ctx", {})
    got = json.dumps(error["input"], ensure_ascii=False)[:60]
    match error["type"]:
        case "value_error":
            return (*path, *getattr(context["error"], "below", ())), str(context["error"])
        case "extra_forbidden" if top is not Spec and path[:-1] != ("fleet",):
            return path, f"does not belong in this file. {suggest(str(path[0]), top.model_fields)}"
        case "extra_forbidden" if _is_a_parameter(path, document):
            return path, f"unknown key. The parameter is `parameters.{path[0]}`."
        case "extra_forbidden" if len(path) == 1 and _holds_a_spec(error["input"]):
            return path, "unknown key. Move the keys under it to the top level."
        case "extra_forbidden" if len(path) == 1 and _has_values(error["input"]):
            return path, "unknown key. If it is a parameter, indent it under `parameters`."
        case "extra_forbidden":
            return path, _unknown_key(path)
        case "missing":
            return path, "is missing. Add it."
        case "literal_error":
            return path, f"must be {context['expected']}, not {got}."
        case "dict_type" if dotted(path) in _EXAMPLES:
            return path, f"must be a set of keys, as in {_EXAMPLES[dotted(path)]}, not {got}."
        case "model_type" if path[:1] == ("data",):
            return path, f"must be an S3 prefix, a folder or {{from: ..., at: ...}}, not {got}."
        case "model_type":
            keys = ", ".join(f"{key}: ..." for key in _section_at(path).written_keys()[:2])
            return path, f"must be a set of keys, as in {{{keys}}}, not {got}."
        case "greater_than":
            return path, f"must be above {context['gt']:g}, not {got}."
        case "greater_than_equal":
            return path, f"must be at least {context['ge']:g}, not {got}."
        case "less_than_equal":
            return path, f"must be at most {context['le']:g}, not {got}."
        case "float_type" if path == ("trial", "gpus"):
            hint = units.ambiguity(error["input"])
            return path, f"must be a number, such as 1 or 0.5, or `auto`, not {got}.{hint}"
        case kind if kind in _EXPECTED:
            return path, f"must be {_EXPECTED[kind]}, not {got}.{units.ambiguity(error['input'])}"
    return path, f"{error['msg']}."


def _holds_a_spec(value: object) -> bool:
    return isinstance(value, dict) and value.keys() >= {"method", "parameters"}


def _has_values(value: object) -> bool:
    keys = ("value", "values", "min", "distribution")
    return isinstance(value, dict) and any(key in value for key in keys)


def _section_at(path: KeyPath) -> type[Section]:
    if path[:2] not in (("fleet", "hosts"), ("fleet", "slurm")):
        return _SECTIONS[path]
    if path[-1] == "machine":
        return MachineSpec
    return Host if path[1] == "hosts" else Slurm


def _is_a_parameter(path: KeyPath, document: Document) -> bool:
    parameters = document.data.get("parameters")
    return len(path) == 1 and isinstance(parameters, dict) and path[0] in parameters


def _unknown_key(path: KeyPath) -> str:
    if dotted(path) in _HINTS:
        return f"unknown key. {_HINTS[dotted(path)]}"
    key = str(path[-1])
    if path[0] == "data" and len(path) > 1:
        return f"unknown key. {suggest(key, ['from', 'at'])}"
    for section, model in _SECTIONS.items():
        if path[:-1] in _SECTIONS and key in model.written_keys():
            where = f"under `{dotted(section)}`" if section else "to the top level"
            return f"unknown key here. Move it {where}."
    here = _section_at(path[:-1])
    return f"unknown key. {suggest(key, [*here.written_keys(), *here.service_keys])}"
