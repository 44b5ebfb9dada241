"""Services: programs such as a database, which run beside a check or an agent in its own sandbox."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keryx.core.records import ONE_OR_MANY, Line, Record

USUAL_PORTS = {
    5432: "PostgreSQL", 6379: "Redis", 3306: "MySQL", 27017: "MongoDB", 11211: "memcached", 5672: "RabbitMQ",
    9200: "Elasticsearch", 9092: "Kafka",
}  # fmt: skip
STARTER = Path(__file__).with_name("service_starter.py")
# Debian and Red Hat keep the server's programs off the PATH.
_WITH_POSTGRES = (
    "command -v initdb >/dev/null || "
    "PATH=$(ls -d /usr/lib/postgresql/*/bin /usr/pgsql-*/bin 2>/dev/null | sort -V | tail -n 1):$PATH; "
)


class Service(Record):
    """A program that the checks need. It starts anew for each run, with an empty folder at $KERYX_DATA."""

    run: Line
    """The shell command that starts it and stays in the foreground."""
    port: int | None = Field(None, ge=1_024, le=65_535)
    """It is ready once this port of localhost accepts a connection."""
    ready: Line | None = None
    """It is ready once this shell command succeeds."""
    prepare: Line | None = None
    """A shell command to run when it is ready, such as a migration."""
    timeout_seconds: float = Field(60, gt=0, le=600)
    """How long it may take to get ready."""
    name: Line | None = None
    """What messages call it. The default is its command."""

    @property
    def label(self) -> str:
        return self.name or self.run

    @model_validator(mode="after")
    def _can_be_awaited(self) -> Self:
        if self.port is None and self.ready is None:
            raise ValueError("a service needs `port` or `ready`, so that Keryx can tell when it has started")
        return self


def _from_url(value: object) -> object:
    """Expand the short form, which is a database's name or the URL at which the tests expect it."""
    if isinstance(value, dict) and isinstance(value.get("url"), str):
        if taken := value.keys() & {"run", "port", "ready"}:
            raise ValueError(f"a service with `url` takes no `{min(taken)}`; the port goes into the URL")
        known = _from_url(value["url"])
        assert isinstance(known, dict)
        steps = " && ".join(f"({each})" for each in (known.get("prepare"), value.get("prepare")) if each)
        return known | {name: each for name, each in value.items() if name != "url"} | {"prepare": steps or None}
    if not isinstance(value, str):
        return value
    url = urlsplit(f"{value}://" if value.isalpha() else value if "://" in value else "")
    if url.hostname not in (None, "localhost", "127.0.0.1"):
        raise ValueError(f"a service runs at localhost, not at {url.hostname}")
    if url.scheme.partition("+")[0] in ("postgres", "postgresql"):
        return _postgres(url.port or 5432, unquote(url.username or ""), unquote(url.path.strip("/")))
    if url.scheme == "redis":
        port = url.port or 6379
        password = ["--requirepass", unquote(url.password)] if url.password else []
        options = shlex.join(["--port", str(port), "--bind", "127.0.0.1", "-::1", "--save", "", *password])
        return {
            "name": f"Redis at localhost:{port}",
            "run": f'redis-server {options} --dir "$KERYX_DATA"',
            "port": port,
        }
    raise ValueError("a service is `postgres`, `redis`, a URL of either, or a table with `run` and `port` or `ready`")


def _postgres(port: int, user: str, database: str) -> dict[str, object]:
    """Describe a server that takes any password, and has this user and database beside the default ones."""
    run = (
        'initdb -A trust -U postgres -E UTF8 --no-sync -D "$KERYX_DATA/db" || exit; sockets=/tmp; '
        "mkdir -p /var/run/postgresql && [ -w /var/run/postgresql ] && sockets=/tmp,/var/run/postgresql; "
        f'exec postgres -D "$KERYX_DATA/db" -F -p {port} -k $sockets'
    )
    where, users = f"-h 127.0.0.1 -p {port} -U postgres", f'"$(id -un)" "$USER" {shlex.quote(user)}'

    def each_of(names: str, program: str) -> str:
        listed = f"printf '%s\\n' {names} | sort -u | grep -vx -e postgres -e ''"
        return f'{listed} | while read -r name; do {program} {where} -- "$name" || exit; done'

    prepare = f"{each_of(users, 'createuser -s')} && {each_of(f'{users} {shlex.quote(database)}', 'createdb')}"
    return {
        "name": f"PostgreSQL at localhost:{port}" + f", with the database {database}" * bool(database),
        "run": _WITH_POSTGRES + run,
        "port": port,
        "ready": f"{_WITH_POSTGRES}pg_isready {where}",
        "prepare": _WITH_POSTGRES + prepare,
    }


def _on_ports_of_their_own(services: tuple[Service, ...]) -> tuple[Service, ...]:
    ports = [each.port for each in services if each.port]
    if twice := [each for each in ports if ports.count(each) > 1]:
        raise ValueError(f"two services have the port {twice[0]}; give one server a `prepare` for more databases")
    return services


Services = Annotated[
    tuple[Annotated[Service, BeforeValidator(_from_url, json_schema_input_type=str | Service)], ...],
    Field(max_length=16),
    AfterValidator(_on_ports_of_their_own),
    ONE_OR_MANY,
]


def starter_command(
    services: Sequence[Service], script: Path, top: Path, variables: Sequence[str], *, required: bool
) -> list[str]:
    """Return the words to put before a command, so that the services are ready when it starts.

    The services start in `top`, and get only the named `variables`. Unless they are `required`, the command
    starts even if one fails.
    """
    listed = [each.model_dump() | {"name": each.label} for each in services]
    request = json.dumps({"services": listed, "top": str(top), "variables": list(variables), "required": required})
    return [str(Path(sys.executable).resolve()), "-I", "-S", str(script), request]
