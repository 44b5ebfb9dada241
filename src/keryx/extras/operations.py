"""The operations that list and call the opt-in tools, and the one that reloads plugins."""

from typing import Any

from pydantic import Field, JsonValue

from keryx.core.operations import Operation
from keryx.core.principals import Level
from keryx.core.records import Line, Nothing, Record

TOOLSETS = ("hermes", "sessions", "status", "operator", "knowledge", "browser", "desktop")
QUICK = frozenset(
    f"hermes_{name}"
    for name in ("export_file", "read_file", "workspace_read", "session_search", "session_read", "session_export")
) | {"browser_screenshot", "desktop_screenshot"}
"""Tools that answer at once, perhaps with more than a client takes in one line of an event stream."""
PICTURE_URI = "keryx://pictures/"


class ToolQuery(Record):
    toolsets: str = Field("", max_length=500)
    """Names with commas between them. The default is all."""


class ListedTool(Record):
    name: str
    toolset: str
    description: str
    input_schema: dict[str, JsonValue]
    level: Level | None
    read_only: bool
    changes: bool


class ToolList(Record):
    tools: tuple[ListedTool, ...]


class ToolRequest(ToolQuery):
    name: Line
    arguments: dict[str, Any] = {}
    project: Line | None = None
    """Only the home's owner may name another than the token's."""


class Attachment(Record):
    uri: str
    mime_type: str
    blob: str
    """In base64."""


class ToolAnswer(Record):
    result: dict[str, JsonValue]
    failed: bool = False
    """What was asked for did not happen, and will not."""
    attachment: Attachment | None = None


TOOL_LIST = Operation(
    "tool_list", "GET", "/v1/tools", ToolQuery, ToolList, "read",
    "The tools of the opt-in toolsets that the token's role and level reach.",
)  # fmt: skip
TOOL_CALL = Operation(
    "tool_call", "POST", "/v1/tools/{name}", ToolRequest, ToolAnswer, "read",
    "Call one of them. Each has a role and a level of its own.",
    idempotent=False,
)  # fmt: skip


class EnabledPlugins(Record):
    plugins: tuple[str, ...]


PLUGINS_RELOAD = Operation(
    "plugins_reload", "POST", "/v1/plugins/reload", Nothing, EnabledPlugins, "apply",
    "Read which plugins are enabled, and hand their handlers the events that are due. `keryx plugin` calls this.",
)  # fmt: skip
