"""Connecting a client: every file is checked first, then its one token is chosen, then the files are saved."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from keryx.access.queries import get_principal
from keryx.access.tokens import authenticate, create_token
from keryx.app.client import Client
from keryx.app.config import open_store
from keryx.app.connect.clients import (
    CLIENTS,
    ClientName,
    Http,
    McpClient,
    Stdio,
    hermes_profiles,
    own_program,
    table_in,
)
from keryx.app.operations import WHOAMI
from keryx.core.config_files import ConfigFile, Document
from keryx.core.errors import Conflict, Forbidden, InvalidInput, NotFound, Unauthenticated
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, Principal, Toolchain
from keryx.core.records import Record
from keryx.db.store import Store
from keryx.runners.hermes.home import install_gate
from keryx.runners.hermes.profile import Profile
from keryx.tasks.revocation import revoke_tokens

PLACEHOLDER = "<token>"
_SERVER = "keryx"
TokenOrigin = Literal["new", "replaced", "kept", "given"]
_DEFAULT_HOME = "~/.keryx"
_GATE_SETTINGS = "plugins/keryx/settings.json"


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
        servers = table_in(document, self.client.section)
        servers[_SERVER] = self.client.entry(self.transport, token, table_in(servers, _SERVER))
        if self.gate:
            for name in ("enabled", "disabled"):
                if not isinstance(table_in(document, "plugins").get(name), list | None):
                    raise InvalidInput(f"`plugins.{name}` should be a list")
            install_gate(self.gate.profile, document, self.gate.program, self.gate.hub, token)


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


class ConnectRequest(Record):
    client: ClientName
    url: str | None = None
    name: str | None = None
    project: str | None = None
    profile: str | None = None
    gate: bool = True

    @property
    def is_remote(self) -> bool:
        """Whether the hub is another than this home's, so that no token can be made here."""
        return bool(os.environ.get("KERYX_URL", "").strip())


class Holder(Record):
    name: str
    project: str
    origin: TokenOrigin


class ConnectResult(Record):
    client: ClientName
    transport: Literal["stdio", "http"]
    files: tuple[str, ...]
    config: str
    """What is added, in the client's own format, with a placeholder for the token."""
    gate: bool
    token: Holder | None = None
    """Null if nothing was written."""
    notes: tuple[str, ...] = ()


def preview(request: ConnectRequest) -> ConnectResult:
    return _described(request, _setups(request))


