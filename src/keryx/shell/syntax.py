"""Parsing shell text, and finding the programs that it starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import dropwhile

_OPERATOR = re.compile(r"&>>?|\d?(?:<<<|<<-?|>>|>&|<&|>\||[<>](?!\())|&&|\|\||\|&|[;&|\n]")
_PLAIN = re.compile(r"[^\s'\"\\$`;&|<>()]+")
_PLAIN_IN_QUOTES = re.compile(r'[^"\\$`]+')
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
_MAX_LAYERS = 12
_KEYWORDS = frozenset({"if", "then", "else", "elif", "fi", "while", "until", "do", "done", "esac", "!", "{", "}"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_WRAPPERS = {  # Each with its options that take a value.
    "sudo": "-u -g -h -p -C -D -R -T -U --user --group --chdir",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "timeout": "-s -k --signal --kill-after",
    "nice": "-n",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "time": "-f -o",
    "xargs": "-I -n -P -L -d -a -s -E",
    "exec": "-a",
    "pipx run": "--spec --python",
    "npx": "-p --package",
    "uvx": "--from --with -p --python",
    "uv run": "--with -p --python --extra --group --project --directory --package",
    "conda run": "-n -p --name --prefix",
    **dict.fromkeys(("nohup", "setsid", "command", "builtin", "busybox", "xvfb-run", "bunx"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "bundle exec", "pnpm exec", "npm exec"), ""),
}


@dataclass
class Command:
    argv: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """Files that its output is redirected to."""
    stdin: str = ""
    """Its here-document or here-string."""
    then: str = ""
    """The operator that follows it."""


@dataclass
class _Level:
    """The state of reading one subshell or substitution."""

    closer: str = ""
    command: Command = field(default_factory=Command)
    word: list[str] | None = None
    redirect: str = ""
    quoted: bool = False


def parse(text: str) -> list[Command]:
    """The simple commands of `text`, each substitution before the command that holds it."""
    return _Reader(text).read()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._levels = [_Level()]
        self._commands: list[Command] = []
        self._documents: list[tuple[str, Command]] = []

    def read(self) -> list[Command]:
        while self._at < len(self._text):
            self._step(self._levels[-1], self._text[self._at])
        while self._levels:
            self._end_command("")
            self._levels.pop()
        return self._commands

    def _step(self, level: _Level, char: str) -> None:
        pair = self._text[self._at : self._at + 2]
        if char == "\\":
            self._escape(level, pair[1:])
        elif char == level.closer and not level.quoted:
            self._end_command("")
            self._levels.pop()
            self._at += 1
        elif pair == "$(" or char == "`":
            self._add("$()", 0)
            self._open("`" if char == "`" else ")", 1 if char == "`" else 2)
        elif char == '"':
            level.quoted = not level.quoted
            self._add("", 1)
        elif level.quoted:
            self._add_run(_PLAIN_IN_QUOTES)
        else:
            self._unquoted(level, char, pair)

    def _unquoted(self, level: _Level, char: str, pair: str) -> None:
        if char == "'" or pair == "$'":
            start = self._at + (1 if char == "'" else 2)
            end = self._find("'", start)
            self._add(self._text[start:end], end + 1 - self._at)
        elif char == "#" and level.word is None:
            self._at = self._find("\n", self._at)
        elif char == "(" or pair in ("<(", ">("):
            self._end_word()
            self._open(")", 1 if char == "(" else 2)
        elif char == ")":
            self._end_command(";")
            self._at += 1
        elif not (char.isdigit() and level.word) and (operator := _OPERATOR.match(self._text, self._at)):
            self._at = operator.end()
            self._operator(level, operator[0].lstrip("0123456789"))
        elif char.isspace():
            self._end_word()
            self._at += 1
        else:
            self._add_run(_PLAIN)

    def _operator(self, level: _Level, operator: str) -> None:
        if "<" in operator or ">" in operator:
            self._end_word()
            level.redirect = operator
            return
        self._end_command(operator)
        if operator == "\n":
            self._read_documents()

    def _read_documents(self) -> None:
        for delimiter, command in self._documents:
            lines = []
            while self._at < len(self._text):
                end = self._find("\n", self._at)
                line, self._at = self._text[self._at : end], end + 1
                if line.strip() == delimiter:
                    break
                lines.append(line)
            command.stdin = "\n".join(lines)
        self._documents.clear()

    def _escape(self, level: _Level, escaped: str) -> None:
        if escaped == "\n":
            self._at += 2
        else:
            self._add(f"\\{escaped}" if level.quoted and escaped not in '"\\$`' else escaped, 2)

    def _open(self, closer: str, width: int) -> None:
        self._levels.append(_Level(closer))
        self._at += width

    def _find(self, char: str, start: int) -> int:
        found = self._text.find(char, start)
        return found if found >= 0 else len(self._text)

    def _add_run(self, pattern: re.Pattern[str]) -> None:
        run = pattern.match(self._text, self._at)
        text = run[0] if run else self._text[self._at]
        self._add(text, len(text))

    def _add(self, text: str, width: int) -> None:
        level = self._levels[-1]
        if level.word is None:
            level.word = []
        level.word.append(text)
        self._at += width

    def _end_word(self) -> None:
        level = self._levels[-1]
        if level.word is None:
            return
        word, redirect = "".join(level.word), level.redirect
        level.word, level.redirect = None, ""
        if not redirect:
            level.command.argv.append(word)
        elif redirect == "<<<":
            level.command.stdin = word
        elif redirect.startswith("<<"):
            self._documents.append((word, level.command))
        elif redirect in (">", ">>", ">|", "&>", "&>>") and not word.startswith("/dev/"):
            level.command.writes.append(word)

    def _end_command(self, operator: str) -> None:
        self._end_word()
        level = self._levels[-1]
        if level.command.argv or level.command.writes:
            level.command.then = operator
            self._commands.append(level.command)
        elif self._commands and not self._commands[-1].then:
            self._commands[-1].then = operator  # The operator follows a subshell.
        level.command, level.redirect = Command(), ""


def commands_in(shell_text: str) -> list[list[str]]:
    """The argv of each simple command. A wrapper is listed, and then what it starts.

    `sudo rm x` gives both `sudo rm x` and `rm x`. Variables are not expanded and scripts are not opened.
    """
    return [command.argv for command, _ in _layers(parse(shell_text), _MAX_LAYERS) if command.argv]


def innermost_commands(shell_text: str) -> list[Command]:
    return [command for command, wraps in _layers(parse(shell_text), _MAX_LAYERS) if not wraps]


def basename(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _layers(commands: list[Command], layers_left: int) -> Iterator[tuple[Command, bool]]:
    for written in commands:
        argv = list(dropwhile(lambda word: word in _KEYWORDS or _ASSIGNMENT.match(word), written.argv))
        command = replace(written, argv=argv)
        inner = _started_by(command) if argv and layers_left else []
        yield command, bool(inner)
        if inner:
            last = inner[-1]
            inner[-1] = replace(last, then=command.then or last.then, writes=last.writes + command.writes)
            yield from _layers(inner, layers_left - 1)


def _started_by(command: Command) -> list[Command]:
    program, arguments = basename(command.argv[0]), command.argv[1:]
    if program in SHELLS or program == "su":
        for position, word in enumerate(arguments):
            if word.startswith("-") and not word.startswith("--") and "c" in word:
                return parse(next((text for text in arguments[position + 1 :] if text != "--"), ""))
        return parse(command.stdin) if all(word.startswith("-") for word in arguments) else []
    if program == "eval":
        return parse(" ".join(arguments))
    if program == "find":
        return _find_actions(arguments)
    if arguments and f"{program} {arguments[0]}" in _WRAPPERS:
        program, arguments = f"{program} {arguments[0]}", arguments[1:]
    if program not in _WRAPPERS or (program == "command" and arguments[:1] in (["-v"], ["-V"])):
        return []
    start, takes_value = 0, _WRAPPERS[program].split()
    while start < len(arguments) and arguments[start].startswith("-"):
        start += 2 if arguments[start] in takes_value else 1
    started = arguments[start + 1 if program == "timeout" else start :]
    return [Command(started, stdin=command.stdin)] if started else []


def _find_actions(arguments: list[str]) -> list[Command]:
    actions: list[Command] = []
    inside = False
    for word in arguments:
        if inside and word not in (";", "+"):
            actions[-1].argv.append(word)
        elif inside := word in ("-exec", "-execdir", "-ok"):
            actions.append(Command())
    return actions
