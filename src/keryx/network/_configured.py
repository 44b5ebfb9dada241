"""The proxies and package indexes that the user has configured. Nothing is read from a workspace."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from keryx.model.network import Destination

_PROXY_VARIABLE = re.compile(r"(https?|all)_proxy", re.IGNORECASE)
_INDEX_VARIABLE = re.compile(
    r"(pip|uv|npm_config|pnpm_config|yarn|corepack|cargo)_.*(index|index_url|find_links|registry|registry_server|proxy)"
    r"|goproxy|gosumdb",
    re.IGNORECASE,
)
# Those that the tools use unless told otherwise. A company's DNS may point them at a mirror of its own.
_DEFAULT_INDEXES = (
    "pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com",
    "crates.io", "index.crates.io", "static.crates.io", "proxy.golang.org", "sum.golang.org",
)  # fmt: skip
_FILE_VARIABLES = (
    "PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "NPM_CONFIG_GLOBALCONFIG",
    "GOENV",
)  # fmt: skip
_COMMENT = re.compile(r"(^|\s)[#;].*")
_URL = re.compile(r"\b(?:https?|ssh|socks\w*)://[^\s\"',|/]+")
_BARE_PROXY = re.compile(r"proxy\s*=\s*[\"']?([^\s\"'/]+:\d+)(?![^\s\"'/])")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def configured_destinations(urls: Iterable[str], env: Mapping[str, str]) -> set[Destination]:
    """`urls`, and the proxies and indexes in `env`, in this process's environment and in the user's files.

    What does not parse is left out: the program that is given it will say what is wrong.
    """
    found = [*urls, *(f"https://{host}" for host in _DEFAULT_INDEXES)]
    for name, value in (*os.environ.items(), *env.items()):
        if _PROXY_VARIABLE.fullmatch(name):
            found.append(value if "://" in value else f"http://{value}")
        elif _INDEX_VARIABLE.fullmatch(name):
            found += _urls_in(f"{name.lower()}={value}")
    for file in _config_files():
        with contextlib.suppress(OSError):
            found += _urls_in(_COMMENT.sub("", file.read_text(errors="replace")))
    destinations = set()
    for text in found:
        with contextlib.suppress(ValueError):
            destinations.add(Destination.parse(text))
    return destinations


def _urls_in(settings: str) -> list[str]:
    """These settings belong to package managers alone, so each URL in them is an index or a proxy."""
    return [*_URL.findall(settings), *(f"http://{proxy}" for proxy in _BARE_PROXY.findall(settings))]


def _config_files() -> Iterator[Path]:
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    cargo = Path(os.environ.get("CARGO_HOME") or home / ".cargo")
    files = [
        *(Path("/etc", name) for name in ("pip.conf", "xdg/pip/pip.conf", "uv/uv.toml", "npmrc")),
        *(Path(prefix, "etc/npmrc") for prefix in ("/usr", "/usr/local")),
        *(config / name for name in ("pip/pip.conf", "uv/uv.toml", "pnpm/rc", "pnpm/config.yaml", "go/env")),
        *(home / name for name in (".pip/pip.conf", ".npmrc", ".yarnrc", ".yarnrc.yml")),
        *(cargo / name for name in ("config.toml", "config")),
        *(Path(os.environ[name]) for name in _FILE_VARIABLES if name in os.environ),
    ]
    return (file for file in files if file.is_absolute())


def with_direct_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """Keep requests to the sandbox's own servers away from a proxy, to which `localhost` means another place."""
    if not any(value and _PROXY_VARIABLE.fullmatch(name) for name, value in env.items()):
        return dict(env)
    listed = [each.strip() for name in ("no_proxy", "NO_PROXY") for each in env.get(name, "").split(",")]
    direct = "*" if "*" in listed else ",".join(dict.fromkeys(filter(None, [*listed, *_LOOPBACK])))
    return {**env, "no_proxy": direct, "NO_PROXY": direct}
