"""A task's change for reading: its files a page at a time, and the diff of one file."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keryx.core.errors import Conflict, NotFound
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller
from keryx.core.records import printable
from keryx.core.redaction import MASK
from keryx.db.store import Store
from keryx.snapshots.records import Change, Entry
from keryx.snapshots.store import SnapshotStore
from keryx.tasks.queries import find_task, get_state
from keryx.tasks.records import Task
from keryx.tasks.runner_input import assignment_of
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.views.task_operations import (
    TASK_CHANGE,
    TASK_FILE,
    ChangedFile,
    ChangePage,
    ChangeQuery,
    ChangeRef,
    DiffLine,
    FileDiff,
    FileQuery,
    file_key,
)
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.receipts import Signer
from keryx.verify.records import MAX_CHECK_FILES, FunctionResult

_MAX_FILE_BYTES, _COLOURED_CHARACTERS = 8 << 20, 200_000
_LINES_A_PAGE, _LINE_CHARACTERS = 1_000, 5_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@")
_MODES = {"100644": "a plain file", "100755": "an executable file", "120000": "a symbolic link"}


class _Comparison(NamedTuple):
    """Two trees, and what the verdict says of their files."""

    old: str
    new: str
    check_files: frozenset[str] | None = None
    """Without the verdict's whole list, they are told by their names."""
    to_approve: frozenset[str] = frozenset()
    untested: tuple[FunctionResult, ...] = ()


@dataclass(frozen=True)
class ChangeViews:
    store: Store
    reloader: Reloader[TaskServices]

    @handles(TASK_CHANGE)
    def change(self, caller: Caller, request: ChangeQuery) -> ChangePage:
        snapshots, compared = self.reloader.current.snapshots, self._comparison(caller, request)
        changes, wanted = _in_reading_order(snapshots, compared), request.search.casefold()
        matching = [each for each in changes if wanted in each.path.casefold()]
        files = _described(snapshots, compared, tuple(matching[request.offset : request.offset + request.limit]))
        return ChangePage(files=files, matching=len(matching), total=len(changes))

    @handles(TASK_FILE)
    def file(self, caller: Caller, request: FileQuery) -> FileDiff:
        services, compared = self.reloader.current, self._comparison(caller, request)
        changes = _in_reading_order(services.snapshots, compared)
        if (change := next((each for each in changes if file_key(each.path) == request.key), None)) is None:
            raise NotFound("that file is not part of this change")
        if request.version not in (None, _version(change)):
            raise Conflict("this file has changed since you opened the page; open it again")
        (file,) = _described(services.snapshots, compared, (change,))
        return _diff(services, compared, change, file, request.start)

    def _comparison(self, caller: Caller, request: ChangeRef) -> _Comparison:
        with self.store.read() as reader:
            task = find_task(reader, request.task_id, caller.principal.reach)
            state = get_state(reader, task.id)
        task.require_its_files()
        self.reloader.current.runners.learn_secrets(assignment_of(state))
        signer = self.reloader.current.signer
        old, new = _trees_in(signer, task, request.receipt) if request.receipt else _trees(task, state, request)
        if new != task.result:
            return _Comparison(old, new)
        untested = task.proof.untested if task.proof else ()
        is_listed = task.verdict and len(state.check_files) < MAX_CHECK_FILES
        check_files = frozenset(state.check_files) if is_listed else None
        return _Comparison(old, new, check_files, frozenset(task.to_approve), untested)


def _trees(task: Task, state: TaskState, request: ChangeRef) -> tuple[str, str]:
    if request.attempt is None or not task.has_own_agent:
        return state.base.tree, task.latest_result or state.base.tree
    if request.attempt > len(task.attempts):
        raise NotFound(f"task {task.id} has no attempt {request.attempt}")
    attempt = task.attempts[request.attempt - 1]
    old = (request.alone and result_before(task, attempt.number)) or attempt.base or state.base.tree
    return old, attempt.result or old


def _trees_in(signer: Signer, task: Task, digest: str) -> tuple[str, str]:
    if (receipt := signer.own_receipt(digest)) is None or receipt.task_id != task.id:
        raise NotFound(f"task {task.id} has no such receipt")
    return receipt.base.tree, receipt.judgement.result


def result_before(task: Task, number: int) -> str | None:
    """Return the files that an attempt began with, if an earlier one left them on the same base."""
    base = task.attempts[number - 1].base
    earlier = [each.result for each in task.attempts[: number - 1] if each.result and each.base == base]
    return earlier[-1] if earlier else None


@functools.lru_cache(maxsize=16)  # a live page asks again at every event, and then once for each file
def _in_reading_order(snapshots: SnapshotStore, compared: _Comparison) -> tuple[Change, ...]:
    """List the changes, with what needs the closest look first, so that other work cannot crowd it out."""
    untested = {each.path for each in compared.untested}

    def place(change: Change) -> tuple[bool, ...]:
        path = printable(change.path)
        return path not in compared.to_approve, not _is_check(compared, path), path not in untested

    return tuple(sorted(snapshots.changes(compared.old, compared.new), key=place))


def _is_check(compared: _Comparison, path: str) -> bool:
    is_known = kind_by_name(path) is not None if compared.check_files is None else path in compared.check_files
    return is_known or path in compared.to_approve


