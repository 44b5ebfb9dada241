"""HITL_y's approvals: actions that their origin carries out itself, and whose answer goes to its callback."""

import json
from dataclasses import dataclass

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
from keryx.actions.records import Action, Effect, Terms
from keryx.compat.hitly.operations import (
    APPROVAL_GET,
    APPROVAL_LIST,
    APPROVAL_OPEN,
    APPROVAL_RESEND,
    Approval,
    ApprovalGet,
    ApprovalList,
    ApprovalOpen,
    Approvals,
    answer_for_origin,
)
from keryx.compat.services import CompatServices
from keryx.core.errors import Conflict, NotFound
from keryx.core.events import Event
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import now
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.waiters import Waiters
from keryx.db.workflows import Workflows
from keryx.notify.outbox import RETRY_SECONDS, OutboundMessage, enqueue_message
from keryx.notify.senders import check_callback, post_callback

_APPROVALS_LISTED = 200
_CALLBACK_SECONDS = 12

HITLY = "hitly"
DECLARATION = Declaration(
    f"{HITLY}.ask", text_schema("name"), DAY_SECONDS, only_through="POST /api/v1/approvals", covers_its_system=True
)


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
