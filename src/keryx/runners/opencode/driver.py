"""The driver for `opencode serve`.

Over ACP, OpenCode hides a subagent's requests, most tokens and an error's status.
"""

import asyncio
import json
import re
import secrets
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2

from keryx.core.cost import Usage
from keryx.core.errors import Conflict
from keryx.core.files import has_plain_parents, read_untrusted
from keryx.runners.agent.driver import MCP_SERVER, MCP_TIMEOUT_SECONDS, Driver, DriverContext, Start
from keryx.runners.agent.monitor import Kind, PendingCall, ToolCallMonitor, is_action_tool
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.runners.wire import MAX_LINE_BYTES, LineTooLong
from keryx.sandbox.launch import Mount
from keryx.transcripts.parsing import Object, as_amount, as_integer, as_object, as_text, embedded
from keryx.transcripts.records import ToolCall
from keryx.transcripts.streams import opencode_call

_SWITCHED_OFF = ("AUTOUPDATE", "LSP_DOWNLOAD", "PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS", "EMBEDDED_WEB_UI")
_PERMISSIONS = {
    "*": "ask",
    # A command or an edit outside the workspace is asked about under its own name as well.
    **dict.fromkeys(("read", "glob", "grep", "list", "todowrite", "task", "external_directory"), "allow"),
    **dict.fromkeys(("question", "plan_enter", "plan_exit", "skill", "doom_loop"), "deny"),
}
_SETTINGS = {
    "permission": _PERMISSIONS,
    "formatter": False,  # these two run the workspace's programs unasked
    "lsp": False,
    "snapshot": False,
    "share": "disabled",
    "experimental": {"continue_loop_on_deny": True},
}
_KINDS: dict[str, Kind] = {"webfetch": "fetch", "websearch": "fetch", "codesearch": "fetch"}
_PROJECT_SETTINGS = ("opencode.json", "opencode.jsonc")
_LISTENING = re.compile(rb"listening on http://127\.0\.0\.1:(\d+)")


