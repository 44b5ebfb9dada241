"""Translating each of hermes-gpt's four documents into a task or a mission."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from keryx.compat.hermes_gpt.documents import (
    Contract,
    ExpectedArtifact,
    Mission,
    MissionPlan,
    PlanNode,
    Stage,
    Swarm,
    WorkOrder,
    resolved,
)
from keryx.compat.hermes_gpt.terms import (
    ROUTERS,
    Fact,
    Roster,
    Worker,
    WorkTerms,
    facts_of,
    goal_of,
    joined,
    refusal,
    relative_file,
)
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.runners.instructions import ContextRef, SkillRef
from keryx.runners.registry import RunnerPoolSettings
from keryx.tasks.spec import StepSpec, TaskSpec
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.file import FileCheck
from keryx.verify.checks.paths import PathsCheck
from keryx.verify.checks.registry import AnyCheck
from keryx.verify.checks.review import PERSON, ReviewCheck

_STAGE_ATTEMPTS = 2  # hermes-gpt returns a stage for rework once
_MEANING = {"require": "no-regression"}  # a contract is satisfied when its tests pass, whether or not they did before
_KEY = re.compile(r"`(?:tasks\.(\d+)\.?)?([\w.]*)`")
_UNKNOWN = re.compile(r"(?:`[\w.]+`: )?((?:there is no runner|Hermes has no profile) `([\w-]+)`.*)", re.DOTALL)


def translate(
    document: Mapping[str, Any], folder: Path, config: RunnerPoolSettings, runner: str | None = None
) -> TaskSpec:
    """Translate a document into a task.

    A relative workspace starts from `folder`, and `runner` overrides all others.
    """
    roster = Roster(config, runner)
    match document["schema"]:
        case "hermes.work-contract/v1":
            return of_contract(validate(Contract, document), folder, roster)
        case "hermes.swarm-workflow/v1":
            return _of_swarm(validate(Swarm, document), folder, roster)
        case "hermes.mission-spec/v1":
            return _of_mission(validate(Mission, document), roster)
        case "hermes.mission-plan/v1":
            return _of_plan(validate(MissionPlan, document), roster)
    names = (f"hermes.{name}/v1" for name in ("work-contract", "swarm-workflow", "mission-spec", "mission-plan"))
    raise refusal("schema", f"must be one of {', '.join(names)}; Keryx's own files have none")


def of_contract(contract: Contract, folder: Path, roster: Roster) -> TaskSpec:
    scope, agent, profile = contract.allowed_scope, contract.assigned_agent, contract.assigned_profile
    if len(scope.workspaces) > 1:
        raise refusal("allowed_scope.workspaces.1", "a task has one workspace; name a folder that holds them all")
    if profile not in scope.profiles:
        raise refusal("assigned_profile", f"`{profile}` is not in `allowed_scope.profiles`")
    terms = WorkTerms(contract, resolved(folder, scope.workspaces[0]), roster)
    if terms.needs_review and contract.review_requirements.reviewer == agent:
        raise refusal("review_requirements.reviewer", f"`{agent}` does the work, so it cannot be its reviewer")
    # With the hash in the goal, no two contracts make the same task.
    facts = [("Contract", f"{contract.task_id}, SHA-256 {contract.sha256(folder)}"), ("For", f"{agent}, as {profile}")]
    goal, checks = goal_of(contract.objective, [*facts, *facts_of(contract)]), terms.checks()
    steps = []
    if contract.is_high_impact:
        own = [check for check in checks if not isinstance(check, ReviewCheck)]
        steps = _after_approval(_step("objective", id="work", goal=goal, checks=own))
    return _task(
        roster.worker(agent, profile, contract.execution),
        goal=goal,
        workspace=str(terms.workspace),
        # Only its own terms satisfy a contract. This check limits nothing, and keeps Keryx from finding any.
        checks=checks or [PathsCheck(kind="paths", only=("**",))],
        tasks=steps,
        timeout_seconds=terms.options.timeout,
        final_approval=contract.is_unapproved,
    )


def _of_swarm(swarm: Swarm, folder: Path, roster: Roster) -> TaskSpec:
    if len(swarm.stages) > swarm.max_stages:
        raise refusal("stages", f"there are {len(swarm.stages)}, and `max_stages` is {swarm.max_stages}")
    workspace = resolved(folder, swarm.workspace)
    repos = {f"stages.{position}.worktree.repo": each.worktree.repo for position, each in enumerate(swarm.stages)}
    for place, repo in {"project.repo": swarm.project.repo, **repos}.items():
        if repo and resolved(folder, repo) != workspace:
            raise refusal(place, "a mission has one workspace, so this must be the same as `workspace`")
    groups = [
        _of_stage(stage, WorkTerms(stage, workspace, roster, f"stages.{position}."))
        for position, stage in enumerate(swarm.stages)
    ]
    return _mission(
        groups,
        goal=goal_of(swarm.title, [("Workflow", swarm.workflow_id), ("Project", swarm.project.slug)]),
        workspace=str(workspace),
        max_parallel=min(swarm.max_parallel, swarm.board_cap),
        max_attempts=_STAGE_ATTEMPTS,
    )


def _of_stage(stage: Stage, terms: WorkTerms) -> list[StepSpec]:
    goal = goal_of(stage.objective, [("For", stage.owner), *facts_of(stage)])
    basics = {"id": stage.id, "needs": stage.parents, "goal": goal}
    review = stage.review_requirements
    if stage.kind == "approval" or (terms.needs_review and review.reviewer == stage.owner):
        # A stage that names its owner as its reviewer is that owner's review of the stages before it.
        terms.refuse_what_cannot_be_met()
        for key in ("tests", "expected_artifacts", "forbidden_actions", "execution"):
            if getattr(stage, key):
                raise refusal(terms.place + key, "an approval or a review does no work; put this on another stage")
        by = terms.roster.reviewer(review.reviewer) if terms.needs_review else PERSON
        if by == PERSON:
            return [_step(terms.place, **basics, kind="approval")]
        if stage.kind == "approval":
            raise refusal(f"{terms.place}review_requirements.reviewer", "only a person decides an approval")
        step = _step(terms.place, **basics, kind="review", runner=by)
        asks = review.approval_required or stage.is_high_impact or stage.is_unapproved
        return _after_approval(step) if asks else [step]
    step = _step(
        terms.place,
        **basics,
        **vars(terms.roster.worker(stage.owner, stage.owner, stage.execution)),
        checks=terms.checks(),
        timeout_seconds=terms.options.timeout,
        final_approval=stage.is_unapproved,
    )
    return _after_approval(step) if stage.is_high_impact else [step]


def _of_plan(plan: MissionPlan, roster: Roster) -> TaskSpec:
    facts = [("Mission", plan.mission_id), ("Version of the plan", plan.version), ("Made by", plan.decomposition)]
    groups = [_of_node(node, roster, f"nodes.{position}.") for position, node in enumerate(plan.nodes)]
    return _mission(groups, goal=goal_of(plan.objective or f"Carry out the plan of {plan.mission_id}.", facts))


def _of_node(node: PlanNode, roster: Roster, place: str) -> list[StepSpec]:
    if node.contract_sha256:
        raise refusal(f"{place}contract_sha256", "Keryx does not have that contract, so it cannot hold the work to it")
    needed, minutes, tokens = node.capability_req, node.budget.est_minutes, node.budget.est_tokens
    order = WorkOrder(
        objective=node.objective, expected_artifacts=[ExpectedArtifact(path=each) for each in node.expected_artifacts]
    )
    facts: list[Fact] = [
        ("For", joined(node.owner, needed.profile if needed.profile != node.owner else None)),
        ("Contract", node.contract_ref),
        ("Estimate, not a limit", joined(f"{minutes:,} minutes" * bool(minutes), f"{tokens:,} tokens" * bool(tokens))),
        ("Authorization", needed.authorization_class),
    ]
    basics = {"id": node.node_id, "needs": node.parents, "goal": goal_of(node.objective, [*facts, *facts_of(order)])}
    if node.kind == "approval":
        for key, value in {
            "expected_artifacts": node.expected_artifacts,
            "capability_req.skills": needed.skills,
        }.items():
            if value:
                raise refusal(place + key, "an approval does no work; put this on another node")
        return [_step(place, **basics, kind="approval")]
    checks: list[AnyCheck] = [
        FileCheck(kind="file", path=relative_file(name, f"{place}expected_artifacts.{position}"))
        for position, name in enumerate(node.expected_artifacts)
    ]
    if needed.authorization_class in ("none", "read_only"):
        checks.append(PathsCheck(kind="paths", only=()))
    profile = needed.profile or node.owner
    worker = roster.worker(node.owner if roster.is_runner(node.owner) else profile, profile)
    step = _step(place, **basics, **vars(worker), checks=checks, skills=needed.skills)
    return _after_approval(step) if needed.authorization_class == "high_impact" else [step]


def _of_mission(mission: Mission, roster: Roster) -> TaskSpec:
    for position, skill in enumerate(mission.skills):
        if skill.version and not skill.sha256:
            raise refusal(f"skills.{position}.version", "Keryx pins a skill by its content; add `sha256`")
    facts: list[Fact] = [("Title", mission.title), ("Mission", mission.mission_id), ("For", mission.owner_profile)]
    facts += [("Reference", joined(each.label, each.kind, each.ref)) for each in mission.context_refs]
    facts += [("Skill", joined(each.name, each.version, each.ref)) for each in mission.skills]
    return _task(
        roster.worker(mission.owner_profile, mission.owner_profile),
        goal=goal_of(mission.objective, facts, mission.acceptance_criteria),
        context=list(_files_of(mission)),
        skills=[SkillRef(name=each.name, sha256=each.sha256) for each in mission.skills],
        final_approval=mission.final_approval_required,
    )


def _files_of(mission: Mission) -> Iterator[ContextRef]:
    for position, each in enumerate(mission.context_refs):
        if each.sha256 and ":" in each.ref:
            raise refusal(f"context_refs.{position}.sha256", "Keryx can check this only for a file of the workspace")
        if each.sha256 or each.kind == "file":
            yield ContextRef(path=relative_file(each.ref, f"context_refs.{position}.ref"), sha256=each.sha256)


def _after_approval(step: StepSpec) -> list[StepSpec]:
    """Put an approval step before this one. Its id has a dot, which no id of hermes-gpt's has."""
    gate = _step(
        "objective",
        id=f"{step.id[:55]}.approval",
        kind="approval",
        needs=step.needs,
        goal=f"May this start? {step.goal}",
    )
    return [step.changed(needs=(*step.needs, gate.id)), gate]


