"""The operations."""

from typing import Any

from keryx.model.task import Task
from keryx.operations import shapes
from keryx.operations._operation import Operation

TASK_RUN = Operation(
    "task_run", "POST", "/v1/tasks", shapes.TaskRun, Task, "submit",
    "Hand a goal to a coding agent. Keryx runs the checks itself on the result, sends failures back, and returns the "
    "task. Trust `verdict`, not `report`: `verified` (the checks pass), `refuted` or `unproven` (see `findings`). If "
    "`status` is not yet finished, failed or cancelled, call task_get with wait_seconds.",
    toolset="tasks", idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_GET = Operation(
    "task_get", "GET", "/v1/tasks/{task_id}", shapes.TaskGet, Task, "read",
    "A task as it stands: status, verdict, findings, attempts and cost. Can wait for it to end.",
    toolset="tasks",
)  # fmt: skip
TASK_LIST = Operation(
    "task_list", "GET", "/v1/tasks", shapes.TaskList, shapes.TaskPage, "read",
    "The project's tasks, newest first.",
    toolset="tasks",
)  # fmt: skip
TASK_REPLY = Operation(
    "task_reply", "POST", "/v1/tasks/{task_id}/reply", shapes.TaskReply, Task, "submit",
    "Continue a finished or failed task in the same conversation. The new result meets the same checks.",
    toolset="tasks", idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_CANCEL = Operation(
    "task_cancel", "POST", "/v1/tasks/{task_id}/cancel", shapes.TaskRef, Task, "submit",
    "Stop a task for good, with every process that it started.",
    toolset="tasks", destructive=True,
)  # fmt: skip
TASK_EVIDENCE = Operation(
    "task_evidence", "GET", "/v1/tasks/{task_id}/evidence", shapes.TaskEvidence, shapes.EvidencePage, "read",
    "What a verdict rests on, a page at a time.",
    toolset="tasks",
)  # fmt: skip
TASK_EVENTS = Operation(
    "task_events", "GET", "/v1/tasks/{task_id}/events", shapes.TaskEvents, shapes.ProgressPage, "read",
    "A task's events after a cursor. Can wait for the next one.",
)  # fmt: skip
TASK_APPLY = Operation(
    "task_apply", "POST", "/v1/tasks/{task_id}/apply", shapes.TaskApply, shapes.Applied, "apply",
    "Write a verified result into its workspace. Nothing is written if any file conflicts.",
)  # fmt: skip
TASK_ACCEPT = Operation(
    "task_accept", "POST", "/v1/tasks/{task_id}/acceptance", shapes.TaskAccept, Task, "decide",
    "Record that a person accepts or rejects a finished task's result. The verdict stays as it is.",
)  # fmt: skip
TASK_REVIEW = Operation(
    "task_review", "POST", "/v1/tasks/{task_id}/review", shapes.TaskReview, Task, "decide",
    "Give the review by a person that a waiting task names as a check.",
)  # fmt: skip
HUB_STATUS = Operation(
    "hub_status", "GET", "/v1/status", shapes.Nothing, shapes.HubStatus, "read",
    "The hub's version, whether it has a sandbox, and how many agents are warm.",
)  # fmt: skip

OPERATIONS: tuple[Operation[Any], ...] = (
    TASK_RUN, TASK_GET, TASK_LIST, TASK_REPLY, TASK_CANCEL, TASK_EVIDENCE, TASK_EVENTS, TASK_APPLY, TASK_ACCEPT,
    TASK_REVIEW, HUB_STATUS,
)  # fmt: skip
