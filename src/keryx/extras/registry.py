"""The list of tools, and which of them a caller gets."""

from collections.abc import Collection

from keryx.core.errors import NotFound
from keryx.core.principals import reaches
from keryx.extras.browser import tools as browser
from keryx.extras.desktop import tools as desktop
from keryx.extras.hermes_turns import messages, requests
from keryx.extras.knowledge import tools as knowledge
from keryx.extras.operator import commands, config, cron, env, files, gateway, memory, sessions, skills, undo
from keryx.extras.status import tools as status
from keryx.extras.tools.context import ToolContext, level_of, require_usable, why_unusable
from keryx.extras.tools.declare import Tool, tools_in

TOOLS = (
    *tools_in(files, memory, skills, sessions, cron, config, env, gateway, commands, undo),
    *tools_in(messages, requests, status, knowledge, browser, desktop),
)
"""Two tools may share a name. The later one does more, and replaces the earlier for callers who may use it."""


def listed(context: ToolContext, toolsets: Collection[str]) -> list[Tool]:
    """List the caller's tools. A token with no level sees the read-only ones, so a call can tell it what it lacks."""
    usable = [
        each
        for each in _among(toolsets)
        if not why_unusable(context, each)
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
    require_usable(context, tool)
    return tool


def _among(toolsets: Collection[str]) -> list[Tool]:
    return [each for each in TOOLS if not toolsets or each.toolset in toolsets]
