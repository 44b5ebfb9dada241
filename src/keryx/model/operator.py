"""Authority over a Hermes install: the levels, the settings, and the changes that a policy can name."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from keryx.model.briefing import ProfileName
from keryx.model.checks import Lines
from keryx.model.record import ONE_OR_MANY, Line, Record
from keryx.model.runner_config import Paths

Level = Literal["read_only", "cron", "skills", "skills_config", "workspace", "owner"]
LEVELS: tuple[Level, ...] = get_args(Level)
View = Literal[
    "overview", "health", "profiles", "fleet", "cron", "delegations", "failures", "approvals", "vault", "usage",
    "audit", "manifest", "doctor", "snapshot",
]  # fmt: skip
OPERATOR_SYSTEM = "keryx:operator"
CHANGES = (
    "cron_create", "cron_run", "cron_pause", "cron_copy", "cron_move", "skill_create", "skill_edit", "skill_patch",
    "skill_write_file", "skill_copy", "skill_sync_to_default", "skill_delete", "memory", "config_set", "config_patch",
    "env_set_nonsecret", "env_copy_nonsecret", "gateway_restart", "workspace_write_file", "workspace_patch",
    "workspace_run_test", "write_file", "patch", "owner_write_file", "owner_patch", "owner_run_command", "run_command",
    "undo", "session_continue", "session_send", "bot_chat_send",
)  # fmt: skip
"""The operations of that system: each tool that changes something, without `hermes_`."""
MAX_EXPORT_BYTES = 16 << 20


def reaches(level: Level | None, needed: Level) -> bool:
    return level is not None and LEVELS.index(level) >= LEVELS.index(needed)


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
    views: Annotated[tuple[View, ...], ONE_OR_MANY] | None = None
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
