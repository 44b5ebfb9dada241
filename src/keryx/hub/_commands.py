"""The operations that change a task."""

from collections.abc import Callable
from dataclasses import dataclass

from keryx.hub import _intake, missions
from keryx.hub._admission import requeue
from keryx.hub._kit import Kit, Kits
from keryx.hub._queue import Queue
from keryx.hub._repeats import Call
from keryx.model.errors import Conflict, Forbidden, InvalidInput
from keryx.model.event import EventData
from keryx.model.principal import Caller
from keryx.model.record import now
from keryx.model.task import ENDED, Acceptance, Task, TaskSpec
from keryx.model.verdict import Finding, Review
from keryx.model.work import NextTurn, Work
from keryx.operations import shapes
from keryx.operations.mission_shapes import Preview
from keryx.store import Reader, Store, Transaction
from keryx.store._actions import list_actions
from keryx.store._contributors import note_decision, note_steering
from keryx.store._steps import list_steps, take_steps_out_of_inbox
from keryx.store._tasks import add_task, find_task, get_state, get_task, reaches_task, save_task, task_by_key
from keryx.verify import with_bullets_of

_MAX_UNREAD_REPLIES = 20
Alongside = Callable[[Transaction, Task], None]
"""What else must be stored, in the same transaction."""
Prepare = Callable[[Kit, Caller, TaskSpec], missions.Prepared]


