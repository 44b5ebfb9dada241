"""The pages for users, tokens and connected clients, and OAuth's consent page."""

import asyncio
from typing import get_args

from fastapi import Response

from keryx.app.people import People
from keryx.console.pages import FORM_ACTION_SELF, PageContext, redirect
from keryx.core.errors import InvalidInput, KeryxError, NotFound
from keryx.core.principals import Role, UserRole

_NOTICES = {
    "add": "The user can sign in now.",
    "password": "The password is changed, and that user's sessions have ended.",
    "role": "The role is changed. That user's sessions and tokens have ended.",
    "remove": "The user is removed, with their tokens and the clients that they authorised.",
    "revoke": "Revoked. It stopped working at once.",
    "revoke-one": "That token is revoked. It stopped working at once.",
}
_POLICY = "Content-Security-Policy"


async def show(context: PageContext, problem: KeryxError | None = None, token: str | None = None) -> Response:
    people, section = People(context.site.hub.store, context.person), context.path_parameter("section")
    listers = {"users": people.users, "tokens": people.tokens, "clients": people.connections}
    if section not in listers:
        raise NotFound("there is no such page")
    return context.page(
        f"admin_{section}.html",
        problem=problem,
        notice=_NOTICES.get(context.request.query_params.get("done", "")),
        rows=await asyncio.to_thread(listers[section]),
        roles=get_args(UserRole if section == "users" else Role),
        token=token,
        mcp_url=f"{context.site.hub.public_url}/mcp",
    )


async def change(context: PageContext) -> Response:
    people = People(context.site.hub.store, context.person)
    try:
        token = await asyncio.to_thread(_apply_form, people, context.form)
    except KeryxError as error:
        return await show(context, error)
    if token:  # shown once, so not by way of a redirect
        return await show(context, token=token)
    return redirect(f"{context.request.url.path}?done={context.form['do']}")


def _apply_form(people: People, form: dict[str, str]) -> str | None:
    name, project, role = (form.get(field, "").strip() for field in ("name", "project", "role"))
    match form.get("do"):
        case "add":
            people.add_user(name, role, project, form.get("password", ""))
        case "password":
            people.set_password(name, project, form.get("password", ""))
        case "role":
            people.set_role(name, project, role)
        case "remove":
            people.remove_user(name, project)
        case "revoke":
            people.revoke(name, project)
        case "revoke-one":
            people.revoke_one(form.get("id", ""))
        case "token":
            return people.add_token(name, role, project, _days(form.get("days", "").strip()), for_user="user" in form)
        case _:
            raise InvalidInput("choose one of the page's buttons")
    return None


def _days(text: str) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise InvalidInput("the days must be a number") from None


async def consent(context: PageContext) -> Response:
    oauth = context.site.hub.connectors
    ask_id, decision = context.path_parameter("ask_id"), context.form.get("decision")
    if context.request.method == "GET":
        ask, client = await asyncio.to_thread(oauth.waiting, ask_id)
        page = context.page("consent.html", ask=ask, client=client, workspaces=context.site.hub.config.workspaces)
        page.headers[_POLICY] = page.headers[_POLICY].removesuffix(FORM_ACTION_SELF)  # its answer leads to the client
        return page
    if decision not in ("allow", "deny"):
        raise InvalidInput("choose Allow or Deny")
    return redirect(await asyncio.to_thread(oauth.answer, ask_id, context.person, allow=decision == "allow"))
