"""hermes-gpt's work contract, swarm workflow, mission spec and mission plan.

Values are cleaned as hermes-gpt cleans them, since a contract's hash is taken over the result.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from keryx.core.records import Record, Sha256, short_for
from keryx.runners.instructions import SkillRef

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
CLEAN = BeforeValidator(lambda value: _CONTROLS.sub("", value).strip() if isinstance(value, str) else value)
LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_UPPER = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)

Note = Annotated[str, Field(max_length=1_000), CLEAN]
Text = Annotated[str, Field(min_length=1, max_length=1_000), CLEAN]
Objective = Annotated[str, Field(min_length=1, max_length=8_000), CLEAN]
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$"), CLEAN]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$"), CLEAN]
Authority = Literal["none", "read_only", "reversible_write", "high_impact"]


class Part(Record):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        """Drop null fields as absent, except for booleans, where hermes-gpt would read null as false."""
        if not isinstance(data, dict):
            return data
        fields = {name for name, field in cls.model_fields.items() if field.annotation is not bool}
        return {key: value for key, value in data.items() if value is not None or key not in fields}


class Scope(Part):
    workspaces: tuple[Text, ...] = Field(min_length=1)
    profiles: tuple[Annotated[Name, LOWER], ...] = Field(min_length=1, max_length=16)


class ForbiddenAction(Part):
    action: Text
    reason: Note = ""
    level: Annotated[Literal["LOW", "MED", "HIGH"], _UPPER] = Field("HIGH", alias="class")


class ExpectedArtifact(Part):
    path: Text
    must_exist: bool = True
    min_bytes: int = Field(0, ge=0)


class Test(Part):
    name: Text
    command: Text
    workdir: Note = ""


class ReviewRequirements(Part):
    required: bool = False
    reviewer: Note = ""
    evidence: Note = ""
    approval_required: bool = Field(default_factory=lambda given: given.get("required", False))


class RunState(Part):
    terminal: bool = True
    outcome_ok: tuple[str, ...] = Field(min_length=1)


class Completion(Part):
    run_state: RunState
    artifacts_present: bool = True
    tests_pass: bool = False
    review_satisfied: bool = False
    no_forbidden_actions: bool = True


class Authorization(Part):
    level: Authority = Field(alias="class")
    approved: bool = False
    approved_by: Text | None = None
    approval_reference: Text | None = None


class Execution(Part):
    backend: Annotated[Name, LOWER]
    options: dict[str, JsonValue] = {}


class WorkOrder(Part):
    """What a contract, a stage and a plan's node have in common."""

    objective: Objective
    forbidden_actions: tuple[ForbiddenAction, ...] = Field((), max_length=32)
    expected_artifacts: tuple[ExpectedArtifact, ...] = Field((), max_length=32)
    tests: tuple[Test, ...] = Field((), max_length=16)
    review_requirements: ReviewRequirements = Field(default_factory=ReviewRequirements)
    completion_criteria: Completion | None = None
    inputs: tuple[Text, ...] = Field((), max_length=64)
    constraints: tuple[Text, ...] = Field((), max_length=64)
    authorization: Annotated[Authorization, BeforeValidator(short_for("class"))] | None = None
    execution: Execution | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_authorization_on_top(cls, data: object) -> object:
        """Move `authorization` up from the criteria, where hermes-gpt also takes it. One at the top level wins."""
        if isinstance(data, dict) and isinstance(criteria := data.get("completion_criteria"), dict):
            rest = dict(criteria)
            if (nested := rest.pop("authorization", None)) is not None and data.get("authorization") is None:
                data = data | {"authorization": nested}
            return data | {"completion_criteria": rest}
        return data

    @property
    def is_high_impact(self) -> bool:
        return self.authorization is not None and self.authorization.level == "high_impact"

    @property
    def is_unapproved(self) -> bool:
        return self.authorization is not None and not self.authorization.approved


