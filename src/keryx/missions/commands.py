"""How a caller plans, previews, starts, reads and steers a mission, where that differs from a task."""

from dataclasses import dataclass

from keryx.actions.queries import list_actions
from keryx.core.cost import Cost
from keryx.core.errors import Conflict
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import first_line
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.missions.operations import (
    TASK_PLAN,
    TASK_PREVIEW,
    TASK_REPLAN,
    TASK_START,
    TASK_STEPS,
    Preview,
    StepPage,
    TaskSteps,
)
from keryx.missions.plan import add_steps, prepare_mission, stated_plan
from keryx.missions.planner import drafting, replanning, why_no_replan
from keryx.missions.preview import preview
from keryx.missions.scheduler import back_to_pending, reopen
from keryx.missions.services import MissionServices
from keryx.tasks.budgets import get_account
from keryx.tasks.commands import TaskCommands
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.intake import authorise_again
from keryx.tasks.kinds import Prepared, TaskKind, with_fresh_attempts
from keryx.tasks.operations import TaskRef, TaskRun
from keryx.tasks.queries import find_task, get_state, get_task, note_steering
from keryx.tasks.records import Step, Task
from keryx.tasks.retries import carried_on
from keryx.tasks.spec import StepSpec, TaskSpec, waves
from keryx.tasks.state import NextTurn, TaskState
from keryx.tasks.step_queries import count_steps, list_steps, steps_standing
from keryx.tasks.transitions import requeue, start_draft, take_retry
from keryx.verify.checks.review import PERSON

_STAGES = {"plan": "Its runner is planning.", "undo": "It has failed, and its actions are being undone."}
_GOAL_SHOWN = 100


@dataclass(frozen=True)
class MissionCommands:
    store: Store
    reloader: Reloader[MissionServices]
    tasks: TaskCommands

    @handles(TASK_PLAN)
    def plan(self, caller: Caller, request: TaskRun) -> Task:
        call = McpCall.of(self.store, caller, "plan", request)
        return self.tasks.submit(caller, request, call, lambda spec: drafting(self.reloader.reload(), caller, spec))

    @handles(TASK_PREVIEW)
    def preview(self, caller: Caller, spec: TaskSpec) -> Preview:
        services = self.reloader.reload()
        with services.home.files_in_use():
            prepared = services.kinds["mission" if spec.tasks else "task"].prepare(caller, spec)
        with self.store.read() as reader:
            return preview(services, reader, prepared)

    @handles(TASK_START)
    def start(self, caller: Caller, request: TaskRef) -> Task:
        call, services = McpCall.of(self.store, caller, "start", request), self.reloader.reload()
        with self.store.read() as reader:
            draft = find_task(reader, request.task_id, caller.principal.reach)
            drafted = get_state(reader, draft.id)
            if started := call.repeated_task(reader):
                return started
        _require_draft(draft)
        # It stays its submitter's, in that project, and runs with no more authority than whoever starts it has.
        starter = caller.changed(principal=caller.principal.changed(project=draft.project))
        prepared = prepare_mission(services, starter, stated_plan(services, drafted), draft.id)
        state = prepared.state.changed(request=drafted.request, round=drafted.round + 1)
        with self.store.write() as transaction:
            if started := call.repeated_task(transaction):
                return started
            _require_draft(draft := get_task(transaction, draft.id))
            call.open(transaction, draft)
            note_steering(transaction, draft, caller.principal)
            task = draft.changed(base=state.base.tree, pinned=prepared.task.pinned)
            task = start_draft(transaction, task, state, caller.principal.name)
            services.kinds[task.kind].begin(transaction, Prepared(task, state, prepared.steps))
        return task

    @handles(TASK_REPLAN)
    def replan(self, caller: Caller, request: TaskRef) -> Task:
        call = McpCall.of(self.store, caller, "replan", request)
        services = self.reloader.reload()
        who = caller.principal
        with self.store.write() as transaction:
            task = find_task(transaction, request.task_id, who.reach)
            if replanned := call.repeated_task(transaction):
                return replanned
            call.open(transaction, task)
            state = get_state(transaction, task.id)
            if why := why_no_replan(transaction, task, state):
                raise Conflict(f"task {task.id} cannot be replanned: {why}")
            state = authorise_again(services, who, task, state)
            note_steering(transaction, task, who)
            reopen(transaction, task, state, who.name)
            state = replanning(transaction, task, get_state(transaction, task.id))
            return requeue(transaction, get_task(transaction, task.id), state, "mission.replanning", by=who.name)

    @handles(TASK_STEPS)
    def steps(self, caller: Caller, request: TaskSteps) -> StepPage:
        with self.store.read() as reader:
            mission = find_task(reader, request.task_id, caller.principal.reach)
            steps, total = steps_of(self.reloader.current, reader, mission, request.offset, request.limit)
        return StepPage(steps=steps, total=total)


