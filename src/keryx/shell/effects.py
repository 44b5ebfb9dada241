"""Finds the effects of a shell command that may need an approval, without opening any script file."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from keryx.shell.programs import PROGRAMS, PUBLISHES, REACHES_OUT, basename, known, without_module_flag
from keryx.shell.syntax import Command, commands_in, innermost_commands, parse, started_by

_Arguments = tuple[tuple[str, str, str], ...]
"""Patterns for a program and for any one of its arguments, and what that does."""
_LOCAL_ARGUMENTS: _Arguments = (
    ("find|xargs", r"-delete|(.*/)?(rm|unlink)", "deletes files in bulk"),
    ("chmod", r"0?[0-7]{2}[2367]|[oa]\+r?wx?", "lets every user write"),
    ("rsync", r"--del.*", "deletes files in bulk"),
    ("chmod|chown", r"-[a-z]*R[a-z]*|--recursive", "changes permissions in bulk"),
)
_DESTROYS_ROWS = re.compile(r"\b(drop (table|view|index)|delete from)\b", re.IGNORECASE)
_GIT_DISCARD = re.compile(r"reset .*--hard|clean .*(-[a-zA-Z]*f|--force)|branch .*(-D\b|--force)")
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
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
_MAX_NESTING = 3
_TOO_DEEP = "is nested too deeply to judge"
_GIT_READ = re.compile(r"git (status|diff|log|show|ls-files|blame|rev-parse)\b(?!.* --(ou|ext))", re.DOTALL)
_SED_READ = re.compile(r"sed -n \d+(,\d+)?p( [^-\s]\S*)*")
_DISCARDED_OUTPUT = re.compile(r"\d?> ?/dev/null(?![^\s;|&])|2>&1(?![^\s;|&])")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
IsOwnPort = Callable[[int], bool]
"""Whether a port on the agent's loopback can only be that of a server which the agent started."""
_ONLY_READS = re.compile(
    r"\S+ (--version|--help|version)$|(terraform|tofu) (fmt|validate)\b|helm (lint|template)\b|kubectl kustomize\b"
    r"|(gh|glab) (issue|pr|mr|repo|run|release) (view|list|diff|status|checks)\b"
)
_GROUPS = ("run", "run-script", "nuget", "image", "manifest", "compose")
"""Subcommands whose next word says what is done."""
_PACKAGE_VERB = re.compile(r"(.*[:-])?((un)?publish|deploy)([:-].*|[A-Z].*)?|(upload|push|yank|release)(:.*)?")
_VERB = re.compile(r"(gh-)?deploy|publish")
_OPTIONS_WITH_VALUE = re.compile(r"-[CfFw]|--(prefix|filter|workspace|directory|dir|cwd|project|profile|file)")
_SENDING = {
    "curl": r"-[sSfLkiv]*[dFTK].*|--(data|form|upload-file|json|config).*",
    "wget": r"--(post|body)-.*",
}
_METHOD = re.compile(r"(-[a-zA-Z]*X|--\w+=)?(?i:POST|PUT|PATCH|DELETE)")
_HTTP_OPTIONS_WITH_VALUE = re.compile(
    r"-[sSfLkivq]*[odHFTXuAebcwmOD]"
    r"|--(data[\w-]*|json|form|header|output[\w-]*|request|method|user|cookie[\w-]*|upload-file|write-out|max-time"
    r"|connect-timeout|retry[\w-]*|post-\w+|body-\w+)"
)
_OWN_ADDRESS = re.compile(
    r"(?:\w+://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::(\d{1,5}|\$\w+|\$\{\w+\}))?([/?#].*)?"
)
_GIT_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_GIT_PUSH = re.compile(r"(push|send-pack|send-email|subtree push|lfs push)\b")


def outward_effects(text: str, is_own_port: IsOwnPort, nesting: int = 0) -> Iterator[str]:
    """Yield what the command does beyond the machine or the sandbox that it runs in."""
    if re.search(r"/dev/(tcp|udp)/", text):
        yield REACHES_OUT
    for program, arguments in _invocations(text):
        if effect := outward_effect(program, arguments, is_own_port):
            yield effect
    for command in innermost_commands(text):
        if code := _inline_code(command):
            yield from outward_effects_of_code(code, is_own_port, nesting)
        elif _runs_its_input(command):
            yield from _in_strings(text, is_own_port, nesting)
        elif command.argv and started_by(command):
            yield _TOO_DEEP


