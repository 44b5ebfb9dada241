"""A task's change as a patch: exact for whoever may apply it, and as a masked view for everybody."""

import re
import tempfile
from typing import IO

from keryx.hub._kit import Kit
from keryx.model.errors import NotFound
from keryx.model.task import Task
from keryx.model.work import Work
from keryx.operations.shapes import VIEW_NOTICE
from keryx.store._tasks import get_state

_MAX_VIEW_BYTES = 4 << 20


def exact_patch(kit: Kit, task: Task, attempt: int | None) -> IO[bytes]:
    """Write the patch that `git apply` turns into the result. The file is at its end, and the caller closes it."""
    file = tempfile.TemporaryFile(dir=kit.snapshots.folder)  # noqa: SIM115
    try:
        kit.snapshots.write_patch(*_trees(kit, task, attempt), file, exact=True)
    except BaseException:
        file.close()
        raise
    return file


def patch_view(kit: Kit, task: Task, attempt: int | None) -> str:
    """The patch as text with secrets masked. If that is not the exact patch, its first line says so."""
    with tempfile.TemporaryFile(dir=kit.snapshots.folder) as file:
        kit.snapshots.write_patch(*_trees(kit, task, attempt), file)
        file.seek(0)
        content, is_cut = file.read(_MAX_VIEW_BYTES), bool(file.read(1))
    text = content.decode(errors="replace")
    shown = kit.redactor.text(text)
    differences = {
        "secrets are masked": shown != text,
        "binary files are left out": re.search(rb"(?m)^Binary files ", content),
        "bytes that are not UTF-8 are replaced": text.encode() != content,
        f"it is cut at {_MAX_VIEW_BYTES >> 20} MiB": is_cut,
    }
    if found := [words for words, holds in differences.items() if holds]:
        return f"{VIEW_NOTICE}: {', '.join(found)}. An admin gets the exact one with `keryx diff ID > FILE`.\n{shown}"
    return shown


def result_of(task: Task, work: Work) -> str:
    """The tree that `apply` writes."""
    return work.tree if task.kind == "task" else task.result or work.base.tree


def _trees(kit: Kit, task: Task, attempt: int | None) -> tuple[str, str]:
    task.require_its_files()
    with kit.store.read() as reader:
        work = get_state(reader, task.id)
    if attempt is not None and attempt > len(task.attempts):
        raise NotFound(f"task {task.id} has {len(task.attempts)} attempts")
    if attempt is None or task.kind != "task":
        return work.base.tree, result_of(task, work)
    return work.base.tree, task.attempts[attempt - 1].result or work.base.tree
