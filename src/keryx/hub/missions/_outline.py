"""A mission as callers see it. Its steps and its cost are put in when it is read, so no event has to rewrite them."""

from keryx.hub._kit import Kit
from keryx.hub.missions._plan import stated_plan
from keryx.model.checks import PERSON
from keryx.model.cost import Cost
from keryx.model.graph import waves
from keryx.model.record import first_line
from keryx.model.step import StepSpec
from keryx.model.task import Step, Task
from keryx.store import Reader
from keryx.store._accounts import get_account
from keryx.store._steps import count_steps, list_steps
from keryx.store._tasks import get_state

_STEPS_SHOWN = 100
_GOAL_SHOWN = 100


def as_shown(kit: Kit, reader: Reader, task: Task, limit: int = _STEPS_SHOWN) -> Task:
    if task.kind != "mission":
        return task
    steps, total = steps_of(kit, reader, task, 0, limit)
    return task.changed(tasks=steps, total_steps=total, cost=get_account(reader, task.project, task.id).cost or Cost())


def steps_of(kit: Kit, reader: Reader, mission: Task, offset: int, limit: int) -> tuple[tuple[Step, ...], int]:
    """A page of them, and how many there are."""
    if total := sum(count_steps(reader, mission.id).values()):
        return tuple(_started(kit, step) for step in list_steps(reader, mission.id, offset, limit)), total
    if mission.kind != "mission":
        return (), 0
    plan = stated_plan(kit, get_state(reader, mission.id))
    drafted = [plan.tasks[position] for wave in waves(plan.tasks) for position in wave]
    return tuple(_drafted(kit, step, plan.runner) for step in drafted[offset : offset + limit]), len(drafted)


def _started(kit: Kit, step: Task) -> Step:
    same = {
        name: getattr(step, name) for name in ("kind", "needs", "runner", "status", "verdict", "acceptance", "cost")
    }
    return Step(id=step.step, task_id=step.id, goal=_short(kit, step.goal), attempts=len(step.attempts), **same)


def _drafted(kit: Kit, step: StepSpec, usual_runner: str) -> Step:
    kind = "action" if step.stated_kind == "tool" else step.stated_kind
    runner = step.runner or {"task": usual_runner, "action": "gate"}.get(kind, PERSON)
    goal = _short(kit, step.goal or step.action or step.tool or "")
    return Step(id=step.id, kind=kind, goal=goal, needs=step.all_needs, runner=runner)


def _short(kit: Kit, goal: str) -> str:
    return first_line(kit.redactor.text(goal), _GOAL_SHOWN)  # redacted before the cut, which could fall in a secret
