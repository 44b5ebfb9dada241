"""The operations that only a mission has: planning, previewing, starting and replanning it, and listing its steps."""

from dataclasses import dataclass

from keryx.core.errors import Conflict
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.db.store import Store
from keryx.missions.kinds import steps_of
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
from keryx.missions.plan import prepare_mission, stated_plan
from keryx.missions.planner import drafting, replanning, why_no_replan
from keryx.missions.preview import preview
from keryx.missions.scheduler import reopen
from keryx.missions.services import MissionServices
from keryx.tasks.commands import TaskCommands
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.intake import authorise_again
from keryx.tasks.kinds import Prepared
from keryx.tasks.operations import TaskRef, TaskRun
from keryx.tasks.queries import find_task, get_state, get_task, note_steering
from keryx.tasks.records import Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.transitions import requeue, start_draft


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
        call, services, who = (
            McpCall.of(self.store, caller, "replan", request),
            self.reloader.reload(),
            caller.principal,
        )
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
