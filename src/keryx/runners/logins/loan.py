"""Working out what a task borrows of the user's settings for an agent: logins, addresses, secrets and `keep`."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from keryx.core.documents import MAX_DOCUMENT_BYTES, parse_document, plain_json, read_start
from keryx.core.errors import InvalidInput, Unavailable
from keryx.core.redaction import Redactor
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.source import CredentialSource
from keryx.runners.settings import Keep

FOLDER_VARIABLE = "KERYX_LENT"
"""Names the folder that holds a loan's files, as the agent sees it."""
_PROXY = r"(?i:(https?|all)_proxy)"
_CERTIFICATES = r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
_ADDRESS_NAME = re.compile(r".*(url|endpoint).*|api", re.IGNORECASE)
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
SECRET_NAME = re.compile(
    r"key$|token$|secret|passw|_pass$|_pat$|authorization|headers$|^access$|^refresh$|token_bedrock$", re.IGNORECASE
)
_NAMES_A_VARIABLE = ("env_key", "env_http_headers")
_IN_URL = re.compile(r"://[^/@\s:]*:([^/\s]+)@|[?&][\w-]*(?:key|token|secret)=([^&#\s]+)", re.IGNORECASE)
_MAX_TEXT_BYTES = 64 << 10
_MANIFESTS = ("package.json", "pyproject.toml", "requirements.txt", "deno.json")
_FRONT_MATTER = re.compile(r"---\r?\n(.*?)\n---", re.DOTALL)
_SKILLS = "The user has these skills. When one fits the task, read its file first, and follow it."


def print_command(file: str) -> str:
    """Return a shell command by which the agent reads one of a loan's files."""
    return f'cat "${FOLDER_VARIABLE}/{file}"'


@dataclass(frozen=True)
class Loan:
    """A description of what a task borrows. Making one runs nothing, and `|` joins two."""

    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    path_variables: dict[str, str] = field(default_factory=dict)
    """Variables that are set to the path of one of the loan's files, each with that file's name."""
    renewed_files: dict[str, CredentialSource] = field(default_factory=dict)
    """Files, by name, that each hold a credential which the hub fetches and keeps fresh."""
    google: CredentialSource | None = None
    """The source of access tokens, which Google's libraries accept only from a server."""
    programs: tuple[str, ...] = ()
    """The commands of the kept MCP servers."""
    readable: tuple[Path, ...] = ()
    instructions: str = ""
    endpoints: tuple[str, ...] = ()
    """The addresses of the models and the kept MCP servers, each as scheme://host:port."""
    proxies: dict[str, str] = field(default_factory=dict, repr=False)
    """The proxy variables that the agent's own settings name. They are among `variables` too."""
    secrets: tuple[str, ...] = ()
    refusal: str | None = None
    """Why no task can run on these settings, and what to do."""

    def __or__(self, other: "Loan") -> "Loan":
        def joined(first: Any, second: Any) -> Any:
            if isinstance(first, tuple):
                return tuple(dict.fromkeys(first + second))
            return first | second if isinstance(first, dict) else first or second

        return Loan(*(joined(getattr(self, each.name), getattr(other, each.name)) for each in fields(self)))

    def as_optional(self) -> "Loan":
        """Return this loan for a fallback model, whose lack of a login stops no task."""
        files = {name: replace(source, is_needed=False) for name, source in self.renewed_files.items()}
        google = self.google and replace(self.google, is_needed=False)
        return replace(self, renewed_files=files, google=google, refusal=None)

    def check(self, path: str, redactor: Redactor) -> None:
        """Teach the redactor the secrets, and raise if a task could not run. A helper that has worked is not rerun."""
        redactor.learn(self.secrets)
        if self.refusal:
            raise Unavailable(self.refusal)
        self.programs_on(path)
        for source in (*self.renewed_files.values(), self.google):
            if source and source.is_needed:
                redactor.learn(source.credential().secrets)

    def programs_on(self, path: str) -> list[Path]:
        found = []
        for name in self.programs:
            if (program := shutil.which(name, path=path)) is None or (os.sep in name and not name.startswith(os.sep)):
                raise Unavailable(
                    f"a kept MCP server runs `{name}`, which is not a program on PATH: "
                    "install it, or give its absolute path in the agent's settings"
                )
            found.append(Path(program).absolute())
        return found


def variables_named(pattern: str, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value and re.fullmatch(pattern, name)}


