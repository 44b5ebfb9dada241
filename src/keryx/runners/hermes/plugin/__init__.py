"""The plugin that runs inside Hermes, in Hermes's environment. It uses only Hermes's public hooks.

In a task's derived home it reports to the hub and gates calls. In the user's own home, where `keryx connect hermes`
puts it, it only gates, and makes only outgoing connections.
"""

import contextlib
import json
import os
import socket
import sqlite3
import sys
import threading
from pathlib import Path
from typing import Any

# The installed plugin holds a copy of `keryx.shell`, which it imports by that name.
sys.modules.setdefault("keryx", sys.modules[__name__])

from . import kanban  # noqa: E402
from .guard import OwnPrompts, ToolCallGuard, TurnTerms  # noqa: E402
from .hub import PluginHubClient, register_action_tools  # noqa: E402
from .reporter import HOOKS, Reporter  # noqa: E402


def register(ctx: Any) -> None:
    settings = json.loads(Path(__file__).with_name("settings.json").read_text())
    if (descriptor := os.environ.pop("KERYX_CHANNEL_FD", None)) is not None:
        _serve_task(ctx, settings, socket.socket(fileno=int(descriptor)))
    elif "token" in settings:
        _serve_own_hermes(ctx, settings)
    else:  # another process in a task's home, which the hub would not hear of
        _hook(ctx, ToolCallGuard(ctx, OwnPrompts("manual")))


def _serve_task(ctx: Any, settings: dict[str, Any], channel: socket.socket) -> None:
    channel.set_inheritable(False)
    if not settings["is_shared"]:
        _end_dead_turns()
    reporter = Reporter(channel)
    guard = ToolCallGuard(ctx, OwnPrompts("off"), reporter)
    _hook(ctx, guard)
    for hook in HOOKS:
        ctx.register_hook(hook, getattr(reporter, hook))
    ctx.register_middleware("llm_request", reporter.llm_request)
    ctx.register_middleware("llm_request", guard.without_withheld_tools)
    ctx.register_middleware("tool_execution", reporter.tool_execution)
    register_action_tools(ctx, settings["tools"], lambda: guard.terms.hub if guard.terms else None)
    threading.Thread(target=reporter.listen, args=[guard.take_terms], daemon=True).start()
    reporter.send("hello")


def _end_dead_turns() -> None:
    """Delete the leases that a killed Hermes left, for which this one would wait five minutes."""
    if (file := Path(os.environ["HERMES_HOME"], "state.db")).exists():
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(file)) as database, database:
            database.execute("DELETE FROM session_turn_leases")


def _serve_own_hermes(ctx: Any, settings: dict[str, Any]) -> None:
    guard = ToolCallGuard(ctx, OwnPrompts(settings["approval_mode"]))
    guard.terms = TurnTerms.for_own_hermes(PluginHubClient.from_settings(settings))
    _hook(ctx, guard)
    if hasattr(ctx, "register_approval_transport"):
        ctx.register_approval_transport("keryx", guard.present)
    kanban.watch(ctx, settings)


def _hook(ctx: Any, guard: ToolCallGuard) -> None:
    for hook in ("pre_tool_call", "post_tool_call", "on_session_end"):
        ctx.register_hook(hook, getattr(guard, hook))
