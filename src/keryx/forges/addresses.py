"""From a git remote to its repository's address on the web, with no use of the network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from keryx.core.errors import InvalidInput
from keryx.forges.programs import output_of
from keryx.forges.settings import HOST, ForgeConfig, ForgeSettings

_KNOWN_HOSTS = {"github.com": "github", "gitlab.com": "gitlab", "codeberg.org": "gitea", "gitea.com": "gitea"}
SEGMENT = r"(?!\.\.?(?:/|$))[A-Za-z0-9_.~+-]{1,255}"
_SHORTEST_TOKEN = 20
_OTHER_NAMES = {
    "ssh.github.com": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "www.gitlab.com": "gitlab.com",
}
_URL = re.compile(
    rf"(?P<scheme>https?|ssh|git|git\+ssh|ssh\+git)://(?:(?P<login>[^/]*)@)?(?P<host>{HOST})(?::(?P<port>[0-9]{{0,5}}))?"
    r"(?P<path>/.*)?",
    re.IGNORECASE,
)
_SCP_LIKE = re.compile(rf"(?:[^/@:]+@)?(?P<host>{HOST}):(?!//)(?P<path>.*)")


@dataclass(frozen=True)
class Address:
    """A place on a forge's web site."""

    scheme: str
    host: str
    """In lower case, with its port unless that is the scheme's own."""
    path: tuple[str, ...]
    root_depth: int | None = None
    """How many parts of `path` lead to the forge's front page, if that is known."""
    config: ForgeConfig | None = field(default=None, repr=False)
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    def url(self, depth: int | None = None) -> str:
        return "/".join([f"{self.scheme}://{self.host}", *self.path[:depth]])


def password_in(user: str, password: str) -> str:
    """Return the secret one of the two, since a token may stand in the place of the name."""
    if password not in ("", "x-oauth-basic"):
        return password
    return user if len(user) >= _SHORTEST_TOKEN else ""


def web_address(url: str) -> Address | None:
    """Parse an http or https URL."""
    found = _URL.fullmatch(url)
    if not found or (scheme := found["scheme"].lower()) not in ("http", "https"):
        return None
    port = "" if found["port"] in (None, "", "443" if scheme == "https" else "80") else f":{found['port']}"
    host = found["host"].lower() + port
    user, _, password = (found["login"] or "").partition(":")
    path = _parts(found["path"] or "")
    return Address(scheme, _OTHER_NAMES.get(host, host), path, user=unquote(user), password=unquote(password))


def repository_address(remote_url: str, settings: ForgeSettings, env: Mapping[str, str]) -> Address:
    remote = web_address(remote_url.strip()) or _ssh_address(remote_url.strip(), settings, env)
    path = (*remote.path[:-1], remote.path[-1].removesuffix(".git")) if remote and remote.path else ()
    if not remote or len(path) < 2 or not all(re.fullmatch(SEGMENT, part) for part in path):
        # The URL is left out, since one that cannot be parsed may hold a password anywhere.
        raise InvalidInput(
            "the git remote is not a repository on a forge; "
            "its URL must look like https://HOST/OWNER/NAME or git@HOST:OWNER/NAME"
        )
    config = _config_of(remote.host, settings)
    site = web_address(config.url) if config and config.url else None
    if not site and known_kind(remote.host):
        site = Address("https", remote.host, ())
    if not site:
        return Address(remote.scheme, remote.host, path, remote.root_depth, config, remote.user, remote.password)
    depth = len(site.path)
    if remote.root_depth is not None or path[:depth] != site.path or len(path) < depth + 2:
        path = site.path + path
    login = (remote.user, remote.password) if site.host == remote.host else ()
    return Address(site.scheme, site.host, path, depth, config, *login)


def known_kind(host: str) -> str | None:
    return "github" if host.endswith(".ghe.com") else _KNOWN_HOSTS.get(host)


def without_port(host: str) -> str:
    return re.sub(r":[0-9]+$", "", host)


def _config_of(host: str, settings: ForgeSettings) -> ForgeConfig | None:
    by_url = {site.host: each for each in settings.forges.values() if (site := web_address(each.url or ""))}
    return settings.forges.get(host) or by_url.get(host) or settings.forges.get(without_port(host))


def _ssh_address(remote_url: str, settings: ForgeSettings, env: Mapping[str, str]) -> Address | None:
    """Take an SSH remote to be served by https on the same host, which may be an alias of ~/.ssh/config."""
    if not (found := _URL.fullmatch(remote_url) or _SCP_LIKE.fullmatch(remote_url)):
        return None

    def is_forge(name: str) -> bool:
        return bool(known_kind(name) or _config_of(name, settings))

    host = _OTHER_NAMES.get(found["host"].lower(), found["host"].lower())
    ssh_settings = "" if is_forge(host) else output_of(["ssh", "-G", found["host"]], env)
    if real := re.search(rf"(?m)^hostname ({HOST})$", ssh_settings):
        name = _OTHER_NAMES.get(real[1].lower(), real[1].lower())
        host = name if is_forge(name) or "." not in host else host  # a full name may be pointed at a tunnel
    return Address("https", host, _parts(found["path"] or ""), root_depth=0)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.split("/")))