def network_loan(variables: Mapping[str, str]) -> Loan:
    """Lend those of `variables` that name proxies, or the certificates to trust."""
    proxies = variables_named(rf"{_PROXY}|(?i:no_proxy)", variables)
    # Programs differ on which spelling wins, and the hub's environment may hold the other one.
    proxies = {spell(name): value for name, value in proxies.items() for spell in (str.upper, str.lower)} | proxies
    return Loan(variables=proxies | variables_named(_CERTIFICATES, variables), proxies=proxies)


def direct_loan(url: str) -> Loan:
    """Lend the address of a model on this machine, which is reached without the hub's proxy."""
    direct = dict.fromkeys(("NO_PROXY", "no_proxy"), urlsplit(url).hostname or "")
    return Loan(variables=direct, endpoints=endpoints_in({"url": url}))


def endpoints_in(node: Any, name: str = "") -> tuple[str, ...]:
    """Return the web address in each setting that is named like one, without its path or password."""
    if isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else ((name, each) for each in node)
        return tuple(dict.fromkeys(found for key, each in children for found in endpoints_in(each, str(key))))
    if not isinstance(node, str) or not _ADDRESS_NAME.fullmatch(name):
        return ()
    try:
        url = urlsplit(node.strip())
        host, port = url.hostname, url.scheme in _PORTS and (url.port or _PORTS[url.scheme])
    except ValueError:
        return ()
    return (f"{url.scheme}://{f'[{host}]' if ':' in host else host}:{port}",) if host and port else ()


def secrets_in(node: Any, *, is_secret: bool = False) -> Iterator[str]:
    """Yield each value under a secret's name, after an option with such a name, or in a URL as its password."""
    if isinstance(node, str):
        for password, key in _IN_URL.findall(node):
            yield from (password or key, unquote(password or key))
        if is_secret:
            yield from re.findall(r"^(?:[\w-]+: +)?(?:(?i:bearer|basic) +)?(.+)", node, re.MULTILINE)
    elif isinstance(node, list):
        words = [part for each in node if isinstance(each, str) for part in re.split(r"=|: *(?!/)", each, maxsplit=1)]
        yield from secrets_in({name: value for name, value in pairwise(words) if re.fullmatch(r"[\w-]+", name)})
        for each in node:
            yield from secrets_in(each, is_secret=is_secret)
    for name, each in node.items() if isinstance(node, dict) else ():
        if name not in _NAMES_A_VARIABLE:
            is_header = is_secret and name.lower() not in ("content-type", "accept", "user-agent")
            yield from secrets_in(each, is_secret=is_header or bool(SECRET_NAME.search(name)))


def kept_servers(keep: Keep, servers: Mapping[str, Any], where: object) -> dict[str, dict[str, Any]]:
    """Return the servers that `keep` names. `where` is the file that they come from."""
    if own := next((name for name in keep.mcp_servers if name.lower().startswith("keryx")), None):
        raise InvalidInput(f"`keep` cannot name the MCP server `{own}`: a task gets Keryx's tools from the hub alone")
    usable = [name for name, each in servers.items() if isinstance(each, dict) and not name.lower().startswith("keryx")]
    _require(keep.mcp_servers, usable, "MCP server", where)
    return {name: dict(servers[name]) for name in keep.mcp_servers}


def server_loan(servers: Mapping[str, Mapping[str, Any]]) -> Loan:
    """Lend what the servers need in order to start, or to be reached. Their variables are already expanded."""
    loan = Loan(secrets=tuple(secrets_in(list(servers.values()))))
    for server in servers.values():
        command, arguments = server.get("command") or [], server.get("args") or []
        words = [str(word) for each in (command, arguments) for word in (each if isinstance(each, list) else [each])]
        paths = [Path(word) for word in (*words[1:], str(server.get("cwd"))) if word.startswith("/")]
        loan |= Loan(
            programs=tuple(words[:1]),
            readable=tuple(filter(None, map(_code_at, paths))),
            endpoints=endpoints_in([dict(server), {"url": words}]),
        )
    return loan


def _code_at(path: Path) -> Path | None:
    """Return the package that a server's argument lies in, or else the one file. A folder of data is not lent."""
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        return None
    if installed := [each for each in path.parents if each.name == "node_modules"]:
        return installed[-1]
    for folder in (path,) if path.is_dir() else path.parents[:3]:
        if not Path.home().is_relative_to(folder) and any((folder / name).is_file() for name in _MANIFESTS):
            return folder
    return path if path.is_file() else None


