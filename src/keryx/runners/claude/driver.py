"""The driver for Claude Code, over its stream of JSON lines. Keryx is the host that it asks for permission."""

import asyncio
import json
import uuid
from typing import NamedTuple

from keryx.core.cost import Usage
from keryx.runners.agent.driver import MCP_SERVER, MCP_TIMEOUT_SECONDS, Driver, DriverContext, Start
from keryx.runners.agent.monitor import Kind, PendingCall, ToolCallMonitor, is_action_tool
from keryx.runners.failures import AttemptFailed, model_failed
from keryx.transcripts.parsing import (
    Object,
    as_amount,
    as_integer,
    as_object,
    as_objects,
    as_text,
    content_text,
    tool_call,
)
from keryx.transcripts.records import ToolCall
from keryx.transcripts.streams import claude_result

# The others schedule work, leave the copy or wait for a person at a terminal.
_TOOLS: dict[str, Kind] = {
    **dict.fromkeys(("Bash", "Edit", "Write", "NotebookEdit"), "tool"),
    **dict.fromkeys(("Read", "Glob", "Grep", "Agent", "Task", "TodoWrite"), "harmless"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "fetch"),
}
_OPTIONS = (
    "--print", "--verbose", "--replay-user-messages", "--input-format", "stream-json", "--output-format", "stream-json",
    "--permission-mode", "manual", "--permission-prompt-tool", "stdio",
    "--setting-sources", "", "--strict-mcp-config", "--disable-slash-commands", "--tools", ",".join(_TOOLS),
)  # fmt: skip
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # they would outlive the turn, with no outcome in its log
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "MCP_TOOL_TIMEOUT": str(MCP_TIMEOUT_SECONDS * 1_000),
}
_INPUT_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_USAGE: Object = {"subtype": "get_usage", "skip_behaviors": True}


class _Spend(NamedTuple):
    read: int = 0
    written: int = 0
    usd: float = 0


