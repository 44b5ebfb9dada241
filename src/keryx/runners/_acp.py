"""Hermes's process, behind the Agent Client Protocol library."""

import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

import acp
from acp import schema

from keryx.runners._child import Child
from keryx.runners._failures import AttemptFailed
from keryx.sandbox import Deadline, Process

T = TypeVar("T")
IsCleared = Callable[[object], Awaitable[bool]]


class _Client:
    """Denies what the agent asks permission for, unless the gate has cleared that call."""

    def __init__(self, is_cleared: IsCleared) -> None:
        self._is_cleared = is_cleared
        self.last_words = ""
        """The agent's latest piece of text. It explains a turn that went wrong."""
        self.has_replayed = False
        """It has sent a user's message, as an agent does when it loads a conversation."""

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        wanted = "allow_once" if await self._is_cleared(tool_call.raw_input) else "reject_once"
        for option in options:
            if option.kind == wanted:
                choice = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=choice)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        """Updates are lossy, so they are no evidence."""
        self.has_replayed |= isinstance(update, schema.UserMessageChunk)
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self.last_words = update.content.text[:1_000]


class AcpAgent(Child):
    def __init__(self, name: str, process: Process, is_cleared: IsCleared) -> None:
        super().__init__(name, process)
        self.client = _Client(is_cleared)
        self.connection = self.loop.run_until_complete(self._connect())

    async def _connect(self) -> Any:
        return acp.connect_to_agent(cast(acp.Client, self.client), self.writer, self.reader)

    def wait(
        self, work: Coroutine[Any, Any, T], deadline: Deadline, stop: threading.Event, tick: Callable[[], None]
    ) -> T:
        try:
            return super().wait(work, deadline, stop, tick)
        except acp.RequestError as error:
            detail = error.data.get("details", error.data) if isinstance(error.data, dict) else error.data
            raise AttemptFailed(f"{self.name} answered with an error: {detail or error}") from None

    async def _disconnect(self) -> None:
        with contextlib.suppress(Exception):  # the other end is dead
            await self.connection.close()
        await super()._disconnect()
