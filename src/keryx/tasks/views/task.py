"""A task with its evidence, in a size that a page can hold."""

import contextlib
import functools
import itertools
import re
from dataclasses import dataclass

from keryx.core.errors import NotFound
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import printable
from keryx.db.store import Store
from keryx.snapshots.store import SnapshotStore
from keryx.tasks.kinds import as_shown
from keryx.tasks.operations import TaskRef
from keryx.tasks.queries import count_tool_calls, find_task, get_state, tool_calls_from
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of
from keryx.tasks.services import TaskServices
from keryx.tasks.views.operations import (
    TASK_LOG,
    TASK_VIEW,
    FileChange,
    LoggedCall,
    LogPage,
    Signature,
    TaskLog,
    TaskView,
)
from keryx.tasks.views.titles import Titles
from keryx.tasks.visibility import seen_by
from keryx.verify.harness.kinds import kind_by_name

_FILES_LISTED, _PATCH_CHARACTERS, _OUTPUT_BYTES = 200, 60_000, 16_000
_HEADING = re.compile(r"\A(?:(?:diff|index|new file mode 100644|deleted file|--- |\+\+\+ ).*\n)*")


@dataclass(frozen=True)
class TaskViews:
    store: Store
    reloader: Reloader[TaskServices]
    titles: Titles

    @handles(TASK_VIEW)
    def view(self, caller: Caller, request: TaskRef) -> TaskView:
        services = self.reloader.current
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, caller.principal.reach)
            state, title = get_state(reader, task.id), self.titles.of(reader, task).title
            task = as_shown(services, reader, seen_by(caller.principal, reader, task))
        services.runners.learn_secrets(assignment_of(state))
        receipt = services.signer.own_receipt(task.receipt) if task.receipt else None
        files, total = _files(
            services.snapshots,
            state.base.tree,
            (not task.pruned and task.latest_result) or state.base.tree,
            state.check_files,
        )
        return TaskView(
            task=task,
            title=title,
            claims=(receipt.judgement.claims if receipt else state.claims) if task.report else (),
            outputs=_outputs(services, task),
            files=files,
            total_files=total,
            signature=Signature(is_valid=bool(receipt), issued_at=receipt.issued_at if receipt else None)
            if task.receipt
            else None,
        )

    @handles(TASK_LOG)
    def log(self, caller: Caller, request: TaskLog) -> LogPage:
        with self.store.read() as reader:
            task_id = find_task(reader, request.task_id, caller.principal.reach).id
            total = count_tool_calls(reader, task_id)
            start = max(0, total - request.limit) if request.start is None else request.start
            found = enumerate(tool_calls_from(reader, task_id, start, request.limit), start)
            calls = tuple(LoggedCall.of(position, *each) for position, each in found)  # stored redacted
        return LogPage(calls=calls, total=max(total, start + len(calls)) if calls else total)


def _outputs(services: TaskServices, task: Task) -> dict[str, str]:
    outputs = {}
    for digest in filter(None, (check.output for check in task.checks)):
        with contextlib.suppress(NotFound):
            outputs[digest] = services.blobs.get(digest)[-_OUTPUT_BYTES:].decode(errors="replace")  # stored redacted
    return outputs


@functools.lru_cache(maxsize=16)  # a live page asks again at every event
def _files(
    snapshots: SnapshotStore, base: str, result: str, check_files: tuple[str, ...]
) -> tuple[tuple[FileChange, ...], int]:
    """List the changed files with their patches.

    Changes to the checks come first, so that other work cannot crowd them out.
    """
    changes = snapshots.changes(base, result)
    is_check = {each.path: printable(each.path) in check_files or bool(kind_by_name(each.path)) for each in changes}
    listed = sorted(changes, key=lambda each: not is_check[each.path])[:_FILES_LISTED]
    patches, room, files = dict[str, str](), _PATCH_CHARACTERS, []
    for _, group in itertools.groupby((each.path for each in listed), is_check.get):
        patches |= snapshots.patches(base, result, list(group))
    for change in listed:
        patch = _HEADING.sub("", patches[change.path]) if change.path in patches else None
        if patch is not None and len(patch) > room:
            patch = None
        room -= len(patch or "")
        what = "added" if change.old is None else "deleted" if change.new is None else "changed"
        files.append(FileChange(path=printable(change.path), is_check=is_check[change.path], change=what, patch=patch))
    return tuple(files), len(changes)
