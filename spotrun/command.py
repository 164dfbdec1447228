"""Puts a trial's parameters into its command, so that their text is never run."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from spotrun.errors import InputError, suggest

BASH = "/bin/bash"  # by its path, as `env` may replace PATH

Command = str | list[str]
Params = Mapping[str, object]

_PLACEHOLDER = re.compile(r"\$\{([^${}]*)\}")
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_ESCAPABLE = re.compile(rf"(\\?){_PLACEHOLDER.pattern}")
_SHELLS_OWN = re.compile(r"[A-Z_][A-Z0-9_]*(?![\w.])|[^A-Za-z_]")
_HEREDOC = re.compile(r"""<<-?\s*(['"\\]?)(\w+)['"]?""")
_WANDB_MACRO = re.compile(r"env|interpreter|program|args_(no|json|append|override)\w*|envvar:\w+")
_PRELUDE = [
    # On SIGTERM bash keeps the program's exit status, and starts nothing further.
    "trap 'exit $?' TERM",
    # `python train.py | tee log` fails with the program, but `yes | ...` not with `yes`.
    "set -o pipefail",
    """trap 'set -- $? "${PIPESTATUS[@]}"; [ $1 != 141 ] || exit ${!#}' EXIT""",
]


class _Context(Enum):
    BARE = auto()
    DOUBLE_QUOTES = auto()
    SINGLE_QUOTES = auto()
    ARITHMETIC = auto()
    HEREDOC = auto()
    LITERAL_HEREDOC = auto()


@dataclass(frozen=True)
class _Placeholder:
    name: str
    start: int
    end: int
    context: _Context


def argv(command: Command, params: Params) -> list[str]:
    """What to execute for one trial."""
    if isinstance(command, list):
        return [word for item in command for word in _expand_item(item, params)]
    # Values travel in shell variables, which bash expands but does not parse, so even a
    # misread quote cannot run one.
    prelude = list(_PRELUDE)

    def reference(word: str, context: _Context) -> str:
        variable = f"_spotrun_{len(prelude)}"
        prelude.append(f"{variable}={shlex.quote(word)}")
        forms = {_Context.BARE: '"${%s}"', _Context.SINGLE_QUOTES: "'\"${%s}\"'"}
        return forms.get(context, "${%s}") % variable

    line = "".join(
        part if isinstance(part, str) else " ".join(reference(word, part[1]) for word in part[0])
        for part in _split(command, params)
    )
    return [BASH, "-c", "; ".join([*prelude, line])]


def display(command: Command, params: Params) -> str:
    """The command as a person would type it."""
    if isinstance(command, list):
        return shlex.join(argv(command, params))
    return "".join(
        part if isinstance(part, str) else " ".join(_literal(word, part[1]) for word in part[0])
        for part in _split(command, params)
    ).strip()


def unused(command: Command, names: list[str]) -> list[str]:
    """The parameters that the command does not pass on."""
    used = set(_PLACEHOLDER.findall(command if isinstance(command, str) else " ".join(command)))
    return [] if "args" in used else [name for name in names if name not in used]


def _literal(word: str, context: _Context) -> str:
    if context is _Context.BARE:
        return shlex.quote(word)
    if context is _Context.SINGLE_QUOTES:
        return word.replace("'", "'\"'\"'")
    return re.sub(r'([$`"\\])', r"\\\1", word)


def _words(name: str, params: Params) -> list[str] | None:
    """What `${name}` stands for, or None if it belongs to the shell."""
    if name in params:
        return [str(params[name])]
    if name == "args":
        return [f"--{key}={value}" for key, value in params.items()]
    if _SHELLS_OWN.match(name):
        return None
    if _WANDB_MACRO.fullmatch(name):
        raise InputError(f"the macro `${{{name}}}` is not supported yet. Write out its text.")
    raise InputError(
        f"`${{{name}}}` is not a parameter. {suggest(name, [*params, 'args'])} "
        f"To keep it as it is, write `\\${{{name}}}`; for a shell variable, `${name}`."
    )


def _expand_item(item: str, params: Params) -> list[str]:
    if (whole := _PLACEHOLDER.fullmatch(item)) and (words := _words(whole[1], params)) is not None:
        return words

    def text(match: re.Match[str]) -> str:
        words = None if match[1] else _words(match[2], params)
        return match[0].removeprefix("\\") if words is None else " ".join(words)

    return [_ESCAPABLE.sub(text, item)]


def _split(line: str, params: Params) -> Iterator[str | tuple[list[str], _Context]]:
    """The line as its own text, and the words that replace each placeholder."""
    position = 0
    for found in _placeholders(line):
        literal = found.context in (_Context.SINGLE_QUOTES, _Context.LITERAL_HEREDOC)
        if literal and not _PLAIN_NAME.fullmatch(found.name):
            continue  # another program's syntax, such as Hydra's '${now:%H}'
        if literal and line[: found.start].endswith("\\"):
            yield line[position : found.start - 1]  # bash would keep the backslash here
            position = found.start
            continue
        words = _words(found.name, params)
        if words is None:
            continue
        if found.context is _Context.LITERAL_HEREDOC:
            raise InputError(
                f"`${{{found.name}}}` is in a quoted here-document. Unquote its delimiter."
            )
        # bash evaluates a variable's text inside $((...)).
        if found.context is _Context.ARITHMETIC and not re.fullmatch(r"-?\d+", " ".join(words)):
            raise InputError(f"`${{{found.name}}}` is inside $((...)), so it must be an integer.")
        yield line[position : found.start]
        yield words, found.context
        position = found.end
    yield line[position:]


@lru_cache(maxsize=8)
def _placeholders(line: str) -> list[_Placeholder]:
    """Each `${...}` of a shell line, with the quoting that it stands in."""
    found: list[_Placeholder] = []
    nesting = [(_Context.BARE, "")]  # each context, with the text that closes it
    heredoc: re.Match[str] | None = None
    at = 0
    while at < len(line):
        context, closer = nesting[-1]
        unquoted = context in (_Context.BARE, _Context.ARITHMETIC)
        step = 1
        if match := _PLACEHOLDER.match(line, at):
            found.append(_Placeholder(match[1], at, match.end(), context))
            step = len(match[0])
        elif closer and line.startswith(closer, at):
            nesting.pop()
            step = len(closer)
        elif context in (_Context.SINGLE_QUOTES, _Context.LITERAL_HEREDOC):
            pass
        elif line[at] == "\\":
            step = 2
        elif line.startswith("$((", at) or (context is _Context.BARE and line.startswith("((", at)):
            nesting.append((_Context.ARITHMETIC, "))"))
            step = 3 if line[at] == "$" else 2
        elif line.startswith("$(", at):
            nesting.append((_Context.BARE, ")"))
            step = 2
        elif line[at] == "`":
            nesting.append((_Context.BARE, "`"))
        elif unquoted and line[at] == "(":
            nesting.append((context, ")"))
        elif context is not _Context.BARE:
            pass
        elif line[at] in "'\"":
            quoted = _Context.SINGLE_QUOTES if line[at] == "'" else _Context.DOUBLE_QUOTES
            nesting.append((quoted, line[at]))
        elif line[at] == "#" and (at == 0 or line[at - 1].isspace()):
            step = len(line[at:].partition("\n")[0])
        elif line.startswith("<<<", at):
            step = 3
        elif match := _HEREDOC.match(line, at):
            heredoc, step = match, len(match[0])
        elif line[at] == "\n" and heredoc:
            body = _Context.LITERAL_HEREDOC if heredoc[1] else _Context.HEREDOC
            nesting.append((body, f"\n{heredoc[2]}\n"))
            heredoc = None
        at += step
    return found
