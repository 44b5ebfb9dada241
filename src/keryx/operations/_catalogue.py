"""The operations."""

from typing import Any

from keryx.model.action import Action
from keryx.model.principal import Principal
from keryx.model.task import Task
from keryx.operations import action_shapes, shapes
from keryx.operations._operation import Operation
from keryx.operations.bridge import SATELLITE_OPERATIONS
from keryx.operations.fleet import FLEET_OPERATIONS
from keryx.operations.missions import MISSION_OPERATIONS
from keryx.operations.tools import TOOL_OPERATIONS
from keryx.operations.views import VIEW_OPERATIONS

TASK_RUN = Operation(
    "task_run", "POST", "/v1/tasks", shapes.TaskRun, Task, "submit",
    "Hand a goal to a coding agent. Keryx runs the checks itself, sends failures back, and returns the task. Trust "
    "`verdict`, not `report`: `verified` (see `proof`), `refuted` or `unproven` (see `findings`). Until `status` is "
    "finished, failed or cancelled, call task_get with wait_seconds.",
    toolset="tasks", idempotent=False, runs_an_agent=True,
)  # fmt: skip
TASK_GET = Operation(
    "task_get", "GET", "/v1/tasks/{task_id}", shapes.TaskGet, Task, "read",
    "A task as it stands: status, verdict, findings, attempts and cost. Can wait for it to end.",
    toolset="tasks",
)  # fmt: skip
TASK_LIST = Operation(
    "task_list", "GET", "/v1/tasks", shapes.TaskList, shapes.TaskPage, "read",
    "The project's tasks and missions, newest first.",
    toolset="tasks",
)  # fmt: skip
TASK_REPLY = Operation(
    "task_reply", "POST", "/v1/tasks/{task_id}/reply", shapes.TaskReply, Task, "submit",
    "Answer, steer or continue a task's agent. The result meets the same checks.",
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
EVENTS_READ = Operation(
    "events_read", "GET", "/v1/events", shapes.EventsRead, shapes.EventPage, "read",
    "The project's journal after a cursor, oldest first. Can wait for the next event.",
    toolset="events",
)  # fmt: skip
HUB_STATUS = Operation(
    "hub_status", "GET", "/v1/status", shapes.Nothing, shapes.HubStatus, "read",
    "The hub's version, whether it has a sandbox, and how many agents are warm.",
)  # fmt: skip
WHOAMI = Operation(
    "whoami", "GET", "/v1/me", shapes.Nothing, Principal, "read",
    "Whom the token belongs to.",
    in_task=True,
)  # fmt: skip
ACTION_PROPOSE = Operation(
    "action_propose", "POST", "/v1/actions", action_shapes.ActionPropose, Action, "submit",
    "Ask for a side effect that the hub's config declares; the hub holds the credentials and acts, at most once. "
    "`decision` is allow, deny or needs_approval. While `status` is waiting a person must decide: call action_get, "
    "and do not go round it. Only `succeeded` means done.",
    toolset="actions", idempotent=False, destructive=True, in_task=True, holds=True,
)  # fmt: skip
ACTION_GET = Operation(
    "action_get", "GET", "/v1/actions/{action_id}", action_shapes.ActionGet, Action, "read",
    "An action as it stands: decision, status, reasons and result. Can wait for the decision and the outcome.",
    toolset="actions", in_task=True,
)  # fmt: skip
ACTION_LIST = Operation(
    "action_list", "GET", "/v1/actions", action_shapes.ActionList, action_shapes.ActionPage, "read",
    "The project's actions, newest first.",
)  # fmt: skip
ACTION_TOOLS = Operation(
    "action_tools", "GET", "/v1/action-tools", shapes.Nothing, action_shapes.ActionTools, "submit",
    "The declared actions, each with its description and the schema of its parameters.",
    in_task=True,
)  # fmt: skip
ACTION_DECIDE = Operation(
    "action_decide", "POST", "/v1/actions/{action_id}/decision", action_shapes.ActionDecide, Action, "decide",
    "A person's answer to a waiting action. Nobody decides on their own proposal.",
    holds=True,
)  # fmt: skip
ACTION_CANCEL = Operation(
    "action_cancel", "POST", "/v1/actions/{action_id}/cancel", action_shapes.ActionRef, Action, "submit",
    "Withdraw an action that has not been claimed. For its asker, or an approver.",
    in_task=True,
)  # fmt: skip
ACTION_CLAIM = Operation(
    "action_claim", "POST", "/v1/actions/{action_id}/claim", action_shapes.ActionClaim, Action, "submit",
    "Use up the yes to an action that its asker carries out itself. It succeeds once, and only then may the asker act.",
    in_task=True, idempotent=False,
)  # fmt: skip
ACTION_REPORT = Operation(
    "action_report", "POST", "/v1/actions/{action_id}/outcome", action_shapes.ActionOutcome, Action, "submit",
    "The asker's word on how an action went that it claimed with `will_report`.",
    in_task=True,
)  # fmt: skip
ACTION_SETTLE = Operation(
    "action_settle", "POST", "/v1/actions/{action_id}/settlement", action_shapes.ActionOutcome, Action, "decide",
    "Record what a person found out about an action whose outcome is `unknown`. Nothing is run again.",
)  # fmt: skip
INBOX = Operation(
    "inbox", "GET", "/v1/inbox", action_shapes.InboxQuery, action_shapes.Inbox, "read",
    "All that needs a person: waiting and unknown actions, and results that await a review or acceptance.",
)  # fmt: skip

PLUGINS_RELOAD = Operation(
    "plugins_reload", "POST", "/v1/plugins/reload", shapes.Nothing, shapes.EnabledPlugins, "apply",
    "Read which plugins are enabled, and hand their handlers the events that are due. `keryx plugin` calls this.",
)  # fmt: skip

APPROVAL_OPEN = Operation(
    "approval_open", "POST", None, action_shapes.ApprovalOpen, action_shapes.Approval, "submit",
    "Ask a person on behalf of another system, which acts itself and is told the answer at its callback.",
)  # fmt: skip
APPROVAL_GET = Operation(
    "approval_get", "GET", None, action_shapes.ApprovalGet, action_shapes.Approval, "read",
    "Such a request, with the state of its callback.",
)  # fmt: skip
APPROVAL_LIST = Operation(
    "approval_list", "GET", None, action_shapes.ApprovalList, action_shapes.Approvals, "decide",
    "Such requests, newest first.",
)  # fmt: skip
APPROVAL_RESEND = Operation(
    "approval_resend", "POST", None, action_shapes.ActionRef, action_shapes.Approval, "decide",
    "Try a failed callback again now.",
)  # fmt: skip

OPERATIONS: tuple[Operation[Any], ...] = (
    TASK_RUN, TASK_GET, TASK_LIST, TASK_REPLY, TASK_CANCEL, TASK_EVIDENCE, TASK_EVENTS, TASK_APPLY, TASK_ACCEPT,
    TASK_REVIEW, ACTION_PROPOSE, ACTION_GET, ACTION_LIST, ACTION_TOOLS, ACTION_DECIDE, ACTION_CANCEL, ACTION_CLAIM,
    ACTION_REPORT, ACTION_SETTLE, INBOX, EVENTS_READ, HUB_STATUS, WHOAMI, PLUGINS_RELOAD, *MISSION_OPERATIONS,
    *FLEET_OPERATIONS, *SATELLITE_OPERATIONS, *VIEW_OPERATIONS, *TOOL_OPERATIONS,
)  # fmt: skip
"""Those that have a route."""
