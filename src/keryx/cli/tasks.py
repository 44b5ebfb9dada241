"""Commands that follow, steer and conclude one task."""

from pathlib import Path
from typing import Literal

from keryx.cli.output import AsJson, client, deciding_client, print_json
from keryx.cli.watch import Detach, Wait, follow_or_detach, follow_to_the_end, show
from keryx.core.display import inert
from keryx.tasks.operations import TASK_ACCEPT, TASK_APPLY, TASK_CANCEL, TASK_GET, TASK_REPLY, TASK_REVIEW
from keryx.tasks.views.operations import EVENTS_READ


def task(task_id: str, /, *, timeline: bool = False, as_json: AsJson = False) -> None:
    """Show a task, or a mission with its steps. The start of an id is enough, and MISSION:STEP names a step.

    Args:
        timeline: Show its history from the journal instead.
    """
    if not timeline:
        return show(client().call(TASK_GET, task_id=task_id), as_json)
    pages = [client().call(EVENTS_READ, mission_id=task_id, limit=500)]
    while pages[-1].more:
        pages.append(client().call(EVENTS_READ, mission_id=task_id, after=pages[-1].cursor, limit=500))
    events = [event for page in pages for event in page.events]
    if as_json:
        return print_json(events)
    from keryx.cli.render_status import show_timeline

    return show_timeline(events)


def reply(task_id: str, text: str, /, *, detach: Detach = False, wait: Wait = None, as_json: AsJson = False) -> int:
    """Answer or steer a task's agent, in the same conversation. A running one gets it at its next step."""
    queued = client().call(TASK_REPLY, task_id=task_id, message=text, wait_seconds=0)
    return follow_or_detach(queued, detach, wait, as_json, is_new=False)


def cancel(task_id: str, /, *, as_json: AsJson = False) -> None:
    """Cancel a task, and stop every process that it started."""
    show(client().call(TASK_CANCEL, task_id=task_id), as_json)


def apply(task_id: str, /, *, force: bool = False, to: Path | None = None, as_json: AsJson = False) -> None:
    """Write a verified result into its workspace. Nothing is written if any file conflicts.

    Args:
        force: Apply a result that is not verified, or that was rejected.
        to: Write to this folder instead, as a task with no workspace needs.
    """
    applied = client().call(TASK_APPLY, task_id=task_id, force=force, to=to and str(to.resolve()))
    if as_json:
        print_json(applied)
    elif applied.paths:
        print(inert("\n  ".join([f"Applied to {applied.workspace}:", *applied.paths])))
    else:
        print(inert(f"{applied.workspace} has this result already."))


def accept(task_id: str, /, *, reject: bool = False, note: str = "", as_json: AsJson = False) -> None:
    """Record that you accept a result. Its verdict stays as it is.

    Args:
        reject: Record that you reject it instead.
        note: Your reason.
    """
    decision = "rejected" if reject else "accepted"
    show(deciding_client().call(TASK_ACCEPT, task_id=task_id, decision=decision, note=note), as_json)


def review(
    task_id: str, opinion: Literal["pass", "fail"], /, *, reason: str = "", wait: Wait = None, as_json: AsJson = False
) -> int:
    """Pass or fail a task that waits for a person's review.

    Args:
        reason: Your reason. After `fail`, it goes to the agent.
    """
    waiting = client().call(TASK_GET, task_id=task_id)
    queued = deciding_client().call(
        TASK_REVIEW, task_id=waiting.id, opinion=opinion, reason=reason, result=waiting.result or "-"
    )
    return follow_to_the_end(queued.id, wait, as_json, since=queued)
