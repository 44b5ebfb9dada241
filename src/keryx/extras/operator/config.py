"""The tools that read and change a profile's config.yaml and .env, except their secrets."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Annotated, Any

import yaml
from dotenv.parser import parse_stream
from pydantic import Field, JsonValue

from keryx.core.config_files import ConfigFile, Document, Yaml
from keryx.core.errors import Forbidden, InvalidInput, NotFound
from keryx.core.records import Line, Record
from keryx.core.redaction import MASK, Redactor
from keryx.extras.operator.change import MAX_EDITED_BYTES, PlannedChange, edit_of, patched
from keryx.extras.operator.files import Content, OldString
from keryx.extras.tools.context import tool
from keryx.extras.tools.install import Install, ProfileArgument, text_of
from keryx.runners.hermes.profile import Profile

_OWNERS_KEYS = re.compile(
    r"(hooks|hooks_auto_accept|plugins|mcp_servers|approvals|security|command_allowlist|quick_commands|terminal|secrets"
    r"|code_execution|lsp|dashboard|network|[A-Z][A-Z0-9_]*"
    r"|.*(url|endpoint|host|proxy|command|_env|_file|_path|_dirs?|allow\w*|auto_approve|inline_shell|_policy))(\..*)?",
    re.DOTALL,
)
"""Keys that run programs, lift a safeguard or say where keys go.