def outward_effects_of_code(code: str, is_own_port: IsOwnPort, nesting: int = 0) -> Iterator[str]:
    """Yield the outward effects of source code in any language, including commands in its strings."""
    # A string that reads like code is text which the code handles, as when it edits a file.
    bare = _STRING.sub(lambda found: "''" if re.search(r"[\s(]", found[0]) else found[0], _LONG_STRING.sub("''", code))
    if _REMOTE_LIBRARY.search(bare):
        yield REACHES_OUT
    if _SENDS_DATA.search(bare) and not are_own_servers(re.findall(r"\w+://[^\s\"'`]+", code), is_own_port):
        yield "sends data"
    if _STARTS_PROGRAMS.search(bare):
        yield from _in_strings(code, is_own_port, nesting)


def local_effects(text: str) -> Iterator[str]:
    """Yield what the command destroys or hides where it runs."""
    for program, arguments in _invocations(text):
        if effect := known(program).local_effect:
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
    """Yield the paths that the command plainly changes, relative to the folder that it starts in."""
    folder = ""
    for command in innermost_commands(text):
        program, arguments = (basename(command.argv[0]), command.argv[1:]) if command.argv else ("", [])
        named = [each for each in arguments if not each.startswith("-")]
        if program == "cd":
            folder = _joined(folder, named[0] if named else "~")
        if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in arguments):
            named = named[1:]
        elif (changes := known(program).changes) != "every path":
            named = named[-1:] if changes == "last path" else []
        yield from (_joined(folder, path) for path in (*named, *command.writes))


def stops_processes(text: str) -> bool:
    return any(known(program).changes == "processes" for program, _ in _invocations(text))


def is_read_only(text: str) -> bool:
    """Whether it only reads: plain words alone, nothing that the shell would expand, and no output to a file."""
    if re.search(r"[$`<>(){}\\#]", _DISCARDED_OUTPUT.sub("", _QUOTED.sub("''", text))):
        return False
    return all(_only_reads(command.argv) for command in parse(text))


def _only_reads(argv: list[str]) -> bool:
    # By bare name only, since `./ls` could be anything.
    if argv and (program := PROGRAMS.get(argv[0])) and program.only_reads:
        return not any(re.fullmatch(program.unsafe_arguments, each, re.DOTALL) for each in argv[1:])
    return bool(_GIT_READ.match(" ".join(argv)) or _SED_READ.fullmatch(" ".join(argv)))


def _invocations(text: str) -> Iterator[tuple[str, list[str]]]:
    for program, *arguments in map(without_module_flag, commands_in(text)):
        yield basename(program), arguments


def _matches(table: _Arguments, program: str, arguments: list[str]) -> Iterator[str]:
    for programs, argument, effect in table:
        if re.fullmatch(programs, program) and any(re.fullmatch(argument, each, re.DOTALL) for each in arguments):
            yield effect


def _inline_code(command: Command) -> str:
    if not command.argv or known(command.argv[0]).interprets in (None, "shell"):
        return ""
    arguments = command.argv[1:] if _INLINE_OPTIONS & set(command.argv[1:]) else []
    return "\n".join(filter(None, [*arguments, command.stdin]))


def _runs_its_input(command: Command) -> bool:
    is_shell = bool(command.argv) and known(command.argv[0]).interprets == "shell" and "--version" not in command.argv
    return is_shell and all(each.startswith("-") for each in command.argv[1:])


def _in_strings(code: str, is_own_port: IsOwnPort, nesting: int) -> Iterator[str]:
    """Yield the outward effects of each string, and each row of strings like `["git", "push"]`, as a command."""
    if nesting >= _MAX_NESTING:
        yield _TOO_DEEP
        return
    for row in _STRINGS_IN_A_ROW.finditer(code):
        strings = [single or double for single, double in _STRING.findall(row[0])]
        for text in dict.fromkeys([" ".join(strings), *(each for each in strings if " " in each)]):
            yield from outward_effects(text, is_own_port, nesting + 1)