def _require_draft(task: Task) -> None:
    if task.status != "draft" or task.kind != "mission":
        raise Conflict(f"task {task.id} is {'a step' if task.step else task.status}; only a drafted mission is started")


@dataclass(frozen=True)
class MissionKind(TaskKind):
    services: MissionServices

    def prepare(self, caller: Caller, spec: TaskSpec) -> Prepared:
        return prepare_mission(self.services, caller, spec)

    def begin(self, transaction: Transaction, prepared: Prepared) -> None:
        mission = prepared.task
        add_steps(transaction, prepared.steps)
        if prepared.state.as_mission.stage == "steps":
            data: EventData = {"steps": len(prepared.steps)}
            transaction.record("mission.started", mission.project, mission.submitted_by, data, mission.id)
        else:
            super().begin(transaction, prepared)

    def shown(self, reader: Reader, task: Task, steps: int = 100) -> Task:
        """Add its steps and its cost. They are not stored with it, so that no step's event has to rewrite them."""
        page, total = steps_of(self.services, reader, task, 0, steps)
        return task.changed(
            tasks=page, total_steps=total, cost=get_account(reader, task.project, task.id).cost or Cost()
        )

    def plan(self, state: TaskState) -> TaskSpec:
        return stated_plan(self.services, state)

    def progress(self, reader: Reader, task: Task, state: TaskState) -> str | None:
        if (stage := state.as_mission.stage) != "steps":
            return _STAGES.get(stage)
        counts = count_steps(reader, task.id)
        return f"{counts.get('done', 0)} of its {sum(counts.values())} steps are done."

    def to_retry(self, reader: Reader, task: Task) -> list[Task]:
        stopped = steps_standing(reader, task.id, "stopped")
        for step in stopped:
            if step.kind == "action" and list_actions(reader, None, ["failed"], step.id):
                raise Conflict(f"the action of `{step.step}` ran and failed; to ask for it again, name that step")
        return stopped or [task]

    def retry(self, transaction: Transaction, task: Task, state: TaskState, who: Principal) -> None:
        if task.acceptance and not task.failure:
            raise Conflict(f"{task.acceptance.by} has {task.acceptance.decision} this very result; reply to a step")
        if state.next_turn:
            state = authorise_again(self.services, who, task, state)
        if state.as_mission.stage != "plan":
            return reopen(transaction, task, state, who.name)
        if state.next_turn and task.attempts:
            state = carried_on(transaction, task, state, "a fault")
        else:
            state = state.changed(
                next_turn=NextTurn(reason="correction", follow_up=f"{task.error}\nGive the plan again.")
            )
        take_retry(transaction, *with_fresh_attempts(task, state), who.name)
        return None


class StepKind(TaskKind):
    """A step with no agent of its own, such as one in which a reviewer or a person judges the steps before it."""

    def retry(self, transaction: Transaction, task: Task, state: TaskState, who: Principal) -> None:
        back_to_pending(transaction, task, state, who.name)


class ActionStepKind(StepKind):
    def is_acting(self, reader: Reader, task: Task) -> bool:
        return bool(list_actions(reader, None, ["running", "unknown"], task.id))

    def require_a_result_to_accept(self, task: Task) -> None:
        raise Conflict(f"task {task.id} is an action's step; decide on the action")


def steps_of(
    services: MissionServices, reader: Reader, mission: Task, offset: int, limit: int
) -> tuple[tuple[Step, ...], int]:
    """Return a page of a mission's steps, and how many there are."""
    if total := sum(count_steps(reader, mission.id).values()):
        return tuple(_started(services, step) for step in list_steps(reader, mission.id, offset, limit)), total
    if mission.kind != "mission":
        return (), 0
    plan = stated_plan(services, get_state(reader, mission.id))
    drafted = [plan.tasks[position] for wave in waves(plan.tasks) for position in wave]
    return tuple(_drafted(services, step, plan.runner) for step in drafted[offset : offset + limit]), len(drafted)


def _started(services: MissionServices, step: Task) -> Step:
    same = {
        name: getattr(step, name) for name in ("kind", "needs", "runner", "status", "verdict", "acceptance", "cost")
    }
    return Step(id=step.step, task_id=step.id, goal=_short(services, step.goal), attempts=len(step.attempts), **same)


def _drafted(services: MissionServices, step: StepSpec, usual_runner: str) -> Step:
    kind = "action" if step.stated_kind == "tool" else step.stated_kind
    runner = step.runner or {"task": usual_runner, "action": "gate"}.get(kind, PERSON)
    goal = _short(services, step.goal or step.action or step.tool or "")
    return Step(id=step.id, kind=kind, goal=goal, needs=step.all_needs, runner=runner)


def _short(services: MissionServices, goal: str) -> str:
    return first_line(services.redactor.text(goal), _GOAL_SHOWN)  # redacted first: the cut could fall in a secret
