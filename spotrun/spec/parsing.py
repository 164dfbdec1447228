"""Reads YAML 1.2 into plain data, within limits, and warns about ambiguous values."""

import math
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from spotrun.errors import InputError

KeyPath = tuple[str | int, ...]

MAX_VALUES = 200_000
MAX_DEPTH = 30

_TOO_DEEP = f"nested past {MAX_DEPTH} levels. Flatten it."
_TAG = "tag:yaml.org,2002:"
_TEXT_KEYS: set[KeyPath] = {
    ("name",), ("workdir",), ("setup",), ("command",), ("program",), ("deadline",),
    ("metric", "name"), ("metric", "pattern"), ("profile",), ("from", "sweep"),
    ("fleet", "bucket"), ("fleet", "instance_profile"), ("fleet", "jump_host"),
}  # fmt: skip
_PARAMETER_KEYS = (("parameters",), ("experiments",), ("repeat",))
_YAML_1_1_BOOLEAN = re.compile(r"yes|no|on|off", re.IGNORECASE)


def is_text(path: KeyPath) -> bool:
    """Return whether a scalar here stays text, so that `1.10` reaches a program as written."""
    sections = (("env",), ("command",), ("fleet", "tags"), ("from", "trials"), ("learn_from",))
    return path in _TEXT_KEYS or path[:-1] in sections or (path[:1] == ("data",) and len(path) > 1)


def valid_text(text: str) -> str:
    """Join the surrogate pairs that JSON writes for emoji. Raise ValueError for invalid text."""
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character. Remove it.")
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise ValueError("this is not valid Unicode. Retype it.") from None


def shortened(message: str) -> str:
    """Cut the very long words in a message, since a quoted value can be a megabyte long."""
    return re.sub(r"([^\s`]{60})[^\s`]{240,}", r"\1...", message)


class _Unreadable(Exception):
    """Its arguments are the line's index and the message."""


class _DepthLimitedScanner(Scanner):
    """The standard scanner takes seconds over a long run of opening brackets, and can crash."""

    def fetch_more_tokens(self) -> Any:
        if self.flow_level + len(self.indents) > MAX_DEPTH + 1:
            raise _Unreadable(self.reader.line, _TOO_DEEP)
        try:
            return super().fetch_more_tokens()
        except (ValueError, OverflowError) as error:  # `\Uffffffff` or a %YAML line causes it.
            message = "a number in an escape or a directive is too large. Correct it."
            raise _Unreadable(self.reader.line, message) from error

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        version = super().scan_yaml_directive_value(start_mark)
        if version not in ((1, 1), (1, 2)):
            raise _Unreadable(start_mark.line, "only YAML 1.2 is read. Remove this line.")
        return version


