"""The pages on which an admin manages users, tokens and connected clients."""

import asyncio
import base64
import hmac
from typing import get_args

from fastapi import Response

from keryx.app.people import People
from keryx.console.pages import PageContext, redirect, set_cookie
from keryx.core.errors import InvalidInput, KeryxError, NotFound
from keryx.core.principals import Role, UserRole
from keryx.core.records import Record

_OUTCOME_COOKIE, _OUTCOME_SECONDS, _PATH = "keryx_outcome", 30, "/admin/"


class Outcome(Record):
    """What a form did. A cookie takes it through the redirect, so it shows once and a reload repeats nothing."""

    message: str
    token: str | None = None


async def front(context: PageContext) -> Response:
    return redirect("/admin/users")


async def show(context: PageContext, problem: KeryxError | None = None) -> Response:
    people, section = People(context.site.hub.store, context.person), _section(context)
    listers = {"users": people.users, "tokens": people.tokens, "clients": people.connections}
    response = context.page(
        f"admin_{section}.html",
        problem=problem,
        outcome=None if problem else _outcome_in_cookie(context),
        rows=await asyncio.to_thread(listers[section]),
        projects=await asyncio.to_thread(_projects, context, people),
        roles=get_args(UserRole if section == "users" else Role),
        mcp_url=f"{context.site.hub.public_url}/mcp",
    )
    if _OUTCOME_COOKIE in context.request.cookies:
        response.delete_cookie(_OUTCOME_COOKIE, _PATH)
    return response


async def change(context: PageContext) -> Response:
    people, response = People(context.site.hub.store, context.person), redirect(_PATH + _section(context))
    try:
        outcome = await asyncio.to_thread(_apply_form, context, people)
    except KeryxError as error:
        return await show(context, error)
    text = base64.b16encode(outcome.model_dump_json().encode()).decode()
    set_cookie(context.request, response, _OUTCOME_COOKIE, f"{text}.{_seal(context, text)}", _OUTCOME_SECONDS, _PATH)
    return response


def _section(context: PageContext) -> str:
    if (section := context.path_parameter("section")) not in ("users", "tokens", "clients"):
        raise NotFound("there is no such page")
    return section


def _seal(context: PageContext, text: str) -> str:
    """Tie a cookie to the session, since any program on another port of this host can set one."""
    return hmac.new(context.session.encode(), f"outcome {text}".encode(), "sha256").hexdigest()


def _outcome_in_cookie(context: PageContext) -> Outcome | None:
    text, _, seal = context.request.cookies.get(_OUTCOME_COOKIE, "").partition(".")
    is_own = hmac.compare_digest(seal.encode(), _seal(context, text).encode())
    return Outcome.model_validate_json(base64.b16decode(text)) if is_own else None


def _apply_form(context: PageContext, people: People) -> Outcome:
    form = context.form
    name, project, role = (form.get(field, "").strip() for field in ("name", "project", "role"))
    match form.get("do"):
        case "add":
            user = people.add_user(name, role, _chosen_project(context, people), form.get("password", ""))
            message = f"{user.name} can sign in now, as {user.role} in {user.project}."
        case "password":
            people.set_password(name, project, form.get("password", ""))
            message = f"The password of {name} is changed, and their sessions have ended."
        case "role" if people.set_role(name, project, role):
            message = f"{name} is {role} now. Their sessions and tokens have ended."
        case "role":
            message = f"{name} was {role} already, so nothing has changed."
        case "remove":
            people.remove_user(name, project)
            message = f"{name} is removed, with their tokens and the clients that they authorised."
        case "revoke":
            people.revoke(name, project)
            message = f"The access of {name} is revoked. It stopped working at once."
        case "revoke-one":
            people.revoke_one(form.get("id", ""))
            message = "That token is revoked. It stopped working at once."
        case "token":
            days = _days(form.get("days", "").strip())
            token = people.add_token(name, role, _chosen_project(context, people), days, for_user="user" in form)
            return Outcome(message=f"Copy the token for {name} now. It is not shown again.", token=token)
        case _:
            raise InvalidInput("choose one of the page's buttons")
    return Outcome(message=message)


def _projects(context: PageContext, people: People) -> list[str]:
    configured = context.site.hub.config.projects if context.person.scope is None else ()
    return sorted({*people.projects(), *configured})


def _chosen_project(context: PageContext, people: People) -> str:
    """Return the form's project. A new one must be named as new, so that a slip of the finger makes none."""
    project, new = (context.form_field(name).strip() for name in ("project", "new_project"))
    if context.person.scope is not None:
        return new or project  # `people` refuses any but their own
    known = _projects(context, people)
    if alike := [each for each in known if each != new and each.lower() == new.lower()]:
        raise InvalidInput(f"there is a project `{alike[0]}` already; choose it from the list")
    if not new and project not in known:
        raise InvalidInput(f"there is no project `{project[:80]}`; choose one from the list, or start a new one")
    return new or project


def _days(text: str) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise InvalidInput("the days must be a number") from None
