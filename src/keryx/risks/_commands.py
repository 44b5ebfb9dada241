"""What a shell command does that may need a yes. It catches the ordinary ways, and opens no script file."""

import re
from collections.abc import Iterator

from keryx.risks._outward import IsOwnPort, are_own_servers, by_name, git_subcommand, outward_effect
from keryx.shell import SHELLS, Command, basename, commands_in, innermost_commands, parse

_Arguments = tuple[tuple[str, str, str], ...]
"""Patterns for a program and for any one of its arguments, and what that does."""

_LOCAL_PROGRAMS = by_name({
    "runs as another user": "sudo su doas pkexec",
    "acts on this machine's services": "docker podman systemctl service launchctl crontab",
    "destroys data": "shred wipefs mkfs dd",
    "stops the machine": "shutdown reboot poweroff halt",
})  # fmt: skip
_LOCAL_ARGUMENTS: _Arguments = (
    ("find|xargs", r"-delete|(.*/)?(rm|unlink)", "deletes files in bulk"),
    ("chmod", r"0?[0-7]{2}[2367]|[oa]\+r?wx?", "lets every user write"),
    ("rsync", r"--del.*", "deletes files in bulk"),
    ("chmod|chown", r"-[a-z]*R[a-z]*|--recursive", "changes permissions in bulk"),
)
_DESTROYS_ROWS = re.compile(r"\b(drop (table|view|index)|delete from)\b", re.IGNORECASE)
_GIT_DISCARD = re.compile(r"reset .*--hard|clean .*(-[a-zA-Z]*f|--force)|branch .*(-D\b|--force)")
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}

_INTERPRETER = re.compile(r"python[\d.]*|node|bun|deno|perl|ruby|php")
_INLINE_OPTIONS = {"-c", "-e", "-r", "-p", "--eval", "eval"}
_STARTS_PROGRAMS = re.compile(r"subprocess|child_process|\b(?:system|popen|exec(?:Sync|File\w*|[lv]p?e?)?|spawn\w*)\b")
_DELETES = re.compile(r"rmtree|\bos\.remove|\b(?:rm|rmSync|rm_rf?|rmdir\w*|unlink\w*)\b")
_SENDS_DATA = re.compile(
    r"\b(?:(?:requests|httpx|axios)\.(?:post|put|patch|delete)|session\.(?:post|put|patch))\("
    r"|\bmethod[\"']?\s*[:=]\s*[\"'](?i:POST|PUT|PATCH|DELETE)|\b(?:urlopen|Request)\([^)]*\bdata="
)
_REMOTE_LIBRARY = re.compile(
    r"\b(?:import|from|require\()\s*[\"']?(?:smtplib|ftplib|paramiko|fabric|nodemailer)\b"
    r"|\bboto3\.(?:client|resource|Session)\(|\bfrom boto3\b"
)
_LONG_STRING = re.compile(r"('''|\"\"\").*?\1", re.DOTALL)
_STRING = re.compile(r"""'((?:[^'\\\n]|\\.)*)'|"((?:[^"\\\n]|\\.)*)\"""")
_STRINGS_IN_A_ROW = re.compile(rf"(?:(?:{_STRING.pattern})[\s,\[]*)+")
_EXPANDED_DOCUMENT = re.compile(r"<<-? *\w")
_MAX_NESTING = 3

_CHANGES_EVERY_PATH = {"rm", "rmdir", "mv", "tee", "truncate", "chmod", "chown", "touch", "mkdir", "unlink"}
_CHANGES_LAST_PATH = {"cp", "ln", "install", "rsync"}
_LOOKS = {  # each with the arguments by which it would do more
    **dict.fromkeys("cd pwd ls cat head tail wc nl cut tr grep diff cmp stat du echo true which".split(), r"(?!)"),  # noqa: SIM905
    "rg": r"--(pre|hostname-bin).*",
    "find": r"-(exec|ok|delete|fprint|fls).*",
}
_GIT_LOOK = re.compile(r"git (status|diff|log|show|ls-files|blame|rev-parse)\b(?!.* --(ou|ext))", re.DOTALL)
_SED_LOOK = re.compile(r"sed -n \d+(,\d+)?p( [^-\s]\S*)*")
_DISCARDED_OUTPUT = re.compile(r"\d?> ?/dev/null(?![^\s;|&])|2>&1(?![^\s;|&])")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")


def outward_effects(text: str, is_own_port: IsOwnPort, nesting: int = 0) -> Iterator[str]:
    """What the command does beyond the machine or the sandbox that it runs in."""
    if re.search(r"/dev/(tcp|udp)/", text):
        yield "reaches another machine"
    for program, arguments in _invocations(text):
        if effect := outward_effect(program, arguments, is_own_port):
            yield effect
    for command in innermost_commands(text):
        if code := _inline_code(command):
            yield from outward_effects_of_code(code, is_own_port, nesting)
        elif _runs_its_input(command):
            yield from _in_strings(text, is_own_port, nesting)


