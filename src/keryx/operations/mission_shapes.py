"""The inputs and outputs of the operations on missions, budgets and recovery."""

from typing import Literal

from pydantic import Field

from keryx.model.budget import Budget, RenewingBudget
from keryx.model.errors import FailureClass
from keryx.model.record import Excerpt, Line, Record
from keryx.model.satellite import Placement
from keryx.model.task import Kind, Status, Step
from keryx.operations.shapes import TaskRef

Colour = Literal["green", "yellow", "red"]


class TaskRetry(TaskRef):
    step: Line | None = None
    """One step of a mission. The default is all that have stopped."""


class TaskBudget(Budget, TaskRef):
    pass


class ProjectBudget(Budget):
    project: Line


class TaskSteps(TaskRef):
    offset: int = Field(0, ge=0, lt=2**31)
    limit: int = Field(100, ge=1, le=500)


class StepPage(Record):
    steps: tuple[Step, ...]
    total: int


class PlannedStep(Record):
    id: str
    kind: Kind
    wave: int
    """It needs only steps of earlier waves."""
    needs: tuple[str, ...]
    runner: str
    placement: str
    checks: tuple[str, ...]
    gate: str | None
    """What will ask a person or the policy."""
    compensation: str | None
    budget: Budget | None


class Risk(Record):
    kind: str
    step: str | None = None
    message: str


class Preview(Record):
    goal: str
    workspace: str | None
    steps: tuple[PlannedStep, ...]
    checks: tuple[str, ...]
    """Those of a mission's merged result."""
    final_approval: bool
    max_parallel: int
    budget: Budget | None
    project_budget: RenewingBudget | None
    risks: tuple[Risk, ...]


class Reason(Record):
    health: Colour
    kind: FailureClass | None
    task_id: str | None = None
    step: str | None = None
    message: Excerpt


class Health(Record):
    health: Colour
    """`yellow`: something waits, or is in doubt. `red`: something will not go on until a person steps in."""
    reasons: tuple[Reason, ...]


class Why(Health):
    task_id: str
    status: Status
    placement: Placement | None = None
    """Where its last attempt ran, or why it has no place. Null in a project with no satellite."""
