"""The client side of the Agent Client Protocol, for Hermes and for any other ACP agent.

Keryx offers the agent no files and no terminal: it uses its own.
"""

from collections.abc import Callable
from pathlib import Path

from keryx import __version__
from keryx.runners.failures import AttemptFailed
from keryx.runners.wire import Handler, Wire
from keryx.transcripts.parsing import Object, as_object, as_objects, as_text

_VERSION = 1


class AcpClient:
    def __init__(
        self, wire: Wire, cwd: Path, on_update: Callable[[Object, bool], None], on_permission: Handler
    ) -> None:
        """`on_update` gets each update, and whether it is of another session, such as a subagent's.

        `on_permission` gets each request for permission, and must see that `answer_permission` is called.
        """
        self._wire, self._cwd, self._on_update, self._on_permission = wire, cwd, on_update, on_permission
        self._is_loading = False
        self.session_id = ""
        self.replayed: set[str] = set()
        """The kinds of update that the agent sent while it loaded the session."""

    async def initialize(self) -> Object:
        """Agree on the protocol's version, and return the agent's capabilities."""
        client: Object = {"name": "keryx", "version": __version__}
        hello = await self._wire.call(
            "initialize", {"protocolVersion": _VERSION, "clientCapabilities": {}, "clientInfo": client}
        )
        if (version := hello.get("protocolVersion")) != _VERSION:
            raise AttemptFailed(f"{self._wire.name} speaks version {str(version)[:20]}, not {_VERSION}")
        return as_object(hello.get("agentCapabilities"))

    async def new_session(self, *servers: Object) -> None:
        opened = await self._wire.call("session/new", {"cwd": str(self._cwd), "mcpServers": [*servers]})
        self.session_id = as_text(opened.get("sessionId"))
        if not 0 < len(self.session_id) <= 1_000:
            raise AttemptFailed(f"{self._wire.name} gave its session no usable id")

    async def load_session(self, session_id: str, *servers: Object, replay: bool = True) -> Object:
        """Continue a session. Some agents answer an unknown id with success, so check the result or `replayed`."""
        self.session_id, self._is_loading = session_id, True
        params: Object = {"sessionId": session_id, "cwd": str(self._cwd), "mcpServers": [*servers]}
        try:
            return await self._wire.call("session/load" if replay else "session/resume", params, self.handle)
        finally:
            self._is_loading = False

    async def prompt(self, text: str) -> str:
        """Send a message, and return the reason why the agent's turn stopped."""
        params: Object = {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
        return str((await self._wire.call("session/prompt", params, self.handle)).get("stopReason"))

    def handle(self, message: Object) -> None:
        """Route one request or notification of the agent's. Replayed updates are not passed on."""
        params = as_object(message.get("params"))
        match message["method"]:
            case "session/update" if self._is_loading:
                self.replayed.add(as_text(as_object(params.get("update")).get("sessionUpdate")))
            case "session/update":
                self._on_update(as_object(params.get("update")), params.get("sessionId") != self.session_id)
            case "session/request_permission" if not self._is_loading:
                self._on_permission(message)
            case "$/cancel_request":
                self._wire.drop(params.get("requestId"))
            case _:
                self._wire.decline(message)

    def answer_permission(self, request: Object, *, allow: bool) -> None:
        """Allow or reject the call once. "Always" is never chosen, since an approval is for one call."""
        outcome: Object = {"outcome": "cancelled"}
        if option := permission_options(request).get("allow_once" if allow else "reject_once"):
            outcome = {"outcome": "selected", "optionId": option.get("optionId")}
        self._wire.answer(request, {"outcome": outcome})


def permission_options(request: Object) -> dict[str, Object]:
    """Return the answers that a request for permission offers, by kind."""
    offered = as_objects(as_object(request.get("params")).get("options"))
    return {as_text(each.get("kind")): each for each in reversed(offered)}  # of two, the first


def tool_call_in(request: Object) -> Object:
    return as_object(as_object(request.get("params")).get("toolCall"))
