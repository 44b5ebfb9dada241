"""Enough of the shell's grammar to see which programs a check starts, and whose exit status counts."""

import re
import shlex
from dataclasses import dataclass, replace
from itertools import pairwise

_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "exec", "time", "command", "builtin"}
_WRAPPERS = {"env", "timeout", "nice", "npx", "xvfb-run", "cross-env", "c8", "nyc"}
_RUN_WRAPPERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "bundle"}
_ASSIGNMENT = re.compile(r"\w+=")


ENTER, LEAVE = ("(",), (")",)
"""The arguments of the two commands that stand for a subshell's brackets."""
_PASSIVE_FILTERS = {"tail", "tee", "cat"}


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    produces: bool = False
    """Its output is piped or captured, for something else to judge."""
    saved: bool = False
    """Its output goes to a file."""
    last: bool = False


def parse(text: str) -> list[Command]:
    commands = _commands(text)
    for number in reversed(range(len(commands) - 1)):  # what is only shortened or copied is judged by nothing else
        follower = commands[number + 1]
        if commands[number].produces and follower.argv[0] in _PASSIVE_FILTERS and not follower.produces:
            commands[number] = replace(commands[number], produces=False)
    real = [number for number, command in enumerate(commands) if command.argv not in (ENTER, LEAVE)]
    return [replace(command, last=[number] == real[-1:]) for number, command in enumerate(commands)]


def with_variables_filled(text: str) -> str:
    """Put in the variables that the text itself sets to one plain word."""
    values = dict(re.findall(r"""(?<![\w-])(\w+)=["']?([\w./-]+)["']?(?=[\s;]|$)""", text))
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda use: values.get(use[1] or use[2], use[0]), text)


def hides_its_status(text: str) -> bool:
    """Whether it has pipes, and all of them only shorten or copy the output, as `| tail` does."""
    commands = _commands(text)
    ends = [after.argv[0] for before, after in pairwise(commands) if before.produces]
    return bool(ends) and _PASSIVE_FILTERS.issuperset(ends)


def _commands(text: str) -> list[Command]:
    found = [command for line in text.replace("\\\n", " ").splitlines() for command in _parse_line(line)]
    return [replace(command, argv=argv) for command in found if (argv := _without_wrappers(list(command.argv)))]


def _parse_line(line: str) -> list[Command]:
    line = re.sub(r'"(\$\((?:[^()]|\([^()]*\))*\))"', r" \1 ", line)  # else the quotes would hide its commands
    lexer = shlex.shlex(line[:4_000], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # a quotation that goes on in the next line
        tokens = line.split()
    commands: list[Command] = []
    outer: list[list[str]] = []
    words: list[str] = []
    saved = False
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "<(" or (token == "(" and previous.endswith("$")):
            outer.append([*words, "-"])
            words = []
        elif token.startswith(")") and outer:
            commands.append(Command(tuple(words), produces=True))
            words = outer.pop()
        elif token in (">", ">>", "&>"):
            saved = saved or (following != "/dev/null" and previous != "2")
        elif token and set(token) <= set("|&;()"):
            commands.append(Command(tuple(words), token in ("|", "|&"), saved))
            commands += [Command((bracket,)) for bracket in token if bracket in "()"]
            words, saved = [], False
        elif previous not in (">", ">>", "&>", ">&") and token != ">&":
            words.append(token)
    return [*commands, Command(tuple(words), saved=saved)]


def _without_wrappers(words: list[str]) -> tuple[str, ...]:
    wrapped = False
    while words:
        first = words[0]
        if first in _RUN_WRAPPERS and words[1:2] in (["run"], ["exec"]):
            words, wrapped = words[2:], True
        elif first in _WRAPPERS:
            words, wrapped = words[1:], True
        elif first in _KEYWORDS or _ASSIGNMENT.match(first) or (wrapped and re.match(r"-|\d", first)):
            words = words[1:]
        else:
            break
    return tuple(words)
