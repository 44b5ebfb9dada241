"""What a task's verdict rests on, as text."""

import json
import re
import tempfile
from collections.abc import Sequence
from typing import IO

import yaml

from keryx.core.errors import Forbidden, NotFound
from keryx.core.events import Event
from keryx.core.principals import Principal
from keryx.db.transaction import Reader
from keryx.snapshots.store import EMPTY_TREE
from keryx.tasks.operations import VIEW_NOTICE, Part
from keryx.tasks.queries import get_state, get_tool_call, list_tool_calls
from keryx.tasks.records import Attempt, Task
from keryx.tasks.runner_input import pinned_text
from keryx.tasks.services import TaskServices
from keryx.tasks.state import TaskState
from keryx.tasks.timeline import describe_event
from keryx.tasks.verification import transcript_of
from keryx.tasks.visibility import plan_seen_by
from keryx.transcripts.atif import to_atif
from keryx.verify.receipts import markdown_summary, open_receipt
from keryx.verify.records import Receipt

_MAX_LOG_CHARACTERS = 8 << 20
_MAX_VIEW_BYTES = 4 << 20


def evidence_text(
    services: TaskServices, who: Principal, task: Task, state: TaskState, part: Part, number: int | None
) -> str:
    """Return one part of a task's evidence. `task` is as `who` may see it."""
    if number is not None and number > len(task.attempts):
        raise NotFound(f"task {task.id} has {len(task.attempts)} attempts")
    attempts = task.attempts if number is None else task.attempts[number - 1 : number]
    if part not in ("receipt", "summary", "claims"):
        task.require_its_files()
    if part == "plan":
        return _plan(services, who, task, state)
    if part == "context":
        return "".join(f"{each}\n\n" for each in pinned_text(services, task.pinned))
    if part == "log":
        with services.store.read() as reader:
            return _log(reader, task, attempts)
    if part == "atif":
        with services.store.read() as reader:
            return json.dumps(to_atif(transcript_of(reader, task.id, attempts, state)), indent=2)
    if part == "diff":
        return patch_view(services, task, number)
    if part == "exam":
        if not who.reach.sees_exams:
            raise Forbidden("only people may read an exam")
        if state.criteria.exam is None or state.criteria.exam.tree is None:
            raise NotFound(f"task {task.id} has no exam")
        return services.snapshots.patch(EMPTY_TREE, state.criteria.exam.tree, _MAX_VIEW_BYTES)
    if part == "to_approve":
        return changes_to_approve(services, task, state)
    if part == "checks" and number is None and task.checks:  # unlike a receipt, with the hidden ones
        checks = task.checks
    else:
        digest, receipt = _receipt(services, task, attempts)
        checks = receipt.judgement.checks
    if part == "receipt":
        return services.blobs.get(digest).decode()
    if part == "summary":
        return markdown_summary(receipt, digest)
    if part == "claims":
        return json.dumps([claim.model_dump() for claim in receipt.judgement.claims], indent=2)
    outputs = [(check, services.blobs.get(check.output).decode() if check.output else "") for check in checks]
    return "\n".join(f"$ {check.label}\n{output}[{check.outcome}]\n" for check, output in outputs)


def _receipt(services: TaskServices, task: Task, attempts: Sequence[Attempt]) -> tuple[str, Receipt]:
    digest = attempts[-1].receipt if attempts and task.has_own_agent else task.receipt
    receipt = open_receipt(services.blobs.get(digest), services.signer.public_key) if digest else None
    if digest is None or receipt is None:
        raise NotFound(f"task {task.id} has no verdict, signed with this hub's key, for that attempt")
    return digest, receipt


def _plan(services: TaskServices, who: Principal, task: Task, state: TaskState) -> str:
    if (whole := services.kinds[task.kind].plan(state)) is None:
        raise NotFound(f"task {task.id} is not a mission, so it has no plan")
    shown = plan_seen_by(who, task, whole)
    note = "" if shown == whole else "# Its hidden checks and files are left out.\n"
    plan = shown.model_dump(mode="json", exclude_defaults=True)
    for part in (plan, *plan.get("tasks", ())):
        if "checks" in part:
            part["checks"] = [check["run"] if check.keys() == {"run"} else check for check in part["checks"]]
    first = {key: plan[key] for key in ("goal", "workspace") if key in plan}
    steps = [
        {key: step[key] for key in ("id", "kind", "needs", "goal") if key in step} | step
        for step in plan.get("tasks", ())
    ]
    return note + yaml.safe_dump(first | plan | {"tasks": steps}, sort_keys=False, allow_unicode=True, width=100)


def _log(reader: Reader, task: Task, attempts: Sequence[Attempt]) -> str:
    parts, size = [], 0
    for attempt in attempts:
        parts.append(f"# attempt {attempt.number} ({attempt.reason}): {attempt.status}")
        for call in list_tool_calls(reader, task.id, attempt.number):
            parts.append(f"$ {call.subject}\n{call.output}\n[{call.outcome}]")
            if (size := size + len(parts[-1])) > _MAX_LOG_CHARACTERS:
                return "\n\n".join([*parts, "[... the rest of the log is left out ...]"])
    return "\n\n".join(parts) + "\n"


