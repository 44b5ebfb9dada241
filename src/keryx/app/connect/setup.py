"""What is to be written into a client's config, and the one token that it holds."""

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path

from keryx.access.queries import get_principal
from keryx.access.tokens import authenticate, create_token
from keryx.app.client import Client
from keryx.app.connect.clients import Http, McpClient, Stdio
from keryx.app.operations import WHOAMI
from keryx.core.config_files import ConfigFile
from keryx.core.config_formats import Document
from keryx.core.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthenticated
from keryx.core.principals import Principal
from keryx.db.store import Store
from keryx.runners.hermes.home import install_gate
from keryx.runners.hermes.profile import Profile
from keryx.tasks.revocation import revoke_tokens

PLACEHOLDER = "<token>"
_SERVER = "keryx"


@dataclass(frozen=True)
class HermesGate:
    profile: Profile
    program: str
    hub: str | Path


@dataclass(frozen=True)
class Setup:
    """The change to one config file."""

    client: McpClient
    path: Path
    transport: Stdio | Http
    gate: HermesGate | None = None

    @property
    def file(self) -> ConfigFile:
        return ConfigFile(self.path, self.client.format)

    def tokens(self) -> set[str]:
        """Return the tokens that saving will overwrite."""
        servers = self.file.read().get(self.client.section)
        entry = servers.get(_SERVER) if isinstance(servers, dict) else None
        return tokens_in(json.dumps(entry, default=str))

    def sample(self) -> str:
        """Return what an empty file would become."""
        document: Document = {}
        self._rehearse(document)
        return next(self.client.format.rewrites("", {}, document))

    def check(self) -> None:
        """Raise any error that `save` could, before a token is made."""
        self.file.changed(self._rehearse)
        self.file.check_writable()

    def save(self, token: str) -> None:
        self.file.save(self.file.changed(lambda document: self._change(document, token)))

    def _rehearse(self, document: Document) -> None:
        with tempfile.TemporaryDirectory(prefix="keryx-") as scratch:  # installing the gate writes files
            gate = self.gate and replace(self.gate, profile=replace(self.gate.profile, folder=Path(scratch)))
            replace(self, gate=gate)._change(document, PLACEHOLDER)

    def _change(self, document: Document, token: str) -> None:
        for name, value in self.client.startup_settings.items():
            document.setdefault(name, value)
        servers = _table(document, self.client.section)
        servers[_SERVER] = self.client.entry(self.transport, token, _table(servers, _SERVER))
        if self.gate:
            for name in ("enabled", "disabled"):
                if not isinstance(_table(document, "plugins").get(name), list | None):
                    raise InvalidInput(f"`plugins.{name}` should be a list")
            install_gate(self.gate.profile, document, self.gate.program, self.gate.hub, token)


def _table(parent: Document, name: str) -> Document:
    if parent.get(name) is None:
        parent[name] = {}
    if not isinstance(table := parent[name], dict):
        raise InvalidInput(f"`{name}` should hold keys and values")
    return table


def hermes_program() -> str:
    if (program := shutil.which("hermes")) is None:
        raise InvalidInput("the gate needs `hermes` on the PATH; --no-gate leaves it out")
    return str(Path(program).absolute())


def tokens_in(text: str) -> set[str]:
    return set(re.findall(r"kx_[\w-]{43}", text, re.ASCII))


def remote_token(project: str | None) -> tuple[str, Principal]:
    """Return $KERYX_TOKEN and its holder, if the hub at $KERYX_URL says that it is an agent's."""
    client = Client("agent")
    holder = client.call(WHOAMI)
    if holder.role != "agent" or holder.task_id:
        kind = "belongs to one task" if holder.task_id else f"has the role {holder.role}"
        raise Forbidden(
            f"KERYX_TOKEN {kind}, and the client's agent can read its own config; "
            "on the hub, make one with `keryx token create NAME --role agent`"
        )
    if project not in (None, holder.project):
        raise InvalidInput(f"KERYX_TOKEN is for the project `{holder.project}`, not `{project}`")
    return str(client.token), holder


def holder_of(store: Store, token: str) -> Principal | None:
    try:
        return authenticate(store, f"Bearer {token}")
    except Unauthenticated:
        return None


def live_token(store: Store, holder: Principal, candidates: Set[str]) -> str | None:
    return next((token for token in sorted(candidates) if _is_like(holder_of(store, token), holder)), None)


def _is_like(known: Principal | None, wanted: Principal) -> bool:
    return (
        known is not None
        and known.goes_by(wanted.name)
        and (known.project, known.role, known.local) == (wanted.project, wanted.role, wanted.local)
    )


@contextlib.contextmanager
def new_token(store: Store, holder: Principal) -> Iterator[tuple[str, bool]]:
    """Create a token, and yield it with whether it replaces an earlier one. It is revoked if the block fails."""
    with store.read() as reader:
        if (known := get_principal(reader, holder.project, holder.name)) and not _is_like(known, holder):
            raise Conflict(f"the name `{holder.name}` is taken by another kind of token; choose one with --name")
    replaces = revoke(store, holder)
    token = create_token(store, holder.name, "agent", holder.project, local=holder.local)
    try:
        yield token, replaces
    except BaseException:
        revoke(store, holder)
        raise


def revoke(store: Store, holder: Principal) -> bool:
    try:
        return bool(revoke_tokens(store, holder.name, holder.project))
    except NotFound:
        return False
