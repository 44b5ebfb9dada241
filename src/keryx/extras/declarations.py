"""Declares to the gate the actions that the operator's tools and the desktop propose."""

from collections.abc import Iterator

from keryx.actions.declarations import DAY_SECONDS, Declaration, text_schema
from keryx.actions.settings import ActionConfig, closed
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.extras.desktop.records import DESKTOP_SYSTEM, INPUTS
from keryx.extras.settings import DesktopConfig, ExtrasSettings

CHANGES = (
    "cron_create", "cron_run", "cron_pause", "cron_copy", "cron_move", "skill_create", "skill_edit", "skill_patch",
    "skill_write_file", "skill_copy", "skill_sync_to_default", "skill_delete", "memory", "config_set", "config_patch",
    "env_set_nonsecret", "env_copy_nonsecret", "gateway_restart", "workspace_write_file", "workspace_patch",
    "workspace_run_test", "write_file", "patch", "owner_write_file", "owner_patch", "owner_run_command", "run_command",
    "undo", "session_continue", "session_send", "bot_chat_send",
)  # fmt: skip
"""The operator's actions: the name of each tool that changes something, without `hermes_`."""


def extra_declarations(config: ExtrasSettings) -> Iterator[Declaration]:
    schema = text_schema("summary", "level", "state", optional=("profile", "path", "command", "diff"))
    for name in CHANGES:
        yield Declaration(
            f"{OPERATOR_SYSTEM}.{name}", schema, DAY_SECONDS, None, "hub", "the tools of the toolset `operator`"
        )
    yield from _desktop_declarations(config.desktop)


def _desktop_declarations(desktop: DesktopConfig) -> Iterator[Declaration]:
    for name, shape in INPUTS.items() if desktop.display else ():
        schema = closed(shape.model_json_schema())
        schema["properties"]["pacing"] = {"type": "string", "enum": list(desktop.profiles)}
        action = ActionConfig.model_construct(
            description=f"Input on the display {desktop.display}.", projects=desktop.projects
        )
        yield Declaration(f"{DESKTOP_SYSTEM}.{name}", schema, desktop.expires_seconds, action, "hub")
