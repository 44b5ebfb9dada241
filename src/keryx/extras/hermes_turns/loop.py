"""The task loop for a single turn of Hermes. A turn in a user's session runs on a copy of that session."""

from pathlib import Path

from keryx.core.errors import DatabaseLost, KeryxError, Unavailable
from keryx.db.transaction import Reader
from keryx.extras.services import ExtrasServices
from keryx.runners.hermes.runner import require_hermes
from keryx.tasks.loop import TaskLoop
from keryx.tasks.queries import save_state
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of, task_folder
from keryx.tasks.state import SingleTurn, TaskState
from keryx.verify.records import Judgement


class SingleTurnLoop(TaskLoop):
    _services: ExtrasServices

    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return state.single_turn is not None

    def _conversation(self, task: Task, state: TaskState) -> tuple[str, Path] | None:
        if state.session_id or state.single_turn is None or state.single_turn.session_id is None:
            return super()._conversation(task, state)
        session_id, folder = state.single_turn.session_id, task_folder(self._services.home, task.id)
        require_hermes(self._services.runners.get(task.runner), "sessions").lend_session(
            assignment_of(state), session_id, folder
        )
        return session_id, folder

    def _begin_verifying(self, state: TaskState) -> Task:
        task = super()._begin_verifying(state)
        if (turn := state.single_turn) and turn.session_id and not turn.action_id:
            self._propose_adding(task, turn)
        return task

    def _question(self, task: Task, state: TaskState, judgement: Judgement) -> None:
        return None

    def _propose_adding(self, task: Task, turn: SingleTurn) -> None:
        """Ask the gate to add the turn to the real session, since the user's own Hermes acts on what is there."""
        from keryx.extras.hermes_turns.messages import propose_turn  # loaded only where those toolsets are used

        try:
            action = propose_turn(self._services, task, turn.sent_by)
        except DatabaseLost:
            raise
        except KeryxError as error:
            raise Unavailable(f"Hermes answered, but the turn was not added to its session: {error}") from None
        with self._writer.changing() as (transaction, _, stored):
            save_state(transaction, task.id, stored.changed(single_turn=turn.changed(action_id=action.id)))
