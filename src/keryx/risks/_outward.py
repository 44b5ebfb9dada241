"""What one program, with its arguments, does beyond the machine or the sandbox that it runs in."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

IsOwnPort = Callable[[int], bool]
"""Whether a port on the agent's loopback can only be that of a server which the agent started."""


def by_name(groups: dict[str, str]) -> dict[str, str]:
    """From each effect with its programs, to each program with its effect."""
    return {name: effect for effect, names in groups.items() for name in names.split()}


_PUBLISHES = "publishes or deploys"
_PROGRAMS = by_name({
    "reaches another machine": "ssh scp sftp ftp telnet nc ncat netcat socat rclone mail sendmail",
    "acts on a service or a cloud": "kubectl helm terraform tofu pulumi ansible ansible-playbook aws gcloud gsutil az "
    "gh glab fly flyctl vercel netlify heroku wrangler firebase",
    "acts on a database server": "psql dropdb pg_restore mysql mysqladmin mariadb redis-cli mongo mongosh",
    "starts an agent outside the gate": "claude codex opencode hermes",
    _PUBLISHES: "semantic-release release-it gh-pages goreleaser",
})  # fmt: skip
_ONLY_READS = re.compile(
    r"\S+ (--version|--help|version)$|(terraform|tofu) (fmt|validate)\b|helm (lint|template)\b|kubectl kustomize\b"
    r"|(gh|glab) (issue|pr|mr|repo|run|release) (view|list|diff|status|checks)\b"
)
_CLIENTS = {  # the option for the port, and the usual port
    "psql": ("-p", 5432), "dropdb": ("-p", 5432), "pg_restore": ("-p", 5432), "mysql": ("-P", 3306),
    "mysqladmin": ("-P", 3306), "mariadb": ("-P", 3306), "redis-cli": ("-p", 6379),
}  # fmt: skip

_PACKAGE_TOOLS = re.compile(
    r"npm|pnpm|yarn|bun|cargo|uv|poetry|pdm|hatch|flit|twine|maturin|gem|dotnet|docker|podman|.*\$.*"
)
_BUILD_TOOLS = re.compile(r"make|just|task|rake|mvnw?|gradlew?")
_GROUPS = ("run", "run-script", "nuget", "image", "manifest", "compose")
"""Subcommands whose next word says what is done."""
_PACKAGE_VERB = re.compile(r"(.*[:-])?((un)?publish|deploy)([:-].*|[A-Z].*)?|(upload|push|yank|release)(:.*)?")
_VERB = re.compile(r"(gh-)?deploy|publish")
_TAKES_NAMES = re.compile(
    r"cd|pushd|ls|cat|head|tail|wc|du|stat|tree|file|test|\[|echo|printf|e?grep|rg|ag|fd|find|sed|awk|diff|which|git"
    r"|rm|rmdir|mv|cp|ln|mkdir|touch|chmod|tar|zip|pytest|mypy|pyright|black|isort|flake8|pylint|eslint|prettier"
    r"|jest|vitest|mocha|shellcheck|yamllint"
)
"""Programs whose first word is a path or a pattern, not a subcommand."""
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


def outward_effect(program: str, arguments: list[str], is_own_port: IsOwnPort) -> str | None:
    """As a phrase that follows "it"."""
    if program in _PROGRAMS:
        is_harmless = _ONLY_READS.match(" ".join([program, *arguments])) or _is_local(program, arguments, is_own_port)
        return None if is_harmless else _PROGRAMS[program]
    if program == "git":
        pushes = _GIT_PUSH.match(git_subcommand(arguments)) and "--dry-run" not in arguments
        return "pushes to another repository" if pushes else None
    if program in ("curl", "wget", "http", "https", "xh"):
        return "sends data" if _sends(program, arguments, is_own_port) else None
    remote = {"rsync": r"[^/]+:.*", "docker": r"-H.*|--(host|context)(=.*)?", "podman": r"--(url|remote)(=.*)?"}
    if program in remote and any(re.fullmatch(remote[program], each, re.DOTALL) for each in arguments):
        return "reaches another machine"
    return _PUBLISHES if _publishes(program, arguments) else None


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
    """The arguments that are neither an option nor an option's value."""
    pairs = pairwise(["", *arguments])
    return [each for before, each in pairs if not each.startswith("-") and not takes_a_value.fullmatch(before)]


def _publishes(program: str, arguments: list[str]) -> bool:
    """Only the word that says what is done counts, so that a test or a folder named `upload` does not."""
    words = _words(arguments, _OPTIONS_WITH_VALUE)
    if _BUILD_TOOLS.fullmatch(program):
        return any(map(_PACKAGE_VERB.fullmatch, words))
    if not _PACKAGE_TOOLS.fullmatch(program):
        return bool(words and _VERB.fullmatch(words[0])) and not _TAKES_NAMES.fullmatch(program)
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
    if program not in _CLIENTS or any(re.search(r"://|\bhost(addr)?=|^--host", each) for each in arguments):
        return False
    values, (option, port) = dict(pairwise(arguments)), _CLIENTS[program]
    host = values.get("-h", "localhost" if program == "redis-cli" else "")
    return "$" not in " ".join(arguments) and are_own_servers([f"{host}:{values.get(option, port)}"], is_own_port)
