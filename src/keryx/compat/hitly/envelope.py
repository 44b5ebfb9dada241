"""Translating what a HITL_y origin posts into an envelope and a request to the gate."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from keryx.core.errors import InvalidInput
from keryx.core.records import Parameters

Decision = Literal["accept", "reject", "edit", "respond", "ignore", "cancel"]
_DECISIONS: tuple[Decision, ...] = ("accept", "reject", "edit", "respond", "ignore", "cancel")
_LABELS = ("externalUrls", "agentId", "systemId", "policyId", "policyRationale", "riskTier", "toolName", "traceId")
_TYPES = {
    "string": "string", "text": "string", "enum": "string", "select": "string", "int": "integer", "integer": "integer",
    "number": "number", "float": "number", "decimal": "number", "boolean": "boolean", "bool": "boolean",
}  # fmt: skip
_BOUNDS = {
    "min": "minimum", "max": "maximum", "minimum": "minimum", "maximum": "maximum", "minLength": "minLength",
    "maxLength": "maxLength", "options": "enum", "values": "enum", "enum": "enum",
}  # fmt: skip


def without_nulls(value: object) -> object:
    """Drop the null values that origins send for absent fields."""
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", coerce_numbers_to_str=True)


class _Action(Camel):
    name: str
    args: Parameters = {}


class _Handle(Camel):
    resume_url: str | None = None
    metadata: Parameters = {}


class _Origin(_Handle):
    plugin: str | None = None
    project_id: str | None = None
    run_id: str | None = None
    step_id: str | None = None
    resume_handle: Annotated[_Handle, BeforeValidator(without_nulls)] = Field(default_factory=_Handle)


class Posted(_Origin):
    """The flat bodies of the `hermes` and `http` origins, or a whole envelope."""

    origin: Annotated[_Origin, BeforeValidator(without_nulls)] = Field(default_factory=_Origin)
    action: _Action | None = None
    action_name: str = "http-callback"
    args: Parameters = {}
    allowed_actions: dict[Decision, bool] = {}
    editable_fields: dict[str, Parameters] = {}
    context_markdown: str = ""
    expires_at: AwareDatetime | None = None

    def text(self, name: str) -> str | None:
        value = (self.model_extra or {}).get(name)
        return str(value) if isinstance(value, str | int) and value != "" else None


def opening_of(posted: Posted, project: str, key: str | None) -> dict[str, Any]:
    """Translate a posted body into the arguments of `approval_open`."""
    plugin = posted.plugin or posted.origin.plugin or "http"
    if plugin not in ("hermes", "http"):
        raise InvalidInput(f"the plugin {plugin[:40]!r} is not supported; `hermes` and `http` origins are")
    action, allowed = _hermes_card(posted) if plugin == "hermes" and not posted.action else _stated(posted)
    if plugin == "hermes":
        allowed["edit"] = False  # that plugin would take an edit for an approval of the old arguments
    run_id = posted.run_id or posted.origin.run_id or posted.text("executionId") or posted.text("requestId")
    run_id = run_id or posted.text("taskId") or posted.text("sessionKey")
    if run_id is None:
        raise InvalidInput("`runId` is needed")
    metadata = posted.metadata or posted.origin.resume_handle.metadata
    origin = {
        "plugin": plugin,
        "projectId": project,
        "runId": run_id,
        "stepId": posted.step_id or posted.origin.step_id,
    }
    envelope = {
        "action": {"name": action.name, "args": action.args},
        "allowedActions": {name: allowed.get(name, name in ("accept", "reject")) for name in _DECISIONS},
        # The address stays out: whoever knows it can send the origin an approval.
        "origin": without_nulls({**origin, "resumeHandle": {"metadata": metadata}}),
        "contextMarkdown": posted.context_markdown or None,
        "metadata": metadata or None,
        "expiresAt": posted.expires_at and posted.expires_at.isoformat(),
        "editableFields": posted.editable_fields or None,
        **{name: (posted.model_extra or {}).get(name) for name in _LABELS},
    }
    url = posted.resume_url or posted.origin.resume_handle.resume_url
    return {
        "key": key,
        "name": action.name,
        "arguments": action.args,
        "actor": {"agent_id": posted.text("agentId") or posted.text("profileName") or plugin, "run_id": run_id},
        "context": posted.context_markdown,
        "expires_at": posted.expires_at,
        "choices": [name for name in _DECISIONS[:4] if allowed.get(name, name in ("accept", "reject"))],
        "editable": {name: _schema(name, field) for name, field in posted.editable_fields.items()},
        "callback": url and {"url": url, "echo": metadata},
        "envelope": without_nulls(envelope),
    }


def _stated(posted: Posted) -> tuple[_Action, dict[Decision, bool]]:
    return posted.action or _Action(name=posted.action_name, args=posted.args), dict(posted.allowed_actions)


def _hermes_card(posted: Posted) -> tuple[_Action, dict[Decision, bool]]:
    is_kanban = posted.text("kind") == "kanban" or posted.text("taskId") is not None
    if is_kanban:
        name = "kanban-review" if posted.text("kanbanStatus") == "review" else "kanban-block"
        fields = ("taskId", "profileName", "kanbanStatus", "reason", "blockKind")
    else:
        name = posted.text("patternKey") or "hermes-approval"
        fields = ("command", "description", "patternKey", "surface", "sessionKey")
    if posted.text(fields[0]) is None:
        raise InvalidInput(f"`{fields[0]}` is needed")
    arguments: dict[str, Any] = {field: text for field in fields if (text := posted.text(field))}
    return _Action(name=name[:200], args=arguments), {"respond": is_kanban}


def _schema(name: str, field: Parameters) -> dict[str, Any]:
    """Translate an editable field into a JSON schema. An unknown bound is refused, or an edit could get past it."""
    kind = _TYPES.get(str(field.get("type")))
    unknown = field.keys() - _BOUNDS.keys() - {"type", "label", "description", "placeholder", "required"}
    if kind is None or unknown:
        raise InvalidInput(f"`editableFields.{name[:100]}`: `{min(unknown, default='type')[:100]}` is not understood")
    bounds = {_BOUNDS[key]: value for key, value in field.items() if key in _BOUNDS}
    if kind == "string":
        bounds = {{"minimum": "minLength", "maximum": "maxLength"}.get(key, key): each for key, each in bounds.items()}
    if not all(isinstance(each, list if key == "enum" else int | float) for key, each in bounds.items()):
        raise InvalidInput(f"`editableFields.{name[:100]}`: a bound must be a number, and its options a list")
    return {"type": kind, **bounds}