class Contract(WorkOrder):
    format: Literal["hermes.work-contract/v1"] = Field(alias="schema")
    task_id: Id
    assigned_agent: Name
    assigned_profile: Name
    allowed_scope: Scope
    completion_criteria: Completion
    authorization: Annotated[Authorization, BeforeValidator(short_for("class"))]

    def canonical(self, folder: Path) -> dict[str, Any]:
        form = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        form["allowed_scope"]["workspaces"] = [str(resolved(folder, each)) for each in self.allowed_scope.workspaces]
        return form

    def sha256(self, folder: Path) -> str:
        text = json.dumps(self.canonical(folder), ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()


def resolved(folder: Path, path: str) -> Path:
    # These two never raise, as Path's methods do for an unknown user or a loop of links.
    return Path(os.path.realpath(folder / os.path.expanduser(path)))  # noqa: PTH111


_Kind = Annotated[Literal["single", "parallel", "approval"], LOWER]
_Digest = Annotated[Sha256 | None, BeforeValidator(lambda value: value or None)]


def _only_a_hash(_: object) -> NoReturn:
    raise ValueError("a stored plan keeps only a hash of each objective; give the text as `objective` instead")


_Withheld = Annotated[None, BeforeValidator(_only_a_hash)]


class Project(Part):
    slug: Note = ""
    repo: Note = ""


class Worktree(Part):
    enabled: bool = False
    repo: Note = ""


class Stage(WorkOrder):
    id: Name
    kind: _Kind = "single"
    owner: Name
    parents: tuple[Name, ...] = ()
    worktree: Worktree = Field(default_factory=Worktree)


class Swarm(Part):
    format: Literal["hermes.swarm-workflow/v1"] = Field(alias="schema")
    workflow_id: Note = ""
    title: Text
    workspace: Text
    project: Project = Field(default_factory=Project)
    max_parallel: int = Field(3, ge=1)
    board_cap: int = Field(4, ge=1)
    max_stages: int = Field(12, ge=1)
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=64)


class Reference(Part):
    kind: Text
    ref: Text
    label: Note = ""
    sha256: _Digest = None


class MissionSkill(Part, SkillRef):
    version: Note = ""
    ref: Note = ""
    sha256: _Digest = None


class Mission(Part):
    format: Literal["hermes.mission-spec/v1"] = Field(alias="schema")
    mission_id: Note = ""
    title: Text
    objective: Objective
    owner_profile: Name = "default"
    acceptance_criteria: tuple[Text, ...] = Field((), max_length=32)
    context_refs: tuple[Reference, ...] = Field((), max_length=64)
    skills: tuple[MissionSkill, ...] = ()
    final_approval_required: bool = True


class CapabilityRequirement(Part):
    profile: Annotated[Name, LOWER] | None = None
    skills: tuple[Text, ...] = ()
    authorization_class: Annotated[Authority, LOWER] = "reversible_write"


class Estimate(Part):
    est_minutes: int = Field(0, ge=0)
    est_tokens: int = Field(0, ge=0)


class PlanNode(Part):
    format: Literal["hermes.plan-node/v1"] = Field("hermes.plan-node/v1", alias="schema")
    node_id: Name
    kind: _Kind = "single"
    owner: Annotated[Name, LOWER]
    parents: tuple[Name, ...] = ()
    objective_sha256: _Withheld = None
    objective_len: _Withheld = None
    objective: Objective
    capability_req: CapabilityRequirement = Field(default_factory=CapabilityRequirement)
    budget: Estimate = Field(default_factory=Estimate)
    expected_artifacts: tuple[Text, ...] = Field((), max_length=32)
    contract_ref: Note = ""
    contract_sha256: Note = ""


class MissionPlan(Part):
    format: Literal["hermes.mission-plan/v1"] = Field(alias="schema")
    mission_id: Id
    version: int = Field(1, ge=1)
    decomposition: Note = ""
    objective_sha256: _Withheld = None
    objective_len: _Withheld = None
    objective: Objective | None = None
    nodes: tuple[PlanNode, ...] = Field(min_length=1, max_length=64)
