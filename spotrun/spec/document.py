"""Reads YAML 1.2 into plain data, and remembers where each key was written."""

import codecs
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from spotrun.errors import InputError

KeyPath = tuple[str | int, ...]

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 30

_TAG = "tag:yaml.org,2002:"
_TEXT_KEYS: set[KeyPath] = {
    ("name",), ("workdir",), ("setup",), ("command",), ("program",), ("deadline",),
    ("metric", "name"), ("metric", "pattern"), ("profile",),
    ("fleet", "bucket"), ("fleet", "instance_profile"), ("fleet", "jump_host"),
}  # fmt: skip


@dataclass
class Document:
    file: str
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, str] = field(default_factory=dict)

    def error(self, path: KeyPath, message: str) -> InputError:
        """An error located at `path`, or at the nearest key above it that was written."""
        above = (path[:length] for length in range(len(path), 0, -1))
        place = next((self.places[key] for key in above if key in self.places), self.file)
        return InputError(f"{place}: {dotted(path)}: {message}" if path else f"{place}: {message}")

    def override(self, assignment: str) -> None:
        """Applies one `--set key=value`."""
        key, equals, text = assignment.partition("=")
        if not equals or not key:
            raise InputError(f"--set {assignment}: write it as key=value, as in trial.gpus=0.5.")
        path = _split_key(key.strip())
        place = f"--set {key}"
        parent = self.data
        for depth, name in enumerate(path[:-1], start=1):
            if parent.get(name) is None or (path[0] == "parameters" and depth == 2):
                parent[name] = {}
                self.places[path[:depth]] = place
            if not isinstance(parent[name], dict):
                raise InputError(f"{place}: `{dotted(path[:depth])}` has no keys. Set all of it.")
            parent = parent[name]
        self.places = {at: old for at, old in self.places.items() if at[: len(path)] != path}
        self.places[path] = place
        is_argv = path == ("command",) and text.startswith("[") and text.endswith("]")
        keep_text = _is_text(path) and not is_argv and text != "null"
        parent[path[-1]] = text if keep_text else _Parser(place, None).parse(text, path)


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def read_document(file: Path) -> Document | None:
    """None unless the file is empty or a set of keys."""
    document = Document(str(file))
    data = _Parser(str(file), document.places).parse(_read_text(file), ())
    document.data = {} if data is None else data
    return document if isinstance(document.data, dict) else None


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}. Name a spec file; `spotrun init` writes one."
        ) from error
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{file}: a spec is at most 1 MB. Check that this is the right file.")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8.") from error


def _split_key(key: str) -> tuple[str, ...]:
    section, _, name = key.partition(".")
    if key.startswith("fleet.tags."):
        return tuple(key.split(".", 2))
    if section != "parameters" or not name:
        return tuple(key.split("."))
    # A parameter's name may itself hold dots.
    stem, _, last = name.rpartition(".")
    return (section, stem, last) if stem and last in ("value", "values") else (section, name)


def _is_text(path: KeyPath) -> bool:
    """Whether a scalar here keeps its spelling, so that `1.10` and `false` reach a program."""
    return path in _TEXT_KEYS or path[:-1] in (("env",), ("command",), ("fleet", "tags"))


class _Parser:
    def __init__(self, source: str, places: dict[KeyPath, str] | None) -> None:
        self._source = source
        self._places = places  # None where the text has no lines worth naming
        self._yaml = YAML(typ="safe", pure=True)
        self._values = 0

    def parse(self, text: str, path: KeyPath) -> Any:
        try:
            node = self._yaml.compose(text)
            return None if node is None else self._value(node, path)
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text) from error
        except YAMLError as error:
            problem = str(error).splitlines()[0]
            raise InputError(f"{self._source}: {problem}. Save it as plain text.") from error
        except RecursionError as error:
            raise InputError(f"{self._source}: nested too deeply. Flatten it.") from error

    def _syntax_error(self, error: MarkedYAMLError, text: str) -> InputError:
        mark = error.problem_mark or error.context_mark
        line = "".join(text.splitlines()[mark.line : mark.line + 1])
        if "\t" in line:
            fix = "Use spaces, not tabs."
        elif error.context_mark and error.context_mark.line != mark.line:
            start = error.context_mark.line + 1
            fix = f"Check the indentation, quotes and brackets from line {start}."
        else:
            fix = "Check the indentation, and quote text that holds `: `, `{` or `*`."
        return InputError(f"{self._place(mark.line)}: not valid YAML: {error.problem}. {fix}")

    def _place(self, line_index: int) -> str:
        return self._source if self._places is None else f"{self._source}:{line_index + 1}"

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self._place(node.start_mark.line)}: {message}")

    def _value(self, node: Node, path: KeyPath) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise self._error(
                node,
                f"this expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.",
            )
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise self._error(node, f"the tag `{node.tag}` is not supported. Quote the value.")
        if isinstance(node, MappingNode):
            return {
                key.value: self._child(key, value, (*path, key.value))
                for key, value in self._entries(node)
            }
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*path, i)) for i, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _child(self, written_at: Node, node: Node, path: KeyPath) -> Any:
        if self._places is not None:
            self._places[path] = self._place(written_at.start_mark.line)
        return self._value(node, path)

    def _entries(self, node: MappingNode) -> list[tuple[Node, Node]]:
        entries: dict[str, tuple[Node, Node]] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "a key must be a plain name. Quote text that holds `{`.")
            if key.tag == _TAG + "merge":
                for merged in self._merged(value):
                    entries.setdefault(merged[0].value, merged)
                continue
            if first := own.get(key.value):
                raise self._error(
                    key,
                    f"duplicate key `{key.value}`, first set on line {first.start_mark.line + 1}. "
                    "Keep one of them.",
                )
            own[key.value] = key
            entries[key.value] = (key, value)
        return list(entries.values())

    def _merged(self, node: Node) -> Iterator[tuple[Node, Node]]:
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            self._values += 1
            if not isinstance(source, MappingNode) or self._values > MAX_VALUES:
                raise self._error(source, "`<<` takes a few mappings, as in `<<: *defaults`.")
            yield from self._entries(source)

    def _scalar(self, node: Node, path: KeyPath) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if "\0" in node.value:
            raise self._error(node, "text cannot hold a NUL character. Remove it.")
        if kind not in ("int", "float", "bool") or _is_text(path):
            try:
                # Joins the surrogate pairs that JSON writes for emoji.
                return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeError as error:
                raise self._error(node, "this is not valid Unicode. Retype it.") from error
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError) as error:
            raise self._error(node, f"`{node.value}` is not a valid {kind}. Quote it.") from error
        if isinstance(value, float) and not math.isfinite(value):
            is_passed_on = path[:1] in (("parameters",), ("experiments",))
            quote_it = f', or "{value}" in quotes' * is_passed_on
            raise self._error(node, f"`{node.value}` is not finite. Give a number{quote_it}.")
        return value
