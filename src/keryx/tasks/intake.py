"""Preparing a new task: checking its caller and its runner, and fixing its base and its criteria."""

import socket
import uuid
from collections.abc import Set
from pathlib import Path

from keryx.access.limits import allowed_workspace
from keryx.core.errors import Conflict, Forbidden, InvalidInput
from keryx.core.principals import Caller, Principal, Toolchain
from keryx.core.records import now, shorten
from keryx.db.transaction import Reader
from keryx.runners.pool import Runners, installed_agent
from keryx.runners.protocol import Assignment
from keryx.snapshots.capture import capture_base, ignored_matching
from keryx.snapshots.records import Base
from keryx.snapshots.surroundings import with_outside_environments
from keryx.tasks.exams import with_examiner
from keryx.tasks.issues import named_issue
from keryx.tasks.queries import list_tasks
from keryx.tasks.records import ACTIVE, Task
from keryx.tasks.runner_input import pin
from keryx.tasks.services import NotHere, TaskServices
from keryx.tasks.spec import DEFAULT_RUNNER, Destination, TaskSpec
from keryx.tasks.state import HUB, LandingRequest, NextTurn, RunnerOffer, TaskState
from keryx.verify.amendments import whole_base
from keryx.verify.checks.review import PERSON
from keryx.verify.criteria import (
    fix_criteria,
    hidden_by_another_project,
    opening_notes,
    project_file,
    repository_to_work_in,
)
from keryx.verify.requirements import Criteria

GOAL_SHOWN = 2_000


def prepare_task(services: TaskServices, caller: Caller, spec: TaskSpec) -> tuple[Task, TaskState]:
    request = spec.digest
    who, toolchain = caller.principal, caller.toolchain or Toolchain.of_this_process()
    spec = spec.changed(runner=chosen_runner(services, spec, toolchain))
    try:
        if not (spec.satellite or spec.labels):
            services.placer.known_runner(who.project, spec.runner)
    except InvalidInput as error:
        raise InvalidInput(f"`runner`: {error}") from None
    needs_a_place = not spec.tasks or spec.replan  # else a mission's own runner has no work
    if needs_a_place or not (spec.satellite or spec.labels):
        services.placer.why_not_here(who, who.project, spec, None)  # before the snapshot, which takes a while
    spec = with_allowed_workspace(services, who, spec)
    issue, of_the_issue = named_issue(services, caller, spec)
    base, criteria = capture_base_and_criteria(services, spec, toolchain, who)
    if criteria.named and caller.principal.role != "admin":  # or an agent would choose what `pytest` is
        toolchain = toolchain.changed(path=Toolchain.of_this_process().path)
    worker = Assignment(spec.runner, base, toolchain, spec.profile, spec.in_place, model=spec.model)
    place = services.placer.why_not_here(who, who.project, spec, worker) if needs_a_place else NotHere()
    if not spec.tasks:
        require_usable_checks(services, caller.principal, {spec.runner}, criteria)
    known = services.recall(who, spec.goal, criteria) if spec.recall else ()
    task = Task(
        id=uuid.uuid4().hex[:12],
        status="queued",
        goal=f"{issue.title}\n\n{issue.url}" if issue else shorten(spec.goal, GOAL_SHOWN),
        workspace=base.workspace,
        findings=() if spec.read_only or spec.tasks else opening_notes(criteria),
        runner=spec.runner,
        in_place=spec.in_place,
        final_approval=bool(spec.final_approval),
        budget=spec.budget,
        pinned=pin(services, worker, spec.context, () if spec.tasks else spec.skills, earlier=(*of_the_issue, *known)),
        project=caller.principal.project,
        submitted_by=caller.principal.name,
        submitter_id=caller.principal.id,
        branch=base.history.branch if base.history else None,
        base=base.tree,
        created_at=now(),
        updated_at=now(),
    )
    state = TaskState(
        request=request,
        project=task.project,
        token_ids=caller.principal.token_ids,
        spec=spec,
        toolchain=toolchain,
        base=base,
        criteria=criteria,
        tree=base.tree,
        next_turn=NextTurn(reason="goal"),
        attempts_left=spec.max_attempts,
        shadow=(spec.recovery or services.config.recovery) == "shadow",
        **place._asdict(),
        may_leave_sandbox=may_leave_sandbox(services, who),
        machine=socket.gethostname(),
        landing=_asked_landing(task.id, spec, base, who),
        issue=issue,
    )
    of_project = project_file(services.snapshots, whole_base(services.snapshots, base, criteria))[1].examiner
    return task, with_examiner(services, who, state, spec.examiner, of_project, services.config.examiner)


