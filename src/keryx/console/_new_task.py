"""The form that starts a task."""

import secrets

from fastapi import Response

from keryx import operations
from keryx.console._pages import Visit, see
from keryx.model.errors import KeryxError
from keryx.operations import fleet, views


async def form(visit: Visit, problem: KeryxError | None = None) -> Response:
    operations.TASK_RUN.require(visit.person)
    here = [each.name for each in (await visit.call(views.RUNNERS)).runners if each.health != "unavailable"]
    offers = [each.offer for each in (await visit.call(fleet.FLEET_LIST)).satellites if each.offer]
    recent = (await visit.call(operations.TASK_LIST)).tasks
    config = visit.site.service.config
    folders = [*(each.workspace for each in recent if each.workspace), *map(str, config.workspaces)]
    return visit.page(
        "new_task.html",
        problem.http_status if problem else 200,
        problem=problem,
        runners=sorted({*here, *(name for offer in offers for name in offer.runners)}),
        usual_runner=config.default_runner or (recent[0].runner if recent else next(iter(here), "hermes")),
        folders=list(dict.fromkeys(folders)),
        key=f"console-{secrets.token_hex(8)}",  # a form that is sent twice starts one task
    )


async def submit(visit: Visit) -> Response:
    names = ("workspace", "runner", "max_attempts", "final_approval", "idempotency_key")
    filled = {name: value for name in names if (value := visit.typed(name).strip())}
    checks = [line.strip() for line in visit.typed("checks").split("\n") if line.strip()]
    budget = {"usd": usd} if (usd := visit.typed("usd").strip()) else None
    try:
        task = await visit.call(
            operations.TASK_RUN, goal=visit.typed("goal"), checks=checks, budget=budget, wait_seconds=0, **filled
        )
    except KeryxError as error:
        return await form(visit, error)
    return see(f"/tasks/{task.id}")
