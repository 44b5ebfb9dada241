"""A task's record, put as a runner, the verifier and a receipt need it."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keryx.access import local_principal
from keryx.hub._kit import Kit
from keryx.hub._ledger import Ledger
from keryx.hub._material import pinned_text
from keryx.model.action import UNCLAIMED, Action
from keryx.model.briefing import Instructions
from keryx.model.checks import ProcessCheck
from keryx.model.snapshot import Isolation
from keryx.model.task import Attempt, Task
from keryx.model.transcript import Transcript
from keryx.model.verdict import Finding, Judgement
from keryx.model.work import Work
from keryx.runners import Assignment, Workplace, reviewers
from keryx.snapshots import changed_since
from keryx.store import Reader
from keryx.store._steps import list_steps
from keryx.store._tool_calls import list_tool_calls
from keryx.verify import Case, briefing


def assignment_of(work: Work) -> Assignment:
    spec, read_only = work.spec, work.spec.read_only or work.mission is not None
    terms = (read_only, work.project, spec.never_ask, work.errand is not None and spec.toolsets == ("web",))
    return Assignment(spec.runner, work.base, work.toolchain, spec.profile, spec.in_place, *terms, spec.model)


def instructions_for(kit: Kit, task: Task, work: Work) -> Instructions:
    assert work.next_turn is not None
    setting = f"This is the step `{task.step}` of a mission: {work.step.mission_goal}" if work.step else ""
    step = {"KERYX_STEP": task.step} if task.step else {}
    return Instructions(
        goal="\n\n".join(filter(None, [work.spec.goal, *pinned_text(kit, task.pinned), work.material])),
        briefing="" if work.mission or work.errand else "\n\n".join(filter(None, [setting, briefing(work.criteria)])),
        follow_up=work.next_turn.follow_up,
        knows_goal=work.knows_goal(task),
        env={"KERYX_TASK_ID": task.id, "KERYX_ATTEMPT": str(len(task.attempts)), **step},
        timeout_seconds=work.spec.timeout_seconds,
        toolsets=work.spec.toolsets,
        may_ask=work.mission is None and (work.errand is None or work.errand.session_id is not None),
    )


def transcript_of(reader: Reader, task_id: str, attempts: Sequence[Attempt], work: Work) -> Transcript:
    return Transcript(
        format=work.spec.runner if work.session_id and not _is_a_peers(attempts) else "command",
        goal=work.spec.goal,
        calls=tuple(call for attempt in attempts for call in list_tool_calls(reader, task_id, attempt.number)),
        report=work.report,
        session_id=work.session_id,
    )


def sees_outside_state(kit: Kit, work: Work) -> bool:
    runner = kit.config.runners.get(work.spec.runner)
    on_host = runner is not None and runner.works_on_host and work.mission is None and not work.not_here
    return on_host or any(isinstance(check, ProcessCheck) and check.network for check in work.criteria.all)


def case_of(
    kit: Kit,
    task: Task,
    work: Work,
    stop: threading.Event,
    ledger: Ledger,
    workplace: Workplace | None = None,
) -> Case:
    # The agent's commits live in its copy, and an earlier round's copy is gone.
    checkouts = [workplace.copy.folder] if workplace and work.round == 1 and not work.interruptions else []
    if checkouts and work.base.workspace and (Path(work.base.workspace) / ".git").exists():
        checkouts.append(Path(work.base.workspace))
    actions, worker = ledger.actions(), assignment_of(work)
    # Whoever replies to a verdict or a failure has seen what was not done before it.
    pairs = list(itertools.pairwise(task.attempts))
    seen = [a.number for a, b in pairs if b.reason == "reply" and (a.verdict or a.status == "failed")]
    latest = task.attempts[max(seen, default=0) :]
    unjudged = task.attempts[max((a.number for a, _ in pairs if a.verdict or a.status != "completed"), default=0) :]
    with kit.store.read() as reader:
        transcript = transcript_of(reader, task.id, task.attempts, work)
    return Case(
        base=work.base,
        result=work.tree,
        criteria=work.criteria,
        path=work.toolchain.path,
        stop=stop,
        transcript=transcript,
        denied=tuple(request for attempt in task.attempts for request in attempt.denied) + _refused(actions),
        denied_lately=tuple(request for attempt in latest for request in attempt.denied),
        not_done=(*(what for attempt in unjudged for what in attempt.cut_short), *_not_done(actions, latest)),
        has_unknown_outcome=any(each.status == "unknown" for each in actions),
        checkouts=tuple(checkouts),
        reviewers=reviewers(
            kit.config,
            kit.runners,
            worker if task.kind == "task" else replace(worker, runner=""),
            work.tree,
            stop,
            ledger.add_cost,
        ),
        persons_review=work.persons_review,
        outside_state=task.id if sees_outside_state(kit, work) else None,
        left_out=work.left_out,
        held_back=work.held_back,
        in_place=task.in_place,
        is_the_owners=task.submitter_id == local_principal().id and not (task.mission_id or work.mission),
        needs_new_proof=_is_a_peers(task.attempts),
        known=_about_the_run(task, work) + _about_actions(actions),
    )


def receipt_for(kit: Kit, task: Task, work: Work, judgement: Judgement) -> str:
    """A mission's result, or what a step ships, was only as isolated as the least isolated of its steps."""
    attempt = task.attempts[-1] if task.kind == "task" else None
    return kit.signer.issue(
        judgement,
        work.base,
        work.criteria,
        task_id=task.id,
        attempt=len(task.attempts) if attempt else None,
        project=task.project,
        agent_isolation=attempt.isolation if attempt else _isolation_of_the_steps(kit, task, work),
        satellite=attempt.satellite if attempt else None,
    )


