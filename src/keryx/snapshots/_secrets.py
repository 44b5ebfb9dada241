"""Telling whether a file looks secret, and which of its values are."""

import re
from pathlib import Path, PurePosixPath

from keryx.model.files import read_untrusted
from keryx.model.redaction import has_known_key
from keryx.model.secret_paths import is_secret_name

SOURCE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|c|cc|cpp|cxx|h|hpp|go|rs|java|kt|scala|cs|swift|rb|php|exs?|erl|dart|lua|css|vue|svelte)$"
)
_SETTINGS = re.compile(
    r"(?i)^\.?[^.]+$|\.(json|ya?ml|toml|ini|cfg|cnf|conf|config|properties|xml|txt|sh)$|secret|credential|local"
)
_ALSO_ORDINARY = re.compile(r"(?i)(.*[._-])?(auth|tokens)([._-].*)?\.(json|ya?ml|txt)")  # as for translations
_ASSIGNED = re.compile(
    r"""(?i)(?:passw(?:or)?d|pwd|secret|token|auth|credential|[_-]key|apikey)\w{0,20}["']?"""
    r"""[ \t]{0,9}(?:=>|[:=])[ \t]{0,9}["']?([\w+/=.~!@#%^&*-]{8,500})|://[^\s:/@]{1,200}:([^\s@/${<]{8,500})@"""
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{12,}")
_MAX_SETTINGS_BYTES = 64 << 10


def has_secret_path(path: str) -> bool:
    """Whether a file's name, or that of a folder above it, is one for secrets. Source in `secrets/` is only source."""
    *folders, name = PurePosixPath(path).parts
    return is_secret_name(name) or (not SOURCE.search(name) and any(map(is_secret_name, folders)))


def looks_secret(root: Path, path: str, *, by_content: bool = True) -> bool:
    """Whether it has a secret's name or, `by_content`, is a file of settings with a key or a password in it."""
    name = path.rpartition("/")[2]
    if has_secret_path(path):
        is_doubtful = _ALSO_ORDINARY.fullmatch(name) and not has_secret_path(str(PurePosixPath(path).with_name("file")))
        if not (is_doubtful or name.endswith(".pem")):
            return True
    elif not (by_content and _SETTINGS.search(name)):
        return False
    content = read_untrusted(root, path, _MAX_SETTINGS_BYTES * (16 if name.endswith(".pem") else 1))
    return holds_a_secret(content or b"")


def holds_a_secret(content: bytes) -> bool:
    return has_known_key(content.decode(errors="replace")) or bool(secret_values(content))


def secret_values(content: bytes) -> list[str]:
    """The random-looking values that a file gives to names such as `password` or `API_KEY`, or has in a URL."""
    values = (found[1] or found[2] for found in _ASSIGNED.finditer(content.decode(errors="replace")))
    return list(filter(_RANDOM.fullmatch, values))