def landing_request(task_id: str, to: Destination, usual: str | None, who: Principal) -> LandingRequest:
    """Fill in a destination's defaults. `usual` is the branch to land on if none is named."""
    if (onto := to.onto or usual) is None:
        raise InvalidInput("no branch is checked out, so name the one to land on with --onto")
    to = Destination(
        onto=onto, branch=to.branch or (f"keryx/{task_id}" if to.pr else None), pr=to.pr, with_exam=to.with_exam
    )
    if to.pr and to.branch == onto:
        raise InvalidInput(f"a pull request into {onto} needs another branch than {onto}")
    return LandingRequest(to=to, asker_id=who.id, token_ids=who.token_ids)


def _asked_landing(task_id: str, spec: TaskSpec, base: Base, who: Principal) -> LandingRequest | None:
    if spec.destination is None:
        return None
    if base.history is None:
        raise InvalidInput("only work in a git repository that has a commit can be landed; `keryx apply` needs none")
    return landing_request(task_id, spec.destination, base.history.branch, who)


def authorise_again(services: TaskServices, principal: Principal, task: Task, state: TaskState) -> TaskState:
    """Check the caller of a reply or a retry.

    The work then runs with no more authority than they or its submitter have.
    """
    if task.examines:
        raise Conflict(f"task {task.id} is an examiner's; reply to task {task.examines[0]}, or retry that")
    if state.single_turn:  # whoever replies may lack the level that the tool took
        raise Conflict(f"task {task.id} was one turn for a `hermes_` tool; call that tool again")
    place = services.placer.why_not_here(principal, task.project, state.spec, None)
    with_allowed_workspace(services, principal, state.spec)
    if place.not_here and state.place_of_conversation(task) == HUB:
        raise Conflict(f"the conversation of task {task.id} is on the hub, which cannot go on: {place.not_here}")
    allowed = state.may_leave_sandbox and may_leave_sandbox(services, principal)
    if place.not_here:
        state = state.changed(not_here=place.not_here, members_only=place.members_only)
    return state.changed(may_leave_sandbox=allowed)


def with_allowed_workspace(services: TaskServices, principal: Principal, spec: TaskSpec) -> TaskSpec:
    """Return `spec` with its workspace resolved, or raise if `principal` may not work there."""
    if spec.in_place and spec.tasks:
        raise InvalidInput("`in_place` is not for a mission: its steps work in copies")
    if spec.workspace is None:
        if spec.in_place:
            raise InvalidInput("`in_place` needs a workspace")
        return spec
    folder = allowed_workspace(spec.workspace, principal, services.config.workspaces, services.home)
    if spec.in_place and principal.role != "admin":
        for name, named in services.config.checks.items():
            if _overlap(folder, named.workspace.resolve()):  # it could rewrite the tests that a policy trusts
                raise Forbidden(f"only an admin may work in place in the workspace of the named checks `{name}`")
    return spec.changed(workspace=str(folder))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def capture_base_and_criteria(
    services: TaskServices, spec: TaskSpec, toolchain: Toolchain, asker: Principal | None = None
) -> tuple[Base, Criteria]:
    workspace = Path(spec.workspace) if spec.workspace else None
    top = _whole_repository(services, spec, workspace, asker) if workspace and asker else None
    snapshot = capture_base(services.snapshots, top or workspace)
    snapshot = snapshot.changed(folder=str(workspace.relative_to(top)) if workspace and top else "")
    snapshot = with_outside_environments(snapshot, toolchain.path)
    hidden = spec.within(snapshot.folder).hidden_files
    if asker and asker.is_limited and ignored_matching(snapshot.changed(environment=()), hidden):
        raise Forbidden(  # or its own hidden check would print them
            "`hidden_files` matches an ignored file that is withheld from agents; for a token, name it in keryx.toml"
        )
    if asker and asker.is_limited and (folder := hidden_by_another_project(services.snapshots, snapshot)):
        raise Forbidden(f"this workspace would show what {folder / 'keryx.toml'} hides; work on that file's folder")
    named = services.config.checks_for(spec.workspace)
    runner = services.config.runners.get(spec.runner)
    can_be_tested = not (spec.read_only or (runner and runner.is_remote))  # a peer never sees the workspace
    path = toolchain.path if can_be_tested else None
    base, criteria = fix_criteria(services.snapshots, snapshot, spec, spec.goal, named, services.config.require, path)
    if spec.in_place and criteria.hidden_tree:
        raise InvalidInput("files in the workspace cannot be hidden from an agent that works in place")
    return base, criteria


