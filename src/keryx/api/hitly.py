"""HITL_y's routes, under /api/v1. An agent token stands for a project key, and an approver's for a session."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from keryx.actions.operations import ACTION_CANCEL, ACTION_DECIDE
from keryx.app.hub import Hub
from keryx.app.web import HttpGuard, json_body
from keryx.compat.hitly import (
    APPROVAL_GET,
    APPROVAL_LIST,
    APPROVAL_OPEN,
    APPROVAL_RESEND,
    Approval,
    Approvals,
    Camel,
    Decision,
    Posted,
    answer_for_origin,
    opening_of,
    without_nulls,
)
from keryx.core.documents import validate
from keryx.core.errors import Forbidden, InvalidInput, KeryxError, Unauthenticated
from keryx.core.operations import Operation
from keryx.core.principals import Caller
from keryx.core.records import Parameters, printable
from keryx.core.redaction import MASK

Handler = Callable[[Request, Caller], Awaitable[dict[str, Any]]]


class _Decided(Camel):
    decision: Decision
    response: str = ""
    edited_args: Parameters | None = None
    edit_reason: str = ""
    edit_reason_text: str = ""
    digest: str | None = None


def hitly_routes(hub: Hub, guard: HttpGuard) -> APIRouter:
    router = APIRouter(prefix="/api/v1", include_in_schema=False)

    def route(method: str, path: str) -> Callable[[Handler], None]:
        def add(handler: Handler) -> None:
            async def endpoint(request: Request) -> Response:
                try:
                    caller = Caller(principal=guard.authenticate(request))
                    return JSONResponse(await handler(request, caller))
                except KeryxError as error:
                    status = 400 if isinstance(error, InvalidInput) else error.http_status
                    return JSONResponse({"error": printable(str(error))}, status)

            router.add_api_route(path, endpoint, methods=[method])

        return add

    async def call(operation: Operation[Approval], caller: Caller, **arguments: Any) -> Approval:
        return Approval.model_validate(await hub.call(operation, caller, arguments))

    async def named(request: Request, caller: Caller, *, after_callback: bool = False) -> Approval:
        action_id = request.path_params["id"]
        return await call(APPROVAL_GET, caller, action_id=action_id, after_callback=after_callback)

    @router.get("/health")
    async def health() -> Response:
        return JSONResponse({"ok": True, "status": "ok"})

    @route("POST", "/approvals")
    async def create(request: Request, caller: Caller) -> dict[str, Any]:
        posted, project = validate(Posted, without_nulls(await json_body(request))), caller.principal.project
        if (posted.project_id or posted.origin.project_id or project) != project:
            raise Unauthenticated(f"this key belongs to the project `{project}`, and `projectId` names another")
        opening = opening_of(posted, project, request.headers.get("Idempotency-Key") or None)
        approval = await call(APPROVAL_OPEN, caller, **opening)
        return {**_state(approval), "replayed": approval.replayed, "envelope": approval.envelope}

    @route("GET", "/approvals/{id}")
    async def read(request: Request, caller: Caller) -> dict[str, Any]:
        approval = await named(request, caller)
        return _state(approval) if caller.principal.role == "agent" else _detail(approval)

    @route("POST", "/approvals/{id}/decide")
    async def decide(request: Request, caller: Caller) -> dict[str, Any]:
        _require_approver(caller)
        decided, approval = validate(_Decided, without_nulls(await json_body(request))), await named(request, caller)
        allowed = approval.envelope["allowedActions"]
        if not (isinstance(allowed, dict) and allowed[decided.decision]):
            raise InvalidInput(f"the decision `{decided.decision}` is not allowed for this approval")
        if decided.decision in ("ignore", "cancel"):
            await hub.call(ACTION_CANCEL, caller, {"action_id": approval.action.id})
        else:
            answer = {
                "decision": decided.decision,
                "note": decided.response or decided.edit_reason_text or decided.edit_reason,
                "parameters": decided.edited_args if decided.decision == "edit" else None,
                "digest": decided.digest,
            }
            await hub.call(ACTION_DECIDE, caller, {"action_id": approval.action.id, **answer})
        return _resumed(await named(request, caller, after_callback=True), decided.decision)

    @route("POST", "/approvals/{id}/cancel")
    async def cancel(request: Request, caller: Caller) -> dict[str, Any]:
        _require_approver(caller)
        await hub.call(ACTION_CANCEL, caller, {"action_id": (await named(request, caller)).action.id})
        return _state(await named(request, caller))

    @route("POST", "/approvals/{id}/retry-resume")
    async def retry(request: Request, caller: Caller) -> dict[str, Any]:
        await call(APPROVAL_RESEND, caller, action_id=request.path_params["id"])
        approval = await named(request, caller, after_callback=True)
        return _resumed(approval, approval.action.answer_given)

    @route("GET", "/inbox")
    async def inbox(request: Request, caller: Caller) -> dict[str, Any]:
        scopes = {"all": None, "open": True, "closed": False}
        if (scope := request.query_params.get("scope", "all")) not in scopes:
            raise InvalidInput("`scope` is all, open or closed")
        found = Approvals.model_validate(await hub.call(APPROVAL_LIST, caller, {"open": scopes[scope]}))
        return {"items": [_detail(each) for each in found.approvals]}

    return router


def _require_approver(caller: Caller) -> None:
    """Raise unless the caller has an approver's token. The local token is refused: no passphrase is asked here."""
    if not ACTION_DECIDE.is_open_to(caller.principal) or caller.principal.local:
        raise Forbidden("this needs an approver's token")


def _state(approval: Approval) -> dict[str, Any]:
    action = approval.action
    status = {"waiting": "pending", "expired": "expired", "cancelled": "cancelled"}.get(action.status, "decided")
    state: dict[str, Any] = {"id": action.id, "status": "failed_resume" if approval.callback_error else status}
    answer = answer_for_origin(action, approval.envelope)
    if MASK in str(answer.get("editedArgs")):  # nobody must act on a mask; the callback has them whole
        del answer["editedArgs"]
    return state | answer


def _resumed(approval: Approval, decision: str | None) -> dict[str, Any]:
    return {**_state(approval), "decision": decision, "resumeError": approval.callback_error, "resumeResponse": None}


def _detail(approval: Approval) -> dict[str, Any]:
    action = approval.action
    return {
        **_state(approval),
        "projectId": action.project,
        "actionName": action.action.operation,
        "envelope": approval.envelope | {"action": {"name": action.action.operation, "args": action.action.parameters}},
        "digest": action.digest,
        "createdAt": action.created_at.isoformat(),
        "expiresAt": action.expires_at and action.expires_at.isoformat(),
        "decidedBy": [each.by for each in action.answers],
        "resumeError": approval.callback_error,
    }
