"""Running a tool once when an MCP client sends the same call twice at once."""

import asyncio
from collections.abc import Callable, Coroutine

from keryx.operations.tools import ToolAnswer


class Twins:
    """For the event loop's thread alone. One hub is enough: a browser and a display belong to one machine."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[ToolAnswer]] = {}

    async def once(self, digest: str, run: Callable[[], Coroutine[None, None, ToolAnswer]]) -> ToolAnswer:
        """Run the call, or share the answer of the same call if that is still running."""
        if first := self._running.get(digest):
            answer = await asyncio.shield(first)
            return answer.changed(result=answer.result | {"repeated": True})
        self._running[digest] = running = asyncio.create_task(run())
        running.add_done_callback(lambda _: self._running.pop(digest))
        return await asyncio.shield(running)
