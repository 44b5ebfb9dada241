"""What the steps so far bring to a verdict on the whole."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from keryx.gate import acted_after_the_backup
from keryx.hub._case import transcript_of
from keryx.hub.missions._joining import OUTSIDE_THE_CONFLICT, is_merge
from keryx.model.checks import ForbiddenCheck
from keryx.model.task import Task
from keryx.model.transcript import Transcript
from keryx.model.verdict import Finding
from keryx.store import Reader
from keryx.store._steps import list_steps
from keryx.store._tasks import get_state
from keryx.verify import Case


def case_for_the_whole(reader: Reader, case: Case, mission_id: str) -> Case:
    steps = list_steps(reader, mission_id)
    needs_log = any(isinstance(check, ForbiddenCheck) for check in case.criteria.all)
    restored = acted_after_the_backup(reader, mission_id)
    doubts = [Finding(kind="acted_before_restore", message=message, effect="doubts") for message in restored]
    return replace(
        case,
        transcript=_all_calls(reader, steps) if needs_log else None,
        known=(*case.known, *_about(steps), *doubts),
        outside_state=case.outside_state and mission_id,
    )


def _about(steps: Sequence[Task]) -> Iterator[Finding]:
    for step in steps:
        if is_merge(step):
            message = f"{step.goal} The step `{step.step}` resolved that."
            yield Finding(kind="merge_conflict", message=message, effect="notes")
            for doubt in (each for each in step.findings if each.kind == OUTSIDE_THE_CONFLICT):
                yield Finding(kind=doubt.kind, message=f"In the step `{step.step}`: {doubt.message}", effect="doubts")
        if step.acceptance and step.standing == "done" and step.verdict != "verified":
            message = f"The step `{step.step}` is {step.verdict}, and {step.acceptance.by} accepted it."
            yield Finding(
                kind="step_accepted", message=message, effect="doubts" if step.verdict == "refuted" else "notes"
            )


def _all_calls(reader: Reader, steps: Sequence[Task]) -> Transcript:
    """With no report: each step's claims were graded with that step."""
    logs = [
        transcript_of(reader, step.id, step.attempts, get_state(reader, step.id)) for step in steps if step.attempts
    ]
    is_whole = all(log.format != "command" for log in logs)
    return Transcript(format="mission" if is_whole else "command", calls=tuple(c for log in logs for c in log.calls))
