"""Finding the user's credential for one forge."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from keryx.core.errors import InvalidInput
from keryx.core.records import is_loopback
from keryx.core.variables import expanded
from keryx.forges.addresses import Address, known_kind, password_in, web_address, without_port
from keryx.forges.programs import output_of

# gh and glab, also as git's helpers, would answer with these whichever host they are asked about.
_READ_FOR_ANY_HOST = (
    "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN",
    "GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN",
)  # fmt: skip


@dataclass(frozen=True)
class Login:
    source: str
    """Where it was found, for messages."""
    secret: str = field(repr=False)
    user: str = field(default="", repr=False)
    """Set only for Gitea, whose API also takes a password. The others take tokens alone."""

    @property
    def encoded(self) -> str:
        return base64.b64encode(f"{self.user}:{self.secret}".encode()).decode() if self.user else self.secret

    @property
    def header(self) -> str:
        return f"{'Basic' if self.user else 'Bearer'} {self.encoded}"


def find_login(address: Address, kind: str, env: Mapping[str, str]) -> Login | None:
    login = next((each for each in _logins(address, kind, env) if each.secret), None)
    if login and not re.fullmatch(r"[!-~]+", login.encoded):
        raise InvalidInput(f"the token from {login.source} holds a space or a character that no token has; replace it")
    return login


def how_to_log_in(address: Address, kind: str) -> str:
    first = {
        "github": f"run `gh auth login --hostname {address.host}`",
        "gitlab": f"run `glab auth login --hostname {address.host}`",
    }.get(kind, "store an access token in git's credential helper")
    return f'{first}, or set `token` under `[forges."{address.host}"]` in config.toml'


def _logins(address: Address, kind: str, env: Mapping[str, str]) -> Iterator[Login]:
    """Yield what each source has, best first, so that no program runs once a login is found."""
    if address.config and address.config.token:
        yield Login("config.toml", expanded(address.config.token).strip())
    for name, server in _token_variables(kind, env).items():
        meant = web_address(server if "://" in server else f"https://{server}")
        if meant and meant.host == address.host and address.scheme in ("https", meant.scheme):
            yield Login(f"${name}", env.get(name, "").strip())
    env = {name: value for name, value in env.items() if name not in _READ_FOR_ANY_HOST}
    if address.scheme == "https" or is_loopback(without_port(address.host)):
        yield from _from_own_program(address.host, kind, env)
    yield _with_password("git's credential helper", *_from_git(address, env), kind)
    yield _with_password("the remote's URL", address.user, address.password, kind)


def _token_variables(kind: str, env: Mapping[str, str]) -> dict[str, str]:
    """Map each variable that may hold a token to the one server that it is meant for."""

    def first_of(*names: str) -> str:
        return next(filter(None, (env.get(name, "").strip() for name in names)), "")

    if kind == "github":
        chosen, of_the_job = first_of("GH_HOST"), first_of("GITHUB_SERVER_URL")
        usual = chosen if chosen.endswith(".ghe.com") else of_the_job or "github.com"
        enterprise = chosen or of_the_job
        is_cloud = known_kind(enterprise.rpartition("://")[2].rstrip("/").lower())
        variables = {} if is_cloud else dict.fromkeys(("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), enterprise)
        return variables | dict.fromkeys(("GH_TOKEN", "GITHUB_TOKEN"), usual)
    if kind == "gitlab":
        server = first_of("GITLAB_HOST", "GITLAB_URI", "GL_HOST", "CI_SERVER_URL") or "gitlab.com"
        return dict.fromkeys(("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"), server)
    return {"GITEA_TOKEN": first_of("GITEA_INSTANCE_URL"), "FORGEJO_TOKEN": first_of("FORGEJO_SERVER_URL")}


def _from_own_program(host: str, kind: str, env: Mapping[str, str]) -> Iterator[Login]:
    if kind == "github":
        yield Login("gh", output_of(["gh", "auth", "token", "--hostname", host], env).strip())
    elif kind == "gitlab":
        ask = ["glab", "config", "get", "token"]
        token = output_of([*ask, "--host", host], env).strip()
        # For a host that it does not know, glab falls back to a token that was stored for no host.
        if token and (host == "gitlab.com" or token != output_of(ask, env).strip()):
            output_of(["glab", "auth", "status", "--hostname", host], env)  # using a browser's login renews its token
            yield Login("glab", output_of([*ask, "--host", host], env).strip())


def _from_git(address: Address, env: Mapping[str, str]) -> tuple[str, str]:
    asked = {"protocol": address.scheme, "host": address.host, "path": "/".join(address.path) + ".git"}
    if address.user and address.user.isprintable():
        asked["username"] = address.user
    question = "".join(f"{key}={value}\n" for key, value in asked.items())
    lines = output_of(["git", "credential", "fill"], env, question).split("\n")
    answer = {key: value for key, _, value in (line.partition("=") for line in lines)}
    return answer.get("username", ""), answer.get("password", "")


def _with_password(source: str, user: str, password: str, kind: str) -> Login:
    secret = password_in(user, password)
    return Login(source, secret, user if kind == "gitea" and secret == password else "")
