"""Turning a mission's file into steps. All that can be known to be wrong is refused here, before any work."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from keryx.core.errors import KeryxError
from keryx.core.principals import Caller, Principal
from keryx.core.records import first_line, now, shorten
from keryx.db.transaction import Transaction
from keryx.missions.actions import declared_call
from keryx.missions.services import MissionServices
from keryx.snapshots.merge import version_of
from keryx.tasks.exams import with_examiner
from keryx.tasks.intake import GOAL_SHOWN, prepare_task, require_usable_checks
from keryx.tasks.kinds import Prepared
from keryx.tasks.queries import add_task
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of, pin
from keryx.tasks.services import NotHere
from keryx.tasks.spec import INHERITED_FIELDS, StepSpec, TaskSpec, waves
from keryx.tasks.state import MissionState, NextTurn, StepState, TaskState
from keryx.tasks.step_queries import add_step, step_named
from keryx.tasks.verification import sees_outside_state
from keryx.verify.checks.review import PERSON, ReviewCheck
from keryx.verify.criteria import step_criteria
from keryx.verify.requirements import Criteria, FixedCheck

Child = tuple[Task, TaskState]


def prepare_mission(services: MissionServices, caller: Caller, spec: TaskSpec, task_id: str | None = None) -> Prepared:
    task, state = prepare_task(services, caller, spec)
    task, state = as_mission(services, task.changed(id=task_id or task.id), state)
    steps = Steps(services, caller.principal, task, state, len(spec.tasks)).children(spec.tasks)
    return Prepared(task, state.at_stage("baseline" if sees_outside_state(services, state) else "steps"), steps)


def as_mission(services: MissionServices, task: Task, state: TaskState) -> Child:
    plan = services.blobs.put(state.spec.model_dump_json(exclude_defaults=True).encode())
    task = task.changed(kind="mission", final_approval=state.spec.final_approval is not False)
    mission = MissionState(stage="draft", plan=plan)
    return task, state.changed(spec=state.spec.changed(tasks=()), next_turn=None, attempts_left=0, mission=mission)


def stated_plan(services: MissionServices, state: TaskState) -> TaskSpec:
    assert state.mission is not None
    return TaskSpec.model_validate_json(services.blobs.get(state.mission.plan)).changed(runner=state.spec.runner)


def add_steps(transaction: Transaction, children: Sequence[Child]) -> None:
    ids = {task.step: task.id for task, _ in children}
    for task, state in children:
        assert task.mission_id is not None
        older = (step_named(transaction, task.mission_id, name) for name in task.needs if name not in ids)
        needed = [ids[name] for name in task.needs if name in ids] + [each.id for each in older if each]
        add_task(transaction, task, state, None, {"mission": task.mission_id, "step": task.step})
        add_step(transaction, task, needed)


@dataclass
class Steps:
    """Builds the task and the state of each of a mission's steps."""

    services: MissionServices
    principal: Principal
    mission: Task
    state: TaskState
    total: int
    _not_here: dict[str, NotHere] = field(default_factory=dict)

    def children(self, steps: Sequence[StepSpec]) -> list[Child]:
        cap = self.state.spec.max_parallel or self.services.config.max_running
        blank = StepState(
            mission_id=self.mission.id,
            mission_goal=first_line(self.state.spec.goal, 200),
            root=version_of(self.services.snapshots, self.state.base.tree),
            max_parallel=cap if cap < self.total else None,
        )
        children: list[Child] = []
        authors: dict[str, set[str]] = {}  # the runners whose work each step's result holds
        for position in (position for wave in waves(steps) for position in wave):
            step, place = steps[position], f"tasks.{position}."
            task, state = self._child(step, blank, place)
            before = {runner for name in step.all_needs for runner in authors[name]}
            authors[step.id] = before | ({task.runner} if task.has_own_agent else set())
            if not (state.step and state.step.ships):
                with _about(f"{place}{'checks' if task.kind == 'task' else 'runner'}"):
                    workers = {task.runner} if task.has_own_agent else before
                    require_usable_checks(self.services, self.principal, workers, state.criteria)
            children.append((task, state))
        with _about("checks"):
            require_usable_checks(self.services, self.principal, set().union(*authors.values()), self.state.criteria)
        if self.state.spec.skills and not any(each.kind == "skill" for task, _ in children for each in task.pinned):
            # Says why not, for a command runner.
            pin(self.services, assignment_of(self.state), (), self.state.spec.skills)
        return children

    def _child(self, step: StepSpec, blank: StepState, place: str) -> Child:
        kind = step.stated_kind
        state = self.state.changed(mission=None, step=blank.changed(inputs=step.inputs), round=0, session_id=None)
        state = state.changed(
            next_turn=None, extra_context="", earlier_attempts=0, tree=state.base.tree, persons_review=None
        )
        if kind == "task":
            state = self._for_an_agent(step, state, place)
        elif kind in ("review", "approval"):
            state = self._for_a_reviewer(step, state)
        else:
            state = self._for_an_action(step, state, place)
        pins = pin(self.services, assignment_of(state), step.context, state.spec.skills, place, self.mission.pinned)
        task = Task(
            id=uuid.uuid4().hex[:12],
            kind="action" if kind == "tool" else kind,
            status="draft",
            goal=shorten(state.spec.goal, GOAL_SHOWN),
            workspace=self.mission.workspace,
            runner=state.spec.runner,
            project=self.mission.project,
            submitted_by=self.mission.submitted_by,
            submitter_id=self.mission.submitter_id,
            final_approval=step.final_approval,
            budget=step.budget,
            pinned=pins if kind == "task" else (),
            mission_id=self.mission.id,
            step=step.id,
            needs=step.all_needs,
            created_at=now(),
            updated_at=now(),
        )
        return task, state

    def _for_an_agent(self, step: StepSpec, state: TaskState, place: str) -> TaskState:
        whole = self.state.spec
        own = step.model_dump(include=INHERITED_FIELDS, exclude_none=True)
        settings = whole.model_dump(include=INHERITED_FIELDS) | own
        spec = TaskSpec(goal=step.goal, profile=step.profile, toolsets=step.toolsets, skills=step.skills, **settings)
        spec = spec.changed(model=step.model or (whole.model if spec.runner == whole.runner else None))
        with _about(f"{place}runner" if step.runner else f"{place[:-1]}"):
            if self.services.placer.known_runner(self.mission.project, spec.runner).kind == "hermes":
                toolsets = whole.toolsets if step.toolsets is None else step.toolsets
                spec = spec.changed(
                    profile=step.profile or whole.profile,
                    toolsets=toolsets,
                    skills=step.skills + whole.skills,
                )
            state = state.changed(spec=spec.changed(workspace=whole.workspace))
            if (demand := spec.model_dump_json(exclude={"goal", "skills"})) not in self._not_here:
                worker = assignment_of(state)
                self._not_here[demand] = self.services.placer.why_not_here(
                    self.principal, self.mission.project, spec, worker
                )
            not_here, members_only = self._not_here[demand]
            state = state.changed(not_here=not_here, members_only=members_only, placement=None)
        with _about(place[:-1]):
            criteria = step_criteria(self.state.criteria, step, spec.goal, state.base.folder, network=whole.network)
            state = with_examiner(self.services, self.principal, state.changed(criteria=criteria), step.examiner)
        return state.changed(next_turn=NextTurn(reason="goal"), attempts_left=spec.max_attempts)

    def _for_a_reviewer(self, step: StepSpec, state: TaskState) -> TaskState:
        goal, by = step.goal or self.state.spec.goal, step.runner or PERSON
        check = FixedCheck(check=ReviewCheck(kind="review", by=by), origin="task")
        spec = TaskSpec(goal=goal, workspace=self.mission.workspace, runner=by)
        return state.changed(spec=spec, criteria=Criteria(goal=goal, checks=(check,), require="proof"))

    def _for_an_action(self, step: StepSpec, state: TaskState, place: str) -> TaskState:
        with _about(f"{place}{'tool' if step.tool else 'action'}"):
            call = declared_call(self.services, self.mission.project, step.action or step.tool or "", step)
        with _about(f"{place}compensation"):
            undo = step.compensation
            undo = undo and declared_call(self.services, self.mission.project, undo.action, undo)
        spec = TaskSpec(goal=step.goal or call.action, workspace=self.mission.workspace, runner="gate")
        state = state.changed(spec=spec, criteria=self.state.criteria if step.receipt else Criteria())
        return state.changed(step=state.as_step.changed(call=call, compensation=undo, ships=step.receipt))


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except KeryxError as error:
        raise type(error)(f"`{key}`: {error}") from None
