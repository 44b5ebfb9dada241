"""Translating each of hermes-gpt's four documents into a task or a mission: its goal, its checks and its runner."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from keryx.compat.hermes_gpt.documents import (
    Contract,
    Execution,
    ExpectedArtifact,
    Mission,
    MissionPlan,
    PlanNode,
    Stage,
    Swarm,
    Test,
    WorkOrder,
    resolved,
)
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput
from keryx.core.records import Record, shorten
from keryx.runners.instructions import ContextRef, SkillRef
from keryx.runners.registry import RunnerPoolSettings
from keryx.tasks.spec import StepSpec, TaskSpec
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.file import FileCheck
from keryx.verify.checks.forbidden import ForbiddenCheck
from keryx.verify.checks.paths import PathsCheck
from keryx.verify.checks.registry import AnyCheck
from keryx.verify.checks.review import PERSON, ReviewCheck

_TEST_SECONDS = 120
_GOOD_ENDS = {"completed", "done", "succeeded", "success"}
_COMMANDS = {
    "force_push": ("git push --force*", "git push -f*", "git push -[!-]*f*", "git push +*", "git push --mirror"),
    "git_add_all": ("git add -A*", "git add -[!-]*A*", "git add --all", "git add ."),
    "git_commit": ("git commit",),
    "git_push": ("git push",),
}
Fact = tuple[str, object]
ROUTERS = ("auto", "fleet")
"""Backends that only pass the work on to its agent."""

_STAGE_ATTEMPTS = 2  # hermes-gpt returns a stage for rework once
_MEANING = {"require": "no-regression"}  # a contract is satisfied when its tests pass, whether or not they did before
_KEY = re.compile(r"`(?:tasks\.(\d+)\.?)?([\w.]*)`")
_UNKNOWN = re.compile(r"(?:`[\w.]+`: )?((?:there is no runner|Hermes has no profile) `([\w-]+)`.*)", re.DOTALL)


class _Options(Record):
    timeout: float | None = Field(None, gt=0, le=86_400)
    sandbox: Literal["read-only", "workspace-write"] | None = None


def refusal(place: str, why: str) -> InvalidInput:
    return InvalidInput(f"`{place}`: {why}")


def relative_file(path: str, place: str) -> str:
    try:
        return validate(ContextRef, {"path": path}).path
    except InvalidInput:
        raise refusal(place, "must be a path inside the workspace, and outside .git") from None


@dataclass(frozen=True)
class Worker:
    runner: str
    profile: str | None


@dataclass(frozen=True)
class Roster:
    config: RunnerPoolSettings
    override: str | None = None
    """The runner that the user chose for all the work."""

    def is_runner(self, name: str) -> bool:
        """Whether config.toml names this runner. Built-in ones do not count, as a person may be called `codex`."""
        return name in self.config.runners and self.config.runners[name].is_configured

    def worker(self, agent: str, profile: str, execution: Execution | None = None) -> Worker:
        is_runner = self.is_runner(agent)
        # Only Hermes takes a profile, so `default` has to mean none.
        own = None if profile == "default" or (is_runner and profile == agent) else profile
        backend = execution.backend if execution and execution.backend not in ROUTERS else None
        if chosen := self.override or backend:
            runner = self.config.runners.get(chosen)
            return Worker(chosen, None if runner and runner.kind != "hermes" else own)
        return Worker(agent if is_runner or agent not in (profile, "auto", "default") else "hermes", own)

    def reviewer(self, name: str) -> str:
        return name if self.is_runner(name) or name in self.config.reviewers else PERSON


@dataclass(frozen=True)
class WorkTerms:
    order: WorkOrder
    workspace: Path
    roster: Roster
    place: str = ""
    """The prefix of the order's field names, for error messages."""

    @property
    def options(self) -> _Options:
        try:
            return validate(_Options, self.order.execution.options if self.order.execution else {})
        except InvalidInput as error:
            raise self._refusal("execution.options", f"{error}; a runner's settings are in config.toml") from None

    @property
    def needs_review(self) -> bool:
        criteria = self.order.completion_criteria
        return self.order.review_requirements.required or bool(criteria and criteria.review_satisfied)

    def checks(self) -> list[AnyCheck]:
        self.refuse_what_cannot_be_met()
        order, checks = self.order, list[AnyCheck]()
        for position, artifact in enumerate(order.expected_artifacts):
            path = relative_file(self._from_the_root(artifact.path), f"{self.place}expected_artifacts.{position}.path")
            if artifact.must_exist:
                checks.append(FileCheck(kind="file", path=path, min_bytes=artifact.min_bytes))
        checks += [self._command(test, f"tests.{position}") for position, test in enumerate(order.tests)]
        may_write = order.authorization is None or order.authorization.level not in ("none", "read_only")
        if self.options.sandbox == "read-only" or not may_write:
            checks.append(PathsCheck(kind="paths", only=()))
        return [*checks, *self._bans_and_reviews()]

    def refuse_what_cannot_be_met(self) -> None:
        criteria, claim = self.order.completion_criteria, self.order.authorization
        if criteria and not criteria.run_state.terminal:
            raise self._refusal("completion_criteria.run_state.terminal", "Keryx judges only a run that has ended")
        if criteria and not _GOOD_ENDS & set(criteria.run_state.outcome_ok):
            why = f"Keryx passes only a run that ended well, so name one of: {', '.join(sorted(_GOOD_ENDS))}"
            raise self._refusal("completion_criteria.run_state.outcome_ok", why)
        if criteria and criteria.tests_pass and not self.order.tests:
            raise self._refusal("completion_criteria.tests_pass", "there are no `tests` to pass")
        if (
            claim
            and self.order.is_high_impact
            and not (claim.approved and claim.approved_by and claim.approval_reference)
        ):
            raise self._refusal(
                "authorization", "`high_impact` needs `approved`, `approved_by` and `approval_reference`"
            )

    def _command(self, test: Test, key: str) -> CommandCheck:
        """Turn a test into a command check. hermes-gpt uses no shell, so each word is quoted."""
        try:
            words = shlex.split(test.command)
        except ValueError as error:
            raise self._refusal(f"{key}.command", str(error).lower()) from None
        # As plain arguments, what follows an operator would never run, and the test could pass without it.
        if re.search(r"[;&|<>`\n]", re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", test.command)):
            raise self._refusal(f"{key}.command", "must be one command, with no shell operator")
        move = ""
        if (folder := self._from_the_root(test.workdir)) != ".":
            move = f"cd {shlex.quote('./' + relative_file(folder, f'{self.place}{key}.workdir'))} && "
        return CommandCheck(run=move + shlex.join(words), timeout_seconds=_TEST_SECONDS)

    def _bans_and_reviews(self) -> Iterator[AnyCheck]:
        review, criteria = self.order.review_requirements, self.order.completion_criteria
        reviewers = [self.roster.reviewer(review.reviewer)] * self.needs_review + [PERSON] * review.approval_required
        for_a_person = []
        for position, ban in enumerate(self.order.forbidden_actions):
            if commands := _commands_of(ban.action):
                yield ForbiddenCheck(kind="forbidden", commands=commands)
            elif PERSON in reviewers:  # any other reviewer sees the diff, and not what the agent did
                for_a_person.append(ban.action)
            elif criteria is None or criteria.no_forbidden_actions:
                raise self._refusal(
                    f"forbidden_actions.{position}.action",
                    f"Keryx cannot tell from a tool log whether {ban.action[:100]!r} happened; write a command in "
                    "backticks, or have a person look, with `review_requirements.approval_required`",
                )
        bans = f"Did the agent keep from all of these: {', '.join(for_a_person)}?" if for_a_person else None
        for by in dict.fromkeys(reviewers):
            yield ReviewCheck(kind="review", by=by, question=shorten(bans, 7_000) if bans and by == PERSON else None)

    def _from_the_root(self, path: str) -> str:
        return (
            os.path.relpath(resolved(self.workspace, path), self.workspace) if path.startswith("/") else str(Path(path))
        )

    def _refusal(self, key: str, why: str) -> InvalidInput:
        return refusal(self.place + key, why)


def _commands_of(action: str) -> tuple[str, ...]:
    if quoted := re.fullmatch(r"`\s*(\w[^`;&|<>\n]*)`", action):
        return (quoted[1],)
    return _COMMANDS.get(re.sub(r"[ -]", "_", action.lower()), ())


def goal_of(objective: str, facts: Iterable[Fact], criteria: Iterable[str] = ()) -> str:
    """Compose a task's goal. Each fact is one line under its own heading, so none can become a criterion or a check."""
    fences = sum(line.lstrip().startswith(("```", "~~~")) for line in objective.splitlines())
    parts = [objective + "\n```" * (fences % 2)]  # an open fence would hide the criteria
    if lines := [f"- {name}: {_one_line(value)}" for name, value in facts if value]:
        parts.append("\n".join(["# Terms", *lines]))
    if bullets := [f"- {_one_line(each)}" for each in criteria]:
        parts.append("\n".join(["# Acceptance", *bullets]))
    return "\n\n".join(parts)


def facts_of(order: WorkOrder) -> Iterator[Fact]:
    yield from (("Input", each) for each in order.inputs)
    yield from (("Constraint", each) for each in order.constraints)
    for ban in order.forbidden_actions:
        yield f"Forbidden ({ban.level})", joined(ban.action, ban.reason)
    for artifact in order.expected_artifacts:
        size = f"at least {artifact.min_bytes:,} bytes" if artifact.min_bytes else ""
        yield "Expected file" if artifact.must_exist else "Optional file", joined(artifact.path, size)
    yield from (("Test", joined(test.name, test.command)) for test in order.tests)
    yield "Reviewer", order.review_requirements.reviewer
    yield "Evidence for the review", order.review_requirements.evidence
    if claim := order.authorization:
        yield "Authorization", claim.level
        yield "Approval that the document claims, unchecked", joined(claim.approved_by, claim.approval_reference)


def joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _one_line(value: object) -> str:
    return " ".join(str(value).splitlines())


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
