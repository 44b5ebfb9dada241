"""The files that a task's page offers."""

from fastapi import Response
from fastapi.responses import FileResponse

from keryx.app.web import streamed
from keryx.console.pages import HEADERS, PageContext, download
from keryx.core.errors import NotFound
from keryx.tasks.operations import TASK_EVIDENCE, TASK_GET
from keryx.tasks.views.task_operations import TASK_VIEW

_SUFFIXES = {"receipt": "json", "claims": "json", "atif": "json", "summary": "md", "plan": "yaml"}


async def evidence(context: PageContext) -> Response:
    asked = {"task_id": context.path_parameter("task_id"), "part": context.path_parameter("part"), "limit": 1_000_000}
    pages = [await context.call(TASK_EVIDENCE, **asked)]
    while pages[-1].next_offset:
        pages.append(await context.call(TASK_EVIDENCE, **asked, offset=pages[-1].next_offset))
    name = f"{pages[0].task_id}-{pages[0].part}.{_SUFFIXES.get(pages[0].part, 'txt')}"
    return download("".join(page.text for page in pages), name)


async def patch(context: PageContext) -> Response:
    task = await context.call(TASK_GET, task_id=context.path_parameter("task_id"))
    file = await context.site.hub.patch(context.caller, {"task_id": task.id})
    return streamed(file, HEADERS | {"Content-Disposition": f'attachment; filename="{task.id}.patch"'})


async def artifact(context: PageContext) -> Response:
    name = context.path_parameter("name")
    file = context.site.hub.artifact(context.caller, context.path_parameter("task_id"), name)
    return FileResponse(file, filename=name, media_type="application/octet-stream", headers=HEADERS)


async def public_key(context: PageContext) -> Response:
    view = await context.call(TASK_VIEW, task_id=context.path_parameter("task_id"))
    if view.signature is None:
        raise NotFound(f"task {view.task.id} has no receipt")
    return download(view.signature.public_key, "keryx.pub")
