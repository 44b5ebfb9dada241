"""The toolsets that the hub loads only when they are asked for."""

from keryx.hub.tools._calls import ToolCalls
from keryx.hub.tools._changes import make_change, propose_turn
from keryx.hub.tools._registry import TOOLS

__all__ = ["TOOLS", "ToolCalls", "make_change", "propose_turn"]
