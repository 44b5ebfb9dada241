"""Working out what can be done with a task, so that a page offers nothing that the hub would refuse."""

from pathlib import Path

from keryx.core.errors import KeryxError
from keryx.core.principals import Principal
from keryx.core.records import printable
from keryx.db.transaction import Reader
from keryx.snapshots.git import remote_urls, users_environment
from keryx.tasks.budget_records import Budget
from keryx.tasks.budgets import WHOLE_PROJECT, exhausted_budget
from keryx.tasks.controls import require_retryable
from keryx.tasks.intake import with_allowed_workspace
from keryx.tasks.queries import get_state, get_task
from keryx.tasks.recheck import require_recheckable
from keryx.tasks.records import ENDED, Task
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.step_queries import steps_standing
from keryx.tasks.views.task_operations import ExhaustedBudget, Moves
from keryx.verify.exam.grading import passing_files

_STEPS_LOOKED_AT = 50


def moves_of(services: TaskServices, reader: Reader, who: Principal, task: Task, state: TaskState) -> Moves:
    refusal = _refusal(services, who, state) if who.may("submit") and not task.pruned else None
    is_abandoned = task.mission_id is not None and get_task(reader, task.mission_id).status == "cancelled"
    is_open = not (task.pruned or refusal or is_abandoned or task.examines)
    is_busy = task.is_under_way and (state.is_landing or state.is_rechecking)
    has_work = is_open and task.status == "finished" and bool(task.files_changed and task.workspace) and not task.step
    lands = has_work and state.base.history is not None and task.delivered != "landed"
    exam = passing_files(services.snapshots, state.criteria.exam, task.requirements) if lands and task.is_wanted else {}
    return Moves(
        reply=is_open and task.takes_a_reply and not (is_busy or state.imported or state.single_turn),
        retry=is_open and not state.single_turn and _can_retry(services, reader, task),
        replan=is_open and services.kinds[task.kind].can_replan(reader, task, state),
        recheck=is_open and _can_recheck(task, state),
        apply=has_work and not task.in_place and task.result not in (task.applied, task.landed),
        land=lands,
        pull_request=lands and who.may("apply") and _has_a_remote(Path(task.workspace or "")),
        exam_files=tuple(map(printable, exam)),
        budget=_budget(services, reader, task),
        refusal=refusal,
    )


def _refusal(services: TaskServices, who: Principal, state: TaskState) -> str | None:
    try:
        with_allowed_workspace(services, who, state.spec)
    except KeryxError as error:
        return str(error)
    return None


def _can_retry(services: TaskServices, reader: Reader, task: Task) -> bool:
    try:
        for each in services.kinds[task.kind].to_retry(reader, task):
            require_retryable(each, get_state(reader, each.id))
            if each.kind == "mission" and each.acceptance and not each.failure:
                return False  # the same steps would give the result that a person has decided on
    except KeryxError:
        return False
    return True


def _can_recheck(task: Task, state: TaskState) -> bool:
    try:
        require_recheckable(task, state)
    except KeryxError:
        return False
    return True


def _has_a_remote(folder: Path) -> bool:
    return folder.is_dir() and bool(remote_urls(folder, users_environment(None)))


def _budget(services: TaskServices, reader: Reader, task: Task) -> ExhaustedBudget | None:
    """Find the budget that holds the task or one of its steps. It may be a step's, a mission's or the project's."""
    steps = [] if task.status in ENDED else steps_standing(reader, task.id, "held", _STEPS_LOOKED_AT)
    for each in (task, *steps):
        if each.hold and each.hold.reason == "budget":
            found = exhausted_budget(reader, services.config, each, reports_nothing=each.hold.runner_reports_nothing)
            if found:
                scope, limits = found.drawn_on.scope, found.drawn_on.budget.model_dump(include=set(Budget.model_fields))
                return ExhaustedBudget(
                    task_id=None if scope == WHOLE_PROJECT else scope,
                    step=each.step if scope == each.id else None,
                    limits=Budget(**limits),
                )
    return None
