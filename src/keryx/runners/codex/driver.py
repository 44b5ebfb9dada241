"""The driver for `codex app-server`. `codex exec` would reject whatever it had to ask about."""

import re
import shlex

import tomlkit

from keryx import __version__
from keryx.core.cost import Usage
from keryx.runners.agent.driver import MCP_SERVER, MCP_TIMEOUT_SECONDS, Driver, DriverContext, Start
from keryx.runners.agent.monitor import PendingCall, ToolCallMonitor
from keryx.runners.codex import Price
from keryx.runners.failures import model_failed
from keryx.runners.protocol import after_subagents
from keryx.runners.wire import RpcError
from keryx.transcripts.parsing import (
    Object,
    as_integer,
    as_object,
    as_objects,
    as_text,
    content_text,
    tool_call,
)
from keryx.transcripts.records import ToolCall
from keryx.transcripts.streams import CODEX_STATUS

# Its own sandbox cannot start inside ours. `untrusted` makes it ask about every command and edit all the same.
_TERMS: Object = {"sandbox": "danger-full-access", "approvalPolicy": "untrusted", "approvalsReviewer": "user"}
_FEATURES_OFF = (
    "unified_exec_tty",  # what is typed into a terminal is never asked about
    "unbounded_connection_retries", "goals",  # either keeps a turn from ending
    "hooks", "plugins", "apps", "skill_mcp_dependency_install", "browser_use", "computer_use", "memories",
    "shell_snapshot",
)  # fmt: skip
_SYSTEM_SHELL = re.compile(r"(/usr(/local)?|/opt/homebrew)?/bin/(ba|z|da)?sh")
_COUNTS = ("inputTokens", "cachedInputTokens", "outputTokens")


