"""The inbox, an action's page, and the list of actions.

A link only shows an action; deciding needs its form.
"""

from typing import get_args
from urllib.parse import urlencode

from fastapi import Response

from keryx.actions.operations import (
    ACTION_CANCEL,
    ACTION_DECIDE,
    ACTION_DISMISS,
    ACTION_GET,
    ACTION_LIST,
    ACTION_SETTLE,
)
from keryx.actions.records import ActionStatus
from keryx.console.pages import PageContext, redirect
from keryx.console.parameters import edit_in
from keryx.core.errors import Conflict, InvalidInput, KeryxError
from keryx.landing.operations import LANDING_DISMISS
from keryx.tasks.views.operations import INBOX_ACTION, INBOX_PAGE, LAST_DAY, InboxAction

_OUTCOME_SECONDS, _ACTIONS_A_PAGE = 5, 50


async def inbox(context: PageContext, problem: KeryxError | None = None) -> Response:
    decided = context.query("decided").get("decided")
    return context.page(
        "inbox.html",
        problem=problem,
        inbox=await context.call(INBOX_PAGE, **context.query("page")),
        lately=await context.call(LAST_DAY),
        decided=decided and await context.call(ACTION_GET, action_id=decided),
    )


async def dismiss_landing(context: PageContext) -> Response:
    try:
        await context.call(LANDING_DISMISS, task_id=context.form_field("task_id"))
    except KeryxError as error:
        return await inbox(context, error)
    return _to_inbox(context, dismissed="landing")


async def actions(context: PageContext) -> Response:
    query = context.query("status", "task_id")
    page = await context.call(ACTION_LIST, limit=_ACTIONS_A_PAGE, **query, **context.query("before"))
    return context.page("actions.html", page=page, query=query, statuses=get_args(ActionStatus))


async def action(context: PageContext, problem: KeryxError | None = None) -> Response:
    question = await context.call(INBOX_ACTION, action_id=context.path_parameter("action_id"))
    return context.page("action.html", question=question, problem=problem)


async def decide(context: PageContext) -> Response:
    card = await context.call(INBOX_ACTION, action_id=context.path_parameter("action_id"))
    shown = card.action
    try:
        await _apply_form(context, card)
    except KeryxError as error:
        return await action(context, error)
    if context.form.get("from") == "inbox":
        is_dismissal = context.form.get("decision") == "dismiss"
        return _to_inbox(context, dismissed="action") if is_dismissal else _to_inbox(context, decided=shown.id)
    if context.form.get("from") == "task":
        return redirect(f"/tasks/{shown.task_id}?decided={shown.id}")
    if (await context.call(ACTION_GET, action_id=shown.id)).status != "waiting":
        await context.call(ACTION_GET, action_id=shown.id, wait_seconds=_OUTCOME_SECONDS)
    return redirect(f"/actions/{shown.id}")


async def _apply_form(context: PageContext, card: InboxAction) -> None:
    shown, form, decision = card.action, context.form, context.form.get("decision")
    common = {"action_id": shown.id, "note": context.form_field("note")}
    if decision in ("withdraw", "dismiss"):
        await context.call(ACTION_CANCEL if decision == "withdraw" else ACTION_DISMISS, action_id=shown.id)
    elif form.get("digest") != shown.digest:
        context.form = {"note": common["note"]}  # the old page's parameters must not undo another person's edit
        raise Conflict("this action has other arguments now; look at them, and decide again")
    elif "outcome" in form:
        await context.call(ACTION_SETTLE, **common, outcome=form["outcome"])
    else:
        edit = edit_in(form, card)
        is_edited = bool(edit.parameters or edit.unset)
        if decision == "accept" and is_edited:
            raise InvalidInput("you changed a parameter: choose “Approve as edited”, or put it back")
        if decision == "edit" and "edit" in card.choices and not is_edited:
            raise InvalidInput("you changed no parameter: change one, or choose “Approve”")
        changes = {"parameters": edit.parameters, "unset": edit.unset} if decision == "edit" else {}
        await context.call(ACTION_DECIDE, **common, decision=decision, digest=shown.digest, **changes)


def _to_inbox(context: PageContext, **query: str) -> Response:
    """Go back to the page of the inbox that the form was on."""
    page = context.form_field("page")
    return redirect(f"/inbox?{urlencode(query if page in ('', '1') else {**query, 'page': page})}")