def kept_skills(keep: Keep, folders: Sequence[Path]) -> dict[str, Path]:
    """Return the folder of each skill that `keep` names. Of two with one name, the first is taken."""
    found: dict[str, Path] = {}
    for folder in folders if keep.skills else ():
        for file in (file for depth in (1, 2, 3) for file in sorted(folder.glob("*/" * depth + "SKILL.md"))):
            found.setdefault(file.parent.name, file.parent.resolve())
    _require(keep.skills, found, "skill", " or ".join(map(str, folders)))
    return {name: found[name] for name in keep.skills}


def guidance_loan(keep: Keep, home: Path, skills: Mapping[str, Path]) -> Loan:
    """Lend the text of the kept instructions, and a list of `skills`.

    Skills are listed, not installed: an agent's own loader would also obey their hooks and permissions.
    """
    files = [home / Path(name).expanduser() for name in keep.instructions]
    if absent := [name for name, file in zip(keep.instructions, files, strict=True) if not file.is_file()]:
        present = [str(file.relative_to(home)) for each in ("*.md", "rules/*.md") for file in home.glob(each)]
        _require(absent, set(present) - set(absent), "instruction file", home)
    parts = [_text(file) for file in files]
    if listed := [f"- {name} ({folder}/SKILL.md): {_description(folder)}" for name, folder in skills.items()]:
        parts.append("\n".join([_SKILLS, *listed]))
    if len((text := "\n\n".join(parts)).encode()) > _MAX_TEXT_BYTES:
        raise InvalidInput(f"the instructions that `keep` names pass the limit of {_MAX_TEXT_BYTES >> 10} KiB")
    return Loan(instructions=text, readable=tuple(skills.values()))


def _require(named: Iterable[str], present: Collection[str], kind: str, where: object) -> None:
    for name in named:
        if name not in present:
            there = f"these are: {', '.join(sorted(present))}" if present else "there are none"
            raise InvalidInput(f"`keep` names the {kind} `{name}`, which is not in {where}; {there}")


def _text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(_MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    if "\0" in text:
        raise InvalidInput(f"{file} is not UTF-8; save the file as UTF-8")
    return text.strip()


def _description(skill: Path) -> str:
    front = found[1] if (found := _FRONT_MATTER.match(_text(skill / "SKILL.md"))) else ""
    try:
        description = dict(yaml.safe_load(front)).get("description") or ""
    except (yaml.YAMLError, TypeError, ValueError):  # agents put up with an unquoted colon
        description = "".join(re.findall(r"^description:(.*)", front, re.MULTILINE))
    return " ".join(str(description).split())[:1_024]


@dataclass(frozen=True)
class Login:
    form: LoginForm
    source: Path
    entries: dict[str, Any] | None = None
    """The entries of the file that the model needs. None for all."""


@dataclass(frozen=True)
class OwnSettings:
    """What a task takes over from the user's own settings for an agent."""

    settings: dict[str, Any] = field(default_factory=dict)
    """The settings about the model, in the agent's own shape."""
    variables: dict[str, str] = field(default_factory=dict)
    """The agent's variables, including those of the runner's `env` and `pass_env`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Files to copy, by their path under the agent's home."""
    logins: tuple[Login, ...] = ()
    is_subscription: bool = False
    catalogue: Path | None = None
    """The list of models that the agent last downloaded."""
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The kept MCP servers, in the agent's own shape."""
    loan: Loan = field(default_factory=Loan)
    missing_login: str | None = None
    """If the model needs a login and none was found: how to get one."""

    @property
    def secrets(self) -> list[str]:
        in_files = [
            value
            for content in self.files.values()
            for name, value in re.findall(r"""([\w-]+)["']? *[:=] *["']?([^\s"']+)""", content.decode(errors="replace"))
            if SECRET_NAME.search(name)
        ]
        lent = [self.settings, self.variables, *(each.entries for each in self.logins)]
        return [*secrets_in(lent), *in_files, *self.loan.secrets]


def read_bytes(file: Path) -> bytes:
    if len(content := read_start(file)) > MAX_DOCUMENT_BYTES:
        raise InvalidInput(f"{file}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    return content


def read_settings(file: Path) -> dict[str, Any]:
    """Read TOML, or JSON with comments. A file that is absent or blank gives no settings."""
    if not os.path.exists(file) or not (content := read_bytes(file)).strip():  # noqa: PTH110 (never raises)
        return {}
    if file.suffix == ".toml":
        return parse_document(content, str(file))
    plain = plain_json(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return parse_document(plain, str(file), ".json")
