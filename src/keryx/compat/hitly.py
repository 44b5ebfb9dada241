"""HITL_y's approvals, for its `hermes` and `http` origins, and the translation of what those post.

An approval is an action that its origin carries out itself, and whose answer goes to its callback.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel

from keryx.actions.declarations import DAY_SECONDS, Declaration, text_schema
from keryx.actions.operations import ActionPropose, ActionRef, with_own_terms
from keryx.actions.proposals import add_proposal, require_same_request
from keryx.actions.queries import (
    action_by_key,
    action_moved_by,
    find_action,
    free_key,
    get_action,
    get_terms,
    list_actions,
    record_action,
    save_action,
    save_terms,
)
from keryx.actions.records import Action, Actor, Callback, Choice, Effect, Terms
from keryx.compat.services import CompatServices
from keryx.core.errors import Conflict, InvalidInput, NotFound
from keryx.core.events import Event
from keryx.core.operations import Operation, Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import Label, Parameters, Record, now
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.waiters import Waiters
from keryx.db.workflows import Workflows
from keryx.notify.outbox import RETRY_SECONDS, OutboundMessage, check_callback, enqueue_message, post_callback

_APPROVALS_LISTED = 200
_CALLBACK_SECONDS = 12

HITLY = "hitly"
DECLARATION = Declaration(
    f"{HITLY}.ask", text_schema("name"), DAY_SECONDS, only_through="POST /api/v1/approvals", covers_its_system=True
)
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


class ApprovalOpen(Record):
    key: Label | None = None
    """A repeat returns the same request while that one is open."""
    name: Label
    arguments: Parameters = {}
    actor: Actor = Field(default_factory=Actor)
    context: str = ""
    expires_at: datetime | None = None
    choices: tuple[Choice, ...]
    editable: dict[str, Parameters] = {}
    callback: Callback | None = None
    envelope: Parameters


class ApprovalGet(ActionRef):
    after_callback: bool = False
    """Wait until a callback that is under way has been tried."""


class ApprovalList(Record):
    open: bool | None = None


class Approval(Record):
    action: Action
    envelope: Parameters
    callback_error: str | None
    replayed: bool = False

    @property
    def is_open(self) -> bool:
        return self.action.status == "waiting" or self.callback_error is not None


class Approvals(Record):
    approvals: tuple[Approval, ...]


APPROVAL_OPEN = Operation(
    "approval_open", "POST", None, ApprovalOpen, Approval, "submit",
    "Ask a person on behalf of another system, which acts itself and is told the answer at its callback.",
)  # fmt: skip
APPROVAL_GET = Operation(
    "approval_get", "GET", None, ApprovalGet, Approval, "read",
    "Such a request, with the state of its callback.",
)  # fmt: skip
APPROVAL_LIST = Operation(
    "approval_list", "GET", None, ApprovalList, Approvals, "decide",
    "Such requests, newest first.",
)  # fmt: skip
APPROVAL_RESEND = Operation(
    "approval_resend", "POST", None, ActionRef, Approval, "decide",
    "Try a failed callback again now.",
)  # fmt: skip


def answer_for_origin(action: Action, envelope: Parameters) -> dict[str, JsonValue]:
    """Return the decision in HITL_y's terms, for a poll or a callback. It is empty while there is none."""
    if (decision := action.answer_given) is None:
        return {}
    origin = envelope.get("origin")
    if decision == "respond" and isinstance(origin, dict) and origin["plugin"] == "hermes":
        decision = "reject"  # that plugin reads `respond` as an approval
    words = " ".join(action.reasons) if action.status == "denied" else action.answers[-1].note if action.answers else ""
    answer: dict[str, JsonValue] = {"decision": decision, **({"response": words} if words else {})}
    return answer | ({"editedArgs": action.action.parameters} if decision == "edit" else {})


