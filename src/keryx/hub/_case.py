"""A task's record, put as a runner and the verifier need it."""

import threading
from collections.abc import Callable
from pathlib import Path

from keryx.hub._kit import Kit
from keryx.hub._tool_log import transcript_of
from keryx.model.checks import ProcessCheck
from keryx.model.cost import Cost
from keryx.model.task import Task
from keryx.model.verdict import Finding
from keryx.model.work import Work
from keryx.runners import Assignment, Workplace, reviewers
from keryx.snapshots import changed_since
from keryx.verify import Case


def assignment_of(work: Work) -> Assignment:
    return Assignment(work.spec.runner, work.base, work.toolchain, work.spec.profile, work.spec.in_place)


def sees_outside_state(kit: Kit, work: Work) -> bool:
    on_host = kit.runners.get(work.spec.runner).config.isolation == "none"
    return on_host or any(isinstance(check, ProcessCheck) and check.network for check in work.criteria.all)


def case_of(
    kit: Kit,
    task: Task,
    work: Work,
    stop: threading.Event,
    spent: Callable[[Cost], None],
    workplace: Workplace | None = None,
) -> Case:
    # The agent's commits live in its copy, and an earlier round's copy is gone.
    checkouts = [workplace.copy.folder] if workplace and work.round == 1 and not work.interruptions else []
    if checkouts and work.base.workspace and (Path(work.base.workspace) / ".git").exists():
        checkouts.append(Path(work.base.workspace))
    return Case(
        base=work.base,
        result=work.tree,
        criteria=work.criteria,
        path=work.toolchain.path,
        stop=stop,
        transcript=transcript_of(kit.task_folder(task.id), task.attempts, work),
        denied=tuple(request for attempt in task.attempts for request in attempt.denied),
        checkouts=tuple(checkouts),
        reviewers=reviewers(kit.config, kit.runners, assignment_of(work), work.tree, stop, spent),
        persons_review=work.persons_review,
        outside_state=task.id if sees_outside_state(kit, work) else None,
        left_out=workplace.copy.left_out if workplace else tuple,
        known=_about_the_run(task, work),
    )


def _about_the_run(task: Task, work: Work) -> tuple[Finding, ...]:
    denied = dict.fromkeys(request for attempt in task.attempts for request in attempt.denied)
    findings = [
        Finding(kind="action_denied", message=f"Denied as dangerous: {each}", effect="notes") for each in denied
    ]
    results = [attempt.result for attempt in task.attempts[-2:]]
    if results == [work.tree] * 2 and task.attempts[-1].reason == "reply":
        message = "The reply changed no file. The verdict is still about the task's own checks, not about the reply."
        findings.append(Finding(kind="reply_changed_nothing", message=message, effect="notes"))
    if work.unsandboxed_since is not None:
        message = "The agent ran without a sandbox, so it could reach all that your user can."
        findings.append(Finding(kind="agent_unsandboxed", message=message, effect="notes"))
        if altered := changed_since(work.base, work.unsandboxed_since):
            message = f"{altered} is part of the checks' environment, and was written while the agent could reach it."
            findings.append(Finding(kind="environment_altered", message=message, effect="doubts"))
    return tuple(findings)