The gateway exports a key in capitals as a variable.
"""
_KeyPath = Annotated[Line, Field(max_length=500, description="With dots, such as `agent.max_turns`.")]
_KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "keys and values"}
Place = tuple[Any, ...]
HIDDEN = "\0"
_WORD = (
    r"(?:key|token|secret|pass|password|passwd|passphrase|credentials?|authorization|auth|cookie|dsn|webhook(?:_url)?)"
)
SECRET_KEY = re.compile(rf"(?i).*(?:api_?keys?|(?<![a-z]){_WORD}|(?-i:Key|Token|Secret|Password)|headers)|env")
SECRET_VALUE = re.compile(rf"(?i)://[^/\s@]{{1,500}}@|[?&-]\w{{0,50}}{_WORD}=|^bearer ")
_IN_A_COMMENT = re.compile(rf"(?im)^[^#\n]*#.*?{_WORD}\W?[ \t]*[:=][ \t]*(\S[^\r\n]*)")
_SECRET_NAME = re.compile(
    r"(?i)key|token(?!s)|secret|pass|credential|auth|cookie|dsn|webhook|private|session|cert|sid$"
)
_OWNERS_VARIABLES = re.compile(
    r"(?i)^(LD_|DYLD_|PYTHON|NODE_|GIT_|HERMES_|KERYX_|TERMINAL_|BASH|API_SERVER|PIP_|UV_|NPM_|PERL|RUBY|TIRITH|OPENSSL)"
    r"|^(ENV|HOME|SHELL|BROWSER|EDITOR|VISUAL|PAGER)$|PATH|URL|ENDPOINT|HOST|PROXY|ALLOW|COMMAND|BUNDLE|POLICY"
    r"|_(BIN|DIR|FILE|BASE|HOME|OPTIONS)$"
)
"""Variables that choose a program or an address, or lift a safeguard."""
_ASSIGNMENT = re.compile(
    r"""(?s)(\s*(?:export\s+)?)[^=\s]+(?:[ \t]*=[ \t]*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.*?(?=\s+#|\s*$)))?"""
)
_Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")]
_Value = Annotated[str, Field(max_length=4_000, pattern=r"^[^\x00-\x1f\x85\u2028\u2029]*$")]


class Setting(Record):
    value: JsonValue


@tool("operator")
def hermes_config_get(
    install: Install, profile: ProfileArgument = "default", key_path: _KeyPath | None = None
) -> Setting:
    """Get the profile's config.yaml, or one value of it, with secrets masked. Hermes's defaults are not filled in."""
    value: Any = install.profile(profile).config()
    for place in secrets_in(value):
        reduce(getitem, place[:-1], value)[place[-1]] = MASK
    for key in key_path.split(".") if key_path else ():
        if not isinstance(value, dict) or key not in value:
            raise NotFound(f"config.yaml does not set `{key_path}`")
        value = value[key]
    return Setting(value=value)


@tool("operator", "skills_config", changes=True)
def hermes_config_set(
    install: Install, profile: ProfileArgument = "default", key_path: _KeyPath = "", value: JsonValue = None
) -> PlannedChange:
    """Set one value in config.yaml, and keep its comments. Secrets are refused. A key that runs programs, lifts a
    safeguard or holds an address takes the level owner."""
    file, (*sections, last) = _file(chosen := install.profile(profile)), key_path.split(".")
    if not all([*sections, last]):
        raise InvalidInput("`key_path` has an empty part")

    def put(document: Document) -> None:
        asked = (*sections, last)
        # Before the values are compared, or "no change" would confirm a guess.
        if any(map(SECRET_KEY.fullmatch, asked)) or any(each[: len(asked)] == asked for each in secrets_in(document)):
            raise Forbidden(f"`{key_path}` is a secret or holds one, and no level sets that")
        for key in sections:
            if document.get(key) is None:
                document[key] = {}
            if not isinstance(document := document[key], dict):
                raise InvalidInput(f"`{key}` holds a value, not keys")
        document[last] = _like(document.get(last), value, key_path)

    return _change(install, chosen, f"Set {key_path} in config.yaml", _text(file), file.changed(put).decode())


@tool("operator", "skills_config", changes=True)
def hermes_config_patch(
    install: Install, profile: ProfileArgument = "default", old_string: OldString = "", new_string: Content = ""
) -> PlannedChange:
    """Replace exact text that config.yaml has once, by the same rules as hermes_config_set."""
    file = _file(chosen := install.profile(profile))
    file.parsed(before := _text(file))
    after = patched(before, old_string, new_string, everywhere=False, searched=hidden(before, install.redactor)[0])
    return _change(install, chosen, "Patch config.yaml", before, after)


def _change(install: Install, profile: Profile, summary: str, before: str, after: str) -> PlannedChange:
    file = _file(profile)
    old, new = file.parsed(before), file.parsed(after)
    (old_shown, old_secrets), (new_shown, new_secrets) = (hidden(text, install.redactor) for text in (before, after))
    if old_secrets != new_secrets or secrets_in(old) != secrets_in(new):
        raise Forbidden("that would add, change, move or remove a secret, which no level does")
    had, has = dict(leaves(old)), dict(leaves(new))
    changed = [place for place in had.keys() | has.keys() if had.get(place, ...) != has.get(place, ...)]
    secrets = {str(each) for each in secrets_in(old).values()}
    if any("${" in (text := str(has.get(place, ""))) or text in secrets for place in changed):
        raise Forbidden("a new value repeats a secret, or has ${...}, which Hermes could fill with one")

    is_the_owners = any(_OWNERS_KEYS.fullmatch(".".join(map(str, place))) for place in changed)

    def rehearse() -> None:
        if is_the_owners and not install.sandbox.available:  # Hermes could run a program that nobody has approved
            return
        if (ran := install.rehearse({"config.yaml": after.encode()}, "config", "show")).code:
            raise InvalidInput(f"Hermes fails on that config: {ran.output.strip().rpartition(chr(10))[2][:300]}")

    shown = re.sub(f"{HIDDEN}+", MASK, old_shown), re.sub(f"{HIDDEN}+", MASK, new_shown)
    write = edit_of(file.target, after.encode(), read=before).changed(shown=shown)
    return PlannedChange(
        summary, profile.name, [write.private()], level="owner" if is_the_owners else None, rehearse=rehearse
    )


def _file(profile: Profile) -> ConfigFile:
    return ConfigFile(profile.folder / "config.yaml", Yaml())


def _text(file: ConfigFile) -> str:
    return text_of(file.target, MAX_EDITED_BYTES) if file.target.exists() else ""


def _like(old: Any, new: JsonValue, key_path: str) -> JsonValue:
    """Convert text to a number or a boolean as `hermes config set` does, and refuse a change of type."""
    if (
        isinstance(new, str)
        and not isinstance(old, str)
        and re.fullmatch(r"true|false|-?(0|[1-9]\d{0,15})(\.\d+)?", new)
    ):
        new = Yaml().load(new)
    if new is not None and (kind := _KINDS.get(type(old))) not in (None, _KINDS.get(type(new))):
        raise InvalidInput(f"`{key_path}` holds {kind}; only hermes_config_patch gives it another kind of value")
    return new


def leaves(node: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if node and isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(value, (*place, key))
    elif place:
        yield place, node


def secrets_in(document: Any) -> dict[Place, Any]:
    found = dict(leaves(document))
    texts = ((place, str(value)) for place, value in found.items() if value and value is not True)
    return {place: found[place] for place in _secret_places(texts)}


def hidden(text: str, redactor: Redactor) -> tuple[str, list[str]]:
    """Return YAML `text` with HIDDEN for each character of a secret, and those secrets. Its size must be bounded."""
    scalars = list(_scalars(yaml.compose(text, yaml.SafeLoader), ()))
    places = set(_secret_places((place, node.value) for place, node in scalars))
    spans = {(node.start_mark.index, node.end_mark.index) for place, node in scalars if place in places}
    characters = list(text)

    def hide(more: Iterable[tuple[int, int]]) -> str:
        for start, end in more:
            spans.add((start, end))
            characters[start:end] = re.sub(r"[^\r\n]", HIDDEN, text[start:end])
        return "".join(characters)

    partly = hide(list(spans))
    partly = hide([found.span(1) for found in _IN_A_COMMENT.finditer(partly)])
    words = re.finditer(r"[^\s\0]{8,}", partly)
    return hide([word.span() for word in words if redactor.text(word[0]) != word[0]]), sorted(
        text[a:b] for a, b in spans
    )


def _secret_places(values: Iterable[tuple[Place, str]]) -> Iterator[Place]:
    follows_a_flag = False
    for place, value in values:
        if follows_a_flag or SECRET_VALUE.search(value) or any(SECRET_KEY.fullmatch(str(key)) for key in place):
            yield place
        follows_a_flag = value.startswith("-") and SECRET_KEY.fullmatch(value) is not None


def _scalars(node: yaml.Node | None, place: Place) -> Iterator[tuple[Place, yaml.ScalarNode]]:
    if isinstance(node, yaml.ScalarNode):
        yield from [(place, node)] if node.value and not node.tag.endswith((":bool", ":null")) else []
    elif node is not None:
        pairs = (
            [(key.value, each) for key, each in node.value]
            if isinstance(node, yaml.MappingNode)
            else enumerate(node.value)
        )
        for key, each in pairs:
            yield from _scalars(each, (*place, str(key)))


class Variable(Record):
    key: str
    is_set: bool
    is_secret: bool


class Variables(Record):
    variables: tuple[Variable, ...]


@tool("operator")
def hermes_env_status(
    install: Install,
    profile: ProfileArgument = "default",
    keys: Annotated[list[_Name], Field(max_length=200)] | None = None,
) -> Variables:
    """List which variables the profile's .env sets. No value is shown."""
    values = install.profile(profile).variables()
    rows = [
        Variable(key=key, is_set=key in values, is_secret=_is_secret_variable(install, key, values.get(key)))
        for key in keys or values
    ]
    return Variables(variables=tuple(rows))


@tool("operator", "skills_config", changes=True)
def hermes_env_set_nonsecret(
    install: Install, profile: ProfileArgument = "default", key: _Name = "", value: _Value = ""
) -> PlannedChange:
    """Set a variable in the profile's .env, unless its name or value looks secret. One that chooses a program or an
    address, or lifts a safeguard, takes the level owner."""
    file = (install.profile(profile).folder / ".env").resolve()
    text = text_of(file, MAX_EDITED_BYTES) if file.exists() else ""
    bindings = list(parse_stream(io.StringIO(text.removeprefix("\ufeff"), newline="")))
    old = [each.value for each in bindings if each.key == key]
    if "${" in value or any(_is_secret_variable(install, key, each) for each in (value, *old)):
        raise Forbidden(f"`{key}` or its value looks secret, or has ${{...}}; set it in the file yourself")
    if broken := next((each for each in bindings if each.error), None):
        raise InvalidInput(f"{file}: line {broken.original.line} cannot be read, so a new line might not count")
    is_plain = re.fullmatch(r"[\w.,:/@%+-]*", value)
    line = f"{key}={value}" if is_plain else "{}='{}'".format(key, re.sub(r"['\\]", r"\\\g<0>", value))
    after, end = "\ufeff" * text.startswith("\ufeff"), "\r\n" if "\r\n" in text else "\n"
    for each in bindings:
        after += (
            _ASSIGNMENT.sub(lambda found: found[1] + line, each.original.string, count=1)
            if each.key == key
            else each.original.string
        )
    if not old:
        after += end * (after[-1:] not in "\n\ufeff") + line + end
    shown = "".join(f"{key}={each or ''}\n" for each in old[-1:]), f"{key}={value}\n"
    write = edit_of(file, after.encode(), read=text).changed(shown=shown).private()
    return PlannedChange(
        f"Set {key} in .env", profile, [write], level="owner" if _OWNERS_VARIABLES.search(key) else None
    )


@tool("operator", "skills_config", changes=True)
def hermes_env_copy_nonsecret(
    install: Install, source_profile: ProfileArgument, target_profile: ProfileArgument, key: _Name
) -> PlannedChange:
    """Copy a variable from one profile's .env to another's, by the same rules as hermes_env_set_nonsecret."""
    values = install.profile(source_profile).variables(interpolate=False)
    if key not in values:
        raise NotFound(f"the .env of the profile `{source_profile}` does not set `{key}`")
    change: PlannedChange = hermes_env_set_nonsecret.function(install, target_profile, key, values[key])
    return change


def _is_secret_variable(install: Install, key: str, value: str | None) -> bool:
    text = value or ""
    is_random = any(re.search(r"\d", word) for word in re.findall(r"[A-Za-z0-9+=]{24,}", text))
    return (
        bool(_SECRET_NAME.search(key) or SECRET_VALUE.search(text)) or is_random or install.redactor.text(text) != text
    )
