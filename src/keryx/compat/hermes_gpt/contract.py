"""The work contract, cleaned as hermes-gpt cleans it, since its hash is taken over the result."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from keryx.core.records import Record, short_for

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
        """Null means absent, except for a switch, where hermes-gpt would read it as false."""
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


class Artifact(Part):
    path: Text
    must_exist: bool = True
    min_bytes: int = Field(0, ge=0)


class Test(Part):
    name: Text
    command: Text
    workdir: Note = ""


class Review(Part):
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


class Order(Part):
    """What a contract, a stage and a plan's node have in common."""

    objective: Objective
    forbidden_actions: tuple[ForbiddenAction, ...] = Field((), max_length=32)
    expected_artifacts: tuple[Artifact, ...] = Field((), max_length=32)
    tests: tuple[Test, ...] = Field((), max_length=16)
    review_requirements: Review = Field(default_factory=Review)
    completion_criteria: Completion | None = None
    inputs: tuple[Text, ...] = Field((), max_length=64)
    constraints: tuple[Text, ...] = Field((), max_length=64)
    authorization: Annotated[Authorization, BeforeValidator(short_for("class"))] | None = None
    execution: Execution | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_authorization_on_top(cls, data: object) -> object:
        """hermes-gpt also takes it among the criteria, and ignores that one if there is one on top."""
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


class Contract(Order):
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
