"""Sending a message to one of the user's Hermes sessions. Adding the turn to the session is a gated change."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from keryx.actions.proposals import propose_change
from keryx.actions.records import Action, Outcome
from keryx.core.errors import Conflict, Forbidden
from keryx.core.records import Line, Prose
from keryx.extras.hermes_turns.turns import Started, TurnAnswer, answer_of, find_job, job_result, start_turn
from keryx.extras.operator.change import (
    ChangeAnswer,
    PlannedChange,
    StoredCall,
    effect_of,
    preview_of,
    require_real_changes,
    unified,
)
from keryx.extras.operator.sessions import SessionId
from keryx.extras.services import ExtrasServices
from keryx.extras.tools.context import Tool, ToolContext, require_usable, tool, tool_context
from keryx.extras.tools.install import ProfileArgument
from keryx.runners.hermes.user_sessions import add_turn, sessions_of
from keryx.tasks.queries import get_state, get_task, submitter_of
from keryx.tasks.records import Task
from keryx.tasks.state import SingleTurn

_Timeout = Annotated[int, Field(ge=10, le=3_600, description="Seconds that Hermes may take.")]


@dataclass(frozen=True)
class PendingMessage:
    """A message to a session that has not been sent yet."""

    preview: PlannedChange
    dry_run: bool
    start: Callable[[str], Started]
    """Starts the task, given the name of the tool that was called."""


def _send(
    context: ToolContext,
    session_id: SessionId,
    prompt: Prose,
    timeout: _Timeout = 900,
    profile: ProfileArgument = "default",
    dry_run: bool = False,
) -> PendingMessage:
    """Send a message to one of Hermes's sessions. Hermes answers in the sandbox, with the session's history; then the
    policy or a person decides whether both are added to the session. Until `status` is finished or failed, call
    hermes_session_job_result."""
    if not context.services.runners.get(context.settings.runner).state_files:
        raise Conflict(
            f'the runner `{context.settings.runner}` has `home = "shared"`; name another as `[operator] runner`'
        )
    with sessions_of(context.profile(profile)) as sessions:
        session = sessions.tip(sessions.find(session_id))

    def start(tool_name: str) -> Started:
        return start_turn(
            context, prompt, profile, SingleTurn(session_id=session.id, sent_by=tool_name), timeout_seconds=timeout
        )

    return PendingMessage(_message_to(session.id, profile, prompt), dry_run, start)


hermes_session_continue = tool("sessions", "cron", name="hermes_session_continue", acts=True)(_send)
hermes_session_send = tool("sessions", "cron", name="hermes_session_send", acts=True)(_send)


@tool("sessions", "cron", acts=True)
def hermes_bot_chat_send(
    context: ToolContext,
    prompt: Prose,
    profile: ProfileArgument = "default",
    timeout: _Timeout = 900,
    dry_run: bool = False,
) -> PendingMessage:
    """Send a message to the profile's Bot Chat, as hermes_session_send does to a session."""
    with sessions_of(context.profile(profile)) as sessions:
        session = sessions.bot_chat()
    return _send(context, session.id, prompt, timeout, profile, dry_run)


_SENDERS = {each.name: each for each in (hermes_session_continue, hermes_session_send, hermes_bot_chat_send)}


@tool("sessions")
def hermes_session_job_status(context: ToolContext, job_id: Line) -> TurnAnswer:
    """Get the status of a message to a session, without the answer."""
    return answer_of(context, find_job(context, job_id)).changed(answer=None, output=None)


hermes_session_job_result = tool("sessions", name="hermes_session_job_result")(job_result)


def send(context: ToolContext, tool: Tool, message: PendingMessage) -> ChangeAnswer | Started:
    """Preview a message to a session, or start its task unless the turn could never be added."""
    preview = preview_of(context, effect_of(context, tool, message.preview))
    if message.dry_run:
        return preview
    require_real_changes(context)
    if preview.decision == "deny":
        raise Forbidden(f"the message was not sent. {' '.join(preview.reasons)}")
    return message.start(tool.name)


def propose_turn(services: ExtrasServices, task: Task, tool_name: str) -> Action:
    """Propose, for whoever sent the message, to add it and Hermes's answer to the session."""
    with services.store.read() as reader:
        who, token_ids = submitter_of(reader, task), get_state(reader, task.id).token_ids
    if who is None:
        raise Forbidden(f"the token of `{task.submitted_by}` was revoked")
    context = tool_context(services, who.changed(token_ids=token_ids), {})
    require_usable(context, sender := _SENDERS[tool_name])
    effect = effect_of(context, sender, turn_of(context, task.id))
    call = StoredCall(name=tool_name, arguments={}, by=who.name, job_id=task.id)
    return propose_change(services, context.as_proposer().who, effect, call.model_dump(), lambda earlier: True)[0]


def _message_to(session_id: str, profile: str, prompt: str) -> PlannedChange:
    """Describe what a message would add to a session, for a preview before there is an answer."""
    shown = unified(f"session {session_id}: user", None, prompt + "\n")
    return PlannedChange(f"Add a message and Hermes's answer to the session {session_id}", profile, shown=shown)


def turn_of(context: ToolContext, job_id: str) -> PlannedChange:
    """Build the change that adds a finished turn to its session. Its diff holds every word that is written."""
    with context.services.store.read() as reader:
        task, state = get_task(reader, job_id), get_state(reader, job_id)
    assert state.single_turn is not None and state.single_turn.session_id is not None
    if task.status == "cancelled":
        raise Conflict(f"job {job_id} was cancelled")
    session_id, profile = state.single_turn.session_id, context.profile(state.spec.profile or "default")

    def act(_: object) -> Outcome:
        add_turn(profile, session_id, job_id, state.spec.goal, state.report)
        return Outcome(status="succeeded", output="Done.")

    asked = _message_to(session_id, profile.name, state.spec.goal)
    shown = asked.shown + unified(f"session {session_id}: assistant", None, state.report + "\n")
    return PlannedChange(f"{asked.summary} (job {job_id})", profile.name, act=act, shown=shown, is_repeatable=True)
