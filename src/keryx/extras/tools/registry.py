"""The list of tools, and which of them a caller gets."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from keryx.core.errors import Forbidden, NotFound
from keryx.core.principals import GRANTS, Level, reaches
from keryx.extras.desktop import tools as _desktop
from keryx.extras.hermes_turns import tools as _errands
from keryx.extras.knowledge import tools as _knowledge
from keryx.extras.operator.toolset import TOOLS as OF_THE_INSTALL
from keryx.extras.status import tools as _status
from keryx.extras.status.tools import VIEW_OF_TOOL, is_allowed
from keryx.extras.tools import browser as _browser
from keryx.extras.tools.context import ToolContext
from keryx.extras.tools.declare import Tool, tools_in

TOOLS = (*OF_THE_INSTALL, *tools_in(_errands, _status, _knowledge, _browser, _desktop))
"""Two may have one name. The later one, which does more, is for those whom it is open to."""


def listed(context: ToolContext, toolsets: Collection[str]) -> list[Tool]:
    """A token with no level sees those that read, so that a call can tell it what it lacks."""
    usable = [
        each
        for each in _among(toolsets)
        if not _why_closed(context, each)
        and reaches(context.level or "read_only", level_of(context, each) or "read_only")
    ]
    return sorted({each.name: each for each in usable}.values(), key=lambda each: (each.toolset, each.name))


def chosen(context: ToolContext, toolsets: Collection[str], name: str, *, only_reads: bool) -> Tool:
    named = [each for each in _among(toolsets) if each.name == name]
    if not named:
        elsewhere = [f"; the toolset `{each.toolset}` has one" for each in TOOLS if each.name == name]
        raise NotFound(f"there is no tool {name[:100]!r}{''.join(elsewhere[:1])}")
    tool = named[-1]
    if only_reads:
        tool = next((each for each in TOOLS if each.name == name and not each.changes), tool)
    if why := _why_closed(context, tool):
        raise Forbidden(why)
    if level := level_of(context, tool):
        context.require(level, name)
    return tool


def level_of(context: ToolContext, tool: Tool) -> Level | None:
    return "read_only" if tool.toolset == "sessions" and context.settings.session_control else tool.level


def _among(toolsets: Collection[str]) -> list[Tool]:
    return [each for each in TOOLS if not toolsets or each.toolset in toolsets]


def _why_closed(context: ToolContext, tool: Tool) -> str | None:
    if tool.permission not in GRANTS[context.who.role]:
        return f"the role `{context.who.role}` may not call {tool.name}"
    names = [tool.name, *[f"{tool.name}:write"] * tool.changes]
    if any(fnmatchcase(name, glob) for name in names for glob in context.settings.disabled_tools):
        return f"{tool.name} is turned off by `[operator] disabled_tools`, or by a HERMES_GPT_ENABLE_ variable"
    if (view := VIEW_OF_TOOL.get(tool.name)) and not is_allowed(context, view):
        return f"the view `{view}` is not among `[operator] views` in the hub's config.toml"
    return None