def connect(request: ConnectRequest) -> ConnectResult:
    setups, home = _setups(request), Home.from_environment()
    with (home.root / "connect.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # else one run could save a token that another has just revoked
        for setup in setups:
            setup.check()
        earlier = _tokens_of_hermes(request).union(*(setup.tokens() for setup in setups))
        with _credential(request, home, earlier) as (token, holder):
            for setup in setups:
                setup.save(token)
        if home.database.exists():
            _revoke_displaced(open_store(home), request, holder, earlier - {token} - _tokens_of_hermes(request))
    return _described(request, setups).changed(token=holder, notes=tuple(_notes(request, setups, holder)))


def _setups(request: ConnectRequest) -> list[Setup]:
    client, transport = CLIENTS[request.client], _transport(request)
    if request.name and request.is_remote:
        raise InvalidInput("with KERYX_URL set the token is KERYX_TOKEN, which has a name already; leave out --name")
    if request.client != "hermes":
        if request.profile is not None or not request.gate:
            raise InvalidInput("--profile and --no-gate are only for hermes")
        return [Setup(client, client.file(), transport)]
    profiles = hermes_profiles(request.profile)
    hub = transport.hub if isinstance(transport, Http) else Home.root_from_environment()
    gates = {each: HermesGate(each, hermes_program(), hub) for each in profiles if request.gate}
    return [Setup(client, each.folder / "config.yaml", transport, gates.get(each)) for each in profiles]


def _transport(request: ConnectRequest) -> Stdio | Http:
    if request.url is not None or request.is_remote:
        given = os.environ["KERYX_URL"] if request.url is None else request.url
        hub = given.strip().rstrip("/").removesuffix("/mcp")
        if not re.fullmatch(r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[\w.~%/-]*)?", hub, re.ASCII):
            raise InvalidInput(f"the hub's URL must be like https://hub.example:7430, not {given[:200]!r}")
        return Http(hub)
    # Codex and Hermes hand a server almost none of their own environment.
    home = Home.root_from_environment()  # which creates nothing, since a preview writes nothing
    variables = {"KERYX_HOME": str(home), "HERMES_HOME": Toolchain.of_this_process().hermes_home}
    if home == Path(_DEFAULT_HOME).expanduser().resolve():
        del variables["KERYX_HOME"]
    return Stdio(own_program(), {name: value for name, value in variables.items() if value})


def _tokens_of_hermes(request: ConnectRequest) -> set[str]:
    """Collect the tokens of all Hermes profiles and gates. They share one, and a run may change only some."""
    profiles = Profile.all_in(CLIENTS["hermes"].file().parent) if request.client == "hermes" else []
    files = [profile.folder / name for profile in profiles for name in ("config.yaml", _GATE_SETTINGS)]
    return tokens_in(" ".join(file.read_text(errors="replace") for file in files if file.is_file()))


@contextlib.contextmanager
def _credential(request: ConnectRequest, home: Home, earlier: Set[str]) -> Iterator[tuple[str, Holder]]:
    if request.is_remote:
        token, principal = remote_token(request.project)
        yield token, Holder(name=principal.name, project=principal.project, origin="given")
        return
    store, local = open_store(home), request.url is None
    name = request.name or (request.client if local else _http_name(request))
    principal = Principal(name=name, role="agent", project=request.project or DEFAULT_PROJECT, local=local)
    if kept := live_token(store, principal, earlier):  # so a client that is running goes on working
        yield kept, Holder(name=name, project=principal.project, origin="kept")
        return
    with new_token(store, principal) as (token, replaces):
        yield token, Holder(name=name, project=principal.project, origin="replaced" if replaces else "new")


def _http_name(request: ConnectRequest) -> str:
    """Name the principal for HTTP. A principal never changes between local and not, so each transport has its own."""
    return f"{request.client}-http"


def _revoke_displaced(store: Store, request: ConnectRequest, current: Holder, tokens: Set[str]) -> None:
    """Revoke the overwritten tokens that this command made. One that the user pasted in may serve elsewhere too."""
    for holder in filter(None, [holder_of(store, token) for token in tokens]):
        is_current = holder.goes_by(current.name) and holder.project == current.project
        made_here = (request.client, request.name) if holder.local else (_http_name(request),)
        if not is_current and holder.name in made_here:
            revoke(store, holder)


def _described(request: ConnectRequest, setups: Sequence[Setup]) -> ConnectResult:
    return ConnectResult(
        client=request.client,
        transport="stdio" if isinstance(setups[0].transport, Stdio) else "http",
        files=tuple(str(setup.path) for setup in setups),
        config=setups[0].sample(),
        gate=setups[0].gate is not None,
    )


def _notes(request: ConnectRequest, setups: Sequence[Setup], holder: Holder) -> Iterator[str]:
    transport = setups[0].transport
    if holder.origin == "replaced":
        yield f"The earlier token of `{holder.name}` is revoked. For a second config of this client, use --name."
    for setup in setups:
        if setup.path.is_symlink():
            yield f"{setup.path} is a link to {setup.file.target}, which now holds the token: do not commit it."
    if isinstance(transport, Http) and not request.is_remote:
        yield "`keryx serve` must answer at that URL. The token works only in the `workspaces` of its config.toml."
    if isinstance(transport, Http) and transport.hub.startswith("http:") and not _is_loopback(transport.hub):
        yield "The URL is plain HTTP, so the token crosses the network unencrypted."
    if request.client == "codex":
        yield "Codex calls Keryx's tools without asking, unless you change `default_tools_approval_mode`."
    if request.client == "gemini" and isinstance(transport, Stdio):
        yield "Gemini CLI starts the server only in a folder that you have told it to trust."
    if setups[0].gate:
        yield "Dangerous commands now wait in `keryx inbox`, and are denied while no hub runs (`keryx serve`)."
    elif request.client == "hermes" and any(setup.path.parent.joinpath(_GATE_SETTINGS).exists() for setup in setups):
        yield "The gate that was installed earlier is left as it is; `hermes plugins disable keryx` turns it off."
    yield f"Restart {setups[0].client.title}" + (", and a running gateway too." if request.client == "hermes" else ".")


def _is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
