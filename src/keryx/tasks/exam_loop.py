"""The loop of an examiner's own task: its agent writes tests, and Keryx tries them on the base."""

from keryx.core.errors import Conflict
from keryx.db.transaction import Reader
from keryx.tasks.kinds import TaskKind
from keryx.tasks.loop import TaskLoop
from keryx.tasks.records import Task
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.transitions import finish_exam, send_exam_back
from keryx.verify.exam.writing import examiners_correction


class ExamLoop(TaskLoop):
    @classmethod
    def handles(cls, reader: Reader, task: Task, state: TaskState) -> bool:
        return task.kind == "exam"

    def _request_for_the_base(self, task: Task, state: TaskState) -> None:
        return None  # the worker's task tries the base

    def _verify(self, state: TaskState) -> None:
        task = self._begin_verifying(state)
        exam, faults = self._services.verifier.try_exam(self._request(task, state), state.report)
        with self._writer.changing() as (transaction, task, state):
            if faults and state.attempts_left:
                turn = NextTurn(reason="correction", follow_up=examiners_correction(faults))
                send_exam_back(transaction, task, state.changed(next_turn=turn), len(faults))
            else:
                finish_exam(transaction, task, state.changed(criteria=state.criteria.changed(exam=exam)))


class ExamKind(TaskKind):
    def require_a_result_to_accept(self, task: Task) -> None:
        raise Conflict(f"task {task.id} is an examiner's; decide on task {task.examines[0]}")
