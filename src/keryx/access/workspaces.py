"""Which folders a principal may hand to an agent, and so which tasks an agent's token reaches."""

import functools
import os
import time
from collections.abc import Sequence
from pathlib import Path

from keryx.core.errors import Forbidden, InvalidInput
from keryx.core.home import Home
from keryx.core.principals import AgentLimits, Level, Principal, reaches


def allowed_workspace(given: str, principal: Principal, roots: Sequence[Path], home: Home) -> Path:
    """Return the workspace with its links resolved, or raise if the principal may not work there."""
    if not given.startswith("/"):
        raise InvalidInput(f"`workspace` must be an absolute path, not {given[:200]!r}")
    folder = Path(os.path.realpath(given))
    # Before looking at the folder, so that a caller learns nothing about what lies outside.
    if not principal.local and not any(map(folder.is_relative_to, _resolved(roots))):
        allowed = f"only under {', '.join(map(str, roots))}" if roots else "in no folder yet"
        raise Forbidden(f"this token may work {allowed}; see `workspaces` in the hub's config.toml")
    home.check_workspace(folder)
    return folder


def with_limits(agent: Principal, roots: tuple[Path, ...], max_level: Level) -> Principal:
    """Return the agent with the folders and the level that the config gives it now."""
    level = max_level if reaches(agent.level, max_level) else agent.level
    return agent.changed(limits=_limits(roots, level, int(time.monotonic())))


@functools.lru_cache(maxsize=16)
def _limits(roots: tuple[Path, ...], level: Level | None, second: int) -> AgentLimits:
    """Build an agent's limits, cached for a second, so that polling clients do not resolve links on each call."""
    return AgentLimits(folders=_resolved(roots), level=level)


def _resolved(roots: Sequence[Path]) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, roots))
