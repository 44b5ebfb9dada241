"""The tools in each of Hermes's toolsets."""

from collections.abc import Iterable

from pydantic import JsonValue

from keryx.hermes.plugin.tools import ACTION_TOOLS, TOOLSETS
from keryx.model.briefing import Toolset


def tools_in(toolsets: Iterable[Toolset], *, may_ask: bool) -> list[JsonValue]:
    """As globs, with the gate's own for an agent that may ask."""
    return [*[ACTION_TOOLS] * may_ask, *(tool for name in toolsets for tool in TOOLSETS[name])]