def outward_effects_of_code(code: str, is_own_port: IsOwnPort, nesting: int = 0) -> Iterator[str]:
    """The same for source code, in any language. The commands that it starts are looked for in its strings."""
    # A string that reads like code is text which the code handles, as when it edits a file.
    bare = _STRING.sub(lambda found: "''" if re.search(r"[\s(]", found[0]) else found[0], _LONG_STRING.sub("''", code))
    if _REMOTE_LIBRARY.search(bare):
        yield "reaches another machine"
    if _SENDS_DATA.search(bare) and not are_own_servers(re.findall(r"\w+://[^\s\"'`]+", code), is_own_port):
        yield "sends data"
    if _STARTS_PROGRAMS.search(bare):
        yield from _in_strings(code, is_own_port, nesting)


def local_effects(text: str) -> Iterator[str]:
    """What the command destroys or hides where it runs."""
    for program, arguments in _invocations(text):
        if effect := _LOCAL_PROGRAMS.get("mkfs" if program.startswith("mkfs.") else program):
            yield effect
        yield from _matches(_LOCAL_ARGUMENTS, program, arguments)
        if program == "rm" and any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*|--r\w*", each) for each in arguments):
            targets = {basename(each) for each in arguments if not each.startswith("-")}
            if not targets or targets - _CACHES:
                yield "deletes a folder with all that is in it"
        if program == "git" and _GIT_DISCARD.match(git_subcommand(arguments)):
            yield "discards work that git may not have elsewhere"
        if program in ("sqlite3", "duckdb") and _DESTROYS_ROWS.search(text):
            yield "destroys data"
    for command in innermost_commands(text):
        if command.argv and "$" in basename(command.argv[0]):
            yield "works out which program to run"
        elif _runs_its_input(command):
            yield "runs whatever it is fed as commands"
        elif _STARTS_PROGRAMS.search(code := _inline_code(command)) or _DELETES.search(code):
            yield "runs code that starts programs or deletes files"


def changed_paths(text: str) -> Iterator[str]:
    """The paths that the command plainly changes, each as seen from where the command starts."""
    folder = ""
    for command in innermost_commands(text):
        program, arguments = (basename(command.argv[0]), command.argv[1:]) if command.argv else ("", [])
        named = [each for each in arguments if not each.startswith("-")]
        if program == "cd":
            folder = _joined(folder, named[0] if named else "~")
        if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in arguments):
            named = named[1:]
        elif program not in _CHANGES_EVERY_PATH:
            named = named[-1:] if program in _CHANGES_LAST_PATH else []
        yield from (_joined(folder, path) for path in (*named, *command.writes))


def stops_processes(text: str) -> bool:
    return any(program in ("kill", "pkill", "killall") for program, _ in _invocations(text))


def only_looks(text: str) -> bool:
    """Whether it only reads: plain words alone, nothing that the shell would expand, and no output to a file."""
    if re.search(r"[$`<>(){}\\#]", _DISCARDED_OUTPUT.sub("", _QUOTED.sub("''", text))):
        return False
    return all(_is_look(command.argv) for command in parse(text))


def _is_look(argv: list[str]) -> bool:
    if argv and argv[0] in _LOOKS:
        return not any(re.fullmatch(_LOOKS[argv[0]], each, re.DOTALL) for each in argv[1:])
    return bool(_GIT_LOOK.match(" ".join(argv)) or _SED_LOOK.fullmatch(" ".join(argv)))


def _invocations(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each program with its arguments, also those that a here-document's substitutions start."""
    texts = [text]
    if _EXPANDED_DOCUMENT.search(text):
        documents = (command.stdin for command in innermost_commands(text))
        texts += ("".join(inner) for each in documents for inner in re.findall(r"\$\(([^)]*)|`([^`]*)`", each))
    for argv in (argv for each in texts for argv in commands_in(each)):
        is_module = _INTERPRETER.fullmatch(basename(argv[0])) and argv[1:2] == ["-m"] and argv[2:]
        yield (argv[2], argv[3:]) if is_module else (basename(argv[0]), argv[1:])


def _matches(table: _Arguments, program: str, arguments: list[str]) -> Iterator[str]:
    for programs, argument, effect in table:
        if re.fullmatch(programs, program) and any(re.fullmatch(argument, each, re.DOTALL) for each in arguments):
            yield effect


def _inline_code(command: Command) -> str:
    if not command.argv or not _INTERPRETER.fullmatch(basename(command.argv[0])):
        return ""
    arguments = command.argv[1:] if _INLINE_OPTIONS & set(command.argv[1:]) else []
    return "\n".join(filter(None, [*arguments, command.stdin]))


def _runs_its_input(command: Command) -> bool:
    is_shell = bool(command.argv) and basename(command.argv[0]) in SHELLS and "--version" not in command.argv
    return is_shell and all(each.startswith("-") for each in command.argv[1:])


def _in_strings(code: str, is_own_port: IsOwnPort, nesting: int) -> Iterator[str]:
    """Each string is read as a command, and so is each row of strings, such as `["git", "push"]`."""
    if nesting >= _MAX_NESTING:
        yield "is nested too deeply to judge"
        return
    for row in _STRINGS_IN_A_ROW.finditer(code):
        strings = [single or double for single, double in _STRING.findall(row[0])]
        for text in dict.fromkeys([" ".join(strings), *(each for each in strings if " " in each)]):
            yield from outward_effects(text, is_own_port, nesting + 1)


def _joined(folder: str, path: str) -> str:
    return path if not folder or path.startswith(("/", "~", "$")) else f"{folder}/{path}"
