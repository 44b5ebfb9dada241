"""How a caller plans, previews, starts, reads and steers a mission, where that differs from a task."""

from collections.abc import Iterator
from dataclasses import dataclass

from keryx.actions.queries import list_actions
from keryx.actions.records import PolicyQuestion, TaskFacts
from keryx.core.cost import Cost
from keryx.core.errors import Conflict
from keryx.core.events import EventData
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import first_line
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.missions.actions import effect_of
from keryx.missions.loops import request_for_the_whole
from keryx.missions.operations import (
    TASK_PLAN,
    TASK_PREVIEW,
    TASK_REPLAN,
    TASK_START,
    TASK_STEPS,
    PlannedStep,
    Preview,
    Risk,
    StepPage,
    TaskSteps,
)
from keryx.missions.plan import add_steps, prepare_mission, stated_plan
from keryx.missions.planner import drafting, replanning, why_no_replan
from keryx.missions.scheduler import back_to_pending, reopen
from keryx.missions.services import MissionServices
from keryx.tasks.budget_records import Budget
from keryx.tasks.budgets import get_account, project_budget
from keryx.tasks.commands import TaskCommands
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.intake import authorise_again, offer_of
from keryx.tasks.kinds import Prepared, TaskKind, with_fresh_attempts
from keryx.tasks.operations import TaskRef, TaskRun
from keryx.tasks.queries import find_task, get_state, get_task, note_steering
from keryx.tasks.records import Step, Task
from keryx.tasks.retries import carried_on
from keryx.tasks.spec import StepSpec, TaskSpec, waves
from keryx.tasks.state import HUB, NextTurn, Placement, TaskState
from keryx.tasks.step_queries import count_steps, list_steps, steps_standing
from keryx.tasks.transitions import requeue, start_draft, take_retry
from keryx.verify.checks.review import PERSON
from keryx.verify.request import VerifyRequest
from keryx.verify.requirements import Criteria

_STAGES = {"plan": "Its runner is planning.", "undo": "It has failed, and its actions are being undone."}
_GOAL_SHOWN = 100
_RULINGS = {"allow": "the policy allows it", "deny": "the policy denies it", "needs_approval": "a person must approve"}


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
            return preview_of(services, reader, prepared)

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

    def whole_request(self, reader: Reader, task: Task, request: VerifyRequest) -> VerifyRequest:
        return request_for_the_whole(reader, request, task.id)

    def can_replan(self, reader: Reader, task: Task, state: TaskState) -> bool:
        return why_no_replan(reader, task, state) is None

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
    names = ("kind", "needs", "runner", "status", "verdict", "acceptance", "cost", "is_paused")
    same = {name: getattr(step, name) for name in names}
    return Step(id=step.step, task_id=step.id, goal=_short(services, step.goal), attempts=len(step.attempts), **same)


def _drafted(services: MissionServices, step: StepSpec, usual_runner: str) -> Step:
    kind = "action" if step.stated_kind == "tool" else step.stated_kind
    runner = step.runner or {"task": usual_runner, "action": "gate"}.get(kind, PERSON)
    goal = _short(services, step.goal or step.action or step.tool or "")
    return Step(id=step.id, kind=kind, goal=goal, needs=step.all_needs, runner=runner)


def _short(services: MissionServices, goal: str) -> str:
    return first_line(services.redactor.text(goal), _GOAL_SHOWN)  # redacted first: the cut could fall in a secret


def preview_of(services: MissionServices, reader: Reader, prepared: Prepared) -> Preview:
    """Say what a task or a mission would do, and what could go wrong with it, without doing any of it."""
    whole, state = prepared.task, prepared.state
    of_project = project_budget(reader, services.config, whole.project)
    waves, steps, risks = dict[str | None, int](), [], list[Risk]()
    for task, own in prepared.steps or [(whole, state)]:
        waves[task.step] = 1 + max((waves[name] for name in task.needs), default=0)
        placement = services.placer.placement_of(reader, task, own) if task.has_own_agent else None
        steps.append(_planned(services, task, own, waves[task.step], placement))
        risks += _risks(services, task, own, steps[-1], placement, [task.budget, whole.budget, of_project])
    if prepared.steps and not _has_proof(state.criteria):
        risks.append(
            Risk(kind="no_check", message="The mission has no check of its own, so its verdict will be unproven.")
        )
    for task, own in prepared.steps:
        if state.criteria.checks and (extra := set(own.criteria.may_change) - set(state.criteria.may_change)):
            message = f"`{task.step}` may change {min(extra)}, but the mission's checks will not count that change."
            risks.append(Risk(kind="may_change", step=task.step, message=message))
    return Preview(
        goal=first_line(services.redactor.text(whole.goal), 200),
        workspace=whole.workspace,
        steps=tuple(steps),
        checks=_labels(state.criteria) if prepared.steps else (),
        final_approval=whole.final_approval,
        max_parallel=min(state.spec.max_parallel or services.config.max_running, services.config.max_running),
        budget=whole.budget,
        project_budget=of_project,
        risks=tuple(risks),
    )