def _whole_repository(services: TaskServices, spec: TaskSpec, folder: Path, asker: Principal) -> Path | None:
    """Return the top of the repository above the task's folder, if the task may have all of it.

    Work in place keeps to the folder that was named, and the hub's named checks are for exactly their folder.
    """
    if spec.in_place or (top := repository_to_work_in(services.home, folder)) is None:
        return None
    try:
        allowed_workspace(str(top), asker, services.config.workspaces, services.home)
    except Forbidden:
        return None
    return None if any(_overlap(top, each.workspace.resolve()) for each in services.config.checks.values()) else top


def writers_around(reader: Reader, workspace: str) -> list[Task]:
    """List the unfinished tasks that write in place in this folder, above it or below it."""
    writers = [task for task in list_tasks(reader, None, {*ACTIVE, "waiting"}) if task.in_place and task.is_under_way]
    return [task for task in writers if _overlap(Path(workspace), Path(task.workspace or ""))]


def refuse_overlapping_writer(reader: Reader, task: Task) -> None:
    """Raise if another task writes in place above or below this one's folder.

    Admission orders only those of one folder.
    """
    if task.in_place and task.workspace:
        for other in writers_around(reader, task.workspace):
            if other.workspace != task.workspace:
                raise Conflict("another task is writing in place above or below this folder; wait for it to end")


def require_usable_checks(services: TaskServices, principal: Principal, workers: Set[str], criteria: Criteria) -> None:
    for check in criteria.all:
        check.require_available(services.config)
    for reviewer in (check.reviewer for check in criteria.all if check.reviewer):
        if reviewer in workers:
            raise InvalidInput(f"`{reviewer}` does the work, so it cannot be its reviewer")
        if reviewer != PERSON and reviewer not in services.config.reviewers:
            if reviewer not in services.config.runners:
                raise InvalidInput(
                    f"there is no reviewer `{reviewer}`: name `person`, or a runner or reviewer in config.toml"
                )
            if services.config.runners[reviewer].is_remote:
                raise InvalidInput(f"the peer `{reviewer}` never sees the workspace, so it cannot review")
            require_usable_runner(services, principal, reviewer)


def may_leave_sandbox(services: TaskServices, principal: Principal) -> bool:
    return principal.local or services.config.allow_unsandboxed


def chosen_runner(services: TaskServices, spec: TaskSpec, toolchain: Toolchain) -> str:
    """Return the runner that `spec` names, or else the default."""
    if spec.runner != DEFAULT_RUNNER or DEFAULT_RUNNER in services.config.runners:
        return spec.runner
    needs_hermes = spec.profile is not None or spec.toolsets is not None or bool(spec.skills)
    name, runners = services.config.default_runner, services.config.runners
    if name and not (needs_hermes and name in runners and not runners[name].has_profiles):
        return name
    is_elsewhere = bool(spec.labels) or spec.satellite not in (None, HUB)
    return "hermes" if needs_hermes or is_elsewhere else installed_agent(services.config, toolchain.path) or "hermes"


def require_usable_runner(services: TaskServices, principal: Principal, name: str) -> None:
    if services.runners.get(name).config.is_remote:
        require_a_sandbox_for_checks(services, principal)
    elif not services.runners.is_isolated(name) and not may_leave_sandbox(services, principal):
        raise _unsandboxed(services.sandbox.problem or f'the runner `{name}` has `isolation = "none"`')


def require_runnable_here(
    services: TaskServices, principal: Principal, spec: TaskSpec, worker: Assignment | None
) -> None:
    require_usable_runner(services, principal, spec.runner)
    runner = services.runners.get(spec.runner)
    for name in ("profile", "toolsets"):
        if getattr(spec, name) is not None and not runner.config.has_profiles:
            raise InvalidInput(f"`{name}` is for Hermes, and the runner `{spec.runner}` is not Hermes")
    if spec.model is not None and not runner.config.can_set_model:
        raise InvalidInput(f"`model`: Keryx cannot set the model of `{spec.runner}`; set it in that agent's settings")
    for name in ("read_only", "never_ask"):
        if getattr(spec, name) and not runner.is_isolated:
            raise InvalidInput(f"`{name}` needs the sandbox, and the runner `{spec.runner}` has none here")
    if worker:
        runner.prepare(worker)


def require_a_sandbox_for_checks(services: TaskServices, principal: Principal) -> None:
    """Raise if this caller's checks would run without a sandbox. They run on the hub, wherever the agent does."""
    if services.sandbox.problem and not may_leave_sandbox(services, principal):
        raise _unsandboxed(services.sandbox.problem)


def _unsandboxed(why: str) -> Forbidden:
    return Forbidden(
        f"this would run without a sandbox ({why}); a token needs `allow_unsandboxed = true` in config.toml"
    )


def offer_of(runners: Runners, name: str) -> RunnerOffer:
    return RunnerOffer.of(runners.get(name).config, isolated=runners.is_isolated(name))
