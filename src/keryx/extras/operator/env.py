"""The tools that read and change a profile's .env, except its secrets."""

import io
import re
from typing import Annotated

from dotenv.parser import parse_stream
from pydantic import Field

from keryx.core.errors import Forbidden, InvalidInput, NotFound
from keryx.core.records import Record
from keryx.extras.operator.change import MAX_EDITED_BYTES, PlannedChange, edit_of
from keryx.extras.operator.config import SECRET_VALUE
from keryx.extras.tools.declare import tool
from keryx.extras.tools.install import Install, ProfileArgument, text_of

_SECRET_NAME = re.compile(
    r"(?i)key|token(?!s)|secret|pass|credential|auth|cookie|dsn|webhook|private|session|cert|sid$"
)
_OWNERS = re.compile(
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
        Variable(key=key, is_set=key in values, is_secret=_is_secret(install, key, values.get(key)))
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
    if "${" in value or any(_is_secret(install, key, each) for each in (value, *old)):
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
    return PlannedChange(f"Set {key} in .env", profile, [write], level="owner" if _OWNERS.search(key) else None)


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


def _is_secret(install: Install, key: str, value: str | None) -> bool:
    text = value or ""
    is_random = any(re.search(r"\d", word) for word in re.findall(r"[A-Za-z0-9+=]{24,}", text))
    return (
        bool(_SECRET_NAME.search(key) or SECRET_VALUE.search(text)) or is_random or install.redactor.text(text) != text
    )
