"""The operations that change a task."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from keryx.core.errors import Conflict, Forbidden, InvalidInput
from keryx.core.events import EventData, EventKind
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import now
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.intake import authorise_again, refuse_overlapping_writer
from keryx.tasks.kinds import Prepared, with_fresh_attempts
from keryx.tasks.operations import (
    TASK_ACCEPT,
    TASK_CANCEL,
    TASK_REPLY,
    TASK_REVIEW,
    TASK_RUN,
    TaskAccept,
    TaskRef,
    TaskReply,
    TaskReview,
    TaskRun,
)
from keryx.tasks.queries import (
    add_task,
    find_task,
    get_state,
    get_task,
    note_decision,
    note_steering,
    reaches_task,
    save_task,
    task_by_key,
)
from keryx.tasks.records import ENDED, Acceptance, Failure, Kind, Landing, Task
from keryx.tasks.rounds import RunningTasks
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import list_steps, take_steps_out_of_inbox
from keryx.tasks.transitions import cancel, end_landing, give_up, take_reply, take_review
from keryx.verify.criteria import with_bullets_of
from keryx.verify.findings import Finding, Review

_MAX_UNREAD_REPLIES = 20
Alongside = Callable[[Transaction, Task], None]
"""What else must be stored, in the same transaction."""


@dataclass(frozen=True)
class TaskCommands:
    store: Store
    reloader: Reloader[TaskServices]
    running: RunningTasks

    @handles(TASK_RUN)
    def run(
        self, caller: Caller, request: TaskRun, alongside: Alongside | None = None, call: McpCall | None = None
    ) -> Task:
        """Submit a task. `call` is for a tool whose own arguments are not all in `request`."""
        if not request.tasks and (request.max_parallel or request.replan):
            raise InvalidInput(
                f"`{'replan' if request.replan else 'max_parallel'}` is for a mission, which has `tasks`"
            )
        call = call or McpCall.of(self.store, caller, "run", request)
        kind: Kind = "mission" if request.tasks else "task"
        return self.submit(
            caller, request, call, lambda spec: self.reloader.reload().kinds[kind].prepare(caller, spec), alongside
        )

    def submit(
        self,
        caller: Caller,
        request: TaskRun,
        call: McpCall,
        prepare: Callable[[TaskSpec], Prepared],
        alongside: Alongside | None = None,
    ) -> Task:
        """Store a new task and set it going, unless the request repeats an earlier one."""
        spec = TaskSpec(**{name: getattr(request, name) for name in TaskSpec.model_fields})
        with self.store.read() as reader:
            if earlier := _holder_of_key(reader, caller, request, spec) or call.repeated_task(reader):
                return earlier
        with self.reloader.current.home.files_in_use():
            prepared = prepare(spec)
            task, state = prepared.task, prepared.state
            if state.landing:
                self.reloader.current.git_variables[task.id] = caller.git_variables
            with self.store.write() as transaction:
                if earlier := _holder_of_key(transaction, caller, request, spec) or call.repeated_task(transaction):
                    return earlier  # the same request came in meanwhile
                refuse_overlapping_writer(transaction, task)
                data: EventData = {"request": state.request, "base": state.base.tree, "goal_characters": len(spec.goal)}
                add_task(transaction, task, state, request.idempotency_key, data)
                call.open(transaction, task, made_the_task=True)
                self.reloader.current.kinds[task.kind].begin(transaction, prepared)
                if alongside:
                    alongside(transaction, task)
        return task

    @handles(TASK_REPLY)
    def reply(
        self, caller: Caller, request: TaskReply, alongside: Alongside | None = None, call: McpCall | None = None
    ) -> Task:
        call, services = call or McpCall.of(self.store, caller, "reply", request), self.reloader.reload()
        with self.store.write() as transaction:
            task, state = _find(transaction, caller, request)
            if replied := call.repeated_task(transaction):
                return replied
            has_ended = task.status in ("finished", "failed")
            if task.status in ("draft", "cancelled") or (alongside and not has_ended):
                raise Conflict(f"task {task.id} is {task.status}, so it takes no reply")
            if task.is_under_way and (state.is_landing or state.is_rechecking):
                raise Conflict(
                    f"task {task.id} is being {'landed' if state.is_landing else 'rechecked'}; reply after that"
                )
            if not task.has_own_agent:
                raise Conflict(f"{task.id} is a {task.kind}, and has no agent of its own; retry it, or reply to a step")
            if state.imported:
                raise Conflict(
                    f"task {task.id} was imported, and Hermes lets Keryx continue only sessions that Keryx began; "
                    "submit a new task"
                )
            state = authorise_again(services, caller.principal, task, state)
            state = state.with_message(task, services.redactor.text(request.message), caller.principal.name)
            call.open(transaction, task)
            note_steering(transaction, task, caller.principal)
            if not task.is_at_rest:
                return _pass_on(transaction, task, state, request.message, caller.principal.name)
            refuse_overlapping_writer(transaction, task)
            turn = NextTurn(reason="reply", follow_up=request.message)
            state = state.changed(criteria=with_bullets_of(request.message, state.criteria), next_turn=turn)
            task, state = with_fresh_attempts(task, state)
            if alongside:
                alongside(transaction, task)
            return take_reply(transaction, task, state, len(request.message), caller.principal.name)

    @handles(TASK_CANCEL)
    def cancel(self, caller: Caller, request: TaskRef) -> Task:
        kinds, by = self.reloader.current.kinds, caller.principal.name
        with self.store.write() as transaction:
            task, state = _find(transaction, caller, request)
            waits_to_land = task.status == "finished" and task.landing and task.landing.is_open
            if task.status in ("finished", "failed") and not waits_to_land:
                raise Conflict(f"task {task.id} has already {task.status}")
            if waits_to_land or state.is_landing or state.is_rechecking:
                transaction.after_commit.append(partial(self.running.stop, task.id))
                return (_cancel_recheck if state.is_rechecking else _cancel_landing)(transaction, task, state, by)
            if kinds[task.kind].is_acting(transaction, task):
                raise Conflict(f"the action of task {task.id} has begun, so the step must await its outcome")
            steps = list_steps(transaction, task.id)
            acting = [step for step in steps if kinds[step.kind].is_acting(transaction, step)]
            acted = [f"`{step.step}`" for step in steps if step.outcome == "succeeded" or step in acting]
            message = f"These steps had acted or begun to, and a cancel compensates nothing: {', '.join(acted)}."
            notes = [Finding(kind="not_undone", message=message, effect="notes")] if acted else []
            if task.status != "cancelled":
                cancel(transaction, task, by, *notes)
            steps = [step for step in steps if step not in acting]
            for step in (each for each in steps if each.status not in ENDED):
                cancel(transaction, step, by)
            take_steps_out_of_inbox(transaction, task.id)
        self.running.stop(task.id, *(step.id for step in steps))
        with self.store.read() as reader:
            return get_task(reader, task.id)  # with the files that its agent left

    @handles(TASK_REVIEW)
    def review(self, caller: Caller, request: TaskReview) -> Task:
        with self.store.write() as transaction:
            task, state = _find(transaction, caller, request)
            if not task.awaits_review:
                standing = f"waits for action {task.waiting_for[0]}" if task.waiting_for else f"is {task.status}"
                raise Conflict(f"task {task.id} {standing}, and waits for no review")
            if request.result != state.tree:
                raise Conflict(f"task {task.id} has another result now; look at it again")
            note_decision(transaction, task, "review", caller.principal)
            opinion = Review(reviewer=caller.principal.name, opinion=request.opinion, reason=request.reason)
            state = state.changed(persons_review=opinion)
            return take_review(transaction, task, state, request.opinion, caller.principal.name)

    @handles(TASK_ACCEPT)
    def accept(self, caller: Caller, request: TaskAccept) -> Task:
        with self.store.write() as transaction:
            task, _ = _find(transaction, caller, request)
            if (task.status, request.decision) != ("failed", "rejected"):  # which only takes it out of the inbox
                self.reloader.current.kinds[task.kind].require_a_result_to_accept(task)
            if request.result not in (None, task.result):
                raise Conflict(f"task {task.id} has another result now; look at it again")
            note_decision(transaction, task, "acceptance", caller.principal)
            if request.decision == "undecided":
                return _take_rejection_back(transaction, task, caller.principal.name)
            acceptance = Acceptance(decision=request.decision, by=caller.principal.name, at=now(), note=request.note)
            if request.decision == "rejected" and task.status == "finished" and (task.step or task.kind == "mission"):
                task = task.changed(final_approval=True)  # or an agent's retry would take the place of that no
            kind: EventKind = "task.accepted" if request.decision == "accepted" else "task.rejected"
            task = task.changed(acceptance=acceptance)
            return save_task(transaction, task, kind, {"result": task.result}, by=caller.principal.name)


def _take_rejection_back(transaction: Transaction, task: Task, by: str) -> Task:
    if task.acceptance is None or task.is_wanted:
        raise Conflict(f"task {task.id} is not rejected, so there is nothing to take back")
    return save_task(transaction, task.changed(acceptance=None), "task.unrejected", {"result": task.result}, by=by)


def _cancel_landing(transaction: Transaction, task: Task, state: TaskState, by: str) -> Task:
    """Stop a task's landing, and leave it finished with its verdict."""
    assert state.landing is not None
    if state.landing.stage == "committing":
        raise Conflict(f"task {task.id} is being committed, which is too late to cancel")
    landing = Landing(
        status="stopped", branch=state.landing.branch, message=f"{by} cancelled the landing.", dismissed=True
    )
    return end_landing(transaction, task.changed(landing=landing), state.changed(landing=None), {}, by)


