"""Authority over a Hermes install: the levels, the settings, and the changes that a policy can name."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from keryx.core.documents import validate
from keryx.core.principals import Level
from keryx.core.records import ONE_OR_MANY, Line, Lines, Paths, Record
from keryx.runners.instructions import ProfileName

ViewName = Literal[
    "overview", "health", "profiles", "fleet", "cron", "delegations", "failures", "approvals", "vault", "usage",
    "audit", "manifest", "doctor", "snapshot",
]  # fmt: skip
CHANGES = (
    "cron_create", "cron_run", "cron_pause", "cron_copy", "cron_move", "skill_create", "skill_edit", "skill_patch",
    "skill_write_file", "skill_copy", "skill_sync_to_default", "skill_delete", "memory", "config_set", "config_patch",
    "env_set_nonsecret", "env_copy_nonsecret", "gateway_restart", "workspace_write_file", "workspace_patch",
    "workspace_run_test", "write_file", "patch", "owner_write_file", "owner_patch", "owner_run_command", "run_command",
    "undo", "session_continue", "session_send", "bot_chat_send",
)  # fmt: skip
"""The operations of that system: each tool that changes something, without `hermes_`."""
MAX_EXPORT_BYTES = 16 << 20
_PREFIX = "HERMES_GPT_"
_OWNER_ACK = "I_UNDERSTAND_THIS_CAN_MUTATE_MY_MACHINE"
_LISTS = {
    "OPERATOR_ALLOWED_PROFILES": "profiles",
    "OPERATOR_ALLOWED_PATHS": "paths",
    "OPERATOR_DENIED_PATHS": "denied_paths",
    "EXPORT_ALLOWED_EXTENSIONS": "export_extensions",
    "MISSION_ALLOWED_SURFACES": "views",
}
_SWITCHES = {"ENABLE_SESSION_INTERNAL_CONTENT": "session_internals", "ENABLE_SESSION_CONTROL": "session_control"}
_OFF_DISABLES = {
    "ENABLE_WRITE": ("write_file", "patch"),
    "ENABLE_MEMORY_WRITE": ("memory:write",),
    "ENABLE_TERMINAL": ("run_command",),
    "ENABLE_VISION": ("vision_analyze",),
    "ENABLE_WEB": ("web_*",),
    "ENABLE_FINANCE": ("finance_analyze",),
    "ENABLE_SESSION_SEARCH": ("session_search", "session_list", "session_read", "session_export", "bot_chat_get"),
    "ENABLE_SESSION_CONTROL": ("session_continue", "session_send", "session_job_*", "bot_chat_send"),
}
_OTHERS = ("OPERATOR_ENABLED", "OPERATOR_LEVEL", "OPERATOR_APPLY_MODE", "OWNER_ACTIVE", "OWNER_ACK", "EXPORT_MAX_BYTES")


class OperatorConfig(Record):
    """For the toolsets `hermes`, `sessions`, `status` and `operator`."""

    runner: Line = "hermes"
    """The Hermes runner whose program and home they act on."""
    local_level: Level = "read_only"
    """The level of your own clients, through `keryx mcp`, whose token has none."""
    max_level: Level = "owner"
    """No token counts for more."""
    dry_run_only: bool = False
    """Refuse every real change."""
    profiles: Annotated[tuple[ProfileName, ...], ONE_OR_MANY] | None = None
    """The profiles within reach. The default is all."""
    paths: Paths | None = None
    """The folders within reach of the file tools. The default is `workspaces`, and your own clients read anywhere."""
    denied_paths: Paths = ()
    """More paths to treat as secret."""
    disabled_tools: Lines = ()
    """Globs of tool names."""
    views: Annotated[tuple[ViewName, ...], ONE_OR_MANY] | None = None
    """The status views that may be seen. The default is all."""
    session_internals: bool = False
    """Let callers ask for a session's system and tool messages."""
    session_control: bool = False
    """Let the level `read_only` continue sessions, which otherwise takes `cron`."""
    export_max_bytes: int = Field(4 << 20, ge=1, le=MAX_EXPORT_BYTES)
    export_extensions: Lines | None = None
    """The only kinds of file to export, such as `.pdf`. The default is all."""
    web_profile: ProfileName = "default"
    vision_profile: ProfileName = "default"
    finance_profile: ProfileName = "finance"


def with_gates(settings: OperatorConfig) -> OperatorConfig:
    if not (gates := _gates()):
        return settings
    read = validate(OperatorConfig, dict(_as_settings(gates)), f"the hub's {_PREFIX}* variables")
    return read.model_copy(update={name: getattr(settings, name) for name in settings.model_fields_set})


def ignored_gates() -> list[str]:
    return sorted(_PREFIX + name for name in _gates().keys() - {*_LISTS, *_SWITCHES, *_OFF_DISABLES, *_OTHERS})


def _gates() -> dict[str, str]:
    return {name.removeprefix(_PREFIX): value.strip() for name, value in os.environ.items() if name.startswith(_PREFIX)}


def _as_settings(gates: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    def is_on(name: str) -> bool:
        return gates.get(name, "").lower() in ("1", "true", "yes", "on", "enabled")

    if "OPERATOR_ENABLED" in gates or "OPERATOR_LEVEL" in gates:  # then hermes-gpt's own defaults hold too
        level = gates.get("OPERATOR_LEVEL", "").lower() if is_on("OPERATOR_ENABLED") else ""
        if level == "owner" and not (is_on("OWNER_ACTIVE") and gates.get("OWNER_ACK") == _OWNER_ACK):
            level = "workspace"
        yield from {"max_level": level or "read_only", "local_level": level or "read_only"}.items()
        yield from {"profiles": ["default"], "dry_run_only": True}.items()
    if "OPERATOR_APPLY_MODE" in gates:
        yield "dry_run_only", gates["OPERATOR_APPLY_MODE"].lower() != "direct"
    if gates.get("EXPORT_MAX_BYTES"):
        yield "export_max_bytes", gates["EXPORT_MAX_BYTES"]
    for name in gates.keys() & _LISTS:
        items = [item.strip() for item in re.split(r"[,\n]", gates[name]) if item.strip()]
        if name == "MISSION_ALLOWED_SURFACES":  # hermes-gpt has a view of Codex, and no such gate on the last three
            yield "views", [*(item for item in items if item != "codex"), "manifest", "doctor", "snapshot"]
        elif items:
            yield _LISTS[name], None if items == ["*"] else items
    yield from ((setting, is_on(name)) for name, setting in _SWITCHES.items())
    off = [tools for name, tools in _OFF_DISABLES.items() if name in gates and not is_on(name)]
    yield "disabled_tools", [f"hermes_{tool}" for tools in off for tool in tools]
