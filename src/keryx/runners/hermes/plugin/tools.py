"""What Keryx knows of Hermes's tools, under the names of each version. Every other tool is held."""

import re
from fnmatch import fnmatchcase
from typing import Any, Literal

Kind = Literal["command", "input", "script", "edit", "harmless"]

TOOLSETS: dict[str, tuple[str, ...]] = {
    "terminal": ("terminal", "process", "process_manage"),
    "file": ("read_file", "write_file", "patch", "search_files"),
    "code_execution": ("execute_code",),
    "delegation": ("delegate_task",),
    "web": ("web_search", "web_extract"),
    "browser": tuple(
        f"browser_{name}"
        for name in (
            "navigate", "snapshot", "click", "type", "scroll", "back", "press", "get_images", "vision", "console",
            "cdp", "dialog", "exec",
        )
    ),
    "vision": ("vision_analyze",),
    "skills": ("skills_list", "skill_view", "skill_manage"),
    "todo": ("todo", "todo_list"),
    "memory": ("memory",),
    "session_search": ("session_search",),
}  # fmt: skip
ACTION_TOOLS = "action_*"
_KINDS: dict[str, Kind] = {
    "terminal": "command",
    "process": "input",
    "process_manage": "input",
    "execute_code": "script",
    "browser_exec": "script",
    "write_file": "edit",
    "patch": "edit",
}
_HARMLESS = (
    *(name for names in TOOLSETS.values() for name in names),
    "clarify", "cronjob", "cronjob_manage", "kanban_*", "image_generate", "text_to_speech", "video_analyze",
    "x_search", "tool_search", "tool_describe",
    "mcp__keryx__*",  # the hub judges calls to itself
)  # fmt: skip
_PATCH_HEADER = re.compile(r"^\*\*\*\s*(?:Update|Add|Delete|Move)\s+File:\s*(.+)$", re.MULTILINE)


def kind_of(tool: str, *, in_task: bool) -> Kind | None:
    """Classify a tool, or return None if Keryx does not know it. In a task, the action tools are harmless."""
    harmless = (*_HARMLESS, ACTION_TOOLS) if in_task else _HARMLESS
    return _KINDS.get(tool) or ("harmless" if any(fnmatchcase(tool, each) for each in harmless) else None)


def edited_paths(arguments: dict[str, Any]) -> list[str]:
    headers = _PATCH_HEADER.findall(str(arguments.get("patch") or ""))
    paths = [str(arguments.get("path") or ""), *(path.strip() for each in headers for path in each.split("->"))]
    return [path for path in paths if path]


def name_of(offered: dict[str, Any]) -> str:
    """Return the name of a tool in a request to a model, without the `mcp_` that Hermes adds for some providers."""
    name = str(offered.get("function", offered).get("name"))
    bare = name.removeprefix("mcp_").lstrip("_")
    return bare if kind_of(bare, in_task=True) else name
