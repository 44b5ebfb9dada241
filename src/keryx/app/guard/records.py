"""What an agent's hook sends, what the guard answers, and what it remembers of a session."""

from typing import Literal, NamedTuple

from pydantic import ConfigDict

from keryx.core.records import AbsolutePath, Label, Record

Agent = Literal["claude", "codex", "hermes"]
MAX_SEND_BACKS = 3
PROMPT_SECONDS, STOP_SECONDS = 45, 900
"""How long the guard may take. The agent's own limit for the hook is longer, so that the guard can say why."""
_EDITING_TASKS = ("subagent", "workflow")


class _Foreign(Record):
    model_config = ConfigDict(extra="ignore")


class BackgroundTask(_Foreign):
    type: str = ""
    status: str = ""


class HookEvent(_Foreign):
    """A hook's input. Claude Code and Codex share the format, and Keryx's plugin for Hermes follows it."""

    hook_event_name: str
    session_id: Label
    cwd: AbsolutePath
    transcript_path: str | None = None
    turn_id: str | None = None
    agent_id: str | None = None
    """Set in a subagent, whose work is judged with its parent's."""
    prompt: str | None = None
    last_assistant_message: str | None = None
    stop_hook_active: bool = False
    """A stop hook, the guard or another, has sent the agent back in this turn."""
    background_tasks: tuple[BackgroundTask, ...] = ()
    can_continue: bool = True
    """False where Hermes has ended the turn without running its stop hook."""

    @property
    def waits_for_subagents(self) -> bool:
        return any(each.type in _EDITING_TASKS and each.status == "running" for each in self.background_tasks)

    @property
    def is_a_notification(self) -> bool:
        """Whether Claude Code wrote the prompt itself, to say that a background task has ended."""
        return (self.prompt or "").lstrip().startswith("<task-notification>")


class Answer(NamedTuple):
    notice: str = ""
    """What the person is told."""
    correction: str = ""
    """What the agent is sent back with. If it is empty, the agent may stop."""
    is_failing: bool = False
    """The agent stops although something speaks against its work."""


class Turn(Record):
    """The workspace when a prompt arrived. Once the agent has stopped, it is the workspace at that moment."""

    began: float
    tree: str
    head: str | None
    last_move: str = ""
    """The latest entry in the reflog of HEAD."""
    id: str | None = None
    is_open: bool = True
    send_backs: int = 0
    sent_back_tree: str | None = None
    failing: str = ""
    """The notice of what the agent was last sent back for."""


class Session(Record):
    agent: Agent
    id: str
    workspace: str
    folder: str
    """Where in the workspace the session was started, if not at its top."""
    transcript: str | None = None
    turn: Turn | None = None
    """Null if Keryx failed in the last turn, and has said so."""
    settings: dict[str, str] = {}
    """Each keryx.toml that is in force, by path, with its bytes as Latin-1. The agent's edits never get here."""
    settings_seen: dict[str, str] = {}
    """Those files as they were when the agent last stopped."""
    changed_paths: tuple[str, ...] = ()
    """The paths that changed in the session's earlier turns, of which a later report may still speak."""
    judged_calls: dict[str, float] = {}
    """The ids of the tool calls whose edits have been judged, and when that was."""
    was_told_of_no_checks: bool = False
    prompt_failure: str = ""
    """The notice of why the last prompt began no turn. It is not repeated while the cause lasts."""
    left_failing: str = ""
    """The notice of the last change that the agent stopped on, unless that was verified."""
    is_off: bool = False

    @property
    def failing(self) -> str:
        """The notice of what speaks against the work as it stands, if anything does."""
        return (self.turn and self.turn.failing) or self.left_failing