def progress_line(services: TaskServices, task: Task, event: Event) -> str:
    data = event.data
    match event.kind:
        case "attempt.started":
            return f"attempt {data['attempt']} by {data['runner']}" + (
                "" if data["reason"] == "goal" else f" ({data['reason']})"
            )
        case "tool.called" if not task.pruned:
            with services.store.read() as reader:
                call = get_tool_call(reader, task.id, int(data["attempt"] or 0), int(data["offset"] or 0))
            subject = call.command or f"{call.name} {' '.join(call.edited) or call.arguments.get('path') or ''}"
            return f"  {' '.join(subject.split())[:160]}" + ("" if call.status == "ok" else f"  [{call.outcome}]")
        case "attempt.completed":
            return "  the agent has finished; checking its work"
        case "task.checking" if task.checking and event.at >= task.updated_at:
            return f"  checking {task.checking}"
        case "attempt.sent_back":
            _, receipt = _receipt(services, task, task.attempts[: int(data["attempt"] or 0)])
            findings = [each for each in receipt.judgement.findings if each.effect != "notes"]
            return "\n".join(f"  {data['verdict']}: {each.message}" for each in findings[:3])
        case "attempt.interrupted" if "lost" in data or data.get("reason") == "checks":
            return f"  interrupted: {task.attempts[int(data['attempt'] or 0) - 1].error}"
        case "task.unplaced" if task.hold:
            return task.hold.message
        case "attempt.interrupted":
            return f"  interrupted: {'its budget is used up' if 'reason' in data else 'the hub stopped'}"
        case "action.waiting":
            return f"  {data['action']} needs approval; to see it: keryx action {event.action_id}"
        case "action.approved" | "action.rejected" if event.principal != f"task:{task.id}":
            return f"  {data['action']} was {event.kind.removeprefix('action.')} by {event.principal}"
        case "action.expired" | "action.succeeded" | "action.failed" | "action.unknown":
            return f"  {data['action']}: {event.kind.removeprefix('action.')}"
        case "landing.merged" if not data["conflicts"]:
            return f"  judging it merged with {data['branch']} at {str(data['tip'])[:12]}"
        case "landing.sent_back" if data["conflicts"]:
            return f"  it conflicts with {data['branch']}, and goes back to its agent"
        case "landing.sent_back":
            merged = services.signer.own_receipt(str(data["receipt"]))
            findings = list(merged.judgement.findings) if merged else []
            against = f"  merged with {data['branch']} it is {data['verdict']}, and goes back to its agent"
            return "\n".join([against, *(f"    {each.message}" for each in findings[:3] if each.effect != "notes")])
        case "task.deferred" if task.hold and task.hold.reason == "usage_limit":
            return f"  {task.hold.message}"
        case "task.waiting" if data.get("reason") == "question":
            return "the agent has a question"
        case "task.waiting":
            return "waiting for a higher budget" if "reason" in data else "waiting for a person's review"
    return describe_event(event)


def exact_patch(services: TaskServices, task: Task, attempt: int | None) -> IO[bytes]:
    """Write the patch that `git apply` turns into the result. The file is at its end, and the caller closes it."""
    file = tempfile.TemporaryFile(dir=services.snapshots.folder)  # noqa: SIM115
    try:
        services.snapshots.write_patch(*_trees(services, task, attempt), file, exact=True)
    except BaseException:
        file.close()
        raise
    return file


def patch_view(services: TaskServices, task: Task, attempt: int | None) -> str:
    """Return the patch as text with secrets masked. If that is not the exact patch, its first line says so."""
    with tempfile.TemporaryFile(dir=services.snapshots.folder) as file:
        services.snapshots.write_patch(*_trees(services, task, attempt), file)
        file.seek(0)
        content, is_cut = file.read(_MAX_VIEW_BYTES), bool(file.read(1))
    text = content.decode(errors="replace")
    shown = services.redactor.text(text)
    differences = {
        "secrets are masked": shown != text,
        "binary files are left out": re.search(rb"(?m)^Binary files ", content),
        "bytes that are not UTF-8 are replaced": text.encode() != content,
        f"it is cut at {_MAX_VIEW_BYTES >> 20} MiB": is_cut,
    }
    if found := [words for words, holds in differences.items() if holds]:
        return f"{VIEW_NOTICE}: {', '.join(found)}. An admin gets the exact one with `keryx diff ID > FILE`.\n{shown}"
    return shown


def changes_to_approve(services: TaskServices, task: Task, state: TaskState) -> str:
    """Return the patch of the tests and settings that await a person's approval."""
    store = services.snapshots
    changes = store.changes(state.base.tree, result_of(task, state))
    only_those = store.edit(state.base.tree, {each.path: each.new for each in changes if each.path in task.to_approve})
    return store.patch(state.base.tree, only_those, _MAX_VIEW_BYTES)


def result_of(task: Task, state: TaskState) -> str:
    """Return the tree that `apply` writes."""
    return state.tree if task.has_own_agent else task.result or state.base.tree


def _trees(services: TaskServices, task: Task, attempt: int | None) -> tuple[str, str]:
    task.require_its_files()
    with services.store.read() as reader:
        state = get_state(reader, task.id)
    if attempt is not None and attempt > len(task.attempts):
        raise NotFound(f"task {task.id} has {len(task.attempts)} attempts")
    if attempt is None or not task.has_own_agent:
        return state.base.tree, result_of(task, state)
    base = task.attempts[attempt - 1].base or state.base.tree
    return base, task.attempts[attempt - 1].result or base
