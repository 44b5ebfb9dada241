"""What an agent is not shown of a task: others' hidden checks, exams, and text from tasks beyond its reach."""

from typing import TypeVar

from keryx.core.principals import Principal
from keryx.core.records import Record
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.tasks.queries import get_state, get_task, reaches_task
from keryx.tasks.records import Task
from keryx.tasks.spec import TaskSpec
from keryx.verify.records import masked_results

T = TypeVar("T")


def withheld_from(who: Principal, store: Store, answer: T) -> T:
    """Return an operation's answer, with each task in it as `who` may see it."""
    if isinstance(answer, Task):
        if not (_has_hidden(answer) or answer.examines or (who.is_limited and (answer.hold or answer.pinned))):
            return answer
        with store.read() as reader:
            return seen_by(who, reader, answer)  # type: ignore[return-value]
    if isinstance(answer, tuple):
        return tuple(withheld_from(who, store, each) for each in answer)  # type: ignore[return-value]
    if isinstance(answer, Record):
        nested = {name: each for name, each in vars(answer).items() if isinstance(each, Record | tuple)}
        return answer.model_copy(update={name: withheld_from(who, store, each) for name, each in nested.items()})
    return answer


def seen_by(who: Principal, reader: Reader, task: Task) -> Task:
    if who.role != "agent":
        return task
    if task.examines:  # it turns up in lists, and its report and its failures can quote the exam
        hold = task.hold and task.hold.changed(message="An examiner's task, which only people may read.")
        return task.changed(report=None, error=None, failure=None, attempts=(), pinned=(), hold=hold)
    if _has_hidden(task) and not _supplied_all_that_is_hidden(who, reader, task):
        findings, checks, reviews, artifacts = masked_results(task, get_state(reader, task.id).criteria)
        task = task.changed(findings=findings, checks=checks, reviews=reviews, artifacts=artifacts)
    task = task.changed(findings=tuple(each.without_private() for each in task.findings))
    if not who.is_limited:
        return task
    if task.hold and task.hold.reason == "rest":  # it quotes the failure of another task
        task = task.changed(hold=task.hold.changed(message=f"The runner `{task.runner}` rests after failing."))
    pins = (each for each in task.pinned if each.task_id is None or reaches_task(reader, who.reach, each.task_id))
    return task.changed(pinned=tuple(pins))


def plan_seen_by(who: Principal, mission: Task, plan: TaskSpec) -> TaskSpec:
    """Remove a plan's hidden checks and files for any agent but the one that submitted it."""
    if who.role != "agent" or who.id == mission.submitter_id:
        return plan
    steps = tuple(step.changed(checks=tuple(each for each in step.checks if not each.hidden)) for step in plan.tasks)
    return plan.changed(checks=tuple(each for each in plan.checks if not each.hidden), hidden_files=(), tasks=steps)


def _has_hidden(task: Task) -> bool:
    return any(each.hidden for each in task.checks) or any(each.hidden or each.is_private for each in task.findings)


def _supplied_all_that_is_hidden(who: Principal, reader: Reader, task: Task) -> bool:
    """Whether this agent supplied every hidden check.

    They share one copy, so one of its own could print another's files.
    """
    whole = get_task(reader, task.mission_id) if task.mission_id else task
    return who.id == whole.submitter_id and get_state(reader, whole.id).criteria.hides_only_the_askers
