"""A task as the verifier and its receipt need it."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from keryx.access.tokens import local_principal
from keryx.actions.queries import list_actions
from keryx.actions.records import UNCLAIMED, UNRELEASED, Action
from keryx.core.cost import Cost
from keryx.db.transaction import Reader
from keryx.runners.pool import AgentInstance
from keryx.runners.reviewers import reviewers
from keryx.snapshots.environment import changed_since
from keryx.snapshots.merge import examine_resolution
from keryx.snapshots.records import Isolation
from keryx.tasks.queries import list_tool_calls
from keryx.tasks.records import Attempt, Task
from keryx.tasks.runner_input import assignment_of, pinned_text
from keryx.tasks.services import TaskServices
from keryx.tasks.state import LANDING_SYSTEM, TaskState
from keryx.tasks.step_queries import list_steps
from keryx.transcripts.records import Transcript
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.conflicts import conflict_findings
from keryx.verify.findings import Finding
from keryx.verify.records import Committed, Judgement
from keryx.verify.request import VerifyRequest

_MAX_ACTIONS_WEIGHED = 500


def transcript_of(reader: Reader, task_id: str, attempts: Sequence[Attempt], state: TaskState) -> Transcript:
    return Transcript(
        format=state.spec.runner if state.session_id and not _is_a_peers(attempts) else "command",
        goal=state.spec.goal,
        calls=tuple(call for attempt in attempts for call in list_tool_calls(reader, task_id, attempt.number)),
        report=state.report,
        session_id=state.session_id,
    )


def sees_outside_state(services: TaskServices, state: TaskState) -> bool:
    runner = services.config.runners.get(state.spec.runner)
    on_host = runner is not None and runner.works_on_host and state.mission is None and not state.not_here
    return on_host or any(isinstance(check, ProcessCheck) and check.network for check in state.criteria.all)


def verify_request_of(
    services: TaskServices,
    task: Task,
    state: TaskState,
    stop: threading.Event,
    add_cost: Callable[[Cost], None],
    agent: AgentInstance | None = None,
) -> VerifyRequest:
    # The agent's commits live in its copy, and an earlier round's copy is gone.
    checkouts = [agent.copy.folder] if agent and state.round == 1 and not state.interruptions else []
    if checkouts and state.base.workspace and (Path(state.base.workspace) / ".git").exists():
        checkouts.append(Path(state.base.workspace))
    worker = assignment_of(state)
    # Whoever replies to a verdict or a failure has seen what was not done before it.
    pairs = list(itertools.pairwise(task.attempts))
    seen = [a.number for a, b in pairs if b.reason == "reply" and (a.verdict or a.status == "failed")]
    latest = task.attempts[max(seen, default=0) :]
    unjudged = task.attempts[max((a.number for a, _ in pairs if a.verdict or a.status != "completed"), default=0) :]
    with services.store.read() as reader:
        transcript = transcript_of(reader, task.id, task.attempts, state)
        actions = list_actions(reader, None, UNRELEASED, task.id, limit=_MAX_ACTIONS_WEIGHED)[::-1]
    actions = [each for each in actions if each.action.target_system != LANDING_SYSTEM]
    return VerifyRequest(
        base=state.base,
        result=state.tree,
        criteria=state.criteria,
        path=state.toolchain.path,
        stop=stop,
        transcript=transcript,
        denied=tuple(request for attempt in task.attempts for request in attempt.denied) + _refused(actions),
        denied_lately=tuple(request for attempt in latest for request in attempt.denied),
        not_done=(*(what for attempt in unjudged for what in attempt.cut_short), *_not_done(actions, latest)),
        has_unknown_outcome=any(each.status == "unknown" for each in actions),
        checkouts=tuple(checkouts),
        reviewers=reviewers(
            services.config,
            services.runners,
            worker if task.has_own_agent else replace(worker, runner=""),
            state.tree,
            stop,
            add_cost,
        ),
        persons_review=state.persons_review,
        issue="".join(pinned_text(services, (each for each in task.pinned if each.kind == "issue"))),
        outside_state=task.id if sees_outside_state(services, state) else None,
        left_out=state.left_out,
        held_back=state.held_back,
        in_place=task.in_place,
        is_the_owners=_has_only_the_owners_checks(task, state),
        needs_new_proof=_is_a_peers(task.attempts),
        known=(
            *_about_the_run(task, state),
            *_about_actions(actions),
            *_about_the_conflict(services, state),
            *state.against_the_report,
        ),
    )


def _has_only_the_owners_checks(task: Task, state: TaskState) -> bool:
    owner, criteria = local_principal(), state.criteria
    has_others = any(each.origin == "landed" for each in criteria.checks) or any(
        each.replaced and each.by != owner.name for each in criteria.amendments
    )
    return task.submitter_id == owner.id and not (task.mission_id or state.mission or has_others)


def _about_the_conflict(services: TaskServices, state: TaskState) -> tuple[Finding, ...]:
    if (merge := state.conflict) is None:
        return ()
    return tuple(conflict_findings(examine_resolution(services.snapshots, merge.version, merge.clashes, state.tree)))


def receipt_for(
    services: TaskServices, task: Task, state: TaskState, judgement: Judgement, committed: Committed | None = None
) -> str:
    """Sign a receipt.

    A mission's result, or what a step ships, was only as isolated as the least isolated of its steps.
    """
    attempt = task.last_attempt if task.has_own_agent else None
    return services.signer.issue(
        judgement,
        state.base,
        state.criteria,
        task_id=task.id,
        attempt=len(task.attempts) if attempt else None,
        project=task.project,
        agent_isolation=attempt.isolation if attempt else _isolation_of_the_steps(services, task, state),
        satellite=attempt.satellite if attempt else None,
        committed=committed,
    )


def _isolation_of_the_steps(services: TaskServices, task: Task, state: TaskState) -> Isolation:
    if state.unsandboxed_since is not None:
        return "none"
    with services.store.read() as reader:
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
    """Describe the hub's actions that the agent asked for in these attempts, and that ended without success.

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


