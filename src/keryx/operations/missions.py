"""The operations on missions, budgets and recovery."""

from typing import Any

from keryx.model.budget import RenewingBudget
from keryx.model.task import Task, TaskSpec
from keryx.operations import mission_shapes, shapes
from keryx.operations._operation import Operation

TOOLSET = "missions"
TASK_PREVIEW = Operation(
    "task_preview", "POST", "/v1/previews", TaskSpec, mission_shapes.Preview, "submit",
    "Check a task or a mission, and show its order, placement, gates, budget and risks. Nothing is run or kept.",
    toolset=TOOLSET,
)  # fmt: skip
TASK_PLAN = Operation(
    "task_plan", "POST", "/v1/plans", shapes.TaskRun, Task, "submit",
    "Have a runner draft a mission for a goal. It stays `draft` until task_start; task_evidence has its `plan`.",
    toolset=TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_START = Operation(
    "task_start", "POST", "/v1/tasks/{task_id}/start", shapes.TaskRef, Task, "submit",
    "Start a drafted mission, on its workspace as it is now.",
    toolset=TOOLSET, runs_an_agent=True,
)  # fmt: skip
TASK_STEPS = Operation(
    "task_steps", "GET", "/v1/tasks/{task_id}/steps", mission_shapes.TaskSteps, mission_shapes.StepPage, "read",
    "A mission's steps, a page at a time.",
    toolset=TOOLSET,
)  # fmt: skip
TASK_PAUSE = Operation(
    "task_pause", "POST", "/v1/tasks/{task_id}/pause", shapes.TaskRef, Task, "submit",
    "Let no new attempt or step of a task or a mission start. What is running goes on to its end.",
    toolset=TOOLSET,
)  # fmt: skip
TASK_RESUME = Operation(
    "task_resume", "POST", "/v1/tasks/{task_id}/resume", shapes.TaskRef, Task, "submit",
    "Go on after a pause. Only a person resumes what a person paused.",
    toolset=TOOLSET, runs_an_agent=True,
)  # fmt: skip
TASK_RETRY = Operation(
    "task_retry", "POST", "/v1/tasks/{task_id}/retry", mission_shapes.TaskRetry, Task, "submit",
    "Give a task, or the stopped steps of a mission, fresh attempts. Steps that are done are not redone.",
    toolset=TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_REPLAN = Operation(
    "task_replan", "POST", "/v1/tasks/{task_id}/replan", shapes.TaskRef, Task, "submit",
    "Have a refuted mission's runner add steps before what failed. It works once, and every check stays.",
    toolset=TOOLSET, idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_WHY = Operation(
    "task_why", "GET", "/v1/tasks/{task_id}/why", shapes.TaskRef, mission_shapes.Why, "read",
    "What a task or a mission is waiting for, or why it stopped, and what would help.",
    toolset=TOOLSET,
)  # fmt: skip
HEALTH = Operation(
    "project_health", "GET", "/v1/health", shapes.Nothing, mission_shapes.Health, "read",
    "Green, yellow or red for the project's work, with the reasons.",
    toolset=TOOLSET,
)  # fmt: skip
TASK_BUDGET = Operation(
    "task_budget", "POST", "/v1/tasks/{task_id}/budget", mission_shapes.TaskBudget, Task, "decide",
    "Change the limits of a task or a mission. What they held goes on.",
)  # fmt: skip
PROJECT_BUDGET = Operation(
    "project_budget", "POST", "/v1/projects/{project}/budget", mission_shapes.ProjectBudget, RenewingBudget,
    "decide", "Raise a project's limits above those of config.toml, until its budget renews. What they held goes on.",
)  # fmt: skip

MISSION_OPERATIONS: tuple[Operation[Any], ...] = (
    TASK_PREVIEW, TASK_PLAN, TASK_START, TASK_STEPS, TASK_PAUSE, TASK_RESUME, TASK_RETRY, TASK_REPLAN, TASK_WHY, HEALTH,
    TASK_BUDGET, PROJECT_BUDGET,
)  # fmt: skip
