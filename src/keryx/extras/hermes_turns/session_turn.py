"""The change that adds a message and its answer to one of the user's own Hermes sessions."""

from keryx.actions.records import Outcome
from keryx.core.errors import Conflict
from keryx.extras.operator.change import Change, unified
from keryx.extras.tools.context import ToolContext
from keryx.runners.hermes.user_sessions import add_turn
from keryx.tasks.queries import get_state, get_task


def message_to(session_id: str, profile: str, prompt: str) -> Change:
    """What a message would add before there is an answer, for a preview."""
    shown = unified(f"session {session_id}: user", None, prompt + "\n")
    return Change(f"Add a message and Hermes's answer to the session {session_id}", profile, shown=shown)


def turn_of(context: ToolContext, job_id: str) -> Change:
    """The change for a task in which Hermes has answered. Its diff holds every word that is written."""
    with context.services.store.read() as reader:
        task, state = get_task(reader, job_id), get_state(reader, job_id)
    assert state.single_turn is not None and state.single_turn.session_id is not None
    if task.status == "cancelled":
        raise Conflict(f"job {job_id} was cancelled")
    session_id, profile = state.single_turn.session_id, context.profile(state.spec.profile or "default")

    def act(_: object) -> Outcome:
        add_turn(profile, session_id, job_id, state.spec.goal, state.report)
        return Outcome(status="succeeded", output="Done.")

    asked = message_to(session_id, profile.name, state.spec.goal)
    shown = asked.shown + unified(f"session {session_id}: assistant", None, state.report + "\n")
    return Change(f"{asked.summary} (job {job_id})", profile.name, act=act, shown=shown, is_repeatable=True)