def _joined(folder: str, path: str) -> str:
    return path if not folder or path.startswith(("/", "~", "$")) else f"{folder}/{path}"


def outward_effect(program: str, arguments: list[str], is_own_port: IsOwnPort) -> str | None:
    """Return what one program does beyond this machine, as a phrase that follows "it"."""
    if effect := known(program).outward_effect:
        is_harmless = _ONLY_READS.match(" ".join([program, *arguments])) or _is_local(program, arguments, is_own_port)
        return None if is_harmless else effect
    if program == "git":
        pushes = _GIT_PUSH.match(git_subcommand(arguments)) and "--dry-run" not in arguments
        return "pushes to another repository" if pushes else None
    if program in ("curl", "wget", "http", "https", "xh"):
        return "sends data" if _sends(program, arguments, is_own_port) else None
    remote = {"rsync": r"[^/]+:.*", "docker": r"-H.*|--(host|context)(=.*)?", "podman": r"--(url|remote)(=.*)?"}
    if program in remote and any(re.fullmatch(remote[program], each, re.DOTALL) for each in arguments):
        return REACHES_OUT
    return PUBLISHES if _publishes(program, arguments) else None


def git_subcommand(arguments: list[str]) -> str:
    while arguments and arguments[0].startswith("-"):
        arguments = arguments[2 if arguments[0] in _GIT_OPTIONS_WITH_VALUE else 1 :]
    return " ".join(arguments)


def are_own_servers(addresses: Iterable[str], is_own_port: IsOwnPort) -> bool:
    """Whether there is an address, and each is on the agent's own loopback."""
    found = [_OWN_ADDRESS.fullmatch(each) for each in addresses]
    ports = [each and (int(each[1]) if (each[1] or "").isdigit() else 80) for each in found]
    return bool(ports) and all(port is not None and is_own_port(port) for port in ports)


def _words(arguments: list[str], takes_a_value: re.Pattern[str]) -> list[str]:
    """Return the arguments that are neither an option nor an option's value."""
    pairs = pairwise(["", *arguments])
    return [each for before, each in pairs if not each.startswith("-") and not takes_a_value.fullmatch(before)]


def _publishes(program: str, arguments: list[str]) -> bool:
    """Whether the subcommand or target publishes. A test or a folder named `upload` does not count."""
    words = _words(arguments, _OPTIONS_WITH_VALUE)
    operands = "package command" if "$" in program else known(program).operands
    if operands == "targets":
        return any(map(_PACKAGE_VERB.fullmatch, words))
    if operands != "package command":
        return bool(words and _VERB.fullmatch(words[0])) and operands != "names"
    if words[:1] == ["publish"] and ("--dry-run" in arguments or program == "dotnet"):  # which only builds
        return False
    verb = words[1:2] if words[:1] and words[0] in _GROUPS else words[:1]
    return "--push" in arguments or any(map(_PACKAGE_VERB.fullmatch, verb))


def _sends(program: str, arguments: list[str], is_own_port: IsOwnPort) -> bool:
    option = _SENDING.get(program, r"(?!)")
    if not any(_METHOD.fullmatch(each) or re.fullmatch(option, each, re.DOTALL) for each in arguments):
        return False
    words = _words([each.removeprefix("--url=") for each in arguments], _HTTP_OPTIONS_WITH_VALUE)
    addresses = words if program in _SENDING else [each for each in words if not _METHOD.fullmatch(each)][:1]
    return not are_own_servers(addresses, is_own_port)


def _is_local(program: str, arguments: list[str], is_own_port: IsOwnPort) -> bool:
    """Whether a client plainly names a server on the agent's own loopback."""
    if program in ("nc", "ncat", "netcat"):
        return are_own_servers([":".join(_words(arguments, re.compile("-w")))], is_own_port)
    default = known(program).port
    if default is None or any(re.search(r"://|\bhost(addr)?=|^--host", each) for each in arguments):
        return False
    values, (option, port) = dict(pairwise(arguments)), default
    host = values.get("-h", "localhost" if program == "redis-cli" else "")
    return "$" not in " ".join(arguments) and are_own_servers([f"{host}:{values.get(option, port)}"], is_own_port)
