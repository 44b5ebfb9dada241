"""Recognising secrets by their value or their file's name, and masking them in text."""

import json
import re
import threading
import unicodedata
from collections.abc import Collection, Iterable
from typing import cast
from urllib.parse import quote

from pydantic import JsonValue

from keryx.core.documents import with_text

MASK = "[redacted]"
_SHORTEST_SECRET = 8  # shorter values, such as a dummy key, would mask ordinary words
_SHORTEST_SHAPE = 20
_TOKENS = (
    r"\b(?:kx_[\w-]{40,}|sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|xox[abprs]-[\w-]{20,}"
    r"|AKIA[0-9A-Z]{16}\b|AIza[\w-]{35}|hf_[A-Za-z0-9]{30,})"
)
_KNOWN_SHAPES = re.compile(
    _TOKENS
    + r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\sA-Za-z0-9+/=]{0,8000}(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_SHAPES_OF_ONE_WORD = re.compile(_TOKENS + r"|(?<=PRIVATE KEY-----)(?:\r?\n(?!/)[A-Za-z0-9+/]{64,76}(?=\r?\n))+")
_NO_PATH_OR_PHRASE = re.compile(r"(?=.*\d)[A-Za-z0-9][\w+=-]{15,}")
_DATA = r"(json|ya?ml|toml|ini|txt|db|sqlite3?|enc)"
_SECRET = re.compile(
    r"(?!.*\.(example|sample|template|dist)$)("
    r"\.env([._-].*|rc)?|.*\.env|\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.docker|gcloud|\.password-store|keyrings|keychains"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials|keryx)|\.claude\.json|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*"
    r"|\.(htpasswd|s3cfg|boto|my\.cnf|dev\.vars|dockercfg|terraformrc)|pip\.(conf|ini)|(.*[._-])?kubeconfig"
    r"|.*service[._-]?account.*\.json|.*\.(jks|keystore|ppk|p8|ovpn|tfvars\.json)"
    r"|.*\.(pem|key|p12|pfx|kdbx|vault|tfstate|tfvars)|(.*[._-])?vaults?(-data|-token)?|mcp-tokens|\.?(secrets?|credentials)"
    rf"|(.*[._-])?(auth|oauth|tokens?|secrets?|credentials?|creds|vault)([._-].*)?(?<=\.){_DATA}(-wal|-shm)?"
    r")(\.(bak|old|orig|backup|corrupt|swp)\b.*|~)?",
    re.DOTALL,
)


def has_known_key(text: str) -> bool:
    return _KNOWN_SHAPES.search(text) is not None


class Redactor:
    """Masks the values that it was told of, and keys of well-known shapes."""

    def __init__(self) -> None:
        self._longest_first: list[str] = []
        self._lock = threading.Lock()

    def learn(self, secrets: Iterable[str]) -> None:
        # A program that reads one may trim it, or print one line of it.
        parts = [
            part for secret in secrets for part in (secret.strip(), *re.findall(r"^\S{32,}", secret, re.MULTILINE))
        ]
        long_enough = [part for part in parts if len(part) >= _SHORTEST_SECRET]
        # Also as a program would echo it, in JSON or in a URL.
        forms = {
            form for each in long_enough for form in (each, json.dumps(each)[1:-1], quote(each, "", errors="replace"))
        }
        with self._lock:
            self._longest_first = sorted(forms.union(self._longest_first), key=len, reverse=True)

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_SECRET:
            return text
        for secret in self._longest_first:
            text = text.replace(secret, MASK)
        return _KNOWN_SHAPES.sub(MASK, text) if len(text) >= _SHORTEST_SHAPE else text

    def lines(self, text: str) -> list[str]:
        """Mask a text and split it into lines, which keep their numbers although a key may span several."""
        for secret in self._longest_first:
            text = text.replace(secret, MASK + "\n" * secret.count("\n"))
        text = _KNOWN_SHAPES.sub(lambda found: MASK + "\n" * found[0].count("\n"), text)
        return text.removesuffix("\n").split("\n") if text else []

    def sparingly(self, text: str) -> str:
        """Mask only what is plainly a key.

        This is for what a person decides on, so that no command can hide behind a mask.
        """
        for secret in filter(_NO_PATH_OR_PHRASE.fullmatch, self._longest_first):
            text = text.replace(secret, MASK)
        return _SHAPES_OF_ONE_WORD.sub(MASK, text)

    def json(self, value: JsonValue, exact: Collection[str] = ()) -> JsonValue:
        """Mask every string in a JSON value. What lies under a key in `exact` is masked sparingly."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                key: item and (self.exact(item) if key in exact else self.json(item, exact))
                for key, item in value.items()
            }
        return [self.json(item, exact) for item in value] if isinstance(value, list) else value

    def exact(self, value: JsonValue) -> JsonValue:
        return cast(JsonValue, with_text(value, self.sparingly))


def folded(name: str) -> str:
    """Normalise a name as a file system that ignores case would. Windows also ignores dots and spaces at the end."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def is_secret_name(name: str) -> bool:
    return _SECRET.fullmatch(folded(name)) is not None