@dataclass(frozen=True)
class Commands:
    store: Store
    kits: Kits
    queue: Queue

    def run(
        self, caller: Caller, request: shapes.TaskRun, alongside: Alongside | None = None, call: Call | None = None
    ) -> Task:
        """`call` is for a tool whose own arguments are not all in `request`."""
        if not request.tasks and (request.max_parallel or request.replan):
            raise InvalidInput(
                f"`{'replan' if request.replan else 'max_parallel'}` is for a mission, which has `tasks`"
            )
        call = call or Call.of(self.store, caller, "run", request)
        with self.kits.home.files_in_use():
            return self._submit(caller, request, call, missions.prepare, alongside)

    def plan(self, caller: Caller, request: shapes.TaskRun) -> Task:
        call = Call.of(self.store, caller, "plan", request)
        with self.kits.home.files_in_use():
            return self._submit(caller, request, call, missions.drafting, None)

    def preview(self, caller: Caller, spec: TaskSpec) -> Preview:
        kit = self.kits.reload()
        with kit.home.files_in_use():
            prepared = missions.prepare(kit, caller, spec)
        with self.store.read() as reader:
            return missions.preview(kit, reader, prepared)

    def _submit(
        self, caller: Caller, request: shapes.TaskRun, call: Call, prepare: Prepare, alongside: Alongside | None
    ) -> Task:
        spec = TaskSpec(**{name: getattr(request, name) for name in TaskSpec.model_fields})
        with self.store.read() as reader:
            if earlier := _holder_of_key(reader, caller, request, spec) or call.repeated_task(reader):
                return earlier
        prepared = prepare(self.kits.reload(), caller, spec)
        task, work = prepared.task, prepared.work
        self.queue.make_way_for(spec.max_parallel)
        with self.store.write() as transaction:
            if earlier := _holder_of_key(transaction, caller, request, spec) or call.repeated_task(transaction):
                return earlier  # its twin came in meanwhile
            _intake.refuse_overlapping_writer(transaction, task)
            data: EventData = {"request": work.request, "base": work.base.tree, "goal_characters": len(spec.goal)}
            add_task(transaction, task, work, request.idempotency_key, data)
            call.open(transaction, task, made_the_task=True)
            missions.begin(transaction, self.queue, prepared)
            if alongside:
                alongside(transaction, task)
        return task

    def start(self, caller: Caller, request: shapes.TaskRef) -> Task:
        call, kit = Call.of(self.store, caller, "start", request), self.kits.reload()
        with self.store.read() as reader:
            draft, drafted = _find(reader, caller, request)
            if started := call.repeated_task(reader):
                return started
        _require_draft(draft)
        # It stays its submitter's, in that project, and runs with no more authority than whoever starts it has.
        starter = caller.changed(principal=caller.principal.changed(project=draft.project))
        prepared = missions.prepare(kit, starter, missions.stated_plan(kit, drafted), draft.id)
        work = prepared.work.changed(request=drafted.request, round=drafted.round + 1)
        with self.store.write() as transaction:
            if started := call.repeated_task(transaction):
                return started
            _require_draft(draft := get_task(transaction, draft.id))
            call.open(transaction, draft)
            note_steering(transaction, draft, caller.principal)
            task = draft.changed(status="queued", base=work.base.tree, pinned=prepared.task.pinned)
            task = save_task(
                transaction, task, "task.started", {"base": work.base.tree}, work, by=caller.principal.name
            )
            missions.begin(transaction, self.queue, missions.Prepared(task, work, prepared.steps))
        return task

    def reply(
        self, caller: Caller, request: shapes.TaskReply, alongside: Alongside | None = None, call: Call | None = None
    ) -> Task:
        call, kit = call or Call.of(self.store, caller, "reply", request), self.kits.reload()
        with self.store.write() as transaction:
            task, work = _find(transaction, caller, request)
            if replied := call.repeated_task(transaction):
                return replied
            has_ended = task.status in ("finished", "failed")
            if task.status in ("draft", "cancelled") or (alongside and not has_ended):
                raise Conflict(f"task {task.id} is {task.status}, so it takes no reply")
            if task.kind != "task":
                raise Conflict(f"{task.id} is a {task.kind}, and has no agent of its own; retry it, or reply to a step")
            if work.imported:
                raise Conflict(
                    f"task {task.id} was imported from Hermes Satellite, and Hermes lets Keryx continue only sessions "
                    "that Keryx began; submit a new task"
                )
            work = _intake.admit_again(kit, caller.principal, task, work)
            call.open(transaction, task)
            note_steering(transaction, task, caller.principal)
            if not task.is_at_rest:
                return _pass_on(transaction, task, work, request.message, caller.principal.name)
            _intake.refuse_overlapping_writer(transaction, task)
            turn = NextTurn(reason="reply", follow_up=request.message)
            work = work.changed(
                criteria=with_bullets_of(request.message, work.criteria),
                next_turn=turn,
                attempts_left=work.spec.max_attempts,
                interruptions=0,
                retries=0,
                persons_review=None,
            )
            task = task.without_judgement().changed(error=None, report=None, replies=task.replies + 1)
            if alongside:
                alongside(transaction, task)
            return requeue(
                transaction,
                self.queue,
                task,
                work,
                "task.replied",
                {"characters": len(request.message)},
                by=caller.principal.name,
            )

    def cancel(self, caller: Caller, request: shapes.TaskRef) -> Task:
        with self.store.write() as transaction:
            task, _ = _find(transaction, caller, request)
            if task.status in ("finished", "failed"):
                raise Conflict(f"task {task.id} has already {task.status}")
            if _is_acting(transaction, task):
                raise Conflict(f"the action of task {task.id} has begun, so the step must await its outcome")
            steps = list_steps(transaction, task.id)
            acting = [step for step in steps if _is_acting(transaction, step)]
            acted = [f"`{step.step}`" for step in steps if step.outcome == "succeeded" or step in acting]
            message = f"These steps had acted or begun to, and a cancel compensates nothing: {', '.join(acted)}."
            notes = [Finding(kind="not_undone", message=message, effect="notes")] if acted else []
            task = _cancelled(transaction, task, caller, *notes)
            steps = [_cancelled(transaction, step, caller) for step in steps if step not in acting]
            take_steps_out_of_inbox(transaction, task.id)
        self.queue.at_work.stop(task.id, *(step.id for step in steps))
        with self.store.read() as reader:
            return get_task(reader, task.id)  # with the files that its agent left

    def review(self, caller: Caller, request: shapes.TaskReview) -> Task:
        with self.store.write() as transaction:
            task, work = _find(transaction, caller, request)
            if not task.awaits_review:
                state = f"waits for action {task.waiting_for[0]}" if task.waiting_for else f"is {task.status}"
                raise Conflict(f"task {task.id} {state}, and waits for no review")
            if request.result != work.tree:
                raise Conflict(f"task {task.id} has another result now; look at it again")
            note_decision(transaction, task, "review", caller.principal)
            opinion = Review(reviewer=caller.principal.name, opinion=request.opinion, reason=request.reason)
            data: EventData = {"opinion": request.opinion, "result": work.tree}
            return requeue(
                transaction,
                self.queue,
                task,
                work.changed(persons_review=opinion),
                "task.reviewed",
                data,
                by=caller.principal.name,
            )

    def accept(self, caller: Caller, request: shapes.TaskAccept) -> Task:
        with self.store.write() as transaction:
            task, _ = _find(transaction, caller, request)
            is_dismissal = task.status == "failed" and request.decision == "rejected"
            if task.kind == "action" and not is_dismissal:
                raise Conflict(f"task {task.id} is an action's step; decide on the action")
            if task.status != "finished" and not is_dismissal:
                raise Conflict(f"task {task.id} is {task.status}; only a finished task has a result to decide on")
            if request.result not in (None, task.result):
                raise Conflict(f"task {task.id} has another result now; look at it again")
            note_decision(transaction, task, "acceptance", caller.principal)
            acceptance = Acceptance(decision=request.decision, by=caller.principal.name, at=now(), note=request.note)
            if request.decision == "rejected" and task.status == "finished" and (task.step or task.kind == "mission"):
                task = task.changed(final_approval=True)  # or an agent's retry would take the place of that no
            kind, data = f"task.{request.decision}", {"result": task.result}
            return save_task(
                transaction, task.changed(acceptance=acceptance), kind, dict(data), by=caller.principal.name
            )


