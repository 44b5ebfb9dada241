"""From a mission's file to its steps. All that can be known to be wrong is refused here, before any work."""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from keryx.hub import _intake
from keryx.hub._case import assignment_of, sees_outside_state
from keryx.hub._hosts import NotHere, known_runner, why_not_here
from keryx.hub._kit import Kit
from keryx.hub._material import pin
from keryx.hub._queue import Queue
from keryx.hub.missions._calls import declared_call
from keryx.model.checks import PERSON, Criteria, FixedCheck, ReviewCheck
from keryx.model.demand import Demand
from keryx.model.errors import KeryxError
from keryx.model.graph import waves
from keryx.model.principal import Caller, Principal
from keryx.model.record import first_line, now, shorten
from keryx.model.step import StepSpec
from keryx.model.task import Task, TaskSpec
from keryx.model.work import MissionWork, NextTurn, StepWork, Work
from keryx.snapshots import version_of
from keryx.store import Transaction
from keryx.store._steps import add_step, step_named
from keryx.store._tasks import add_task
from keryx.verify import step_criteria

Child = tuple[Task, Work]
_OWN_OR_THE_MISSIONS = ("runner", "max_attempts", "timeout_seconds", "satellite", "labels", "read_only", "never_ask")


@dataclass(frozen=True)
class Prepared:
    """A task or a mission, ready to be stored."""

    task: Task
    work: Work
    steps: Sequence[Child] = ()
    """Each after those that it needs."""


def prepare(kit: Kit, caller: Caller, spec: TaskSpec, task_id: str | None = None) -> Prepared:
    task, work = _intake.prepare(kit, caller, spec)
    if not spec.tasks:
        return Prepared(task, work)
    task, work = as_mission(kit, task.changed(id=task_id or task.id), work)
    steps = Steps(kit, caller.principal, task, work, len(spec.tasks)).children(spec.tasks)
    return Prepared(task, work.with_mission(stage="baseline" if sees_outside_state(kit, work) else "steps"), steps)


def as_mission(kit: Kit, task: Task, work: Work) -> Child:
    plan = kit.blobs.put(work.spec.model_dump_json(exclude_defaults=True).encode())
    task = task.changed(kind="mission", final_approval=work.spec.final_approval is not False)
    mission = MissionWork(stage="draft", plan=plan)
    return task, work.changed(spec=work.spec.changed(tasks=()), next_turn=None, attempts_left=0, mission=mission)


def stated_plan(kit: Kit, work: Work) -> TaskSpec:
    assert work.mission is not None
    return TaskSpec.model_validate_json(kit.blobs.get(work.mission.plan)).changed(runner=work.spec.runner)


def begin(transaction: Transaction, queue: Queue, prepared: Prepared) -> None:
    """The mission's own row is stored already."""
    task, work = prepared.task, prepared.work
    add_steps(transaction, prepared.steps)
    if work.mission and work.mission.stage == "steps":
        transaction.record("mission.started", task.project, task.submitted_by, {"steps": len(prepared.steps)}, task.id)
    else:
        queue.add(transaction, task.id, work)


def add_steps(transaction: Transaction, children: Sequence[Child]) -> None:
    ids = {task.step: task.id for task, _ in children}
    for task, work in children:
        assert task.mission_id is not None
        older = (step_named(transaction, task.mission_id, name) for name in task.needs if name not in ids)
        needed = [ids[name] for name in task.needs if name in ids] + [each.id for each in older if each]
        add_task(transaction, task, work, None, {"mission": task.mission_id, "step": task.step})
        add_step(transaction, task, needed)


