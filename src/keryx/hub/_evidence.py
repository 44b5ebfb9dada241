"""What a task's verdict rests on, as text."""

import json
from collections.abc import Sequence

import yaml

from keryx.hub._case import transcript_of
from keryx.hub._kit import Kit
from keryx.hub._material import pinned_text
from keryx.hub._patch import patch_view
from keryx.hub._withholding import plan_seen_by
from keryx.hub.missions import stated_plan
from keryx.model.errors import NotFound
from keryx.model.event import Event
from keryx.model.principal import Principal
from keryx.model.receipt import Receipt
from keryx.model.task import Attempt, Task
from keryx.model.timeline import describe_event
from keryx.model.work import Work
from keryx.operations.shapes import Part
from keryx.store import Reader
from keryx.store._tool_calls import get_tool_call, list_tool_calls
from keryx.transcripts import to_atif
from keryx.verify import markdown_summary, open_receipt

_MAX_LOG_CHARACTERS = 8 << 20


def evidence_text(kit: Kit, who: Principal, task: Task, work: Work, part: Part, number: int | None) -> str:
    """`task` is as `who` may see it."""
    if number is not None and number > len(task.attempts):
        raise NotFound(f"task {task.id} has {len(task.attempts)} attempts")
    attempts = task.attempts if number is None else task.attempts[number - 1 : number]
    if part not in ("receipt", "summary", "claims"):
        task.require_its_files()
    if part == "plan":
        return _plan(kit, who, task, work)
    if part == "context":
        return "".join(f"{each}\n\n" for each in pinned_text(kit, task.pinned))
    if part == "log":
        with kit.store.read() as reader:
            return _log(reader, task, attempts)
    if part == "atif":
        with kit.store.read() as reader:
            return json.dumps(to_atif(transcript_of(reader, task.id, attempts, work)), indent=2)
    if part == "diff":
        return patch_view(kit, task, number)
    if part == "checks" and number is None and task.checks:  # unlike a receipt, with the hidden ones
        checks = task.checks
    else:
        digest, receipt = _receipt(kit, task, attempts)
        checks = receipt.judgement.checks
    if part == "receipt":
        return kit.blobs.get(digest).decode()
    if part == "summary":
        return markdown_summary(receipt, digest)
    if part == "claims":
        return json.dumps([claim.model_dump() for claim in receipt.judgement.claims], indent=2)
    outputs = [(check, kit.blobs.get(check.output).decode() if check.output else "") for check in checks]
    return "\n".join(f"$ {check.label}\n{output}[{check.outcome}]\n" for check, output in outputs)


def _receipt(kit: Kit, task: Task, attempts: Sequence[Attempt]) -> tuple[str, Receipt]:
    digest = attempts[-1].receipt if attempts and task.kind == "task" else task.receipt
    receipt = open_receipt(kit.blobs.get(digest), kit.signer.public_key) if digest else None
    if digest is None or receipt is None:
        raise NotFound(f"task {task.id} has no verdict, signed with this hub's key, for that attempt")
    return digest, receipt


def _plan(kit: Kit, who: Principal, task: Task, work: Work) -> str:
    if work.mission is None:
        raise NotFound(f"task {task.id} is not a mission, so it has no plan")
    shown = plan_seen_by(who, task, whole := stated_plan(kit, work))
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


def progress_line(kit: Kit, task: Task, event: Event) -> str:
    data = event.data
    match event.kind:
        case "attempt.started":
            return f"attempt {data['attempt']} by {data['runner']}" + (
                "" if data["reason"] == "goal" else f" ({data['reason']})"
            )
        case "tool.called" if not task.pruned:
            with kit.store.read() as reader:
                call = get_tool_call(reader, task.id, int(data["attempt"] or 0), int(data["offset"] or 0))
            subject = call.command or f"{call.name} {' '.join(call.edited) or call.arguments.get('path') or ''}"
            return f"  {' '.join(subject.split())[:160]}" + ("" if call.status == "ok" else f"  [{call.outcome}]")
        case "attempt.completed":
            return "  the agent has finished; checking its work"
        case "attempt.sent_back":
            _, receipt = _receipt(kit, task, task.attempts[: int(data["attempt"] or 0)])
            findings = [each for each in receipt.judgement.findings if each.effect != "notes"]
            return "\n".join(f"  {data['verdict']}: {each.message}" for each in findings[:3])
        case "attempt.interrupted" if "lost" in data:
            return f"  interrupted: {task.attempts[int(data['attempt'] or 0) - 1].error}"
        case "task.unplaced" if task.hold:
            return task.hold.message
        case "attempt.interrupted":
            return f"  interrupted: {'its budget is used up' if 'reason' in data else 'the hub stopped'}"
        case "action.waiting":
            return f"  {data['action']} needs a person's yes; to see it: keryx action {event.action_id}"
        case "action.approved" | "action.rejected" if event.principal != f"task:{task.id}":
            return f"  {data['action']} was {event.kind.removeprefix('action.')} by {event.principal}"
        case "action.expired" | "action.succeeded" | "action.failed" | "action.unknown":
            return f"  {data['action']}: {event.kind.removeprefix('action.')}"
        case "task.deferred" if task.hold and task.hold.reason == "usage_limit":
            return f"  {task.hold.message}"
        case "task.waiting" if data.get("reason") == "question":
            return "the agent has a question"
        case "task.waiting":
            return "waiting for a higher budget" if "reason" in data else "waiting for a person's review"
    return describe_event(event)
