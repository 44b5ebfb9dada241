"""A task's examiner: choosing it, starting it as a task of its own beside the worker, and waiting for its exam."""

import uuid
from collections.abc import Callable
from functools import partial

from keryx.core.cost import total
from keryx.core.errors import Forbidden, InvalidInput, KeryxError
from keryx.core.events import Event
from keryx.core.principals import Principal
from keryx.core.records import first_line, now
from keryx.db.transaction import Transaction
from keryx.tasks.admission import line_up
from keryx.tasks.queries import add_task, get_state, get_task, save_state, save_task
from keryx.tasks.records import ENDED, Examination, Hold, Task
from keryx.tasks.runner_input import assignment_of, quoted
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import DEFAULT_RUNNER, TaskSpec
from keryx.tasks.state import HUB, NextTurn, TaskState
from keryx.tasks.step_queries import steps_standing
from keryx.tasks.transitions import await_exam, cancel, lift_hold, put_on_hold
from keryx.verify.exam.writing import ROLE
from keryx.verify.requirements import Exam

NO_EXAMINER = "none"
_ATTEMPTS = 2
_IS_HELD = "Its examiner is held. "
_ENDS = ("exam.written", "task.finished", "task.failed", "task.cancelled")
_MISSION_STARTS = ("mission.started", "mission.continued")
_FOLLOWED = (*_ENDS, *_MISSION_STARTS, "attempt.started", "task.waiting", "task.halted")
_LIFTED_BY_A_PERSON = ("budget", "paused")


def with_examiner(
    services: TaskServices, who: Principal, state: TaskState, asked: str | None, *defaults: str | None
) -> TaskState:
    """Put the examiner into a new task's criteria, or raise if it could not run.

    `defaults` are the project's and the hub's. They count for work that is to change behaviour and that tests judge.
    """
    spec, usual = state.spec, next((each for each in defaults if each), None)
    has_tests = any(each.shell_command and not each.hidden for each in state.criteria.all)
    if asked is None and (
        spec.read_only or spec.require == "no-regression" or state.criteria.asks_a_question or not has_tests
    ):
        return state
    if asked == NO_EXAMINER and usual not in (None, NO_EXAMINER) and not who.may("decide"):
        raise Forbidden("only a person may do without the examiner that keryx.toml or the hub's config names")
    if (name := asked or usual) in (None, NO_EXAMINER):
        return state
    if not has_tests:
        raise InvalidInput(
            "an examiner's tests are run by the task's own test command, and it has none; give one with --check"
        )
    state = state.changed(criteria=state.criteria.changed(examiner=spec.runner if name == DEFAULT_RUNNER else name))
    own = state.changed(spec=_spec_of_examiner(state), single_turn=None, mission=None)
    try:
        offer = services.placer.known_runner(who.project, own.spec.runner)
        if asked is None and defaults[0] and own.spec.runner != spec.runner and not offer.isolated:
            raise Forbidden(f"keryx.toml names `{name}`, which has no sandbox")
        place = services.placer.why_not_here(who, who.project, own.spec, assignment_of(own))
    except KeryxError as error:
        raise type(error)(f"`examiner`: {error}. Name another with --examiner, or `{NO_EXAMINER}`") from None
    return state.changed(examiners_place=place)


def _spec_of_examiner(state: TaskState) -> TaskSpec:
    """Settings that are about a runner or a machine carry over only to the worker's own kind, and `hub` to any."""
    spec, runner = state.spec, state.criteria.examiner or ""
    own = TaskSpec(goal=ROLE, workspace=spec.workspace, runner=runner, max_attempts=_ATTEMPTS)
    own = own.changed(timeout_seconds=spec.timeout_seconds, satellite=HUB if spec.satellite == HUB else None)
    if runner != spec.runner:
        return own
    return own.changed(
        model=spec.model, profile=spec.profile, satellite=spec.satellite, labels=spec.labels, never_ask=spec.never_ask
    )