def _pass_on(transaction: Transaction, task: Task, work: Work, reply: str, by: str) -> Task:
    """Keep a reply for an agent that is under way. `work` has no more authority than its author."""
    if not work.may_leave_sandbox and task.has_running_attempt and task.attempts[-1].isolation == "none":
        raise Forbidden(f"task {task.id} runs without a sandbox; a token needs `allow_unsandboxed = true` to reply")
    if len(task.unread_replies) >= _MAX_UNREAD_REPLIES:
        raise Conflict(f"the agent of task {task.id} has {_MAX_UNREAD_REPLIES} replies to read already; wait for it")
    task = task.changed(unread_replies=(*task.unread_replies, reply))
    return save_task(transaction, task, "reply.sent", {"characters": len(reply)}, work, by=by)


def _is_acting(reader: Reader, task: Task) -> bool:
    return task.kind == "action" and bool(list_actions(reader, None, ["running", "unknown"], task.id))


def _cancelled(transaction: Transaction, task: Task, caller: Caller, *notes: Finding) -> Task:
    if task.status in ENDED:
        return task
    task = task.with_attempt_cut_off("cancelled").without_judgement().changed(status="cancelled", waiting_for=())
    return save_task(transaction, task.changed(findings=notes), "task.cancelled", {}, by=caller.principal.name)


def _require_draft(task: Task) -> None:
    if task.status != "draft" or task.kind != "mission":
        raise Conflict(f"task {task.id} is {'a step' if task.step else task.status}; only a drafted mission is started")


def _find(reader: Reader, caller: Caller, request: shapes.TaskRef) -> tuple[Task, Work]:
    task = find_task(reader, request.task_id, caller.principal.reach)
    return task, get_state(reader, task.id)


def _holder_of_key(reader: Reader, caller: Caller, request: shapes.TaskRun, spec: TaskSpec) -> Task | None:
    earlier = (
        task_by_key(reader, caller.principal.project, request.idempotency_key) if request.idempotency_key else None
    )
    if earlier and not reaches_task(reader, caller.principal.reach, earlier.id):
        raise Conflict("conflict: this idempotency_key is taken; choose another")
    if earlier and get_state(reader, earlier.id).request != spec.digest:
        raise Conflict(f"conflict: this idempotency_key was used for task {earlier.id}, with other arguments")
    return earlier and earlier.changed(repeated=True)
