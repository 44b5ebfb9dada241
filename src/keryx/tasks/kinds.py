"""What differs between the kinds of task when a caller submits, reads or steers one."""

from collections.abc import Sequence
from dataclasses import dataclass

from keryx.core.errors import Conflict
from keryx.core.principals import Caller, Principal
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.admission import line_up
from keryx.tasks.intake import authorise_again, prepare_task, refuse_overlapping_writer
from keryx.tasks.records import Task
from keryx.tasks.retries import carried_on
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import NextTurn, Rework, TaskState
from keryx.tasks.transitions import take_retry
from keryx.verify.correction import correction
from keryx.verify.request import VerifyRequest


@dataclass(frozen=True)
class Prepared:
    """A task or a mission, ready to be stored."""

    task: Task
    state: TaskState
    steps: Sequence[tuple[Task, TaskState]] = ()
    """Each after those that it needs."""


@dataclass(frozen=True)
class TaskKind:
    """A task that an agent does. `missions` overrides this for a mission and for its other steps."""

    services: TaskServices

    def prepare(self, caller: Caller, spec: TaskSpec) -> Prepared:
        return Prepared(*prepare_task(self.services, caller, spec))

    def begin(self, transaction: Transaction, prepared: Prepared) -> None:
        """Set a task going whose own row is stored."""
        line_up(transaction, prepared.task, prepared.state)

    def shown(self, reader: Reader, task: Task, steps: int = 100) -> Task:
        """Add what is worked out only when the task is read, with at most that many steps."""
        return task

    def plan(self, state: TaskState) -> TaskSpec | None:
        return None

    def progress(self, reader: Reader, task: Task, state: TaskState) -> str | None:
        """Say how far it is, if there is more to say than its status."""
        return None

    def whole_request(self, reader: Reader, task: Task, request: VerifyRequest) -> VerifyRequest:
        """Add to a request for the verifier what is known of the task's parts."""
        return request

    def is_acting(self, reader: Reader, task: Task) -> bool:
        """Whether it has begun something that a cancel cannot stop."""
        return False

    def require_a_result_to_accept(self, task: Task) -> None:
        if task.status != "finished":
            raise Conflict(f"task {task.id} is {task.status}; only a finished task has a result to decide on")

    def can_replan(self, reader: Reader, task: Task, state: TaskState) -> bool:
        return False

    def to_retry(self, reader: Reader, task: Task) -> list[Task]:
        """List what a retry that names no step starts again."""
        return [task]

    def retry(self, transaction: Transaction, task: Task, state: TaskState, who: Principal) -> None:
        """Give fresh attempts to a task that failed, or whose result was not good enough."""
        state = authorise_again(self.services, who, task, state)
        refuse_overlapping_writer(transaction, task)
        if state.rework:
            task, state = moved_to_new_base(task, state, state.rework)
        elif task.status == "finished":
            why = f"\n\n{task.acceptance.by} rejected the result: {task.acceptance.note}" if task.acceptance else ""
            state = state.changed(next_turn=NextTurn(reason="correction", follow_up=correction(task.findings) + why))
        elif state.next_turn and task.attempts:
            state = carried_on(transaction, task, state, "a fault")
        take_retry(transaction, *with_fresh_attempts(task, state), who.name)


def with_fresh_attempts(task: Task, state: TaskState) -> tuple[Task, TaskState]:
    """Clear what the last round came to, for a reply or a retry."""
    if state.criteria.exam and state.criteria.exam.problem:  # its examiner gets another try too
        state = state.changed(criteria=state.criteria.changed(exam=None))
    state = state.changed(attempts_left=state.spec.max_attempts, interruptions=0, retries=0, persons_review=None)
    state = state.changed(
        rework=None, is_rechecking=False, landing=state.landing and state.landing.changed(stage="asked")
    )
    return task.without_judgement().changed(error=None, report=None, replies=task.replies + 1), state


def moved_to_new_base(task: Task, state: TaskState, rework: Rework) -> tuple[Task, TaskState]:
    """Have the agent's next turn begin with its result merged with newer work, which becomes the task's base."""
    attempts = tuple(each.changed(base=each.base or state.base.tree) for each in task.attempts)
    task = task.without_judgement().changed(attempts=attempts, base=rework.base.tree, report=None, applied=None)
    return task, state.changed(
        base=rework.base,
        criteria=rework.criteria,
        tree=rework.merge.tree,
        conflict=rework.merge if rework.merge.clashes else None,
        next_turn=NextTurn(reason="correction", follow_up=rework.follow_up),
        persons_review=None,
        rework=None,
    )


def as_shown(services: TaskServices, reader: Reader, task: Task, steps: int = 100) -> Task:
    return services.kinds[task.kind].shown(reader, task, steps)