class ClaudeDriver(Driver):
    name = "Claude Code"
    instruction_files = ("CLAUDE.md", "AGENTS.md")

    def __init__(self, place: DriverContext) -> None:
        super().__init__(place)
        self._id = self.conversation.own_id or str(uuid.uuid4())
        self._counted: dict[str, _Spend] | None = None if self.conversation.own_id else {}
        """The spend already recorded, by model. None if Claude Code will not say what earlier turns cost."""
        self._delegated = self._is_counting = False
        self._subagents: list[str] = []
        self._calls: dict[str, ToolCall] = {}

    def set_up(self) -> Start:
        place, home = self.place, self.place.home
        # The `ask` rule covers the commands that it would take for harmless by itself.
        ours = {"permissions": {"ask": ["*"]}, "disableAllHooks": True}
        home.write("keryx-settings.json", json.dumps(place.own.settings | ours))
        server = place.action_server
        servers = {MCP_SERVER: {"type": "http", "url": server[0], "headers": server[1]}} if server else {}
        home.write("keryx-mcp.json", json.dumps({"mcpServers": place.own.servers | servers}))
        (home.path / "projects").symlink_to(place.state.seen_at)
        argv = [place.program, *_OPTIONS, "--resume" if self.conversation.own_id else "--session-id", self._id]
        argv += ["--settings", f"{home.seen_at}/keryx-settings.json", "--mcp-config", f"{home.seen_at}/keryx-mcp.json"]
        if instructions := place.own.loan.instructions:
            home.write("keryx-instructions.md", instructions)
            argv += ["--append-system-prompt-file", f"{home.seen_at}/keryx-instructions.md"]
        env = _VARIABLES | {"CLAUDE_CONFIG_DIR": str(home.seen_at)}
        return Start(argv, env, [home.read_only("keryx-settings.json")])

    async def connect(self) -> None:
        await self._control({"subtype": "initialize"})
        await self._wait_for_servers()
        if (models := _models_in(await self._control(_USAGE))) is not None:
            self._counted = {name: _spend(as_object(each)) for name, each in models.items()}

    async def _wait_for_servers(self) -> None:
        """Wait for the kept MCP servers, or it would begin the turn without those that are slow or broken."""
        waiting = set(self.place.own.servers)
        while waiting:
            answer = as_object(
                as_object((await self._control({"subtype": "mcp_status"})).get("response")).get("response")
            )
            servers = {as_text(each.get("name")): each for each in as_objects(answer.get("mcpServers"))}
            for name in sorted(waiting):
                server = servers.get(name, {"error": "its settings were not accepted"})
                if server.get("status") == "connected":
                    waiting.remove(name)
                elif server.get("status") != "pending":
                    raise self.server_failed(name, as_text(server.get("error") or server.get("status")))
            await asyncio.sleep(0.1 if waiting else 0)

    async def _control(self, request: Object) -> Object:
        self.wire.send({"type": "control_request", "request_id": request["subtype"], "request": request})
        while (event := await self.wire.receive()).get("type") != "control_response":
            if event.get("type") == "result":
                if self.conversation.own_id:
                    raise self.cannot_continue(_cause(event))
                raise AttemptFailed(f"{self.name} did not start: {_cause(event)[:1_000]}")
        return event

    async def converse(self, message: str, monitor: ToolCallMonitor) -> str:
        self._monitor = monitor
        await self._say(message)
        self.pass_on_replies(monitor, self._say)
        # A reply that came too late for one turn begins another.
        while (event := await self.wire.receive()).get("type") != "result" or (
            monitor.unheard and not event.get("is_error")
        ):
            self._heard(event)
        self._count(as_object(event.get("modelUsage")))
        if self._counted is None:
            monitor.spent(None, None, is_subscription=self.place.own.is_subscription)
        if event.get("is_error") or event.get("subtype") != "success":  # either alone has missed a model's error
            raise model_failed(_cause(event), as_integer(event.get("api_error_status")))
        return as_text(event.get("result"))

    async def _say(self, message: str) -> None:
        self.wire.send({"type": "user", "message": {"role": "user", "content": message}, "uuid": str(uuid.uuid4())})

    def _heard(self, event: Object) -> None:
        blocks = as_objects(as_object(event.get("message")).get("content"))
        match event.get("type"):
            case "assistant":
                self.remember(self.conversation.changed(own_id=self._id))
                subagent = bool(event.get("parent_tool_use_id"))
                self._delegated |= subagent
                for block in (each for each in blocks if each.get("type") == "tool_use"):
                    call = tool_call(
                        as_text(block.get("id")), as_text(block.get("name")), as_object(block.get("input"))
                    )
                    self._calls[call.id] = call = call.changed(subagent=subagent)
                    self._monitor.started(call)
                    self._subagents += [call.id] * (call.name in ("Agent", "Task"))
                self._ask_for_spend()
            case "user" if event.get("isReplay"):
                self._monitor.heard(content_text(as_object(event.get("message")).get("content")))
            case "user":
                for block in blocks:
                    if started := self._calls.pop(as_text(block.get("tool_use_id")), None):
                        ended = claude_result(event, block, False, started)
                        self._monitor.ended(ended.changed(subagent=started.subagent))
                self._ask_for_spend()
            case "system" if (event.get("subtype"), event.get("status")) == ("task_notification", "failed"):
                if event.get("tool_use_id") in self._subagents:  # a command in the background ends so too
                    self._monitor.subagent_failed()
            case "system" if event.get("subtype") == "api_retry" and event.get("error_status") in (401, 403):
                self.place.renew_login()
            case "control_request":
                self.wire.in_background(event.get("request_id"), self._answer(event))
            case "control_cancel_request":
                self.wire.drop(event.get("request_id"))
            case "control_response":
                self._is_counting = False
                self._count(_models_in(event) or {})

    async def _answer(self, event: Object) -> None:
        asked = as_object(event.get("request"))
        response: Object = {"subtype": "error", "error": "Keryx does not offer this"}
        if asked.get("subtype") == "can_use_tool":
            name, arguments = as_text(asked.get("tool_name")), as_object(asked.get("input"))
            call = tool_call(as_text(asked.get("tool_use_id")), name, arguments)
            call = call.changed(subagent=bool(asked.get("agent_id")))
            kind = "tool" if arguments.get("isolation") == "remote" else _TOOLS.get(name, "tool")
            # An MCP server's tool may be named like a shell or an editor, and do anything.
            request = (
                PendingCall.of(call, kind)
                if name in _TOOLS
                else PendingCall("harmless" if is_action_tool(name) else "tool", call)
            )
            decision: Object = {"behavior": "allow", "updatedInput": arguments}
            if refusal := await self._monitor.refusal(request):
                decision = {"behavior": "deny", "message": refusal}
            response = {"subtype": "success", "response": decision}
        self.wire.send({"type": "control_response", "response": response | {"request_id": event.get("request_id")}})

    def _ask_for_spend(self) -> None:
        """Ask for the cost so far. Its messages carry no price, and a budget cannot wait for the turn's end."""
        if not self._is_counting and self._counted is not None:
            self._is_counting = True
            self.wire.send({"type": "control_request", "request_id": uuid.uuid4().hex, "request": _USAGE})

    def _count(self, models: Object) -> None:
        if self._counted is None:
            return
        for model, totals in ((name, as_object(each)) for name, each in models.items()):
            before, now = self._counted.get(model, _Spend()), _spend(totals)
            read, written = max(0, now.read - before.read), max(0, now.written - before.written)
            if read + written:
                self._counted[model] = now
                usage = Usage(model=model[:200], input_tokens=read, output_tokens=written, delegated=self._delegated)
                # It prices a model that it does not know as if it were its default.
                is_priced = totals.get("costBasis") != "unknown" and now.usd > before.usd
                usd = now.usd - before.usd if is_priced else None
                self._monitor.spent(usage, usd, is_subscription=self.place.own.is_subscription)


def _models_in(answer: Object) -> Object | None:
    session = as_object(as_object(as_object(answer.get("response")).get("response")).get("session"))
    return as_object(session["model_usage"]) if "model_usage" in session else None


def _spend(totals: Object) -> _Spend:
    read = sum(as_integer(totals.get(key)) or 0 for key in _INPUT_COUNTS)
    return _Spend(read, as_integer(totals.get("outputTokens")) or 0, as_amount(totals.get("costUSD")) or 0)


def _cause(result: Object) -> str:
    errors = result.get("errors")
    listed = " ".join(map(str, errors)) if isinstance(errors, list) else ""
    return as_text(result.get("result")) or listed or as_text(result.get("subtype"))
