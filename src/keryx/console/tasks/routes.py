"""The paths of a task's pages."""

from keryx.console.pages import Page
from keryx.console.tasks import change, decisions, downloads, new, page

TASK_PAGES: dict[str, tuple[Page | None, Page | None]] = {  # for GET, and for POST
    "/tasks/new": (new.form, new.submit),
    "/tasks/{task_id}": (page.task, decisions.act),
    "/tasks/{task_id}/change": (change.change, None),
    "/tasks/{task_id}/files/{key}": (change.file, None),
    "/tasks/{task_id}/conversation": (page.conversation, None),
    "/tasks/{task_id}/failures/{failures}/{number}": (page.failure, None),
    "/tasks/{task_id}/log": (page.log, None),
    "/tasks/{task_id}/patch": (downloads.patch, None),
    "/tasks/{task_id}/evidence/{part}": (downloads.evidence, None),
    "/tasks/{task_id}/artifacts/{name}": (downloads.artifact, None),
    "/tasks/{task_id}/key": (downloads.public_key, None),
}
