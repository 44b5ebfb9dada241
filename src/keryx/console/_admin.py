"""The admin's pages: users, tokens and connected clients."""

import asyncio
from typing import get_args

from fastapi import Response

from keryx.access import People
from keryx.console._pages import Visit, see
from keryx.model.errors import InvalidInput, KeryxError, NotFound
from keryx.model.principal import Role, UserRole

_DONE = {
    "add": "The user can sign in now.",
    "password": "The password is changed, and that user's sessions have ended.",
    "role": "The role is changed. That user's sessions and tokens have ended.",
    "remove": "The user is removed, with their tokens and the clients that they let in.",
    "revoke": "Revoked. It stopped working at once.",
    "revoke-one": "That token is revoked. It stopped working at once.",
}


async def show(visit: Visit, problem: KeryxError | None = None, token: str | None = None) -> Response:
    people, section = visit.site.accounts.managed_by(visit.person), visit.part_of_path("section")
    listers = {"users": people.users, "tokens": people.tokens, "clients": people.connections}
    if section not in listers:
        raise NotFound("there is no such page")
    return visit.page(
        f"admin_{section}.html",
        problem.http_status if problem else 200,
        problem=problem,
        notice=_DONE.get(visit.request.query_params.get("done", "")),
        rows=await asyncio.to_thread(listers[section]),
        roles=get_args(UserRole if section == "users" else Role),
        token=token,
        mcp_url=f"{visit.site.service.public_url}/mcp",
    )


async def change(visit: Visit) -> Response:
    people = visit.site.accounts.managed_by(visit.person)
    try:
        token = await asyncio.to_thread(_carry_out, people, visit.form)
    except KeryxError as error:
        return await show(visit, error)
    if token:  # shown once, so not by way of a redirect
        return await show(visit, token=token)
    return see(f"{visit.request.url.path}?done={visit.form['do']}")


def _carry_out(people: People, form: dict[str, str]) -> str | None:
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
