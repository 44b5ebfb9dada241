"""Finding the addresses, proxies, certificates and secrets in an agent's settings."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, urlsplit

from keryx.logins._loan import Loan

_PROXY = r"(?i:(https?|all)_proxy)"
_CERTIFICATES = r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
_ADDRESS_NAME = re.compile(r".*(url|endpoint).*|api", re.IGNORECASE)
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
SECRET_NAME = re.compile(
    r"key$|token$|secret|passw|_pass$|_pat$|authorization|headers$|^access$|^refresh$|token_bedrock$", re.IGNORECASE
)
_NAMES_A_VARIABLE = ("env_key", "env_http_headers")
_IN_URL = re.compile(r"://[^/@\s:]*:([^/\s]+)@|[?&][\w-]*(?:key|token|secret)=([^&#\s]+)", re.IGNORECASE)


def variables_named(pattern: str, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value and re.fullmatch(pattern, name)}


def network_loan(variables: Mapping[str, str]) -> Loan:
    """The proxies among `variables`, and those that name the certificates to trust."""
    proxies = variables_named(rf"{_PROXY}|(?i:no_proxy)", variables)
    # Programs differ on which spelling wins, and the hub's environment may hold the other one.
    proxies = {spell(name): value for name, value in proxies.items() for spell in (str.upper, str.lower)} | proxies
    return Loan(variables=proxies | variables_named(_CERTIFICATES, variables), proxies=proxies)


def direct_loan(url: str) -> Loan:
    """For a model on this machine, which is reached without the hub's proxy."""
    direct = dict.fromkeys(("NO_PROXY", "no_proxy"), urlsplit(url).hostname or "")
    return Loan(variables=direct, endpoints=endpoints_in({"url": url}))


def endpoints_in(node: Any, name: str = "") -> tuple[str, ...]:
    """The web address in each setting that is named like one, without its path or password."""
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
    """What stands under a secret's name, after an option with such a name, or as the password of a URL."""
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


def with_text(node: Any, change: Callable[[str], str]) -> Any:
    """With `change` applied to each string in it."""
    if isinstance(node, dict):
        return {name: with_text(each, change) for name, each in node.items()}
    if isinstance(node, list):
        return [with_text(each, change) for each in node]
    return change(node) if isinstance(node, str) else node
