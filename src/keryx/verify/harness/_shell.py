"""Enough of the shell's grammar to see which programs a check starts, and whose exit status counts."""

import re
import shlex
from dataclasses import dataclass

_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "exec", "time", "command", "builtin"}
_WRAPPERS = {"env", "timeout", "nice", "npx", "xvfb-run", "cross-env", "c8", "nyc"}
_RUN_WRAPPERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "bundle"}
_ASSIGNMENT = re.compile(r"\w+=")


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    produces: bool
    """Its output is piped, captured or saved: something else judges it."""
    last: bool


def parse(text: str) -> list[Command]:
    commands: list[tuple[list[str], bool]] = []
    for line in text.replace("\\\n", " ").splitlines():
        commands += _parse_line(line)
    stripped = [(argv, produces) for words, produces in commands if (argv := _without_wrappers(words))]
    return [Command(argv, produces, number == len(stripped)) for number, (argv, produces) in enumerate(stripped, 1)]


def _parse_line(line: str) -> list[tuple[list[str], bool]]:
    lexer = shlex.shlex(line[:4_000], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # a quotation that goes on in the next line
        tokens = line.split()
    commands: list[tuple[list[str], bool]] = []
    outer: list[list[str]] = []
    words: list[str] = []
    saved = False
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "<(" or (token == "(" and previous.endswith("$")):
            outer.append([*words, "-"])
            words = []
        elif token.startswith(")") and outer:
            commands.append((words, True))
            words = outer.pop()
        elif token in (">", ">>", "&>"):
            saved = saved or (following != "/dev/null" and previous != "2")
        elif token and set(token) <= set("|&;()"):
            commands.append((words, saved or token == "|"))
            words, saved = [], False
        elif previous not in (">", ">>", "&>", ">&") and token != ">&":
            words.append(token)
    return [*commands, (words, saved)]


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
