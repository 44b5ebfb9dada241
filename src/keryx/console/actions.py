"""The pages on which a person decides on actions: the inbox, and one action.

A link only shows an action; deciding needs its form.
"""

import json
import re
from typing import Any

from fastapi import Response

from keryx.actions.operations import ACTION_DECIDE, ACTION_GET, ACTION_SETTLE
from keryx.actions.records import Action
from keryx.console.pages import PageContext, redirect
from keryx.core.display import parameter_text
from keryx.core.errors import Conflict, InvalidInput, KeryxError
from keryx.tasks.views.operations import INBOX_ACTION, INBOX_PAGE, LAST_DAY

_OUTCOME_SECONDS = 5


async def inbox(context: PageContext) -> Response:
    decided = context.query("decided").get("decided")
    return context.page(
        "inbox.html",
        questions=await context.call(INBOX_PAGE),
        lately=await context.call(LAST_DAY),
        decided=decided and await context.call(ACTION_GET, action_id=decided),
    )


async def action(context: PageContext, problem: KeryxError | None = None) -> Response:
    question = await context.call(INBOX_ACTION, action_id=context.path_parameter("action_id"))
    return context.page("action.html", question=question, problem=problem)


async def decide(context: PageContext) -> Response:
    shown, form = await context.call(ACTION_GET, action_id=context.path_parameter("action_id")), context.form
    common = {"action_id": shown.id, "note": context.form_field("note")}
    try:
        if form.get("digest") != shown.digest:
            # The old page's parameters must not undo another person's edit.
            context.form = {"note": context.form_field("note")}
            raise Conflict("this action has other arguments now; look at them, and decide again")
        if "outcome" in form:
            await context.call(ACTION_SETTLE, **common, outcome=form["outcome"])
        else:
            answer = {"decision": form.get("decision"), "digest": shown.digest, "parameters": _changes(shown, form)}
            await context.call(ACTION_DECIDE, **common, **answer)
    except KeryxError as error:
        return await action(context, error)
    if back := {"inbox": "/inbox", "task": f"/tasks/{shown.task_id}"}.get(form.get("from", "")):
        return redirect(f"{back}?decided={shown.id}")
    if (await context.call(ACTION_GET, action_id=shown.id)).status != "waiting":
        await context.call(ACTION_GET, action_id=shown.id, wait_seconds=_OUTCOME_SECONDS)
    return redirect(f"/actions/{shown.id}")


def _changes(shown: Action, form: dict[str, str]) -> dict[str, Any] | None:
    """Return the parameters that the person edited, so that a masked secret is left as it is."""
    changes = {}
    for name in shown.editable:
        old = shown.action.parameters.get(name, "")
        text = form.get(f"parameter.{name}")
        if text is None or _as_sent(text) == _as_sent(parameter_text(old)):
            continue
        try:
            is_text = isinstance(old, str) and name in shown.action.parameters
            changes[name] = _as_sent(text) if is_text else json.loads(text)
        except (ValueError, RecursionError):
            changes[name] = text  # its schema says whether text will do
    if changes and form.get("decision") == "accept":
        raise InvalidInput("you changed a parameter: choose “Approve as edited”, or put it back")
    return changes if form.get("decision") == "edit" else None


def _as_sent(text: str) -> str:
    """Normalise line endings and NULs, as a browser does even in a field that nobody has touched."""
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")
