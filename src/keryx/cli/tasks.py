"""Commands that follow, steer and conclude one task."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from keryx.cli.output import AsJson, Repeated, client, deciding_client, note, print_json
from keryx.cli.watch import Detach, Wait, follow_or_detach, follow_to_the_end, show
from keryx.core.errors import Conflict
from keryx.tasks.operations import (
    TASK_ACCEPT,
    TASK_CANCEL,
    TASK_EVIDENCE,
    TASK_GET,
    TASK_RECHECK,
    TASK_REPLY,
    TASK_REVIEW,
)
from keryx.tasks.views.operations import EVENTS_READ
from keryx.verify.requirements import Require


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
    """Cancel a task, and stop every process that it started. One that is being landed keeps its verdict."""
    show(client().call(TASK_CANCEL, task_id=task_id), as_json)


def accept(
    task_id: str, /, *, reject: bool = False, undo: bool = False, note: str = "", as_json: AsJson = False
) -> None:
    """Record that you accept a result, so that it can be landed or applied. Its verdict stays as it is.

    Args:
        reject: Record that you reject it instead.
        undo: Take your rejection back, and accept nothing.
        note: Your reason.
    """
    decision = "undecided" if undo else "rejected" if reject else "accepted"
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


def recheck(
    task_id: str,
    /,
    *,
    checks: Annotated[Repeated, Parameter(name="--check")] = None,
    setup: Repeated = None,
    may_change: Repeated = None,
    require: Require | None = None,
    approve: bool = False,
    strike: Repeated = None,
    detach: Detach = False,
    wait: Wait = None,
    as_json: AsJson = False,
) -> int:
    """Judge a task's result again, with no agent turn. The receipt says who changed what.

    Args:
        checks: A command in place of the task's own checks. The project's and the hub's stay. Can be repeated.
        setup: A command in place of the task's own setup. Can be repeated.
        may_change: A glob of the tests and settings that the work may alter. Can be repeated.
        require: What the result must show.
        approve: Show the work's changes to existing tests and their settings, and allow exactly those.
        strike: A test of the exam, the number of a requirement, or `all`, that is no longer to count. Can be repeated.
    """
    found = client().call(TASK_GET, task_id=task_id)
    if approve and found.to_approve:
        note(client().call(TASK_EVIDENCE, task_id=found.id, part="to_approve", limit=1_000_000).text)
        if sys.stdin.isatty() and not _says_yes("Approve these changes?"):
            raise Conflict("nothing was approved")
    given = {"checks": checks, "setup": setup, "may_change": may_change, "require": require, "strike": strike or ()}
    queued = deciding_client().call(
        TASK_RECHECK, task_id=found.id, result=found.result, approve=approve, wait_seconds=0, **given
    )
    return follow_or_detach(queued, detach, wait, as_json, is_new=False)


def _says_yes(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
