"""The plugin that `keryx connect hermes --guard` installs. It runs inside Hermes, and passes its hooks to Keryx.

Hermes runs `pre_verify`, which can send the agent back, only after a file tool has edited something. Every other turn
is judged as its answer is written, and then the person is told.
"""

import importlib
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).absolute().parent
_OWN_THREADS = ("bg-review",)
"""Where Hermes 0.19 reviews its skills, under the id of the person's session."""


def register(ctx: Any) -> None:
    hooks = StopHook(json.loads((_FOLDER / "settings.json").read_text()))
    for name in ("pre_llm_call", "pre_verify", "transform_llm_output"):
        ctx.register_hook(name, getattr(hooks, name))


class StopHook:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._notices: dict[str, list[str]] = {}
        self._judged: dict[str, str] = {}
        """For each session, the report with which Keryx has let the agent stop."""

    def pre_llm_call(self, session_id: str = "", platform: str = "", **_: Any) -> None:
        if _is_the_persons(platform):
            self._judged.pop(session_id, None)
            self._ask(session_id, hook_event_name="UserPromptSubmit")

    def pre_verify(
        self, session_id: str = "", platform: str = "", final_response: str = "", **_: Any
    ) -> dict[str, str] | None:
        if not _is_the_persons(platform):
            return None
        if reason := self._ask_to_stop(session_id, final_response, can_continue=True):
            return {"action": "continue", "message": reason}
        self._judged[session_id] = final_response
        return None

    def transform_llm_output(
        self, session_id: str = "", platform: str = "", response_text: str = "", **_: Any
    ) -> str | None:
        if not _is_the_persons(platform):
            return None
        if self._judged.get(session_id) != response_text:
            self._ask_to_stop(session_id, response_text, can_continue=False)
        self._judged.pop(session_id, None)
        if not (notice := "\n".join(self._notices.pop(session_id, ()))):
            return None
        if platform == "cli" and _hides_changed_answers():
            print(f"\n{notice}")
        return f"{response_text}\n\n{notice}"

    def _ask_to_stop(self, session_id: str, report: str, *, can_continue: bool) -> str | None:
        return self._ask(
            session_id,
            hook_event_name="Stop",
            last_assistant_message=report,
            can_continue=can_continue,
            stop_hook_active=session_id in self._judged,
        )

    def _ask(self, session_id: str, **fields: object) -> str | None:
        """Run Keryx, keep what it has to tell the person, and return what it sends the agent back with."""
        try:
            event = {
                "session_id": session_id,
                "cwd": _folder(),
                "transcript_path": str(_FOLDER.parents[1] / "state.db"),
            }
            done = subprocess.run(
                self._settings["command"],
                input=json.dumps(event | fields).encode(),
                capture_output=True,
                timeout=self._settings["seconds"],
            )
            if done.returncode:
                raise ValueError(done.stderr.decode(errors="replace").strip()[-300:])
            answer: dict[str, str] = json.loads(done.stdout or "{}")
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            answer = {"systemMessage": f"Keryx could not guard this turn: {error}"}
        notices = self._notices.setdefault(session_id, [])
        if (notice := answer.get("systemMessage")) and notice not in notices:
            notices.append(notice)
        return answer.get("reason")


def _is_the_persons(platform: str) -> bool:
    return platform != "subagent" and threading.current_thread().name not in _OWN_THREADS


def _folder() -> str:
    """Return the session's folder, which no hook is given."""
    try:
        return str(importlib.import_module("agent.runtime_cwd").resolve_agent_cwd().absolute())
    except (ImportError, AttributeError):
        return str(Path.cwd())


def _hides_changed_answers() -> bool:
    """Whether this is Hermes 0.19 in a terminal, where an answer that was streamed is not shown again once changed."""
    return "hermes_cli.cli_render" not in sys.modules and sys.stdout.isatty()
