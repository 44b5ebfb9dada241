"""The shapes of a swarm workflow, a mission spec and a mission plan."""

from typing import Annotated, Literal, NoReturn

from pydantic import BeforeValidator, Field

from keryx.compat.hermes_gpt.contract import LOWER, Authority, Id, Name, Note, Objective, Order, Part, Text
from keryx.core.records import Sha256
from keryx.runners.instructions import SkillRef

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


class Stage(Order):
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


class Skill(Part, SkillRef):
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
    skills: tuple[Skill, ...] = ()
    final_approval_required: bool = True


class Capability(Part):
    profile: Annotated[Name, LOWER] | None = None
    skills: tuple[Text, ...] = ()
    authorization_class: Annotated[Authority, LOWER] = "reversible_write"


class Estimate(Part):
    est_minutes: int = Field(0, ge=0)
    est_tokens: int = Field(0, ge=0)


class Node(Part):
    format: Literal["hermes.plan-node/v1"] = Field("hermes.plan-node/v1", alias="schema")
    node_id: Name
    kind: _Kind = "single"
    owner: Annotated[Name, LOWER]
    parents: tuple[Name, ...] = ()
    objective_sha256: _Withheld = None
    objective_len: _Withheld = None
    objective: Objective
    capability_req: Capability = Field(default_factory=Capability)
    budget: Estimate = Field(default_factory=Estimate)
    expected_artifacts: tuple[Text, ...] = Field((), max_length=32)
    contract_ref: Note = ""
    contract_sha256: Note = ""


class Plan(Part):
    format: Literal["hermes.mission-plan/v1"] = Field(alias="schema")
    mission_id: Id
    version: int = Field(1, ge=1)
    decomposition: Note = ""
    objective_sha256: _Withheld = None
    objective_len: _Withheld = None
    objective: Objective | None = None
    nodes: tuple[Node, ...] = Field(min_length=1, max_length=64)
