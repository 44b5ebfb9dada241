"""The operations on missions, with their inputs and outputs."""

from pydantic import Field

from keryx.core.operations import Operation
from keryx.core.records import Record
from keryx.tasks.budget_records import Budget, RenewingBudget
from keryx.tasks.operations import MISSIONS_TOOLSET, TaskRef, TaskRun
from keryx.tasks.records import Kind, Step, Task
from keryx.tasks.spec import TaskSpec

TASK_PLAN = Operation(
    "task_plan", "POST", "/v1/plans", TaskRun, Task, "submit",
    "Have a runner draft a mission for a goal. It stays `draft` until task_start; task_evidence has its `plan`.",
    toolset=MISSIONS_TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_START = Operation(
    "task_start", "POST", "/v1/tasks/{task_id}/start", TaskRef, Task, "submit",
    "Start a drafted mission, on its workspace as it is now.",
    toolset=MISSIONS_TOOLSET, runs_an_agent=True,
)  # fmt: skip
TASK_REPLAN = Operation(
    "task_replan", "POST", "/v1/tasks/{task_id}/replan", TaskRef, Task, "submit",
    "Have a refuted mission's runner add steps before what failed. It works once, and every check stays.",
    toolset=MISSIONS_TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip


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
    """Its place in the order: a step needs only steps of earlier waves."""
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


TASK_PREVIEW = Operation(
    "task_preview", "POST", "/v1/previews", TaskSpec, Preview, "submit",
    "Check a task or a mission, and show its order, placement, gates, budget and risks. Nothing is run or kept.",
    toolset=MISSIONS_TOOLSET,
)  # fmt: skip
TASK_STEPS = Operation(
    "task_steps", "GET", "/v1/tasks/{task_id}/steps", TaskSteps, StepPage, "read",
    "A mission's steps, a page at a time.",
    toolset=MISSIONS_TOOLSET,
)  # fmt: skip
