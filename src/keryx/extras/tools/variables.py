"""Reading hermes-gpt's HERMES_GPT_* variables as defaults for the `[operator]` settings."""

import os
import re
from collections.abc import Iterator, Mapping

from keryx.core.documents import validate
from keryx.extras.settings import OperatorConfig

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


def with_variables(settings: OperatorConfig) -> OperatorConfig:
    if not (variables := _variables()):
        return settings
    read = validate(OperatorConfig, dict(_as_settings(variables)), f"the hub's {_PREFIX}* variables")
    return read.model_copy(update={name: getattr(settings, name) for name in settings.model_fields_set})


def ignored_variables() -> list[str]:
    return sorted(_PREFIX + name for name in _variables().keys() - {*_LISTS, *_SWITCHES, *_OFF_DISABLES, *_OTHERS})


def _variables() -> dict[str, str]:
    return {name.removeprefix(_PREFIX): value.strip() for name, value in os.environ.items() if name.startswith(_PREFIX)}


def _as_settings(variables: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    def is_on(name: str) -> bool:
        return variables.get(name, "").lower() in ("1", "true", "yes", "on", "enabled")

    if "OPERATOR_ENABLED" in variables or "OPERATOR_LEVEL" in variables:  # then hermes-gpt's own defaults hold too
        level = variables.get("OPERATOR_LEVEL", "").lower() if is_on("OPERATOR_ENABLED") else ""
        if level == "owner" and not (is_on("OWNER_ACTIVE") and variables.get("OWNER_ACK") == _OWNER_ACK):
            level = "workspace"
        yield from {"max_level": level or "read_only", "local_level": level or "read_only"}.items()
        yield from {"profiles": ["default"], "dry_run_only": True}.items()
    if "OPERATOR_APPLY_MODE" in variables:
        yield "dry_run_only", variables["OPERATOR_APPLY_MODE"].lower() != "direct"
    if variables.get("EXPORT_MAX_BYTES"):
        yield "export_max_bytes", variables["EXPORT_MAX_BYTES"]
    for name in variables.keys() & _LISTS:
        items = [item.strip() for item in re.split(r"[,\n]", variables[name]) if item.strip()]
        if name == "MISSION_ALLOWED_SURFACES":  # hermes-gpt has a view of Codex, and no such limit on the last three
            yield "views", [*(item for item in items if item != "codex"), "manifest", "doctor", "snapshot"]
        elif items:
            yield _LISTS[name], None if items == ["*"] else items
    yield from ((setting, is_on(name)) for name, setting in _SWITCHES.items())
    off = [tools for name, tools in _OFF_DISABLES.items() if name in variables and not is_on(name)]
    yield "disabled_tools", [f"hermes_{tool}" for tools in off for tool in tools]