@dataclass(frozen=True)
class ApprovalHandlers:
    store: Store
    reloader: Reloader[CompatServices]
    waiters: Waiters
    workflows: Workflows

    @handles(APPROVAL_OPEN)
    def open_approval(self, caller: Caller, request: ApprovalOpen) -> Approval:
        services, proposer = self.reloader.reload(), caller.principal
        if request.callback:
            check_callback(request.callback.url, services.config.callback_urls)
        effect = Effect(target_system=HITLY, operation=request.name, parameters=request.arguments)
        seconds = (request.expires_at - now()).total_seconds() if request.expires_at else None
        proposal = ActionPropose(proposal_id=request.key, actor=request.actor, action=effect)
        proposal = with_own_terms(proposal, request.context, seconds)
        terms = Terms(request=effect.digest(None), **request.model_dump(include=set(Terms.model_fields)))
        key = request.key and f"{HITLY}:{request.key}"
        services.gate.prepare()
        with self.store.write() as transaction:
            if key and (earlier := action_by_key(transaction, proposer.project, key)):
                if (approval := approval_of(transaction, earlier)).is_open:
                    require_same_request(transaction, earlier, terms.request)
                    return approval.changed(replayed=True)
                free_key(transaction, earlier.id)
            return approval_of(transaction, add_proposal(services, transaction, proposer, proposal, terms, key))

    @handles(APPROVAL_GET)
    async def approval(self, caller: Caller, request: ApprovalGet) -> Approval:
        def look() -> tuple[Approval, bool]:
            with self.store.read() as reader:
                action = find_approval(reader, request.action_id, caller.principal)
                callback = get_terms(reader, action.id).callback
                untried = callback is not None and not (callback.done or callback.error)
                return approval_of(reader, action), untried and action.answer_given is not None

        approval, under_way = look()
        if under_way and request.after_callback:
            approval, _ = await self.waiters.until(
                approval.action.id, _CALLBACK_SECONDS, look, lambda seen: not seen[1]
            )
        return approval

    @handles(APPROVAL_LIST)
    def approvals(self, caller: Caller, request: ApprovalList) -> Approvals:
        with self.store.read() as reader:
            waiting = list_actions(reader, caller.principal.reach, ["waiting"], limit=10 * _APPROVALS_LISTED)
            recent = list_actions(reader, caller.principal.reach, limit=10 * _APPROVALS_LISTED)
            asked = {each.id: each for each in recent + waiting if each.action.target_system == HITLY}
            found = [approval_of(reader, action) for action in asked.values()]
        wanted = [each for each in found if request.open in (None, each.is_open)]
        return Approvals(approvals=tuple(wanted[:_APPROVALS_LISTED]))

    @handles(APPROVAL_RESEND)
    def resend_callback(self, caller: Caller, request: ActionRef) -> Approval:
        self.reloader.reload()
        with self.store.write() as transaction:
            action = find_approval(transaction, request.action_id, caller.principal)
            terms = get_terms(transaction, action.id)
            if terms.callback is None or terms.callback.error is None:
                raise Conflict(f"action {action.id} has no failed callback")
            save_terms(transaction, action.id, terms.changed(callback=terms.callback.changed(error=None)))
            record_action(transaction, action, "action.callback_retried", caller.principal.name)
            enqueue_message(self.workflows, transaction, _callback_of(action).changed(failures=len(RETRY_SECONDS)))
            return approval_of(transaction, action)

    def follow_event(self, transaction: Transaction, event: Event) -> None:
        """Release an approved request at once, since its origin makes no claim, and call the origin back."""
        if (action := action_moved_by(transaction, event)) is None:
            return
        if action.status == "approved" and action.action.target_system == HITLY:
            save_action(transaction, action.moved_to("released"))
        elif action.status in ("released", "rejected", "denied") and get_terms(transaction, action.id).callback:
            # The policy's own answer could come before the origin has learnt the id that it is about.
            enqueue_message(self.workflows, transaction, _callback_of(action), 0 if action.answers else 1)

    def send_callback(self, action_id: str) -> None:
        with self.store.read() as reader:
            action, terms = get_action(reader, action_id), get_terms(reader, action_id)
        if (callback := terms.callback) and not callback.done:
            body = {**answer_for_origin(action, terms.envelope), "id": action.id, "metadata": callback.echo}
            post_callback(callback.url, self.reloader.current.config.callback_urls, json.dumps(body))


def _callback_of(action: Action) -> OutboundMessage:
    return OutboundMessage(kind="callback", to=action.id, project=action.project)


def approval_of(reader: Reader, action: Action) -> Approval:
    terms = get_terms(reader, action.id)
    error = terms.callback.error if terms.callback else None
    return Approval(action=action, envelope=terms.envelope, callback_error=error)


def find_approval(reader: Reader, action_id: str, principal: Principal) -> Action:
    action = find_action(reader, action_id, principal)
    if action.action.target_system != HITLY:
        raise NotFound(f"there is no approval {action_id[:40]!r}")
    return action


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