def _mission(groups: Sequence[Sequence[StepSpec]], **fields: Any) -> TaskSpec:
    """Build a mission. Added approvals come last, so that each step keeps its position in the document."""
    steps = [group[0] for group in groups] + [step for group in groups for step in group[1:]]
    # Without checks of its own a mission is unproven, and a later step could undo an earlier one unseen.
    checks = [check for step in steps for check in step.checks if isinstance(check, CommandCheck | FileCheck)]
    needed = {name for step in steps for name in step.needs}
    last = [step.kind for step in steps if step.id not in needed]
    whole = {"checks": [each for at, each in enumerate(checks) if each not in checks[:at]], "tasks": steps}
    return validate(TaskSpec, fields | whole | _MEANING | {"final_approval": last != ["approval"]})


def _task(worker: Worker, **fields: Any) -> TaskSpec:
    return validate(TaskSpec, vars(worker) | fields | _MEANING)


def _step(place: str, **fields: Any) -> StepSpec:
    try:
        return validate(StepSpec, fields)
    except InvalidInput as error:
        raise refusal(place.rstrip("."), str(error)) from None


def in_foreign_terms(message: str, document: Mapping[str, Any]) -> str:
    listed = next((name for name in ("stages", "nodes") if isinstance(document.get(name), list)), None)
    if not listed and (unknown := _UNKNOWN.match(message)):
        names = {key: document.get(key) for key in ("assigned_agent", "assigned_profile", "owner_profile")}
        for place, name in {"execution.backend": _backend(document), **names}.items():
            if name == unknown[2]:
                return f"`{place}`: {unknown[1]}"
    if not (key := _KEY.match(message)):
        return message
    head = key[2].partition(".")[0]
    if listed and key[1] and int(key[1]) < len(document[listed]):
        own = {
            "id": ".id" if listed == "stages" else ".node_id",
            "needs": ".parents",
            "runner": ".execution.backend" if _backend(document[listed][int(key[1])]) else ".owner",
            "skills": ".capability_req.skills",
        }
        place = f"{listed}.{key[1]}{own.get(head, '')}"
    else:
        profile = "assigned_profile" if "assigned_profile" in document else "profile"
        place = {"context": "context_refs", "profile": profile}.get(head, "")
    return f"`{place}`{message[key.end() :]}" if place else message


def _backend(order: Mapping[str, Any]) -> object:
    execution = order.get("execution")
    backend = execution.get("backend") if isinstance(execution, dict) else None
    return None if backend in ROUTERS else backend
