"""The programs that a shell line starts, seen through wrappers such as `sudo` and `bash -c`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from keryx.shell._syntax import Command, parse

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
