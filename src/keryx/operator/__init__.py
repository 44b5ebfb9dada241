"""Reading and changing a Hermes install and its workspaces: tools over a guarded path, a command and a change."""

from keryx.operations.tool import tools_in
from keryx.operator import _commands, _config, _cron, _env, _files, _gateway, _git, _memory, _sessions, _skills, _undo
from keryx.operator._backup import is_undone
from keryx.operator._change import Change, make, unified
from keryx.operator._files import Export
from keryx.operator._gateway import Gateway, gateway_of
from keryx.operator._install import Install, ProfileArgument
from keryx.operator._jobs import Job, jobs_of
from keryx.operator._memory import MEMORY_FILES, entries_of
from keryx.operator._paths import content_of
from keryx.operator._sessions import SessionId
from keryx.operator._skills import skills_of

TOOLS = tools_in(_files, _memory, _skills, _sessions, _cron, _config, _env, _gateway, _git, _commands, _undo)

__all__ = [
    "MEMORY_FILES", "TOOLS", "Change", "Export", "Gateway", "Install", "Job", "ProfileArgument", "SessionId",
    "content_of", "entries_of", "gateway_of", "is_undone", "jobs_of", "make", "skills_of", "unified",
]  # fmt: skip
