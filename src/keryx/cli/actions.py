"""Commands that show the inbox and actions, and decide on them."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from keryx.actions.fields import field_of
from keryx.actions.operations import (
    ACTION_CANCEL,
    ACTION_DECIDE,
    ACTION_DISMISS,
    ACTION_GET,
    ACTION_LIST,
    ACTION_SETTLE,
    ACTION_TOOLS,
)
from keryx.actions.records import Action, ActionStatus, Choice
from keryx.cli.output import (
    EXIT_FAILED,
    EXIT_STILL_GOING,
    AsJson,
    Repeated,
    client,
    deciding_client,
    note,
    print_answer,
    print_json,
)
from keryx.cli.watch import show
from keryx.core.errors import Conflict, InvalidInput, NotFound
from keryx.core.operations import MAX_WAIT_SECONDS
from keryx.landing.operations import LANDING_DISMISS
from keryx.tasks.operations import TASK_ACCEPT, TASK_GET, TASK_REVIEW
from keryx.tasks.records import Task
from keryx.tasks.views.operations import INBOX

Note = Annotated[str, Parameter(name=["--note", "--reason"], help="Your reason. The requester sees it.")]


def inbox(*, limit: int = 100, as_json: AsJson = False) -> None:
    """Show all that needs a person: actions that wait or went wrong, results to decide on, and stopped work.

    Args:
        limit: How many actions, and how many tasks, to show. The most urgent are chosen.
    """
    found = client().call(INBOX, limit=limit)
    if as_json:
        actions = [{"kind": "action", **each.model_dump(mode="json")} for each in found.actions + found.failed_actions]
        print_json(actions + [{"kind": "task", **each.model_dump(mode="json")} for each in found.tasks])
    else:
        from keryx.cli.render import show_inbox

        show_inbox(found)


def approve(
    item_id: str,
    /,
    *,
    set_: Annotated[Repeated, Parameter(name="--set")] = None,
    unset: Repeated = None,
    note: Note = "",
    as_json: AsJson = False,
) -> int:
    """Approve an action or a result in the inbox. Exits 4 if the action then fails, and 5 if it has not ended.

    Args:
        item_id: An action's or a task's id, or the start of it.
        set_: NAME=VALUE changes a parameter first. The policy judges the action again.
        unset: Leave this optional parameter out.
    """
    item = _find(item_id)
    if isinstance(item, Task):
        if set_ or unset:
            raise InvalidInput(f"--{'set' if set_ else 'unset'} is for an action, and {item.id} is a task")
        return _decide_on_task(item, True, note, as_json)
    if item.proposed is not None and item.status == "waiting":
        _confirm(f"{item.answers[-1].by} edited action {item.id}. It is now: {json.dumps(item.action.parameters)}")
    changes = _parse_assignments(item, set_) if set_ else None
    decided = _decide(item, "edit" if changes or unset else "accept", note, changes, unset or ())
    if decided.status == "approved":
        decided = client().call(ACTION_GET, action_id=item.id, wait_seconds=MAX_WAIT_SECONDS)
    _show(decided, as_json)
    if decided.is_pending:
        return EXIT_STILL_GOING
    return EXIT_FAILED if decided.decision == "deny" or decided.status in ("failed", "unknown") else 0


def reject(item_id: str, /, *, note: Note = "", as_json: AsJson = False) -> int:
    """Reject an action or a result in the inbox.

    Args:
        item_id: An action's or a task's id, or the start of it.
    """
    item = _find(item_id)
    if isinstance(item, Task):
        return _decide_on_task(item, False, note, as_json)
    _show(_decide(item, "reject", note), as_json)
    return 0


def respond(action_id: str, text: str, /, *, as_json: AsJson = False) -> None:
    """Decline a waiting action with a message. The agent may propose it again."""
    _show(_decide(client().call(ACTION_GET, action_id=action_id), "respond", text), as_json)


def settle(
    action_id: str, outcome: Literal["succeeded", "failed"], /, *, note: Note = "", as_json: AsJson = False
) -> None:
    """Record the real outcome of an action whose outcome is unknown. Nothing is run again."""
    _show(deciding_client().call(ACTION_SETTLE, action_id=action_id, outcome=outcome, note=note), as_json)


def withdraw(action_id: str, /, *, as_json: AsJson = False) -> None:
    """Take back an action that has not begun to run. For its asker, or an approver."""
    _show(client().call(ACTION_CANCEL, action_id=action_id), as_json)


def dismiss(item_id: str, /, *, as_json: AsJson = False) -> None:
    """Take an action that failed after approval, or a landing that stopped, out of the inbox.

    Args:
        item_id: The action's or the task's id, or the start of it.
    """
    item = _find(item_id)
    if isinstance(item, Task):
        item = deciding_client().call(LANDING_DISMISS, task_id=item.id)
    else:
        item = deciding_client().call(ACTION_DISMISS, action_id=item.id)
    print_answer(as_json, item, f"{item.id} is dismissed.")


def actions(
    *, status: ActionStatus | None = None, task: str | None = None, limit: int = 20, as_json: AsJson = False
) -> None:
    """List actions, newest first.

    Args:
        status: Only those with this status.
        task: Only those that this task's agent asked for.
        limit: How many to show.
    """
    found = client().call(ACTION_LIST, status=status, task_id=task, limit=limit).actions
    if as_json:
        print_json(found)
    elif found:
        from keryx.cli.render import show_actions

        show_actions(found)
    else:
        print("No such action." if status or task else "No actions yet.")


def action(action_id: str, /, *, as_json: AsJson = False) -> None:
    """Show an action: its exact arguments, who decided, and the outcome."""
    _show(client().call(ACTION_GET, action_id=action_id), as_json)


def _find(item_id: str) -> Action | Task:
    found: list[Action | Task] = []
    with contextlib.suppress(NotFound):
        found.append(client().call(ACTION_GET, action_id=item_id))
    with contextlib.suppress(NotFound):
        found.append(client().call(TASK_GET, task_id=item_id))
    if not found:
        raise NotFound(f"there is no action or task {item_id[:40]!r}; see `keryx inbox`")
    if len(found) > 1:
        raise InvalidInput(f"both an action and a task begin with {item_id}")
    return found[0]


def _decide(
    shown: Action, decision: Choice, why: str, parameters: dict[str, Any] | None = None, unset: Sequence[str] = ()
) -> Action:
    return deciding_client().call(
        ACTION_DECIDE,
        action_id=shown.id,
        decision=decision,
        note=why,
        parameters=parameters,
        unset=unset,
        digest=shown.digest,
    )


def _confirm(change: str) -> None:
    """Ask for confirmation, since the item may have changed after the person saw it in the inbox."""
    note(f"{change}\nApprove that? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Conflict("it has changed since it was first shown, and you did not confirm it")


def _parse_assignments(shown: Action, texts: Sequence[str]) -> dict[str, Any]:
    """Parse each NAME=VALUE. A value is JSON unless the parameter takes text, so `version=1.10` stays text."""
    tools = {f"{each.target_system}.{each.operation}": each for each in client().call(ACTION_TOOLS).tools}
    schema = tools[shown.action.name].input_schema if shown.action.name in tools else {}
    changes = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise InvalidInput(f"--set takes NAME=VALUE, not {text[:100]!r}")
        changes[name] = field_of(name, schema, shown.action.parameters).parsed(value)
    return changes


def _decide_on_task(task: Task, approves: bool, why: str, as_json: bool) -> int:
    if task.waiting_for:
        raise Conflict(f"task {task.id} waits for an action; decide on that: {', '.join(task.waiting_for)}")
    if task.hold:
        raise Conflict(f"task {task.id} is held, and cannot be approved or rejected. {task.hold.message}")
    if approves and (replies := [each for each in task.attempts if each.reason == "reply"]):
        when = f"{replies[-1].started_at.astimezone():%b %d %H:%M:%S}"
        _confirm(f"A reply reopened task {task.id} at {when}. `keryx diff {task.id}` shows its result now.")
    hub = deciding_client()
    if task.awaits_review:
        opinion = "pass" if approves else "fail"
        hub.call(TASK_REVIEW, task_id=task.id, opinion=opinion, reason=why, result=task.result)
        task = hub.call(TASK_GET, task_id=task.id, wait_seconds=MAX_WAIT_SECONDS * (approves or task.kind != "task"))
    else:
        decision = "accepted" if approves else "rejected"
        task = hub.call(TASK_ACCEPT, task_id=task.id, decision=decision, note=why, result=task.result)
    _show(task, as_json)
    return 0


def _show(shown: Action | Task, as_json: bool) -> None:
    if isinstance(shown, Task):
        show(shown, as_json)
    elif as_json:
        print_json(shown)
    else:
        from keryx.cli.render import show_action

        show_action(shown)