def _version(change: Change) -> str:
    return file_key(repr((change.old, change.new)))


@functools.lru_cache(maxsize=64)
def _described(snapshots: SnapshotStore, compared: _Comparison, changes: tuple[Change, ...]) -> tuple[ChangedFile, ...]:
    counts, files = snapshots.line_counts(compared.old, compared.new, [each.path for each in changes]), []
    for change in changes:
        path, (added, removed) = printable(change.path), counts.get(change.path, (None, None))
        files.append(
            ChangedFile(
                key=file_key(change.path),
                version=_version(change),
                path=path,
                change="added" if change.old is None else "deleted" if change.new is None else "changed",
                added=added,
                removed=removed,
                is_check=_is_check(compared, path),
                awaits_approval=path in compared.to_approve,
                untested=tuple(each for each in compared.untested if each.path == path),
            )
        )
    return tuple(files)


def _diff(services: TaskServices, compared: _Comparison, change: Change, file: ChangedFile, start: int) -> FileDiff:
    """Take the hunks from git, and their text from the masked files, since a secret may span several lines."""
    snapshots, entries = services.snapshots, [each for each in (change.old, change.new) if each]
    notes = list(_about_modes(change.old, change.new))
    contents = {} if file.added is None else snapshots.read_many((each.oid for each in entries), _MAX_FILE_BYTES)
    if any(each.oid not in contents for each in entries):
        sizes = snapshots.sizes(each.oid for each in entries)
        what = "binary" if file.added is None else f"larger than the {_MAX_FILE_BYTES >> 20} MiB that can be shown"
        measured = " bytes before, and ".join(f"{sizes[each.oid]:,}" for each in entries)
        return FileDiff(file=file, notes=(*notes, f"It is {what} ({measured} bytes). The patch has it."))
    texts = [contents[each.oid].decode(errors="replace") if each else "" for each in (change.old, change.new)]
    if all(text.count("\n") == text.count("\r\n") for text in texts):  # else a carriage return is worth seeing
        texts = [text.replace("\r\n", "\n") for text in texts]
    before, after = map(services.redactor.lines, texts)
    patch = snapshots.patches(compared.old, compared.new, [change.path], 5 * _MAX_FILE_BYTES)[change.path]
    rows = list(_rows(patch, start + _LINES_A_PAGE + 1))[start:]
    lines = tuple(_line(row, before, after) for row in rows[:_LINES_A_PAGE])
    notes += ["Secrets are masked in this view, and not in the result."] * any(MASK in each.text for each in lines)
    notes += ["It is empty."] * (not any(texts))
    is_small = max(map(len, texts)) <= _COLOURED_CHARACTERS
    return FileDiff(
        file=file,
        notes=tuple(notes),
        lines=lines,
        next_start=start + _LINES_A_PAGE if len(rows) > _LINES_A_PAGE else None,
        before="\n".join(before) if is_small else "",
        after="\n".join(after) if is_small else "",
    )


def _about_modes(old: Entry | None, new: Entry | None) -> Iterator[str]:
    if old and new and old.mode != new.mode:
        yield f"It was {_MODES.get(old.mode, old.mode)}, and is now {_MODES.get(new.mode, new.mode)}."
    elif (entry := new or old) and entry.mode != "100644":
        yield f"It is {_MODES.get(entry.mode, entry.mode)}."


def _rows(patch: str, most: int) -> Iterator[DiffLine]:
    """Yield a patch's first rows. Those that stand for a line of a file have its number, and no text yet."""
    old, new, is_in_a_hunk = 0, 0, False
    for text in patch.split("\n", most + 20)[:-1]:  # headings take a few lines
        if hunk := _HUNK.match(text):
            old, new, is_in_a_hunk = int(hunk[1]), int(hunk[2]), True
            yield DiffLine(kind="hunk", text=text)
        elif not is_in_a_hunk or text.startswith("diff "):
            is_in_a_hunk = False
        elif text.startswith("\\"):
            yield DiffLine(kind="remark", text=text[2:])
        elif text.startswith("+"):
            yield DiffLine(kind="added", new=new, text="")
            new += 1
        elif text.startswith("-"):
            yield DiffLine(kind="removed", old=old, text="")
            old += 1
        else:
            yield DiffLine(kind="same", old=old, new=new, text="")
            old, new = old + 1, new + 1


def _line(row: DiffLine, before: Sequence[str], after: Sequence[str]) -> DiffLine:
    if row.kind == "hunk":
        return _heading(row, before)
    if (number := row.new or row.old) is None:
        return row
    text = "".join((after if row.new else before)[number - 1 : number])
    return row.model_copy(update={"text": text[:_LINE_CHARACTERS], "left_out": max(0, len(text) - _LINE_CHARACTERS)})


def _heading(row: DiffLine, before: Sequence[str]) -> DiffLine:
    """Keep the line that git quotes after a hunk's numbers only if the masked file has it too. Git may cut a secret."""
    numbers, _, quoted = row.text.partition(" @@")
    is_plain = any(line.startswith(quoted.strip()) for line in before)
    return row if is_plain else row.changed(text=f"{numbers} @@")