class CodexDriver(Driver):
    name = "Codex"
    instruction_files = ("AGENTS.override.md", "AGENTS.md")

    def __init__(self, place: DriverContext, price: Price | None) -> None:
        super().__init__(place)
        self._price = price
        self._thread = self._report = ""
        self._usage = Usage()
        self._busy: set[str] = set()
        self._totals: dict[str, Object | None] = {}
        """For each thread that has begun a turn in this process, the tokens that it last reported."""
        self._outcome: Object | None = None
        self._subagents_words: dict[str, str] = {}
        self._late_results: list[tuple[str, str]] = []
        self._unasked: dict[str, tuple[str, ToolCall]] = {}
        """The running calls, each with its thread, that no question about an MCP tool was matched to."""

    def set_up(self) -> Start:
        place, workspace = self.place, self.place.copy.start_at
        folders = {workspace, *workspace.parents, workspace.resolve(), *workspace.resolve().parents}
        config = place.own.settings | {
            "projects": {str(folder): {"trust_level": "untrusted"} for folder in sorted(folders)},
            "allow_login_shell": False,  # /etc/profile resets PATH
            "cli_auth_credentials_store": "file",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": dict.fromkeys(_FEATURES_OFF, False),
        }
        asked = {"default_tools_approval_mode": "prompt", "required": True}
        servers = {name: each | asked for name, each in place.own.servers.items()}
        if server := place.action_server:
            entry = {"url": server[0], "http_headers": server[1], "tool_timeout_sec": MCP_TIMEOUT_SECONDS}
            servers[MCP_SERVER] = entry | {"default_tools_approval_mode": "approve", "required": True}
        place.home.write("config.toml", tomlkit.dumps(config | {"mcp_servers": servers}))
        if instructions := place.own.loan.instructions:
            place.home.write("AGENTS.md", instructions)
        (place.home.path / "rules").mkdir()
        (place.home.path / "sessions").symlink_to(place.state.seen_at)
        fixed = [place.home.read_only(name) for name in ("config.toml", "rules")]  # a subagent reads them again
        return Start([place.program, "app-server"], {"CODEX_HOME": str(place.home.seen_at)}, fixed)

    async def connect(self) -> None:
        await self.wire.call("initialize", {"clientInfo": {"name": "keryx", "version": __version__}})
        self.wire.send({"method": "initialized"})
        terms = _TERMS | {"cwd": str(self.place.copy.start_at)}
        # Without these, a thread goes on with the model of its last turn.
        settings = self.place.own.settings
        terms |= {"model": settings.get("model"), "modelProvider": settings.get("model_provider")}
        if (earlier := self.conversation.own_id) is None:
            opened = await self.wire.call("thread/start", terms)
        else:
            try:
                opened = await self.wire.call("thread/resume", terms | {"threadId": earlier, "excludeTurns": True})
            except RpcError as error:
                raise self.cannot_continue(error.cause) from None
        self._thread = as_text(as_object(opened.get("thread")).get("id"))
        model, provider = (as_text(opened.get(key))[:200] or None for key in ("model", "modelProvider"))
        self._usage = Usage(model=model, provider=provider)

    async def converse(self, message: str, monitor: ToolCallMonitor) -> str:
        self._monitor = monitor
        await self._take_turn(message)
        while results := self._late_results:
            self._late_results, self._outcome = [], None
            await self._take_turn(after_subagents(results))
        return self._report

    async def _take_turn(self, message: str) -> None:
        turn: Object = {"threadId": self._thread, "input": [{"type": "text", "text": message}]}
        started = as_object((await self.wire.call("turn/start", turn, self._heard)).get("turn"))

        async def steer(reply: str) -> None:
            words: Object = {"input": [{"type": "text", "text": reply}], "expectedTurnId": started.get("id")}
            self.wire.request("turn/steer", turn | words)

        self.pass_on_replies(self._monitor, steer)
        self.remember(self.conversation.changed(own_id=self._thread))
        while self._outcome is None or (self._busy and self._outcome.get("status") == "completed"):  # for subagents
            if "method" in (heard := await self.wire.receive()):
                self._heard(heard)
        if self._outcome.get("status") != "completed":
            error = as_object(self._outcome.get("error"))
            details = map(as_object, as_object(error.get("codexErrorInfo")).values())
            cause = " ".join(filter(None, (as_text(error.get(key)) for key in ("message", "additionalDetails"))))
            status = next((as_integer(each.get("httpStatusCode")) for each in details), None)
            if kind := as_text(error.get("codexErrorInfo")):
                status = {"internalServerError": 500, "serverOverloaded": 503, "unauthorized": 401}.get(kind)
            raise model_failed(cause or f"the turn was {self._outcome.get('status')}", status)

    def _heard(self, message: Object) -> None:
        params = as_object(message.get("params"))
        thread, item = as_text(params.get("threadId")), as_object(params.get("item"))
        match message["method"]:
            case "turn/started":
                self._busy.add(thread)
                self._totals.setdefault(thread, None)
            case "turn/completed":
                self._busy.discard(thread)
                if thread == self._thread:
                    self._outcome = as_object(params.get("turn"))
                else:
                    self._subagent_ended(thread, as_text(as_object(params.get("turn")).get("status")))
            case "item/started" if call := self._call(item, thread):
                self._monitor.started(call)
                self._unasked[call.id] = thread, call
                self._report = "" if thread == self._thread else self._report
            case "item/completed" if call := self._call(item, thread):
                self._unasked.pop(call.id, None)
                self._monitor.ended(call)
            case "item/completed" if item.get("type") == "userMessage" and thread == self._thread:
                self._monitor.heard(content_text(item.get("content")))
            case "item/completed" if item.get("type") == "agentMessage" and thread == self._thread:
                self._report = as_text(item.get("text"))
            case "item/completed" if item.get("type") == "agentMessage":
                self._subagents_words[thread] = as_text(item.get("text"))
            case "thread/tokenUsage/updated" if thread in self._totals:  # on resuming, it first repeats the old ones
                self._count(thread, as_object(params.get("tokenUsage")))
            case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval":
                self.wire.in_background(message.get("id"), self._answer(message, self._request(message, params)))
            case "mcpServer/elicitation/request":
                self.wire.in_background(message.get("id"), self._answer_for_server(message, self._asked_about(params)))
            case "serverRequest/resolved":
                self.wire.drop(params.get("requestId"))
            case _:
                self.wire.decline(message)

    def _subagent_ended(self, thread: str, status: str) -> None:
        if status == "failed":
            self._monitor.subagent_failed()
        if self._outcome is not None:  # Codex tells a parent that is still in its turn
            self._late_results.append((status, self._subagents_words.pop(thread, "")))

    def _request(self, message: Object, params: Object) -> PendingCall:
        call_id, subagent = as_text(params.get("itemId")), params.get("threadId") != self._thread
        if message["method"] == "item/fileChange/requestApproval":
            if (call := self._monitor.running(call_id)) and not params.get("grantRoot"):
                return PendingCall.of(call)
        elif params.get("command") and params.get("kind", "command") == "command":
            call = tool_call(call_id, "exec_command", {"command": _unwrapped(as_text(params["command"]))})
            return PendingCall.of(call.changed(subagent=subagent), workdir=as_text(params.get("cwd")))
        return PendingCall("tool", ToolCall(id=call_id, name="approval", arguments=params, subagent=subagent))

    def _asked_about(self, params: Object) -> ToolCall | None:
        """Find the call that a question is about, by tool and arguments. Return None for a server's own question."""
        about = as_object(params.get("_meta"))
        name = f"mcp__{params.get('serverName')}__{about.get('tool_name')}"
        asked = (params.get("threadId"), name, as_object(about.get("tool_params")))
        for thread, call in self._unasked.values() if about.get("codex_approval_kind") == "mcp_tool_call" else ():
            if (thread, call.name, call.arguments) == asked:
                return self._unasked.pop(call.id)[1]
        return None

    async def _answer_for_server(self, message: Object, call: ToolCall | None) -> None:
        is_allowed = call is not None and await self._is_allowed(message, PendingCall("tool", call))
        self.wire.answer(message, {"action": "accept", "content": {}} if is_allowed else {"action": "decline"})

    async def _answer(self, message: Object, request: PendingCall) -> None:
        self.wire.answer(message, {"decision": "accept" if await self._is_allowed(message, request) else "decline"})

    async def _is_allowed(self, message: Object, request: PendingCall) -> bool:
        if refusal := await self._monitor.refusal(request):  # a decision has no room for its reason
            note: Object = {
                "type": "message",
                "role": "developer",
                "content": [{"type": "input_text", "text": refusal}],
            }
            thread = as_object(message["params"]).get("threadId")
            self.wire.request("thread/inject_items", {"threadId": thread, "items": [note]})
        return not refusal

    def _call(self, item: Object, thread: str) -> ToolCall | None:
        output, status = "", CODEX_STATUS.get(as_text(item.get("status")), "unknown")
        arguments: Object
        match item.get("type"):
            case "commandExecution":
                name, arguments = "exec_command", {"command": _unwrapped(as_text(item.get("command")))}
                output = as_text(item.get("aggregatedOutput"))
            case "fileChange":
                changes = as_objects(item.get("changes"))
                moves = [as_object(each.get("kind")).get("move_path") for each in changes]
                changes += [{"path": each} for each in moves if each]
                name, arguments = "apply_patch", {"changes": list(changes)}
            case "mcpToolCall":
                name, arguments = f"mcp__{item.get('server')}__{item.get('tool')}", as_object(item.get("arguments"))
                output = content_text(as_object(item.get("result")).get("content"))
                output = output or as_text(as_object(item.get("error")).get("message"))
            case "collabAgentToolCall":
                name, arguments = as_text(item.get("tool")), {"prompt": item.get("prompt")}
            case "webSearch":
                name, arguments = "web_search", {"query": item.get("query")}
            case _:
                return None
        call = tool_call(as_text(item.get("id")), name, arguments, output, status, as_integer(item.get("exitCode")))
        return call.changed(subagent=thread != self._thread)

    def _count(self, thread: str, tokens: Object) -> None:
        before, total = self._totals[thread], as_object(tokens.get("total"))
        self._totals[thread] = total
        now = as_object(tokens.get("last")) if before is None else total
        read, cached, written = (
            max(0, (as_integer(now.get(key)) or 0) - (as_integer((before or {}).get(key)) or 0)) for key in _COUNTS
        )
        if not read + written:
            return
        usd = None
        if price := self._price:
            cached_price = price.input if price.cached_input is None else price.cached_input
            usd = (max(0, read - cached) * price.input + cached * cached_price + written * price.output) / 1e6
        usage = self._usage.changed(
            input_tokens=max(0, read), output_tokens=max(0, written), delegated=thread != self._thread
        )
        self._monitor.spent(usage, usd, is_subscription=self.place.own.is_subscription)


def _unwrapped(command: str) -> str:
    """Strip the `/bin/bash -c` that Codex puts round a command. Any other shell stays in sight."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 and _SYSTEM_SHELL.fullmatch(words[0]) and words[1] in ("-c", "-lc") else command
