"""Reading the host's network setup: its addresses, name servers, proxies and package indexes."""

import contextlib
import os
import re
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_address, ip_network
from pathlib import Path

import psutil

from keryx.sandbox.network.rule import Subnet, unwrapped
from keryx.sandbox.network.settings import Address, Destination

_LISTENING = "0A"
_PROXY_VARIABLE = re.compile(r"(https?|all)_proxy", re.IGNORECASE)
_INDEX_VARIABLE = re.compile(
    r"(pip|uv|npm_config|pnpm_config|yarn|corepack|cargo)_.*(index|index_url|find_links|registry|registry_server|proxy)"
    r"|goproxy|gosumdb",
    re.IGNORECASE,
)
# Those that the tools use unless told otherwise. A company's DNS may point them at a mirror of its own.
DEFAULT_INDEXES = (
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


def own_subnets() -> list[Subnet]:
    """List this machine's addresses. An IPv6 one stands for its /64, since the local network is public too."""
    prefixes = {socket.AF_INET: 32, socket.AF_INET6: 64}
    return [
        ip_network((each.address.partition("%")[0], prefixes[each.family]), strict=False)
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in prefixes
    ]


def listening() -> set[tuple[Address, int]]:
    """Return where the host's TCP servers listen. psutil would read every process's descriptors for this."""
    found = set()
    for _, local, _, state, *_ in (*_rows("/proc/thread-self/net/tcp")[1:], *_rows("/proc/thread-self/net/tcp6")[1:]):
        if state == _LISTENING:
            address, port = local.split(":")
            words = struct.iter_unpack("!I", bytes.fromhex(address))
            found.add((unwrapped(ip_address(b"".join(struct.pack("=I", *word) for word in words))), int(port, 16)))
    return found


def hosts_file() -> Iterator[tuple[str, Address]]:
    for address, *names in _rows("/etc/hosts"):
        if address != "0.0.0.0":  # a block list, which can be very long
            with contextlib.suppress(ValueError):
                yield from ((name.lower(), ip_address(address)) for name in names)


def name_servers() -> list[str]:
    return _resolver_setting("nameserver")[:3] or ["127.0.0.1"]


def search_domains() -> list[str]:
    return [each.lower().strip(".") for each in _resolver_setting("search") + _resolver_setting("domain")]


def _resolver_setting(name: str) -> list[str]:
    return [value for key, *values in _rows("/etc/resolv.conf") if key == name for value in values]


def _rows(path: str) -> list[list[str]]:
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [words for line in lines if (words := line.partition("#")[0].split())]


def configured_destinations(urls: Iterable[str], env: Mapping[str, str]) -> set[Destination]:
    """Collect `urls`, and the proxies and indexes named in `env`, this process's environment and the user's files.

    What does not parse is left out: the program that is given it will say what is wrong.
    """
    found = [*urls, *(f"https://{host}" for host in DEFAULT_INDEXES)]
    for name, value in (*os.environ.items(), *env.items()):
        if _PROXY_VARIABLE.fullmatch(name):
            found.append(value if "://" in value else f"http://{value}")
        elif _INDEX_VARIABLE.fullmatch(name):
            found += _urls_in(f"{name.lower()}={value}")
    for file in package_settings():
        with contextlib.suppress(OSError):
            found += _urls_in(_COMMENT.sub("", file.read_text(errors="replace")))
    destinations = set()
    for text in found:
        with contextlib.suppress(ValueError):
            destinations.add(Destination.parse(text))
    return destinations


def _urls_in(settings: str) -> list[str]:
    """Find the URLs in a package manager's settings. Each is an index or a proxy."""
    return [*_URL.findall(settings), *(f"http://{proxy}" for proxy in _BARE_PROXY.findall(settings))]


def package_settings() -> Iterator[Path]:
    """Yield the files in which the user may have set package indexes. They need not exist."""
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
