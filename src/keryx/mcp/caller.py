"""The sender of an MCP request, and the toolsets that they chose."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mcp.server.context import ServerRequestContext

from keryx.actions.operations import ACTION_GET, ACTION_PROPOSE
from keryx.app.config import read_config
from keryx.app.operations import OPERATIONS
from keryx.compat.foreign_tool import Call
from keryx.compat.hermes_gpt.tools import contract_tools
from keryx.compat.hermes_satellite.tools import TOOLS as SATELLITE_TOOLS
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.operations import Operation
from keryx.core.principals import Principal
from keryx.extras.operations import TOOLSETS
from keryx.runners.instructions import ActionTool

FOREIGN_TOOLS = (*SATELLITE_TOOLS, *contract_tools(lambda: read_config(Home.from_environment())))
DEFAULT_TOOLSETS = ("tasks", "actions", "events")
_TOOLSETS = (
    {each.toolset for each in OPERATIONS if each.toolset} | {each.toolset for each in FOREIGN_TOOLS} | {*TOOLSETS}
)
Context = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class McpCaller:
    principal: Principal
    toolsets: Sequence[str] | None
    """None for the default."""
    call: Call
    action_tools: Callable[[], Awaitable[Sequence[ActionTool]]]
    hub_is_up: bool = True
    """No hub is started for a listing, since clients list as they start and do not wait long."""

    def has(self, toolset: str | None) -> bool:
        return toolset in (self.toolsets or DEFAULT_TOOLSETS)

    def offers(self, operation: Operation[Any]) -> bool:
        """Whether this tool is offered. `action_get` comes with toolsets whose changes can wait for a person."""
        return self.has(operation.toolset) or (
            operation is ACTION_GET and (self.has("operator") or self.has("desktop"))
        )

    @property
    def toolsets_of_the_hub(self) -> str:
        return ",".join(filter(self.has, TOOLSETS))

    async def typed_actions(self) -> Sequence[ActionTool]:
        offered = self.has(ACTION_PROPOSE.toolset) and ACTION_PROPOSE.is_open_to(self.principal)
        return await self.action_tools() if offered else ()


CallerOf = Callable[[Context], Awaitable[McpCaller]]


def chosen_toolsets(names: str | None) -> list[str] | None:
    chosen = [name.strip() for name in names.split(",")] if names else None
    if unknown := set(chosen or ()) - _TOOLSETS:
        raise InvalidInput(f"there is no toolset {min(unknown)[:50]!r}; there is: {', '.join(sorted(_TOOLSETS))}")
    return chosen
