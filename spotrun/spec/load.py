"""Validates a document, and words each mistake with its place and its fix."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from spotrun.errors import InputError, suggest
from spotrun.spec.document import Document, KeyPath, dotted, read_document
from spotrun.spec.model import Fleet, Metric, Section, Spec, TrialNeeds
from spotrun.spec.slips import check_shell_syntax

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_SECTIONS: dict[KeyPath, type[Section]] = {
    (): Spec,
    ("trial",): TrialNeeds,
    ("fleet",): Fleet,
    ("metric",): Metric,
}
_KEYS_NOT_BUILT = {
    "data", "deadline", "description", "early_terminate", "entity", "project", "repeat", "run_cap",
    "secrets", "seed", "metric.target", "fleet.bucket", "fleet.hosts",
    "fleet.instance_profile", "fleet.security_groups", "fleet.slurm", "fleet.subnets", "fleet.tags",
}  # fmt: skip
_VALUES_NOT_BUILT = [("method", "random"), ("method", "bayes"), ("fleet.market", "auto")]
_EXPECTED = {
    "int_type": "a whole number, such as 2",
    "float_type": "a number, such as 1 or 0.5",
    "string_type": "text",
    "string_too_short": "text",
    "list_type": "a list, as in [a, b]",
    "dict_type": "a set of keys, as in {key: value}",
}


@dataclass(frozen=True)
class SpecFile:
    spec: Spec
    document: Document
    name: str
    workdir: Path


def load_spec(file: Path, overrides: Iterable[str] = ()) -> SpecFile:
    document = read_document(file)
    for assignment in assignments(overrides):
        document.override(assignment)
    spec = validate(document)
    workdir = (file.parent / Path(spec.workdir).expanduser()).resolve()
    if not workdir.is_dir():
        raise document.error(
            ("workdir",), f"{workdir} is not a folder. Name one, relative to this file."
        )
    check_shell_syntax(document, spec)
    default_name = workdir.name if file.stem == "sweep" else file.stem
    return SpecFile(spec, document, spec.name or default_name, workdir)


def assignments(overrides: Iterable[str]) -> list[str]:
    """One string is one override, and not one for each of its letters."""
    return [overrides] if isinstance(overrides, str) else list(overrides)


def validate(document: Document) -> Spec:
    try:
        return Spec.model_validate(document.data)
    except ValidationError as invalid:
        mistakes = [str(document.error(*_explain(error, document))) for error in invalid.errors()]
        raise InputError("\n".join(mistakes[:10])) from None


def _explain(error: "ErrorDetails", document: Document) -> tuple[KeyPath, str]:
    path = tuple(key for key in error["loc"] if key != "[key]")
    context = error.get("ctx", {})
    got = json.dumps(error["input"], ensure_ascii=False)[:60]
    match error["type"]:
        case "value_error":
            return (*path, *getattr(context["error"], "below", ())), str(context["error"])
        case "extra_forbidden" if _is_a_parameter(path, document):
            return path, f"unknown key. The parameter is `parameters.{path[0]}`."
        case "extra_forbidden":
            return path, _unknown_key(path)
        case "missing":
            return path, "is missing. Add it."
        case "literal_error" if (dotted(path), error["input"]) in _VALUES_NOT_BUILT:
            return path, f"{got} is not supported yet. Use {context['expected']}."
        case "literal_error":
            return path, f"must be {context['expected']}, not {got}."
        case "model_type":
            keys = ", ".join(f"{key}: ..." for key in list(_SECTIONS[path].model_fields)[:2])
            return path, f"must be a set of keys, as in {{{keys}}}, not {got}."
        case "greater_than":
            return path, f"must be above {context['gt']:g}, not {got}."
        case "greater_than_equal":
            return path, f"must be at least {context['ge']:g}, not {got}."
        case kind if kind in _EXPECTED:
            return path, f"must be {_EXPECTED[kind]}, not {got}."
    return path, f"{error['msg']}."


def _is_a_parameter(path: KeyPath, document: Document) -> bool:
    parameters = document.data.get("parameters")
    return len(path) == 1 and isinstance(parameters, dict) and path[0] in parameters


def _unknown_key(path: KeyPath) -> str:
    if dotted(path) in _KEYS_NOT_BUILT:
        return "is not supported yet. Remove it."
    key = str(path[-1])
    for section, model in _SECTIONS.items():
        if key in model.model_fields:
            where = f"under `{dotted(section)}`" if section else "to the top level"
            return f"unknown key here. Move it {where}."
    return f"unknown key. {suggest(key, _SECTIONS[path[:-1]].model_fields)}"