@dataclass
class Steps:
    """Makes a mission's children."""

    kit: Kit
    principal: Principal
    mission: Task
    work: Work
    total: int
    _not_here: dict[tuple[Demand, str | None], NotHere] = field(default_factory=dict)

    def children(self, steps: Sequence[StepSpec]) -> list[Child]:
        cap = self.work.spec.max_parallel or self.kit.config.max_running
        blank = StepWork(
            mission_id=self.mission.id,
            mission_goal=first_line(self.work.spec.goal, 200),
            root=version_of(self.kit.snapshots, self.work.base.tree),
            max_parallel=cap if cap < self.total else None,
        )
        children: list[Child] = []
        authors: dict[str, set[str]] = {}  # the runners whose work each step's result holds
        for position in (position for wave in waves(steps) for position in wave):
            step, place = steps[position], f"tasks.{position}."
            task, work = self._child(step, blank, place)
            before = {runner for name in step.all_needs for runner in authors[name]}
            authors[step.id] = before | ({task.runner} if task.kind == "task" else set())
            if not (work.step and work.step.ships):
                with _about(f"{place}{'checks' if task.kind == 'task' else 'runner'}"):
                    workers = {task.runner} if task.kind == "task" else before
                    _intake.admit_checks(self.kit, self.principal, workers, work.criteria)
            children.append((task, work))
        with _about("checks"):
            _intake.admit_checks(self.kit, self.principal, set().union(*authors.values()), self.work.criteria)
        if self.work.spec.skills and not any(each.kind == "skill" for task, _ in children for each in task.pinned):
            pin(self.kit, assignment_of(self.work), (), self.work.spec.skills)  # says why not, for a command runner
        return children

    def _child(self, step: StepSpec, blank: StepWork, place: str) -> Child:
        kind = step.stated_kind
        work = self.work.changed(mission=None, step=blank.changed(inputs=step.inputs), round=0, session_id=None)
        work = work.changed(next_turn=None, material="", earlier_attempts=0, tree=work.base.tree, persons_review=None)
        if kind == "task":
            work = self._for_an_agent(step, work, place)
        elif kind in ("review", "approval"):
            work = self._for_a_reviewer(step, work)
        else:
            work = self._for_an_action(step, work, place)
        pins = pin(self.kit, assignment_of(work), step.context, work.spec.skills, place, self.mission.pinned)
        task = Task(
            id=uuid.uuid4().hex[:12],
            kind="action" if kind == "tool" else kind,
            status="draft",
            goal=shorten(work.spec.goal, _intake.GOAL_SHOWN),
            workspace=self.mission.workspace,
            runner=work.spec.runner,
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
        return task, work

    def _for_an_agent(self, step: StepSpec, work: Work, place: str) -> Work:
        whole = self.work.spec
        own = step.model_dump(include=set(_OWN_OR_THE_MISSIONS), exclude_none=True)
        settings = whole.model_dump(include=set(_OWN_OR_THE_MISSIONS)) | own
        spec = TaskSpec(goal=step.goal, profile=step.profile, toolsets=step.toolsets, skills=step.skills, **settings)
        spec = spec.changed(model=step.model or (whole.model if spec.runner == whole.runner else None))
        with _about(f"{place}runner" if step.runner else f"{place[:-1]}"):
            if known_runner(self.kit, self.mission.project, spec.runner).kind == "hermes":
                toolsets = whole.toolsets if step.toolsets is None else step.toolsets
                spec = spec.changed(
                    profile=step.profile or whole.profile,
                    toolsets=toolsets,
                    skills=step.skills + whole.skills,
                )
            work = work.changed(spec=spec.changed(workspace=whole.workspace))
            if (demand := (Demand.stated(spec, may_leave_sandbox=True), spec.model)) not in self._not_here:
                worker = assignment_of(work)
                self._not_here[demand] = why_not_here(self.kit, self.principal, self.mission.project, spec, worker)
            work = work.changed(**self._not_here[demand]._asdict(), placement=None)
        with _about(place[:-1]):
            criteria = step_criteria(self.work.criteria, step, spec.goal, network=whole.network)
        return work.changed(criteria=criteria, next_turn=NextTurn(reason="goal"), attempts_left=spec.max_attempts)

    def _for_a_reviewer(self, step: StepSpec, work: Work) -> Work:
        goal, by = step.goal or self.work.spec.goal, step.runner or PERSON
        check = FixedCheck(check=ReviewCheck(kind="review", by=by), origin="task")
        spec = TaskSpec(goal=goal, workspace=self.mission.workspace, runner=by)
        return work.changed(spec=spec, criteria=Criteria(goal=goal, checks=(check,), require="proof"))

    def _for_an_action(self, step: StepSpec, work: Work, place: str) -> Work:
        with _about(f"{place}{'tool' if step.tool else 'action'}"):
            call = declared_call(self.kit, self.mission.project, step.action or step.tool or "", step)
        with _about(f"{place}compensation"):
            undo = step.compensation
            undo = undo and declared_call(self.kit, self.mission.project, undo.action, undo)
        spec = TaskSpec(goal=step.goal or call.action, workspace=self.mission.workspace, runner="gate")
        work = work.changed(spec=spec, criteria=self.work.criteria if step.receipt else Criteria())
        return work.with_step(call=call, compensation=undo, ships=step.receipt)


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except KeryxError as error:
        raise type(error)(f"`{key}`: {error}") from None
