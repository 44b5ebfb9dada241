"""Any ACP agent as a runner: its updates become the tool log, and its requests go to the gate.

Of the user's settings it gets the files that `home_files` names.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from keryx.core.errors import Conflict, InvalidInput
from keryx.core.files import has_plain_parents, remove_tree
from keryx.runners.acp import AcpRunnerConfig
from keryx.runners.acp.client import AcpClient, permission_options, tool_call_in
from keryx.runners.agent.driver import MCP_SERVER, Driver, DriverContext, Start
from keryx.runners.agent.monitor import Kind, PendingCall, ToolCallMonitor, is_action_tool
from keryx.runners.agent.runner import AgentRunner
from keryx.runners.failures import model_failed
from keryx.runners.logins.keeper import LoginForm
from keryx.runners.logins.loan import Loan, Login, OwnSettings, endpoints_in, read_bytes
from keryx.runners.protocol import MAX_REPORT_CHARACTERS
from keryx.runners.wire import RpcError
from keryx.sandbox.launch import Mount
from keryx.transcripts.parsing import Object, Status, as_amount, as_integer, as_object, as_objects, as_text, tool_call
from keryx.transcripts.records import ToolCall

_URL = re.compile(rb"""https?://[^\s"',;]+""")
_USUAL_TOKEN_FIELDS = frozenset({
    "access_token", "refresh_token", "id_token", "expires_at", "expiry_date", "accessToken", "refreshToken",
    "expiresAt", "access", "refresh", "expires",
})  # fmt: skip
_KINDS: dict[str, Kind] = {"read": "harmless", "search": "harmless", "think": "harmless", "fetch": "fetch"}
_STATUS: dict[str, Status] = {"completed": "ok", "failed": "error"}
_EXIT_KEYS = ("exit_code", "exitCode", "exit")


@dataclass(frozen=True)
class AcpRunner(AgentRunner):
    config: AcpRunnerConfig

    @staticmethod
    def read_settings(config: AcpRunnerConfig, model: str | None, isolated: bool) -> OwnSettings:
        if model:
            raise InvalidInput("Keryx cannot choose the model of an ACP agent: name it in the runner's `argv` or `env`")
        files = {name: read_bytes(Path.home() / name) for name in config.home_files}
        # Their formats are not known, so any address in them may be the model's.
        urls = [url.decode(errors="replace") for content in files.values() for url in _URL.findall(content)]
        logins = tuple(Login(form, Path.home() / form.file) for form in _login_forms(config))
        return OwnSettings(files=files, loan=Loan(endpoints=endpoints_in({"url": urls})), logins=logins)

    def driver(self, place: DriverContext) -> Driver:
        return AcpDriver(place, self.config.argv[1:])

    @property
    def login_forms(self) -> tuple[LoginForm, ...]:
        return _login_forms(self.config)

    @property
    def program_name(self) -> str:
        return self.config.argv[0]

    def login_folder(self, home: Path, state: Path, form: LoginForm) -> Path:
        # An agent that saves by renaming puts a file in place of the link to its login.
        return home if os.path.islink(state / form.file) else state  # noqa: PTH114


def _login_forms(config: AcpRunnerConfig) -> tuple[LoginForm, ...]:
    """Return a form for each JSON file of the agent's, since any of them may hold a login."""
    return tuple(LoginForm(name, _USUAL_TOKEN_FIELDS) for name in config.home_files if name.endswith(".json"))