def _isolation_of_the_steps(kit: Kit, task: Task, work: Work) -> Isolation:
    if work.unsandboxed_since is not None:
        return "none"
    with kit.store.read() as reader:
        steps = list_steps(reader, task.mission_id or task.id)
    return "remote" if any(each.isolation == "remote" for step in steps for each in step.attempts) else "bubblewrap"


def _is_a_peers(attempts: Sequence[Attempt]) -> bool:
    return any(attempt.isolation == "remote" for attempt in attempts)


def _refused(actions: list[Action]) -> tuple[str, ...]:
    """Put as commands, so that a report which presents one as done is caught. Hermes's own calls are in its log."""
    allowed = {each.action.name for each in actions if each.decision != "deny"}
    refused = [each.action for each in actions if each.performed_by == "hub" and each.action.name not in allowed]
    return tuple(dict.fromkeys(f"{each.operation} {each.target_system}" for each in refused))


def _not_done(actions: list[Action], attempts: Sequence[Attempt]) -> list[str]:
    """The hub's actions that the agent asked for in these attempts, and that ended without success.

    One that is still under way is not among them: an action may outlive its task.
    """
    done = {each.action.name for each in actions if each.status == "succeeded"}
    asked = [each for each in actions if attempts and each.created_at >= attempts[0].started_at]
    ended = [each for each in asked if each.performed_by == "hub" and each.status not in (*UNCLAIMED, "running")]
    left = {each.action.name: each.status for each in ended}
    return [f"the action {name} ended as `{status}`" for name, status in left.items() if name not in done]


def _about_actions(actions: list[Action]) -> tuple[Finding, ...]:
    findings = []
    for action in actions:
        name = f"{action.action.name} (action {action.id})"
        if action.status == "expired":
            message = f"The approval of {name} expired, and the work went on without that step."
            findings.append(Finding(kind="approval_expired", message=message, effect="notes"))
        elif action.performed_by == "hub" and action.status != "succeeded":
            kind = "action_denied" if action.decision == "deny" else "action_not_done"
            message = f"The agent asked for {name}. At the verdict its status was `{action.status}`."
            findings.append(Finding(kind=kind, message=message, effect="notes"))
    return tuple(findings)


def _about_the_run(task: Task, work: Work) -> tuple[Finding, ...]:
    denied = dict.fromkeys(request for attempt in task.attempts for request in attempt.denied)
    findings = [
        Finding(kind="action_denied", message=f"Denied as dangerous: {each}", effect="notes") for each in denied
    ]
    unreachable = dict.fromkeys(each for attempt in task.attempts for each in attempt.unreachable)
    findings += [Finding(kind="connection_refused", message=each, effect="notes") for each in unreachable]
    results = [attempt.result for attempt in task.attempts[-2:]]
    if results == [work.tree] * 2 and task.attempts[-1].reason == "reply":
        message = "The reply changed no file. The verdict is still about the task's own checks, not about the reply."
        findings.append(Finding(kind="reply_changed_nothing", message=message, effect="notes"))
    for before, after in itertools.pairwise(task.attempts):
        is_cut = before.status == "interrupted" or before.satellite != after.satellite
        if is_cut and before.session_id not in (None, after.session_id):
            message = f"The conversation of attempt {before.number} was out of reach, so the next began a new one."
            findings.append(Finding(kind="conversation_lost", message=message, effect="notes"))
    if work.unsandboxed_since is not None:
        agent = "An agent of its mission" if task.step or task.kind == "mission" else "The agent"
        away = task.attempts[-1].satellite if task.attempts else None
        user = f"the user of {away}" if away else "your user"
        message = f"{agent} ran without a sandbox, so it could reach all that {user} can."
        findings.append(Finding(kind="agent_unsandboxed", message=message, effect="notes"))
        if altered := changed_since(work.base, work.unsandboxed_since):
            message = f"{altered} is part of the checks' environment, and was written while the agent could reach it."
            findings.append(Finding(kind="environment_altered", message=message, effect="doubts"))
    return tuple(findings)
