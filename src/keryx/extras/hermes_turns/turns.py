"""Running one turn of Hermes as a task, and reporting how it stands."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, JsonValue

from keryx.actions.queries import get_action, get_terms, list_actions
from keryx.actions.records import UNCLAIMED, Action
from keryx.core.cost import Cost
from keryx.core.errors import Conflict
from keryx.core.principals import OPERATOR_SYSTEM
from keryx.core.records import Line, Record, shorten
from keryx.db.transaction import Reader, Transaction
from keryx.extras.tools.context import ToolContext
from keryx.snapshots.records import Entry
from keryx.snapshots.store import EMPTY_TREE
from keryx.tasks.duplicate_calls import McpCall
from keryx.tasks.listing import save_level
from keryx.tasks.operations import TASK_RUN
from keryx.tasks.queries import find_task, get_state, list_tasks, list_tool_calls, reaches_task, save_state
from keryx.tasks.records import ACTIVE, ENDED, Status, Task
from keryx.tasks.state import HUB, SingleTurn
from keryx.tasks.visibility import seen_by

MAX_OUTPUT = 100_000


class TurnAnswer(Record):
    job_id: str
    """The id of its task."""
    status: Status
    """A message to a session is `finished` only once it is in that session."""
    session_id: str | None = None
    action_id: str | None = None
    """The id of the action that adds the message and the answer to the session."""
    answer: str | None = None
    """Hermes's own words. Nothing has checked them."""
    output: JsonValue = None
    """The output of the requested tool; for finance, the decision."""
    error: str | None = None
    cost: Cost
    repeated: bool = False
    """The same call is still open, and this is its job."""
    next: str | None = None


class _TurnRequest(Record):
    """The fields that tell one request from another, for detecting repeats."""

    goal: str
    profile: str
    single_turn: SingleTurn
    extra_context: str
    tree: str


@dataclass(frozen=True)
class Started:
    task: Task
    then: Callable[[Task], TurnAnswer]


def job_result(
    context: ToolContext, job_id: Line, max_chars: Annotated[int, Field(ge=100, le=100_000)] = 24_000
) -> Started:
    """Get the answer to a message to a session, or to a web, vision or finance request. It waits up to 40 s."""

    def then(task: Task) -> TurnAnswer:
        whole = answer_of(context, task)
        return whole.changed(answer=whole.answer and shorten(whole.answer, max_chars))

    return Started(find_job(context, job_id), then)


def start_turn(
    context: ToolContext,
    goal: str,
    profile: str,
    single_turn: SingleTurn,
    extra_context: str = "",
    files: Mapping[str, bytes] = {},
    **terms: Any,
) -> Started:
    context.profile(profile)
    entries = {name: Entry("100644", context.snapshots.write(content)) for name, content in files.items()}

    def alongside(transaction: Transaction, task: Task) -> None:
        if single_turn.session_id:
            _refuse_second_message(context, transaction, single_turn.session_id, profile)
        save_level(transaction, task.id, "cron" if single_turn.session_id else "read_only")
        state = get_state(transaction, task.id)
        save_state(transaction, task.id, state.changed(single_turn=single_turn, extra_context=extra_context, tree=tree))

    tree = context.snapshots.edit(EMPTY_TREE, entries) if entries else EMPTY_TREE
    where = {"runner": context.settings.runner, "profile": profile, "satellite": HUB}
    asked = _TurnRequest(goal=goal, profile=profile, single_turn=single_turn, extra_context=extra_context, tree=tree)
    call = McpCall.of(context.services.store, context.caller, "single_turn", asked)
    task = context.ask(TASK_RUN, alongside, call, goal=goal, max_attempts=1, **where, **terms)
    return Started(task, lambda latest: answer_of(context, latest).changed(repeated=task.repeated))


