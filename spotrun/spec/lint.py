"""Warns about specs that are valid, but probably not what the user meant."""

import difflib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

from spotrun import command
from spotrun.spec.distributions import Axis, Choice, identity
from spotrun.spec.document import Document
from spotrun.spec.model import Metric, Spec
from spotrun.spec.parameters import is_parameter
from spotrun.spec.value_notes import value_notes

_LONGEST_ARGUMENT = 2**17
_NUMBERS = re.compile(r"-?[\d.]+(e-?\d+)?(,\s+-?[\d.]+(e-?\d+)?)+")


def check_shell_syntax(document: Document, spec: Spec) -> None:
    bash = os.name == "posix" and shutil.which("bash")
    for key, line in [("setup", spec.setup), ("command", spec.command)]:
        if isinstance(line, str) and len(line.encode()) >= _LONGEST_ARGUMENT:
            raise document.error((key,), "is over Linux's limit of 128 KB. Move it into a script.")
        if bash and isinstance(line, str):
            result = subprocess.run([bash, "-n", "-c", line], capture_output=True, env={})
            # Other complaints may come from this machine's bash being older than the image's.
            if re.search(rb"unexpected (EOF|end of file)", result.stderr):
                raise document.error((key,), "leaves a quote, bracket or block open. Close it.")


def lint_warnings(spec: Spec, document: Document) -> Iterator[str]:
    ignored = [key for key in Spec.service_keys if key in document.data]
    raw_metric = document.data.get("metric") or {}
    ignored += [f"metric.{key}" for key in Metric.service_keys if key in raw_metric]
    if ignored:
        yield f"Ignored, as they concern only the W&B service: {', '.join(ignored)}."
    yield from document.warnings
    yield from dict.fromkeys(
        warning
        for _, name, axis in spec.all_axes()
        for warning in _parameter_warnings(name, axis, spec.method)
    )
    yield from _command_warnings(spec)
    yield from _unexpanded_variables(spec)
    yield from value_notes(spec)
    yield from _experiment_warnings(document.data.get("experiments") or [])
    for name, value in spec.env.items():
        if re.search(r"\$\{?[A-Z_]", value):
            yield f"`env.{name}` is passed on as written. To expand its `$`, set it in `command`."
    if spec.trial.timeout and spec.trial.timeout < (spec.trial.duration or 0):
        yield "`trial.timeout` is shorter than `trial.duration`, so trials will time out."


def _parameter_warnings(name: str, axis: Axis, method: str) -> Iterator[str]:
    if isinstance(axis, Choice):
        if axis.size == 1 and _NUMBERS.fullmatch(str(axis.values[0])):
            yield f"`{name}` is one piece of text. For several values, write [{axis.values[0]}]."
        if _has_duplicates(axis.values):
            effect = "some trials are the same" if method == "grid" else "it is drawn more often"
            yield f"`{name}` lists a value twice, so {effect}."
    elif axis.distribution.endswith("log_uniform") and axis.min > 0:
        low, high = map(axis.value, axis.span)
        yield (
            f"The bounds of `{name}` are exponents, so it runs from {low:.4g} to {high:.4g}. "
            f"If they are values, use `{axis.distribution}_values`."
        )
    elif axis.distribution == "int_uniform" and (axis.min, axis.max) == (0, 1):
        yield f"`{name}` is 0 or 1. For the fractions between, write 0.0 and 1.0."
    elif method != "grid" and "uniform" in axis.distribution:
        lowest = axis.value(axis.span[0])
        if axis.min > 0 and lowest == 0:
            yield f"`{name}` can round to 0. Set `q` to no more than `min`."


def _experiment_warnings(experiments: list[dict[str, Any]]) -> Iterator[str]:
    if _has_duplicates(list(experiments)):
        yield "`experiments` lists one twice, so some trials are the same."
    by_name: dict[str, list[Any]] = {}
    for experiment in experiments:
        for name, value in experiment.items():
            by_name.setdefault(name, []).append(value)
    for name, values in by_name.items():
        lists = [each for each in values if isinstance(each, list)]
        # Lists of whole numbers in several entries are usually shapes, such as layer widths.
        are_shapes = len(lists) > 1 and all(type(item) is int for each in lists for item in each)
        choices = [each for each in lists if len(each) > 1 and not _has_duplicates(each)]
        if choices and not are_shapes:
            yield (
                f"`{name}` in `experiments` is one value, a list. To try each of its items, write "
                "{values: [...]}. To keep it whole without this note, write {value: [...]}."
            )
        if any(map(_is_nearly_a_parameter, values)):
            yield (
                f"`{name}` in `experiments` is one value, a map, since a parameter does not have "
                "these keys. To search over it, correct them. To keep it, write {value: {...}}."
            )


def _is_nearly_a_parameter(written: Any) -> bool:
    if not isinstance(written, dict) or is_parameter(written):
        return False
    telling = ["values", "distribution"]
    is_near = any(difflib.get_close_matches(key, telling, cutoff=0.8) for key in written)
    return is_near or written.keys() >= {"min", "max"}


def _command_warnings(spec: Spec) -> Iterator[str]:
    line = spec.trial_command
    for name in command.variables(line):
        if name in spec.secrets:
            yield f"`${{envvar:{name}}}` puts a secret in the process list. Read it in the program."
        elif name not in spec.env and not name.startswith("SPOTRUN_"):
            yield f"`${{envvar:{name}}}` is read on the instance, so set {name} under `env`."
    items = line if isinstance(line, list) else []
    some_have = {name for experiment in spec.experiments for name in experiment}
    for item in items:
        match = re.fullmatch(r"\$\{([A-Z_]+)\}", item)
        if match and match[1] not in {*spec.parameters, *some_have}:
            yield f"`{item}` stays text in a list. For a variable, write `${{envvar:{match[1]}}}`."
    for name in sorted(command.mentioned(line) & some_have):
        if not all(name in experiment for experiment in spec.experiments):
            yield f"`${{{name}}}` is not filled in for the experiments that have no `{name}`."
    has_resume_args = spec.checkpoint and spec.checkpoint.resume_args
    macros = command.mentioned(line) - {*spec.parameters, *some_have}
    if "resume_args" in macros and not has_resume_args:
        yield "`${resume_args}` is always empty. Set `checkpoint.resume_args`, or remove it."


def _unexpanded_variables(spec: Spec) -> Iterator[str]:
    line = spec.trial_command
    if isinstance(line, list) and not any(re.fullmatch(r"-\w*c", item) for item in line):
        for name in dict.fromkeys(re.findall(r"\$(SPOTRUN_\w+)", " ".join(line))):
            yield f"`${name}` stays text in a list. For a variable, write `${{envvar:{name}}}`."
    for _, name, axis in spec.all_axes():
        if isinstance(axis, Choice) and re.search(r"\$\{?SPOTRUN_", str(axis.values)):
            yield f"`{name}` is passed on as written. To expand its `$`, put that in `command`."
    if "SPOTRUN_PARENT" in str(line) and not spec.parents:
        yield "`command` uses $SPOTRUN_PARENT, which is set only in a spec that has `from`."


def _has_duplicates(values: list[object]) -> bool:
    return len(set(map(identity, values))) < len(values)
