"""Parses shell text, and finds the programs that it starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, dropwhile, pairwise

from keryx.shell.programs import basename, known

_OPERATOR = re.compile(r"&>>?|\d?(?:<<<|<<-?|>>|>&|<&|>\||[<>](?!\())|&&|\|\||\|&|[;&|\n]")
_PLAIN = re.compile(r"[^\s'\"\\$`;&|<>()]+")
_PLAIN_IN_QUOTES = re.compile(r'[^"\\$`]+')
_MAX_LAYERS = 12
_DOCUMENT = "<<"
_CLOSERS = {"(": ")", "$(": ")", "<(": ")", ">(": ")", "`": "`"}
_KEYWORDS = frozenset({"if", "then", "else", "elif", "fi", "while", "until", "do", "done", "esac", "!", "{", "}"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


@dataclass
class Command:
    """One simple command. `$()` stands in its words for a command substitution, and `-` for a process substitution."""

    argv: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """Files that its output or its errors are redirected to."""
    saves_output: bool = False
    """Its standard output goes to one of those."""
    reads: list[str] = field(default_factory=list)
    """Files that its input is redirected from."""
    stdin: str = ""
    """Its here-document, which ends in a newline, or its here-string."""
    unexpanded: str = ""
    """Its here-document as written, if the shell expands that."""
    then: str = ""
    """The operator that follows it."""
    is_captured: bool = False
    """It ends a substitution, so another command gets its output."""
    subshells: tuple[int, ...] = ()
    """A number for each subshell or substitution that it runs in, outermost first."""

    @property
    def is_piped(self) -> bool:
        return self.then in ("|", "|&")


@dataclass
class _Level:
    """The state of reading one subshell or substitution."""

    opener: str = ""
    subshells: tuple[int, ...] = ()
    start: int = 0
    """The number of commands that were read before it opened."""
    command: Command = field(default_factory=Command)
    word: list[str] | None = None
    word_start: int = 0
    redirect: str = ""
    quoted: bool = False


def parse(text: str) -> list[Command]:
    """Return the simple commands of `text`, each substitution before the command that holds it."""
    return _Reader(text).read()


class _Reader:
    def __init__(self, text: str, *, is_document: bool = False) -> None:
        self._text = text
        self._at = 0
        self._levels = [_Level(_DOCUMENT, quoted=True) if is_document else _Level()]
        self._numbers = count()
        self._commands: list[Command] = []
        self._documents: list[tuple[str, bool, Command]] = []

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
        elif char == _CLOSERS.get(level.opener) and not level.quoted:
            self._close(level)
        elif pair == "$(" or char == "`":
            self._add("$()", 0)
            self._open(level, char if char == "`" else pair)
        elif char == '"' and level.opener != _DOCUMENT:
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
        elif char == "(":
            self._end_word()
            self._open(level, char)
        elif pair in ("<(", ">("):
            self._end_word()
            level.command.argv += [] if level.redirect else ["-"]
            level.redirect = ""
            self._open(level, pair)
        elif char == ")":
            self._end_command(";")
            self._at += 1
        elif not (char.isdigit() and level.word) and (operator := _OPERATOR.match(self._text, self._at)):
            self._end_word()
            self._at = operator.end()
            self._operator(level, operator[0])
        elif char.isspace():
            self._end_word()
            self._at += 1
        else:
            self._add_run(_PLAIN)

    def _operator(self, level: _Level, operator: str) -> None:
        if "<" in operator or ">" in operator:
            level.redirect = operator
            return
        self._end_command(operator)
        if operator == "\n":
            self._read_documents()

    def _read_documents(self) -> None:
        for delimiter, is_expanded, command in self._documents:
            lines = []
            while self._at < len(self._text):
                end = self._find("\n", self._at)
                line, self._at = self._text[self._at : end], end + 1
                if line.strip() == delimiter:
                    break
                lines.append(line)
            command.stdin = "".join(f"{line}\n" for line in lines)
            if is_expanded:
                command.unexpanded, command.stdin = command.stdin, re.sub(r"\\([$`\\])", r"\1", command.stdin)
        self._documents.clear()

    def _escape(self, level: _Level, escaped: str) -> None:
        if escaped == "\n":
            self._at += 2
        else:
            self._add(f"\\{escaped}" if level.quoted and escaped not in '"\\$`' else escaped, 2)

    def _open(self, outer: _Level, opener: str) -> None:
        subshells = (*outer.subshells[:_MAX_LAYERS], next(self._numbers))
        self._levels.append(_Level(opener, subshells, len(self._commands)))
        self._at += len(opener)

    def _close(self, level: _Level) -> None:
        self._end_command("")
        if level.opener in ("$(", "`", "<(") and len(self._commands) > level.start:
            self._commands[-1].is_captured = True
        self._levels.pop()
        self._at += 1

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
            level.word, level.word_start = [], self._at
        level.word.append(text)
        self._at += width

    def _end_word(self) -> None:
        level = self._levels[-1]
        if level.word is None:
            return
        word, redirect = "".join(level.word), level.redirect.lstrip("0123456789")
        is_output = level.redirect.removeprefix("1") == redirect
        level.word, level.redirect = None, ""
        if not redirect:
            level.command.argv.append(word)
        elif redirect == "<<<":
            level.command.stdin = word
        elif redirect.startswith("<<"):
            is_unquoted = self._text[level.word_start : self._at].replace("\\\n", "") == word
            self._documents.append((word, is_unquoted, level.command))
        elif redirect == "<":
            level.command.reads.append(word)
        elif redirect in (">", ">>", ">|", "&>", "&>>") and not word.startswith("/dev/"):
            level.command.writes.append(word)
            level.command.saves_output |= is_output

    def _end_command(self, operator: str) -> None:
        self._end_word()
        level = self._levels[-1]
        if level.opener == "$(" and level.command.reads and not level.command.argv:
            level.command.argv = ["cat"]  # `$(<file)` is short for `$(cat file)`
        has_document = bool(self._documents) and self._documents[-1][2] is level.command
        if level.command.argv or level.command.writes or has_document:
            level.command.then, level.command.subshells = operator, level.subshells
            self._commands.append(level.command)
        elif self._commands and not self._commands[-1].then:
            self._commands[-1].then = operator  # The operator follows a subshell.
        level.command, level.redirect = Command(), ""


def commands_in(shell_text: str) -> list[list[str]]:
    """Return the argv of every command that the text starts: `sudo rm x` gives both `sudo rm x` and `rm x`.

    Variables are not expanded and scripts are not opened.
    """
    commands = [command for command, _ in _layers(parse(shell_text), _MAX_LAYERS)]
    for document in dict.fromkeys(command.unexpanded for command in commands if command.unexpanded):
        commands += (command for command, _ in _layers(_substitutions(document), _MAX_LAYERS))
    return [command.argv for command in commands if command.argv]


def innermost_commands(shell_text: str) -> list[Command]:
    """Return the commands that do the work, in place of the wrappers and shells that start them."""
    return [command for command, wraps in _layers(parse(shell_text), _MAX_LAYERS) if not wraps]


def unwrapped_commands(shell_text: str) -> list[Command]:
    """Return the commands of this shell alone, without keywords, assignments and wrappers. An argv may be empty."""
    commands = [each for command in parse(shell_text) for each in (*_substitutions(command.unexpanded), command)]
    for command in commands:
        command.argv = _without_prefixes(command.argv)
        for _ in range(_MAX_LAYERS):
            if not (wrapped := _without_prefixes(_wrapped(command.argv))):
                break
            command.argv = wrapped
    return commands


def hides_its_status(shell_text: str) -> bool:
    """Whether the text has pipes, and all of them only copy or shorten the output, as `| tail` does."""
    commands = unwrapped_commands(shell_text)
    ends = [after for before, after in pairwise(commands) if before.is_piped]
    last = next((command for command in reversed(commands) if command.argv), None)
    # Captured output is there for a later command to judge.
    return bool(ends) and all(
        end.argv and known(end.argv[0]).relays_output and (end is last or not end.is_captured) for end in ends
    )


def inline_script(command: Command) -> str:
    """Return the shell text that the command is given to run, as by `sh -c`, `sh <<EOF` or `eval`."""
    program, arguments = basename(command.argv[0]), command.argv[1:]
    if program == "eval":
        return " ".join(arguments)
    if known(program).interprets != "shell" and program != "su":
        return ""
    for position, word in enumerate(arguments):
        if word.startswith("-") and not word.startswith("--") and "c" in word:
            return next((text for text in arguments[position + 1 :] if text != "--"), "")
    return command.stdin if all(word.startswith("-") for word in arguments) else ""


def started_by(command: Command) -> list[Command]:
    """Return the commands that this one starts directly."""
    if wrapped := _wrapped(command.argv):
        return [Command(wrapped, stdin=command.stdin)]
    return _find_actions(command.argv) if basename(command.argv[0]) == "find" else parse(inline_script(command))


def _layers(commands: list[Command], layers_left: int) -> Iterator[tuple[Command, bool]]:
    """Yield each command and then those that it starts, each with whether it starts others."""
    for written in commands:
        command = replace(written, argv=_without_prefixes(written.argv))
        inner = started_by(command) if command.argv and layers_left else []
        yield command, bool(inner)
        if inner:
            last = inner[-1]
            inner[-1] = replace(last, then=command.then or last.then, writes=last.writes + command.writes)
            yield from _layers(inner, layers_left - 1)


def _substitutions(document: str) -> list[Command]:
    return [command for command in _Reader(document, is_document=True).read() if command.subshells]


def _without_prefixes(argv: list[str]) -> list[str]:
    return list(dropwhile(lambda word: word in _KEYWORDS or _ASSIGNMENT.match(word), argv))


def _wrapped(argv: list[str]) -> list[str]:
    """Return the command that a wrapper starts, or nothing for any other program."""
    if len(argv) < 2 or (basename(argv[0]) == "command" and argv[1] in ("-v", "-V")):
        return []
    subcommand = known(argv[0], argv[1])
    wrapper, start = (subcommand, 2) if subcommand.is_wrapper else (known(argv[0]), 1)
    # `pdm run test` runs the project's task of that name, not the shell's `test`.
    if not wrapper.is_wrapper or (subcommand.is_wrapper and argv[2:3] == ["test"]):
        return []
    while start < len(argv) and argv[start].startswith("-"):
        start += 2 if argv[start] in wrapper.value_options.split() else 1
    return argv[start + 1 if basename(argv[0]) == "timeout" else start :]


def _find_actions(arguments: list[str]) -> list[Command]:
    actions: list[Command] = []
    inside = False
    for word in arguments:
        if inside and word not in (";", "+"):
            actions[-1].argv.append(word)
        elif inside := word in ("-exec", "-execdir", "-ok"):
            actions.append(Command())
    return actions