class Parser:
    def __init__(self, source: str, places: dict[KeyPath, str] | None) -> None:
        self._source = source
        self._places = places  # It is None for text that does not come from a file.
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Scanner = _DepthLimitedScanner
        self._sizes: dict[int, int] = {}
        self.warnings: dict[str, str] = {}  # Only the first of each kind is kept.

    def parse(self, text: str, path: KeyPath) -> Any:
        try:
            node = self._yaml.compose(text)
            if node is None:
                return None
            self._check_size(node, depth=0)
            return self._value(node, path)
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text) from error
        except YAMLError as error:
            problem = str(error).splitlines()[0]
            raise InputError(f"{self._source}: {problem}. Save it as plain text.") from error
        except _Unreadable as error:
            line_index, message = error.args
            raise InputError(f"{self._place(line_index)}: {message}") from error
        except RecursionError as error:
            raise InputError(f"{self._source}: {_TOO_DEEP}") from error

    def _syntax_error(self, error: MarkedYAMLError, text: str) -> InputError:
        mark = error.problem_mark or error.context_mark
        line = "".join(text.splitlines()[mark.line : mark.line + 1])
        if "\t" in line:
            fix = "Use spaces, not tabs."
        elif "\xa0" in text:
            pasted = text.count("\n", 0, text.index("\xa0")) + 1
            fix = f"Line {pasted} has a no-break space, as pasted text does. Retype its spaces."
        elif line.startswith("```"):
            fix = "Remove the Markdown fence."
        elif error.context_mark and error.context_mark.line != mark.line:
            start = error.context_mark.line + 1
            fix = f"Check the indentation, quotes and brackets from line {start}."
        else:
            fix = "Check the indentation, and quote text that holds `: `, `{` or `*`."
        return InputError(f"{self._place(mark.line)}: not valid YAML: {error.problem}. {fix}")

    def _place(self, line_index: int) -> str:
        return self._source if self._places is None else f"{self._source}:{line_index + 1}"

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self._place(node.start_mark.line)}: {shortened(message)}")

    def _too_large(self, node: Node) -> InputError:
        limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
        return self._error(node, f"this expands past {limits}. Simplify it.")

    def _check_size(self, node: Node, depth: int) -> int:
        """Count the values that a node would hold with its aliases expanded, and limit them."""
        if depth > MAX_DEPTH:
            raise self._too_large(node)
        if isinstance(node, ScalarNode):
            return 1 + len(node.value) // 100
        if id(node) not in self._sizes:
            is_a_map = isinstance(node, MappingNode)
            inner = [value for _, value in node.value] if is_a_map else node.value
            self._sizes[id(node)] = 1 + sum(self._check_size(each, depth + 1) for each in inner)
        if self._sizes[id(node)] > MAX_VALUES:
            raise self._too_large(node)
        return self._sizes[id(node)]

    def _warn(self, kind: str, node: Node, message: str) -> None:
        self.warnings.setdefault(kind, str(self._error(node, message)))

    def _value(self, node: Node, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise self._too_large(node)
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise self._error(node, f"the tag `{node.tag}` is not supported. Quote the value.")
        if isinstance(node, MappingNode):
            named = [(self._text(key), key, value) for key, value in self._entries(node)]
            return {name: self._child(key, value, (*path, name)) for name, key, value in named}
        if isinstance(node, SequenceNode):
            pair = _split_number(node.value) if path[:1] in _PARAMETER_KEYS else None
            if pair:
                self._warn("list", node, f"`{pair}` is two values. For one, write 0.5 or 1000.")
            return [self._child(item, item, (*path, i)) for i, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _child(self, written_at: Node, node: Node, path: KeyPath) -> Any:
        if self._places is not None:
            self._places[path] = self._place(written_at.start_mark.line)
        return self._value(node, path)

    def _entries(self, node: MappingNode) -> list[tuple[Node, Node]]:
        entries: dict[str, tuple[Node, Node]] = {}
        own: dict[str, Node] = {}
        for (_, value), (key, rest) in pairwise(node.value):
            pair = None if rest.value else _split_by_comma(value, key)
            if pair:
                raise self._error(key, f"the comma splits `{pair}` in two. Write 0.5 or 1000.")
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
        sources = node.value if isinstance(node, SequenceNode) else [node]
        for source in sources:
            if not isinstance(source, MappingNode):
                raise self._error(source, "`<<` takes mappings, as in `<<: *defaults`.")
            yield from self._entries(source)

    def _scalar(self, node: Node, path: KeyPath) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if kind == "str" and _is_bare(node) and path[:1] in _PARAMETER_KEYS:
            self._warn_about_text(node)
        if kind not in ("int", "float", "bool") or is_text(path):
            return self._text(node)
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError, OverflowError) as error:
            raise self._error(node, f"`{node.value}` is not a valid {kind}. Quote it.") from error
        if isinstance(value, float) and not math.isfinite(value):
            quote_it = f', or "{value}" in quotes' if path[:1] in _PARAMETER_KEYS else ""
            raise self._error(node, f"`{node.value}` is not finite. Give a number{quote_it}.")
        if abs(value) > sys.float_info.max:
            message = f"`{node.value}` is too large for a number. Lower it, or quote it as text."
            raise self._error(node, message)
        return value

    def _text(self, node: Node) -> str:
        try:
            return valid_text(node.value)
        except ValueError as error:
            raise self._error(node, str(error)) from error

    def _warn_about_text(self, node: Node) -> None:
        start = f"`{node.value}` is passed on as text"
        if _YAML_1_1_BOOLEAN.fullmatch(node.value):
            self._warn("boolean", node, f"{start}. For a boolean, as in W&B, write true or false.")
        elif re.fullmatch(r"-?\d+,\d+", node.value):
            self._warn("comma", node, f"{start}, as it has a comma. A number is 0.5 or 1000.")
        elif re.fullmatch(r"\d+(:[0-5]\d)+", node.value):
            self._warn("colon", node, f"{start}, as it has a colon. W&B reads it in base 60.")


def _is_bare(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style


def _split_by_comma(left: Node, right: Node) -> str | None:
    """Return the text of two values that look like one number with a comma, such as `0,5`."""
    if _is_bare(left) and _is_bare(right):
        text = f"{left.value},{right.value}"
        adjacent = right.start_mark.index == left.end_mark.index + 1
        if adjacent and re.fullmatch(r"[-$]?\d+,\d\w*", text):
            return text
    return None


def _split_number(items: list[Node]) -> str | None:
    """Find a number that a comma has split, as in `[0,5, 0,9]` or `[1,000]` but not `[1,2,3]`."""
    pairs = [_split_by_comma(*each) for each in pairwise(items)]
    if len(pairs) > 1 and all(pairs[::2]) and not any(pairs[1::2]) and len(pairs) % 2:
        return pairs[0]
    return next((pair for pair in pairs if pair and re.search(r",0\d", pair)), None)
