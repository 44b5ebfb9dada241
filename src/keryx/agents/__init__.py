"""The user's own settings for Codex, Claude Code, OpenCode or an ACP agent, cut down to what a task needs."""

from keryx.agents._own import OwnSettings
from keryx.agents._read import login_forms, missing_login, own_settings
from keryx.agents._scripted import scripted_settings

__all__ = ["OwnSettings", "login_forms", "missing_login", "own_settings", "scripted_settings"]