def _planned(
    services: MissionServices, task: Task, state: TaskState, wave: int, placement: Placement | None
) -> PlannedStep:
    undo = state.step.compensation if state.step else None
    return PlannedStep(
        id=task.step or "task",
        kind=task.kind,
        wave=wave,
        needs=task.needs,
        runner=task.runner,
        placement=_placement(services, task, placement),
        checks=_labels(state.criteria),
        gate=_gate(services, task, state),
        compensation=undo.action if undo else None,
        budget=task.budget if task.step else None,
    )


def _placement(services: MissionServices, task: Task, placement: Placement | None) -> str:
    if placement and placement.chosen != HUB:
        return f"the satellite {placement.chosen}, as things stand" if placement.chosen else "no place yet"
    if task.kind in ("approval", "action") or task.runner not in services.config.runners:
        return {"approval": "the inbox", "action": "the hub's actuator"}.get(task.kind, "a reviewer model")
    if services.config.runners[task.runner].is_remote:
        return "a peer"
    return f"this hub, {'in a sandbox' if services.runners.is_isolated(task.runner) else 'without a sandbox'}"


def _gate(services: MissionServices, task: Task, state: TaskState) -> str | None:
    if state.step is None or (call := state.step.call) is None:
        asks = task.kind == "approval" or (task.step and (task.final_approval or not _has_proof(state.criteria)))
        return "a person must accept" if asks else None
    if call.inputs or state.step.ships:
        return f"{call.action}: the policy decides when its {'receipt is' if state.step.ships else 'inputs are'} known"
    facts = TaskFacts(
        id=task.id,
        runner=task.runner,
        workspace=task.workspace or "",
        submitted_by=task.submitted_by,
        sandboxed=services.sandbox.available,
    )
    asker = Principal.of_task(task.id, task.project)
    ruling = services.gate.rule_on(PolicyQuestion(principal=asker, effect=effect_of(services, call, {}), task=facts))
    return f"{call.action}: {_RULINGS[ruling.decision]}" + f". {' '.join(ruling.reasons)}" * (ruling.decision == "deny")


def _risks(
    services: MissionServices,
    task: Task,
    state: TaskState,
    planned: PlannedStep,
    placement: Placement | None,
    budgets: list[Budget | None],
) -> Iterator[Risk]:
    def risk(kind: str, message: str) -> Risk:
        return Risk(kind=kind, step=task.step, message=f"{f'`{task.step}`' if task.step else 'The task'} {message}")

    is_here = placement is None and task.kind in ("task", "review") and task.runner in services.config.runners
    runner = offer_of(services.runners, task.runner) if is_here else placement and placement.runner
    if placement and placement.chosen is None:
        yield risk("no_place", f"would wait for a place ({placement.objections(3)}).")
    if task.has_own_agent and not _has_proof(state.criteria):
        yield risk(
            "no_check", "has no check, so it will be unproven" + (" and wait for a person." if task.step else ".")
        )
    if task.kind == "action" and planned.compensation is None:
        yield risk("no_compensation", "is an action with no compensation, so it stays done if the mission fails.")
    if _RULINGS["deny"] in (planned.gate or ""):
        yield risk("denied", "is an action that the policy denies as it stands.")
    if runner and runner.isolation == "none":
        yield risk("unsandboxed", "runs without a sandbox.")
    if runner and not runner.is_observed and any(each and each.needs_figures for each in budgets):
        yield risk("unknown_cost", "has a runner that reports no cost, so its budget will hold it for a person.")


def _has_proof(criteria: Criteria) -> bool:
    return any(not check.is_guard for check in criteria.all)


def _labels(criteria: Criteria) -> tuple[str, ...]:
    return tuple("a hidden check" if check.hidden else check.label for check in criteria.all)