def start_examiner(transaction: Transaction, task: Task, state: TaskState) -> Task:
    """Queue the examiner's own task. It gets the goal, the base and the visible checks, and nothing of the work."""
    spec, criteria = _spec_of_examiner(state), state.criteria
    visible = tuple(each for each in criteria.checks if each.check.shell_command and not each.check.hidden)
    own = Task(
        **{name: getattr(task, name) for name in ("workspace", "project", "submitted_by", "submitter_id")},
        id=uuid.uuid4().hex[:12],
        kind="exam",
        examines=(task.id, *task.part_of),
        status="queued",
        goal=f"Write the exam for task {task.id}: {first_line(task.goal, 300)}",
        runner=spec.runner,
        pinned=tuple(each for each in task.pinned if each.kind in ("context", "issue")),
        base=state.base.tree,
        created_at=now(),
        updated_at=now(),
    )
    same = ("request", "project", "token_ids", "toolchain", "base", "shadow", "may_leave_sandbox", "machine")
    own_state = TaskState(
        **{name: getattr(state, name) for name in same},
        spec=spec,
        criteria=criteria.changed(checks=visible, examiner=None, exam=None),
        tree=state.base.tree,
        next_turn=NextTurn(reason="goal"),
        attempts_left=spec.max_attempts,
        extra_context=quoted("The goal that the other agent has", state.spec.goal),
        not_here=state.examiners_place[0],
        members_only=state.examiners_place[1],
    )
    add_task(transaction, own, own_state, None, {"examines": task.id})
    line_up(transaction, own, own_state)
    exam = Examination(
        task_id=own.id, examiner=spec.runner, replies=task.replies, cost=task.exam.cost if task.exam else None
    )
    return save_task(transaction, task.changed(exam=exam), "exam.started", {"examiner": spec.runner, "task": own.id})


def exam_or_wait(transaction: Transaction, task: Task, state: TaskState) -> Exam | None:
    """Return the task's exam. If its examiner is still at work, end the task's round and return None."""
    whole = get_task(transaction, state.step.mission_id) if state.step and state.step.ships else task
    if whole.exam is None:
        whole = start_examiner(transaction, whole, get_state(transaction, whole.id))
    assert whole.exam is not None
    examiner, task = get_task(transaction, whole.exam.task_id), get_task(transaction, task.id)
    if examiner.status in ENDED:
        # The cause can quote the examiner, and agents may read this.
        problem = f"it failed; `keryx task {examiner.id}` says why" if examiner.error else "it was cancelled"
        return get_state(transaction, examiner.id).criteria.exam or Exam(problem=problem)
    if examiner.status == "waiting" and examiner.hold and examiner.hold.reason in _LIFTED_BY_A_PERSON:
        put_on_hold(transaction, task, state, examiner.hold.changed(message=_IS_HELD + examiner.hold.message))
    else:
        message = f"It waits for its examiner, `{examiner.runner}`: keryx task {examiner.id}"
        await_exam(transaction, task, state, Hold(reason="exam", message=message))
    return None


def follow_exam_event(stop: Callable[[str, int], None], transaction: Transaction, event: Event) -> None:
    """Start an examiner with its task, end it with its task, and tell that task of it. `stop` ends a task's round."""
    if event.task_id is None or event.kind not in _FOLLOWED:
        return
    task = get_task(transaction, event.task_id)
    if task.examines:
        _follow_examiner(transaction, event, task, get_task(transaction, task.examines[0]))
    elif event.kind in _MISSION_STARTS or (event.kind == "attempt.started" and task.has_own_agent):
        is_due = task.exam is None or (task.exam.status == "failed" and task.replies > task.exam.replies)
        if is_due and (state := get_state(transaction, task.id)).criteria.examiner:
            if state.criteria.exam:  # the failure of the last try
                save_state(transaction, task.id, state.changed(criteria=state.criteria.changed(exam=None)))
            start_examiner(transaction, task, state)
    elif (
        event.kind in _ENDS and task.exam and (examiner := get_task(transaction, task.exam.task_id)).status not in ENDED
    ):
        transaction.after_commit.append(partial(stop, examiner.id, get_state(transaction, examiner.id).round))
        cancel(transaction, examiner, event.principal)


def _follow_examiner(transaction: Transaction, event: Event, examiner: Task, task: Task) -> None:
    if task.exam is None or task.exam.task_id != examiner.id:
        return
    if event.kind in _ENDS and task.exam.status == "running":
        exam = get_state(transaction, examiner.id).criteria.exam
        costs = [*filter(None, [task.exam.cost]), *[examiner.cost] * bool(examiner.attempts)]
        ended = task.exam.changed(
            status="done" if exam and exam.tree else "failed", cost=total(costs) if costs else None
        )
        task = save_task(
            transaction, task.changed(exam=ended).with_total_cost(), "exam.ended", {"status": ended.status}
        )
    steps = (*steps_standing(transaction, task.id, "active"), *steps_standing(transaction, task.id, "held"))
    for each in (task, *steps):
        if each.hold is None or each.status not in ("queued", "waiting"):
            continue
        is_news = each.hold.reason == "exam" and event.kind != "attempt.started"
        if is_news or (each.hold.message.startswith(_IS_HELD) and examiner.status != "waiting"):
            lift_hold(transaction, each, get_state(transaction, each.id))