class AcpDriver(Driver):
    name = "the ACP agent"
    instruction_files = ()

    def __init__(self, place: DriverContext, arguments: tuple[str, ...]) -> None:
        super().__init__(place)
        self._arguments = arguments
        self._calls: dict[str, Object] = {}
        """An update holds only the fields that changed."""
        self._ended: set[str] = set()
        self._report = ""
        self._is_priced = False

    def set_up(self) -> Start:
        """Make the agent's whole $HOME its state, since it is not known where it keeps a conversation."""
        place, home = self.place, self.place.home
        for name in (".cache", ".npm"):
            (home.path / name).mkdir()
            self._lend(name)
        for name, content in place.own.files.items():
            home.write(name, content)
            self._lend(name)
        argv = [place.program, *self._arguments]
        if place.copy.placement.isolated and Path.home() != Path("/"):  # toolchains are found under the user's path
            return Start(argv, {}, [Mount(place.state.path, Path.home(), "write")])
        return Start(argv, {"HOME": str(place.state.seen_at)})

    def _lend(self, name: str) -> None:
        """Put a file in the agent's $HOME as a link, so that it is not saved with the state."""
        link = self.place.state.path / name
        if not has_plain_parents(self.place.state.path, name):
            raise Conflict(f"a link or a file is in the way of {name} in the agent's home")
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.is_dir() and not link.is_symlink():
            remove_tree(link)
        link.unlink(missing_ok=True)
        link.symlink_to(self.place.home.seen_at / name)

    async def connect(self) -> None:
        self._client = client = AcpClient(self.wire, self.place.copy.start_at, self._updated, self._asked)
        offers = await client.initialize()
        replays = offers.get("loadSession") is True
        self.can_resume = replays or as_object(offers.get("sessionCapabilities")).get("resume") is not None
        servers: list[Object] = []
        if (server := self.place.action_server) and as_object(offers.get("mcpCapabilities")).get("http"):
            entry: Object = {"type": "http", "name": MCP_SERVER, "url": server[0]}
            entry["headers"] = [{"name": name, "value": value} for name, value in server[1].items()]
            servers.append(entry)
        if not self.conversation.own_id:
            await client.new_session(*servers)
            return
        if not self.can_resume:
            raise self.cannot_continue("it loads no sessions")
        try:
            await client.load_session(self.conversation.own_id, *servers, replay=replays)
        except RpcError as error:
            raise self.cannot_continue(error.cause) from None
        if replays and not client.replayed & {"user_message_chunk", "agent_message_chunk", "tool_call"}:
            raise self.cannot_continue("it remembers nothing of it")

    async def converse(self, message: str, monitor: ToolCallMonitor) -> str:
        self._monitor, self._report, self._is_priced = monitor, "", False
        self._calls, self._ended = {}, set()
        self.remember(self.conversation.changed(own_id=self._client.session_id))
        try:
            stop_reason = await self._client.prompt(message)
        except RpcError as error:
            raise model_failed(error.cause) from None
        if not self._is_priced:
            monitor.spent(None, None)
        if stop_reason != "end_turn":
            raise model_failed(f"{self.name} ended its turn with `{stop_reason}`: {self._report[-500:]}")
        return self._report

    def _merged(self, update: Object) -> Object:
        call_id = as_text(update.get("toolCallId"))
        known = self._calls.get(call_id, {})
        arguments = as_object(known.get("rawInput")) | as_object(update.get("rawInput"))
        changed = {name: value for name, value in update.items() if value is not None}
        self._calls[call_id] = merged = known | changed | {"rawInput": arguments}
        return merged

    def _updated(self, update: Object, subagent: bool) -> None:
        match update.get("sessionUpdate"):
            case "agent_message_chunk" if not subagent:
                text = as_text(as_object(update.get("content")).get("text"))
                self._report = (self._report + text)[-10 * MAX_REPORT_CHARACTERS :]
            case "tool_call" | "tool_call_update" as kind:
                if kind == "tool_call":  # some use an id again
                    self._ended.discard(as_text(update.get("toolCallId")))
                    self._report = self._report if subagent else ""
                self._called(self._merged(update), subagent=subagent)
            case "usage_update":
                self._count(as_object(update.get("cost")))

    def _called(self, fields: Object, *, subagent: bool) -> None:
        call = _call(fields).changed(subagent=subagent)
        if has_ended := as_text(fields.get("status")) in _STATUS:
            del self._calls[call.id]
        if call.id in self._ended:
            return
        if has_ended:
            self._ended.add(call.id)
            self._monitor.ended(call)
        else:
            self._monitor.started(call)

    def _asked(self, message: Object) -> None:
        self.wire.in_background(message.get("id"), self._answer(message, _request(self._merged(tool_call_in(message)))))

    async def _answer(self, message: Object, request: PendingCall) -> None:
        if "allow_once" in permission_options(message):
            refusal = await self._monitor.refusal(request)
        else:
            refusal = self._monitor.refuse(request.call, "The agent offered no way to allow it just once.")
        self._client.answer_permission(message, allow=not refusal)

    def _count(self, cost: Object) -> None:
        """Record the growth of the session's total cost. Tokens stay unknown: agents disagree on what ACP counts."""
        total, before = as_amount(cost.get("amount")), self.conversation.usd
        if cost.get("currency") == "USD" and total and total != before:
            self._is_priced = True
            self.remember(self.conversation.changed(usd=total))
            self._monitor.spent(None, total - before if total > before else total)


def _call(fields: Object) -> ToolCall:
    kind, title = as_text(fields.get("kind")), as_text(fields.get("title"))
    arguments, content = dict(as_object(fields.get("rawInput"))), as_objects(fields.get("content"))
    name = as_text(fields.get("name")) or title or "tool"
    if kind == "execute":
        name = "execute"
        if tool_call("", name, arguments).command is None:
            arguments["command"] = title
    elif kind in ("edit", "delete", "move"):
        places = [*as_objects(fields.get("locations")), *(each for each in content if each.get("type") == "diff")]
        name, arguments["changes"] = "edit", list(places)
    elif kind in _KINDS:
        name = kind
    raw = as_object(fields.get("rawOutput"))
    output = as_text(fields.get("rawOutput")) or as_text(raw.get("output"))
    output = output or "\n".join(
        filter(None, (as_text(as_object(each.get("content")).get("text")) for each in content))
    )
    codes = (as_integer(holder.get(key)) for holder in (raw, as_object(raw.get("metadata"))) for key in _EXIT_KEYS)
    exit_code, status = next((code for code in codes if code is not None), None), as_text(fields.get("status"))
    # A command that failed may still be "completed".
    outcome = "unknown" if (kind, status) == ("execute", "completed") else _STATUS.get(status, "unknown")
    call = tool_call(as_text(fields.get("toolCallId")), name[:200], arguments, output, outcome, exit_code)
    return call if name in ("execute", "edit") else call.changed(command=None, edited=())


def _request(fields: Object) -> PendingCall:
    call, kind = _call(fields), as_text(fields.get("kind"))
    arguments = as_object(fields.get("rawInput"))
    if kind == "edit" or (kind == "execute" and tool_call("", kind, arguments).command is not None):
        return PendingCall.of(call, workdir=as_text(arguments.get("workdir")) or as_text(arguments.get("cwd")))
    # A title is no account of what a command runs.
    return PendingCall("harmless" if is_action_tool(call.name) else _KINDS.get(kind, "tool"), call)
