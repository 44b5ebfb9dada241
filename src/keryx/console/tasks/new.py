"""The form that starts a task or a mission."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastapi import Response

from keryx.console.pages import PageContext, redirect
from keryx.console.tasks.criteria import lines_of
from keryx.core.documents import line_named_in, parse_document, validate
from keryx.core.errors import InvalidInput, KeryxError
from keryx.satellites.operations import FLEET_LIST
from keryx.tasks.operations import TASK_LIST, TASK_RUN
from keryx.tasks.spec import TaskSpec, waves
from keryx.tasks.views.operations import RUNNERS
from keryx.tasks.views.task_operations import WORKSPACE_SURVEY, WorkspaceCheck
from keryx.verify.criteria import goal_commands

_PLAIN_FIELDS = ("goal", "workspace", "runner", "require", "examiner", "max_attempts", "final_approval")


async def form(
    context: PageContext, problem: KeryxError | None = None, checks: tuple[WorkspaceCheck, ...] | None = None
) -> Response:
    """Show the form. `checks` are those of the workspace, once they have been looked for."""
    TASK_RUN.require(context.person)
    here = [each.name for each in (await context.call(RUNNERS)).runners if each.health != "unavailable"]
    offers = [each.offer for each in (await context.call(FLEET_LIST)).satellites if each.offer]
    recent = (await context.call(TASK_LIST)).tasks
    config = context.site.hub.config
    folders = [*(each.workspace for each in recent if each.workspace), *map(str, config.workspaces)]
    return context.page(
        "new_task.html",
        problem=problem,
        checks=checks,
        runners=sorted({*here, *(name for offer in offers for name in offer.runners)}),
        usual_runner=config.default_runner or (recent[0].runner if recent else next(iter(here), "hermes")),
        folders=list(dict.fromkeys(folders)),
        key=f"console-{secrets.token_hex(8)}",  # a form that is sent twice starts one task
    )


async def submit(context: PageContext) -> Response:
    try:
        if "find" in context.form:
            return await _find_checks(context)
        spec = await _spec(context)
        key = context.form.get("idempotency_key")
        task = await context.call(TASK_RUN, **spec.model_dump(exclude_unset=True), idempotency_key=key, wait_seconds=0)
    except KeryxError as error:
        return await form(context, error)
    return redirect(f"/tasks/{task.id}")


async def _find_checks(context: PageContext) -> Response:
    workspace = _from_home(context.form_field("workspace").strip())
    checks = (await context.call(WORKSPACE_SURVEY, workspace=workspace)).checks if workspace else ()
    found = "\n".join(each.label for each in checks if each.origin == "found")
    context.form |= {"checks": "\n".join(_own_checks(context)) or found, "found": found}
    return await form(context, checks=checks if workspace else None)


def _own_checks(context: PageContext) -> list[str]:
    """Return the checks, unless they are just those that were found.

    The task finds those again by itself, and then also knows which of the project's tests they leave out.
    """
    checks = lines_of(context.form_field("checks"))
    return [] if checks == lines_of(context.form_field("found")) else checks


def _checks_to_add(context: PageContext, task: Mapping[str, Any]) -> list[str]:
    """Return the form's checks. A task that has others finds none by itself, so it is given the found ones too."""
    named = {*(each.get("run") for each in task.get("checks", ())), *goal_commands(task.get("goal", ""))}
    shown = lines_of(context.form_field("checks")) if named else _own_checks(context)
    return [each for each in shown if each not in named]


async def _spec(context: PageContext) -> TaskSpec:
    """Merge the form into the file, as the command line does its flags: checks add up, and other fields replace."""
    filled: dict[str, Any] = {name: value for name in _PLAIN_FIELDS if (value := context.form_field(name).strip())}
    stated = _file(context, has_goal="goal" in filled)
    if "runner" in stated and filled.get("runner") == context.form.get("usual_runner"):
        del filled["runner"]  # it was not the person's choice
    if checks := _checks_to_add(context, stated | filled):
        filled["checks"] = [*stated.get("checks", ()), *checks]
    if usd := context.form_field("usd").strip():
        filled["budget"] = (stated.get("budget") or {}) | {"usd": usd}
    spec = validate(TaskSpec, stated | filled)
    if spec.workspace is None:
        return spec
    spec = spec.changed(workspace=(workspace := _from_home(spec.workspace)))
    if not workspace.startswith("/"):
        raise InvalidInput(f"the workspace {workspace[:200]!r} is relative; enter one that starts with / or ~/")
    if any(check.hidden for part in (spec, *spec.tasks) for check in part.checks):  # the agent must not read them
        survey = await context.call(WORKSPACE_SURVEY, workspace=workspace, document=context.form_field("document"))
        return spec.changed(hidden_files=(*spec.hidden_files, *survey.copies))
    return spec


def _file(context: PageContext, *, has_goal: bool) -> dict[str, Any]:
    """Return the fields that the mission file states. An error names its line."""
    if not (content := context.form_field("document").encode()).strip():
        return {}
    suffix = f".{context.form_field('format').lower()}"
    fields = parse_document(content, "The mission file", suffix)
    fields.pop("$schema", None)  # for editors
    try:
        waves((spec := validate(TaskSpec, {"goal": "-"} | fields if has_goal else fields)).tasks)
    except InvalidInput as error:
        line = line_named_in(str(error), content, f"mission{suffix}")
        raise InvalidInput(f"The mission file: {f'line {line}: ' if line else ''}{error}") from None
    return spec.model_dump(exclude_unset=True)


def _from_home(path: str) -> str:
    """Expand `~` to the home folder of the user who runs the hub."""
    return str(Path(path).expanduser()) if path.partition("/")[0] == "~" else path