def _refuse_second_message(context: ToolContext, reader: Reader, session_id: str, profile: str) -> None:
    """Raise if the session has an earlier message in progress, since Hermes would answer without that turn."""
    answering = [each.id for each in list_tasks(reader, None, {*ACTIVE, "waiting"}) if each.kind == "task"]
    changes = [
        each
        for each in list_actions(reader, None, {*UNCLAIMED, "running"})
        if each.action.target_system == OPERATOR_SYSTEM
    ]
    adding = [str(job_id) for each in changes if (job_id := get_terms(reader, each.id).envelope.get("job_id"))]
    for job_id in (*answering, *adding):
        state = get_state(reader, job_id)
        if state.single_turn and (state.single_turn.session_id, state.spec.profile) == (session_id, profile):
            which = f" (job {job_id})" if reaches_task(reader, context.who.reach, job_id) else ""
            doing = "is still answering" if job_id in answering else "waits for the gate to add"
            raise Conflict(f"session {session_id} {doing} an earlier message{which}")


def action_of(context: ToolContext, task: Task) -> Action | None:
    """Return the action that adds the task's turn to its session, if it has come that far."""
    with context.services.store.read() as reader:
        single_turn = get_state(reader, task.id).single_turn
        return get_action(reader, single_turn.action_id) if single_turn and single_turn.action_id else None


def find_job(context: ToolContext, job_id: str) -> Task:
    with context.services.store.read() as reader:
        return find_task(reader, job_id, context.who.reach)


def answer_of(context: ToolContext, task: Task) -> TurnAnswer:
    with context.services.store.read() as reader:
        single_turn, task = get_state(reader, task.id).single_turn or SingleTurn(), seen_by(context.who, reader, task)
        calls = (
            [call for call in list_tool_calls(reader, task.id, len(task.attempts)) if call.name == single_turn.tool]
            if single_turn.tool
            else []
        )
    answer = TurnAnswer(
        job_id=task.id, status=task.status, session_id=single_turn.session_id, answer=task.report, cost=task.cost
    )
    if task.status not in ENDED:
        why = task.hold.message if task.hold else "It waits for a person." if task.status == "waiting" else ""
        return answer.changed(next=f"{why} Call hermes_session_job_result with this job_id.".strip())
    if task.status != "finished":
        return answer.changed(error=task.error or "It was cancelled.")
    if action := action_of(context, task):
        return _as_added(answer.changed(action_id=action.id), action)
    if single_turn.request_id:
        decision = _decision_in(task.report or "", single_turn.request_id)
        return (
            answer.changed(answer=None, output=decision)
            if decision
            else answer.changed(error="Hermes's answer is not a finance.decision/v1 for that request_id.")
        )
    if single_turn.tool is None:
        return answer
    if (done := next((call for call in calls if call.status == "ok"), None)) is None:  # its words would be made up
        cause = shorten(calls[-1].output, 1_000) if calls else "is the tool set up in that profile? See `hermes tools`."
        return answer.changed(answer=None, error=f"Hermes made no successful call to {single_turn.tool}: {cause}")
    return answer.changed(output=shorten(context.redactor.text(done.output), MAX_OUTPUT))


def _as_added(answer: TurnAnswer, action: Action) -> TurnAnswer:
    """Update a message's answer with the state of the action that adds it to its session."""
    again = "Call hermes_session_job_result with this job_id."
    if action.status == "succeeded":
        return answer
    if action.status == "waiting":
        ask = f"Nothing is in the session until a person decides, in the console or with `keryx approve {action.id}`."
        return answer.changed(status="waiting", next=f"{ask} {again}")
    if action.is_pending:
        return answer.changed(status="running", next=again)
    what = "may not have been" if action.status == "unknown" else "was not"
    why = action.answers[-1].note if action.status == "rejected" else " ".join(action.reasons)
    error = f"The turn {what} added to the session (action {action.status})."
    return answer.changed(status="failed", error=f"{error} {action.result.output if action.result else why}".strip())


def _decision_in(report: str, request_id: str) -> JsonValue:
    """Parse the report as the finance decision for this request, or return None. A code fence is allowed."""
    try:
        decision = json.loads(re.sub(r"^```\w*|```$", "", report.strip()), parse_constant=str)
    except (ValueError, RecursionError):
        return None
    is_it = isinstance(decision, dict) and (decision.get("schema"), decision.get("request_id")) == (
        "finance.decision/v1",
        request_id,
    )
    return decision if is_it else None
