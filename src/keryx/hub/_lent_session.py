"""A task that continues one of the user's own Hermes sessions works on a copy. Only the words go back."""

from pathlib import Path

from keryx.hub._case import assignment_of
from keryx.hub._kit import Kit
from keryx.hub._ledger import Ledger
from keryx.model.errors import DatabaseLost, KeryxError, Unavailable
from keryx.model.task import Task
from keryx.model.work import Work
from keryx.store._tasks import save_state


def borrow_session(kit: Kit, task: Task, work: Work) -> tuple[str, Path] | None:
    if work.errand is None or work.errand.session_id is None:
        return None
    folder = kit.task_folder(task.id)
    kit.runners.hermes(task.runner, "sessions").lend_session(assignment_of(work), work.errand.session_id, folder)
    return work.errand.session_id, folder


def give_back_turn(kit: Kit, ledger: Ledger, task: Task, work: Work) -> None:
    """Ask the gate to add the turn to the real session, since the user's own Hermes acts on what is written there."""
    if work.errand is None or work.errand.session_id is None or work.errand.action_id:
        return
    from keryx.hub.tools import propose_turn  # loaded only where those toolsets are used

    try:
        action = propose_turn(kit, task, work.errand.sent_by)
    except DatabaseLost:
        raise
    except KeryxError as error:
        raise Unavailable(f"Hermes answered, but the turn was not added to its session: {error}") from None
    with ledger.changing() as (transaction, _, stored):
        save_state(transaction, task.id, stored.changed(errand=work.errand.changed(action_id=action.id)))