class OpenCodeDriver(Driver):
    name = "OpenCode"

    def __init__(self, place: DriverContext) -> None:
        super().__init__(place)
        self._password = secrets.token_urlsafe()
        self._session = self.conversation.own_id or ""
        self._usage = Usage()
        self._texts: dict[str, str] = {}
        self._users_words = ""
        self._seen: set[str] = set()
        """Calls and steps that were counted. It sends a part again whenever it changes one."""
        self._allowed: set[str] = set()
        self._described = asyncio.Event()
        self._error: Object | None = None

    def set_up(self) -> Start:
        place, home = self.place, self.place.home
        servers = {name: each | {"enabled": True} for name, each in place.own.servers.items()}
        if instructions := place.own.loan.instructions:
            home.write("config/opencode/AGENTS.md", instructions)
        if server := place.action_server:
            entry = {"type": "remote", "url": server[0], "headers": server[1], "oauth": False}
            servers[MCP_SERVER] = entry | {"timeout": MCP_TIMEOUT_SECONDS * 1_000}
        config = place.own.settings | _SETTINGS | {"mcp": servers}
        home.write("config/opencode/opencode.json", json.dumps({"$schema": "https://opencode.ai/config.json"} | config))
        # Or each process would download a library that only plugins use.
        home.write(
            "config/opencode/package-lock.json", '{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}'
        )
        home.write("config/opencode/.gitignore", "")
        for folder in ("config/opencode/node_modules", "data/opencode"):
            (home.path / folder).mkdir(parents=True)
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
        env |= {f"XDG_{name.upper()}_HOME": f"{home.seen_at}/{name}" for name in ("config", "data", "state", "cache")}
        env |= {
            "OPENCODE_PURE": "1",
            "OPENCODE_TEST_HOME": str(home.seen_at),  # where it looks for `.opencode`, in place of $HOME
            "OPENCODE_DB": f"{place.state.seen_at}/opencode.db",
            "OPENCODE_SERVER_PASSWORD": self._password,
        }
        if place.own.catalogue:  # the list that it was built with lacks newer models
            shutil.copyfile(place.own.catalogue, home.path / "models.json")
            env["OPENCODE_MODELS_PATH"] = f"{home.seen_at}/models.json"
        argv = [place.program, "serve", "--hostname", "127.0.0.1", "--port", "0"]
        return Start(argv, env, [home.read_only("config/opencode"), *self._masks()])

    def _masks(self) -> list[Mount]:
        """Return mounts that hide the project's plugins, which OpenCode runs at its start whatever it is told."""
        copy, home = self.place.copy, self.place.home
        if not copy.placement.isolated:
            if plugin := next(filter(None, map(_plugin_in, _up_to_repository(copy.start_at.resolve()))), None):
                raise Conflict(f"OpenCode would run {plugin} unasked, and without the sandbox it cannot be hidden")
            return []
        home.write("masks/file", "{}")
        (home.path / "masks/folder").mkdir()
        masks = []
        for name in (Path(each, name) for each in copy.base.folders_up for name in (".opencode", *_PROJECT_SETTINGS)):
            if (path := copy.folder / name).is_symlink() or not has_plain_parents(copy.folder, str(name)):
                raise Conflict(f"{name} is a link, so the plugins that it may bring cannot be hidden from OpenCode")
            if path.exists():
                masks.append(
                    Mount(home.path / ("masks/folder" if path.is_dir() else "masks/file"), copy.seen_at / name)
                )
        return masks

    async def connect(self) -> None:
        while not (address := _LISTENING.search(line := await self.wire.reader.readline())):
            if not line:
                raise ConnectionError
        port, network = int(address[1]), self.wire.process.network
        self._url = f"http://127.0.0.1:{network.expose(port) if network else port}"
        self.wire.in_background("output", self._discard_output())
        servers = await self._send("/mcp") if self.place.own.servers else {}
        for name in self.place.own.servers:
            if (server := as_object(servers.get(name))).get("status") != "connected":
                raise self.server_failed(name, as_text(server.get("error") or server.get("status")))
        if not self._session:
            created = await self._send("/session", {"title": "Keryx"})  # with a title, no model is asked for one
            self._session = as_text(created.get("id"))
        elif (saved := await self._send(f"/session/{self._session}", may_be_gone=True)).get("id") != self._session:
            raise self.cannot_continue("it has no such session")
        elif saved.get("directory") != (here := str(self.place.copy.start_at)):  # it would work where it began
            move: Object = {"sessionID": self._session, "destination": {"directory": here}}
            await self._send("/experimental/control-plane/move-session", move)

    async def _discard_output(self) -> None:
        while await self.wire.reader.read(1 << 16):
            pass

    def _client(self) -> httpx2.AsyncClient:
        login = ("opencode", self._password)
        return httpx2.AsyncClient(base_url=self._url, auth=login, timeout=None, trust_env=False, verify=False)

    async def _send(self, path: str, body: Object | None = None, *, may_be_gone: bool = False) -> Object:
        try:
            async with self._client() as server:
                response = await server.request("GET" if body is None else "POST", path, json=body)
        except httpx2.HTTPError:
            raise ConnectionError from None
        if response.is_error and not (may_be_gone and response.status_code == 404):
            raise AttemptFailed(f"{self.name} answered with an error: {response.text[:1_000]}")
        return as_object(embedded(response.text)[0])

    async def converse(self, message: str, monitor: ToolCallMonitor) -> str:
        self._monitor = monitor
        try:
            async with self._client() as server, server.stream("GET", "/event") as stream:
                async for event in self._events(stream):
                    kind, about = event.get("type"), as_object(event.get("properties"))
                    if kind == "server.connected":
                        await self._say(message)
                        self.pass_on_replies(monitor, self._say)
                        self.remember(self.conversation.changed(own_id=self._session))
                    elif kind == "session.idle" and about.get("sessionID") == self._session:
                        return self._report()
                    else:
                        self._heard(as_text(kind), about)
        except httpx2.HTTPError:
            pass
        raise ConnectionError

    async def _say(self, message: str) -> None:
        prompt: Object = {"parts": [{"type": "text", "text": message}]}
        await self._send(f"/session/{self._session}/prompt_async", prompt | self._model())

    def _model(self) -> Object:
        """Return the prompt's `model` field. Without it, a session keeps the model of its last turn."""
        provider, _, model = str(self.place.own.settings.get("model", "")).partition("/")
        return {"model": {"providerID": provider, "modelID": model}} if model else {}

    async def _events(self, stream: httpx2.Response) -> AsyncIterator[Object]:
        rest = b""
        async for chunk in stream.aiter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            if len(rest) > MAX_LINE_BYTES:
                raise LineTooLong
            for line in lines:
                # A running command's whole output so far comes again with each piece of it.
                is_progress = b'"status":"running"' in line and b'"metadata":{"output":"' in line
                if event := self.wire.parse(line.removeprefix(b"data:"), counts=not is_progress):
                    yield event

    def _report(self) -> str:
        if self._error is not None:
            data = as_object(self._error.get("data"))
            cause = as_text(data.get("message")) or as_text(self._error.get("name"))
            raise model_failed(cause, as_integer(data.get("statusCode")))
        return "\n\n".join(self._texts.values())

    def _heard(self, kind: str, about: Object) -> None:
        match kind:
            case "message.updated" if (info := as_object(about.get("info"))).get("role") == "assistant":
                model, provider = (as_text(info.get(key))[:200] or None for key in ("modelID", "providerID"))
                self._usage = Usage(model=model, provider=provider)
            case "message.part.updated":
                self._read_part(as_object(about.get("part")))
            case "permission.asked":
                self.wire.in_background(about.get("id"), self._answer(about))
            case "permission.replied" if about.get("reply") == "reject":  # one no rejects all that wait with it
                self.wire.drop(about.get("requestID"))
            case "permission.replied" if about.get("requestID") not in self._allowed:
                raise AttemptFailed(f"a request of {self.name} was granted by something other than Keryx")
            case "session.error" if about.get("sessionID", self._session) == self._session:
                self._error = as_object(about.get("error"))
                if self._usage == Usage():  # no turn began, so none will end
                    self._report()

    def _read_part(self, part: Object) -> None:
        subagent, part_id = part.get("sessionID") != self._session, as_text(part.get("id"))
        if part_id in self._seen:
            return
        match part.get("type"):
            case "step-start" if not subagent:
                self._texts, self._error = {}, None  # it has got over an earlier error, such as a full context
                self._monitor.heard(self._users_words)
            case "text" if not subagent and "time" not in part:  # a user's, which the next step is given
                self._users_words += as_text(part.get("text"))
            case "text" if not subagent and "time" in part:
                self._texts[part_id] = as_text(part.get("text"))
            case "tool":
                call = opencode_call(part).changed(subagent=subagent)
                status = as_object(part.get("state")).get("status")
                if status == "running":
                    self._monitor.started(call)
                    self._described.set()
                elif status != "pending":
                    self._seen.add(part_id)
                    self._monitor.ended(call)
            case "step-finish":
                self._seen.add(part_id)
                self._count(part, subagent)

    async def _answer(self, asked: Object) -> None:
        request_id, reply = as_text(asked.get("id")), {"reply": "once"}
        if refusal := await self._monitor.refusal(await self._request(asked)):
            reply = {"reply": "reject", "message": refusal}
        else:
            self._allowed.add(request_id)
        await self._send(f"/permission/{request_id}/reply", dict(reply), may_be_gone=True)

    async def _request(self, asked: Object) -> PendingCall:
        name, call_id = as_text(asked.get("permission")), as_text(as_object(asked.get("tool")).get("callID"))
        if not call_id:
            return PendingCall("tool", ToolCall(name=name, arguments=as_object(asked.get("metadata"))))
        while (call := self._monitor.running(call_id)) is None:  # the request can come before the call's arguments
            self._described.clear()
            await self._described.wait()
        if is_action_tool(call.name):
            return PendingCall("harmless", call)
        if name not in ("bash", "edit"):  # an MCP server's tool may be named like a shell or an editor
            return PendingCall(_KINDS.get(name, "tool"), call)
        return PendingCall.of(call, "tool", as_text(call.arguments.get("workdir")))

    def _count(self, step: Object, subagent: bool) -> None:
        tokens = as_object(step.get("tokens"))
        read = sum(as_integer(each) or 0 for each in (tokens.get("input"), *as_object(tokens.get("cache")).values()))
        written = sum(as_integer(tokens.get(key)) or 0 for key in ("output", "reasoning"))
        usage = self._usage.changed(input_tokens=max(0, read), output_tokens=max(0, written), delegated=subagent)
        usd = as_amount(step.get("cost")) or None  # it says 0 for a model that it has no price for
        self._monitor.spent(usage if read + written else None, usd, is_subscription=self.place.own.is_subscription)

    async def finish(self) -> None:
        """Do nothing, since its database is already up to date."""


def _up_to_repository(folder: Path) -> list[Path]:
    folders = [folder, *folder.parents]
    return folders[: next((number + 1 for number, each in enumerate(folders) if (each / ".git").exists()), None)]


def _plugin_in(folder: Path) -> Path | None:
    for name in (*_PROJECT_SETTINGS, *(f".opencode/{each}" for each in _PROJECT_SETTINGS)):
        content = read_untrusted(folder, name, 1 << 20) if (folder / name).exists() else b""
        if content is None or b"plugin" in content or b"\\u" in content:
            return folder / name
    return next(folder.glob(".opencode/plugin*/*"), None)
