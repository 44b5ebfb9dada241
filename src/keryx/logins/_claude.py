"""Where Claude Code keeps its login, which Hermes can use as well."""

import hashlib
import subprocess
import sys
import unicodedata

from keryx.logins._keeper import LoginForm

CLAUDE_LOGIN = LoginForm(".credentials.json", frozenset({"accessToken", "refreshToken", "expiresAt"}))
CLAUDE_ENTRY = "claudeAiOauth"
"""The model's login, in a file that also holds those of MCP servers."""


def has_keychain() -> bool:
    return sys.platform == "darwin"


def is_in_keychain(folder: str) -> bool:
    """Whether macOS holds a login for Claude Code's `folder`, which is empty for the usual one. No secret is read."""
    suffix = folder and f"-{hashlib.sha256(unicodedata.normalize('NFC', folder).encode()).hexdigest()[:8]}"
    commands = (
        ["security", "find-generic-password", "-s", f"Claude Code{kind}{suffix}"] for kind in ("-credentials", "")
    )
    try:
        return has_keychain() and any(
            not subprocess.run(each, capture_output=True, timeout=10).returncode for each in commands
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
