"""The change that adds a message and its answer to one of the user's own Hermes sessions."""

from keryx.hermes import add_turn
from keryx.hub.tools._visit import Visit
from keryx.model.action import Outcome
from keryx.model.errors import Conflict
from keryx.operator import Change, unified
from keryx.store._tasks import get_state, get_task


def message_to(session_id: str, profile: str, prompt: str) -> Change:
    """What a message would add before there is an answer, for a preview."""
    shown = unified(f"session {session_id}: user", None, prompt + "\n")
    return Change(f"Add a message and Hermes's answer to the session {session_id}", profile, shown=shown)


def turn_of(visit: Visit, job_id: str) -> Change:
    """The change for a task in which Hermes has answered. Its diff holds every word that is written."""
    with visit.kit.store.read() as reader:
        task, work = get_task(reader, job_id), get_state(reader, job_id)
    assert work.errand is not None and work.errand.session_id is not None
    if task.status == "cancelled":
        raise Conflict(f"job {job_id} was cancelled")
    session_id, profile = work.errand.session_id, visit.profile(work.spec.profile or "default")

    def act(_: object) -> Outcome:
        add_turn(profile, session_id, job_id, work.spec.goal, work.report)
        return Outcome(status="succeeded", output="Done.")

    asked = message_to(session_id, profile.name, work.spec.goal)
    shown = asked.shown + unified(f"session {session_id}: assistant", None, work.report + "\n")
    return Change(f"{asked.summary} (job {job_id})", profile.name, act=act, shown=shown, is_repeatable=True)