def _cancel_recheck(transaction: Transaction, task: Task, state: TaskState, by: str) -> Task:
    """Stop a recheck. The task is left `failed`, since nothing could bring back a cancelled one."""
    recovery = f"Its result is kept, and `keryx recheck {task.id}` judges it."
    failure = Failure(kind="cancelled", cause=f"{by} cancelled the recheck", recovery=recovery)
    return give_up(transaction, task, failure, state.in_next_round())


def _pass_on(transaction: Transaction, task: Task, state: TaskState, reply: str, by: str) -> Task:
    """Keep a reply for an agent that is under way. `work` has no more authority than its author."""
    if not state.may_leave_sandbox and task.has_running_attempt and task.last_attempt.isolation == "none":
        raise Forbidden(f"task {task.id} runs without a sandbox; a token needs `allow_unsandboxed = true` to reply")
    if len(task.unread_replies) >= _MAX_UNREAD_REPLIES:
        raise Conflict(f"the agent of task {task.id} has {_MAX_UNREAD_REPLIES} replies to read already; wait for it")
    task = task.changed(unread_replies=(*task.unread_replies, reply))
    return save_task(transaction, task, "reply.sent", {"characters": len(reply)}, state, by=by)


def _find(reader: Reader, caller: Caller, request: TaskRef) -> tuple[Task, TaskState]:
    task = find_task(reader, request.task_id, caller.principal.reach)
    return task, get_state(reader, task.id)


def _holder_of_key(reader: Reader, caller: Caller, request: TaskRun, spec: TaskSpec) -> Task | None:
    earlier = (
        task_by_key(reader, caller.principal.project, request.idempotency_key) if request.idempotency_key else None
    )
    if earlier and not reaches_task(reader, caller.principal.reach, earlier.id):
        raise Conflict("conflict: this idempotency_key is taken; choose another")
    if earlier and get_state(reader, earlier.id).request != spec.digest:
        raise Conflict(f"conflict: this idempotency_key was used for task {earlier.id}, with other arguments")
    return earlier and earlier.changed(repeated=True)