def _about_the_run(task: Task, state: TaskState) -> tuple[Finding, ...]:
    denied = dict.fromkeys(request for attempt in task.attempts for request in attempt.denied)
    findings = [
        Finding(kind="action_denied", message=f"Denied as dangerous: {each}", effect="notes") for each in denied
    ]
    unreachable = dict.fromkeys(each for attempt in task.attempts for each in attempt.unreachable)
    findings += [Finding(kind="connection_refused", message=each, effect="notes") for each in unreachable]
    results = [attempt.result for attempt in task.attempts[-2:]]
    if results == [state.tree] * 2 and task.last_attempt.reason == "reply":
        message = "The reply changed no file. The verdict is still about the task's own checks, not about the reply."
        findings.append(Finding(kind="reply_changed_nothing", message=message, effect="notes"))
    for before, after in itertools.pairwise(task.attempts):
        is_cut = before.status == "interrupted" or before.satellite != after.satellite
        if is_cut and before.session_id not in (None, after.session_id):
            message = f"The conversation of attempt {before.number} was out of reach, so the next began a new one."
            findings.append(Finding(kind="conversation_lost", message=message, effect="notes"))
    if state.unsandboxed_since is not None:
        agent = "An agent of its mission" if task.step or task.kind == "mission" else "The agent"
        away = task.last_attempt.satellite if task.attempts else None
        user = f"the user of {away}" if away else "your user"
        message = f"{agent} ran without a sandbox, so it could reach all that {user} can."
        findings.append(Finding(kind="agent_unsandboxed", message=message, effect="notes"))
        if altered := changed_since(state.base, state.unsandboxed_since):
            message = f"{altered} is part of the checks' environment, and was written while the agent could reach it."
            findings.append(Finding(kind="environment_altered", message=message, effect="doubts"))
    return tuple(findings)
