"""Connecting a client: every file is checked first, then a token is chosen, then the files are saved."""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from keryx.app.config import open_store
from keryx.app.connect.clients import CLIENTS, ClientName, Http, Stdio
from keryx.app.connect.setup import (
    HermesGate,
    Setup,
    hermes_program,
    holder_of,
    live_token,
    new_token,
    remote_token,
    revoke,
    tokens_in,
)
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, Principal, Toolchain
from keryx.core.records import Record
from keryx.db.store import Store
from keryx.runners.hermes.profile import Profile

TokenOrigin = Literal["new", "replaced", "kept", "given"]
_DEFAULT_HOME = "~/.keryx"
_GATE_SETTINGS = "plugins/keryx/settings.json"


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
    folder = client.file().parent
    profiles = Profile.all_in(folder) if request.profile is None else [Profile.find(folder, request.profile)]
    if not profiles or not profiles[0].folder.is_dir():
        raise InvalidInput(f"Hermes has no home at {folder}; run `hermes setup`, or set HERMES_HOME")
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
    script = Path(sys.argv[0]).absolute()  # not resolved: a link such as ~/.local/bin/keryx outlasts an upgrade
    program = (str(script),) if script.name == "keryx" else (sys.executable, "-P", "-m", "keryx")
    # Codex and Hermes hand a server almost none of their own environment.
    home = Home.root_from_environment()  # which creates nothing, since a preview writes nothing
    variables = {"KERYX_HOME": str(home), "HERMES_HOME": Toolchain.of_this_process().hermes_home}
    if home == Path(_DEFAULT_HOME).expanduser().resolve():
        del variables["KERYX_HOME"]
    return Stdio(program, {name: value for name, value in variables.items() if value})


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
