"""A task with its evidence, in a size that a page can hold."""

import contextlib
import functools
import itertools
import re
from dataclasses import dataclass

from keryx.hub._case import assignment_of
from keryx.hub._kit import Kit, Kits
from keryx.hub._titles import Titles
from keryx.hub._withholding import seen_by
from keryx.hub.missions import as_shown
from keryx.model.errors import NotFound
from keryx.model.principal import Caller
from keryx.model.record import printable
from keryx.model.task import Task
from keryx.operations import view_shapes as shapes
from keryx.operations.shapes import TaskRef
from keryx.snapshots import SnapshotStore
from keryx.store import Store
from keryx.store._tasks import find_task, get_state
from keryx.store._tool_calls import count_tool_calls, tool_calls_from
from keryx.verify import kind_by_name

_FILES_LISTED, _PATCH_CHARACTERS, _OUTPUT_BYTES = 200, 60_000, 16_000
_HEADING = re.compile(r"\A(?:(?:diff|index|new file mode 100644|deleted file|--- |\+\+\+ ).*\n)*")


@dataclass(frozen=True)
class TaskViews:
    store: Store
    kits: Kits
    titles: Titles

    def view(self, caller: Caller, request: TaskRef) -> shapes.TaskView:
        kit = self.kits.current
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, caller.principal.reach)
            work, title = get_state(reader, task.id), self.titles.of(reader, task).title
            task = as_shown(kit, reader, seen_by(caller.principal, reader, task))
        kit.runners.learn_secrets(assignment_of(work))
        receipt = kit.signer.own_receipt(task.receipt) if task.receipt else None
        files, total = _files(
            kit.snapshots, work.base.tree, (not task.pruned and task.latest_result) or work.base.tree, work.check_files
        )
        return shapes.TaskView(
            task=task,
            title=title,
            claims=(receipt.judgement.claims if receipt else work.claims) if task.report else (),
            outputs=_outputs(kit, task),
            files=files,
            total_files=total,
            signature=shapes.Signature(is_valid=bool(receipt), issued_at=receipt.issued_at if receipt else None)
            if task.receipt
            else None,
        )

    def log(self, caller: Caller, request: shapes.TaskLog) -> shapes.LogPage:
        with self.store.read() as reader:
            task_id = find_task(reader, request.task_id, caller.principal.reach).id
            total = count_tool_calls(reader, task_id)
            start = max(0, total - request.limit) if request.start is None else request.start
            found = enumerate(tool_calls_from(reader, task_id, start, request.limit), start)
            calls = tuple(shapes.LoggedCall.of(position, *each) for position, each in found)  # stored redacted
        return shapes.LogPage(calls=calls, total=max(total, start + len(calls)) if calls else total)


def _outputs(kit: Kit, task: Task) -> dict[str, str]:
    outputs = {}
    for digest in filter(None, (check.output for check in task.checks)):
        with contextlib.suppress(NotFound):
            outputs[digest] = kit.blobs.get(digest)[-_OUTPUT_BYTES:].decode(errors="replace")  # stored redacted
    return outputs


@functools.lru_cache(maxsize=16)  # a live page asks again at every event
def _files(
    snapshots: SnapshotStore, base: str, result: str, check_files: tuple[str, ...]
) -> tuple[tuple[shapes.FileChange, ...], int]:
    """Changes to the checks take their room first, so that no amount of other work can push them out of sight."""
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
        files.append(
            shapes.FileChange(path=printable(change.path), is_check=is_check[change.path], change=what, patch=patch)
        )
    return tuple(files), len(changes)
