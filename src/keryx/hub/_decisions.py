"""The operations that move an action on: a person's answer, a withdrawal, and an asker's claim."""

from dataclasses import dataclass
from datetime import timedelta

from keryx.gate import answered, check_answer, edited
from keryx.hub._acting import claim, expire_if_due
from keryx.hub._action_queries import find_approval
from keryx.hub._kit import Kits
from keryx.hub._post import Post
from keryx.hub._proposals import approval_of
from keryx.model.action import UNCLAIMED, Action, Answer, Outcome
from keryx.model.errors import Conflict, Forbidden, InvalidInput
from keryx.model.principal import GRANTS, Caller, Principal
from keryx.model.record import now
from keryx.operations import action_shapes as shapes
from keryx.store import Store
from keryx.store._actions import (
    find_action,
    get_action,
    get_terms,
    record_action,
    save_action,
    save_terms,
    without_revoked_approvals,
)

_TIME_TO_CLAIM = timedelta(seconds=60)
_TIME_TO_REPORT = timedelta(minutes=5)


@dataclass(frozen=True)
class Decisions:
    store: Store
    kits: Kits
    post: Post

    def decide(self, caller: Caller, request: shapes.ActionDecide) -> Action:
        person, is_yes = caller.principal, request.decision in ("accept", "edit")
        if request.parameters is not None and request.decision != "edit":
            raise InvalidInput("`parameters` goes with the decision `edit`")
        if request.decision == "respond" and not request.note.strip():
            raise InvalidInput("`respond` needs the response, as `note`")
        kit = self.kits.reload() if is_yes else self.kits.current  # a no is taken even while the config is broken
        action_id = self._find_fresh(person, request)
        kit.gate.prepare()
        with self.store.write() as transaction:
            action, terms = (
                without_revoked_approvals(transaction, get_action(transaction, action_id)),
                get_terms(transaction, action_id),
            )
            check_answer(action, terms, person, request.decision, request.digest)
            if request.decision == "edit":
                action = edited(action, terms, request.parameters or {})
            if is_yes:
                ruling = kit.judge.again(transaction, action).ruling
                if ruling.broken or (ruling.decision == "deny" and request.decision == "edit"):
                    refusal = Conflict if ruling.broken else InvalidInput
                    raise refusal(f"{' '.join(ruling.reasons)} The action waits as it was.")
                if ruling.decision == "deny":
                    return save_action(transaction, action.moved_to("denied", *ruling.reasons), by=person.name)
                # What asked for two people goes on asking for two, whatever one of them edits.
                needed = max(ruling.approvers, action.approvals_needed)
                action = action.changed(approvals_needed=needed, reasons=ruling.reasons)
            answer = Answer(
                by=person.name,
                by_id=person.id,
                token_ids=person.token_ids,
                decision=request.decision,
                at=now(),
                note=request.note,
                digest=action.digest,
            )
            action = answered(action, answer)
            if action.status == "approved" and action.expires_at:
                action = action.changed(expires_at=max(action.expires_at, now() + _TIME_TO_CLAIM))
            if request.decision == "edit":
                record_action(transaction, action, "action.edited", person.name)
            return save_action(
                transaction, action, "action.seconded" if action.status == "waiting" else None, person.name
            )

    def cancel(self, caller: Caller, request: shapes.ActionRef) -> Action:
        who = caller.principal
        with self.store.write() as transaction:
            action = find_action(transaction, request.action_id, who)
            if not _is_asker(who, action) and "decide" not in GRANTS[who.role]:
                raise Forbidden("only its asker or an approver may cancel an action")
            if action.status == "cancelled":
                return action
            if action.status not in UNCLAIMED:
                raise Conflict(f"action {action.id} is {action.status}, and can no longer be cancelled")
            return save_action(transaction, action.moved_to("cancelled", f"Cancelled by {who.name}."), by=who.name)

    def claim(self, caller: Caller, request: shapes.ActionClaim) -> Action:
        kit, action_id = self.kits.reload(), self._find_fresh(caller.principal, request)
        kit.gate.prepare()
        with self.store.write() as transaction:
            action = _own(caller.principal, get_action(transaction, action_id))
            if action.status != "approved":
                raise Conflict(f"action {action.id} is {action.status}, so there is no yes to claim")
            if request.will_report:
                action = action.changed(expires_at=now() + _TIME_TO_REPORT)
            action, _ = claim(kit, transaction, action, "running" if request.will_report else "released")
        if action.status == "denied":
            raise Conflict(f"action {action.id} is denied: {' '.join(action.reasons)}")
        return action

    def report(self, caller: Caller, request: shapes.ActionOutcome) -> Action:
        with self.store.write() as transaction:
            action = _own(caller.principal, find_action(transaction, request.action_id, caller.principal))
            if action.status != "running":
                raise Conflict(f"action {action.id} is {action.status}, and takes no report")
            result = Outcome(status=request.outcome, output=request.note)
            return save_action(transaction, action.moved_to(result.status).changed(result=result))

    def settle(self, caller: Caller, request: shapes.ActionOutcome) -> Action:
        name = caller.principal.name
        with self.store.write() as transaction:
            action = find_action(transaction, request.action_id, caller.principal)
            if action.status != "unknown" or action.result is None:
                raise Conflict(f"action {action.id} is {action.status}; only an unknown outcome can be settled")
            output = "\n".join(filter(None, [action.result.output, request.note]))
            result = action.result.changed(status=request.outcome, output=output, settled_by=name)
            return save_action(transaction, action.moved_to(result.status).changed(result=result), by=name)

    def resend_callback(self, caller: Caller, request: shapes.ActionRef) -> shapes.Approval:
        self.kits.reload()
        with self.store.write() as transaction:
            action = find_approval(transaction, request.action_id, caller.principal)
            terms = get_terms(transaction, action.id)
            if terms.callback is None or terms.callback.error is None:
                raise Conflict(f"action {action.id} has no failed callback")
            save_terms(transaction, action.id, terms.changed(callback=terms.callback.changed(error=None)))
            record_action(transaction, action, "action.callback_retried", caller.principal.name)
            self.post.call_back(transaction, action, once=True)
            return approval_of(transaction, action)

    def _find_fresh(self, who: Principal, request: shapes.ActionRef) -> str:
        """An expiry holds from its moment, whenever its timer fires. It commits even if the call is then refused."""
        with self.store.write() as transaction:
            return expire_if_due(transaction, find_action(transaction, request.action_id, who)).id


def _is_asker(who: Principal, action: Action) -> bool:
    return who.id == action.asker_id


def _own(who: Principal, action: Action) -> Action:
    if action.performed_by != "asker" or not _is_asker(who, action):
        raise Forbidden(f"action {action.id} is not one for `{who.name}` to carry out")
    return action
