"""Taking a proposal in: once, however often it is sent."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from keryx.gate import HITLY, check_callback
from keryx.hub._holds import hold_task
from keryx.hub._kit import Kit, Kits
from keryx.model.action import OPEN, Action, ActionStatus, Decision, Effect, Parameters, Terms
from keryx.model.errors import Conflict, InvalidInput, TooMany, Unauthenticated
from keryx.model.operator import OPERATOR_SYSTEM
from keryx.model.principal import Caller, Principal
from keryx.model.record import now, shorten
from keryx.model.task import Task
from keryx.operations import action_shapes as shapes
from keryx.store import Reader, Store, Transaction
from keryx.store._actions import (
    action_by_key,
    add_action,
    count_actions,
    free_key,
    get_terms,
    last_action_like,
    record_action,
)
from keryx.store._restores import actions_unknown_to, make_known_to_task
from keryx.store._tasks import get_task

MAX_WAITING_IN_PROJECT = 10_000
MAX_WAITING_IN_TASK = 50
_RETRY_WINDOW = timedelta(seconds=60)
_FIRST_STATUS: dict[Decision, ActionStatus] = {"allow": "approved", "deny": "denied", "needs_approval": "waiting"}


@dataclass(frozen=True)
class Proposals:
    store: Store
    kits: Kits

    def propose(self, caller: Caller, request: shapes.ActionPropose) -> Action:
        kit, asker = self.kits.reload(), caller.principal
        if request.action.target_system == HITLY:
            raise InvalidInput(f"the target system `{HITLY}` is for POST /api/v1/approvals")
        if request.action.target_system == OPERATOR_SYSTEM:
            raise InvalidInput(f"the target system `{OPERATOR_SYSTEM}` is for the tools of the toolset `operator`")
        # A task has ids of its own: its agent cannot know which ones others have used.
        key = request.proposal_id and f"{asker.task_id or ''}/{request.proposal_id}"
        terms, declaration = (
            Terms(request=request.action.digest(request.receipt)),
            kit.gate.declaration_of(request.action),
        )
        kit.gate.prepare()
        with self.store.write() as transaction:
            may_repeat = declaration is not None and declaration.is_read_only and not key
            if not may_repeat and (
                earlier := _repeat_of(transaction, asker, key, terms.request)
                or _from_before_a_restore(transaction, asker.task_id, terms.request)
            ):
                make_known_to_task(transaction, earlier.id)
                hold_task(transaction, earlier)
                return earlier
            if asker.task_id and not get_task(transaction, asker.task_id).has_running_attempt:
                raise Unauthenticated("the attempt that this token was made for has ended")
            return _add(kit, transaction, asker, request, terms, key)

    def open_approval(self, caller: Caller, request: shapes.ApprovalOpen) -> shapes.Approval:
        kit, asker = self.kits.reload(), caller.principal
        if request.callback:
            check_callback(request.callback.url, kit.config.callback_urls)
        effect = Effect(target_system=HITLY, operation=request.name, parameters=request.arguments)
        proposal = shapes.ActionPropose(proposal_id=request.key, actor=request.actor, action=effect).changed(
            context=shorten(request.context, 3_900),
            expires_seconds=(request.expires_at - now()).total_seconds() if request.expires_at else None,
        )
        terms = Terms(request=effect.digest(None), **request.model_dump(include=set(Terms.model_fields)))
        key = request.key and f"{HITLY}:{request.key}"
        kit.gate.prepare()
        with self.store.write() as transaction:
            if key and (earlier := action_by_key(transaction, asker.project, key)):
                if (approval := approval_of(transaction, earlier)).is_open:
                    _check_same(transaction, earlier, terms.request)
                    return approval.changed(replayed=True)
                free_key(transaction, earlier.id)
            return approval_of(transaction, _add(kit, transaction, asker, proposal, terms, key))


def propose_change(
    kit: Kit, asker: Principal, effect: Effect, call: Parameters, still_holds: Callable[[Action], bool]
) -> tuple[Action, bool]:
    """With whether it is a repeat. `call` is kept, to work the change out again when it is let through."""
    terms = Terms(request=effect.digest(None), envelope=call)
    kit.gate.prepare()
    with kit.store.write() as transaction:
        earlier = _repeat_of(transaction, asker, None, terms.request)
        if earlier and earlier.status != "failed" and (earlier.status != "succeeded" or still_holds(earlier)):
            return earlier, True
        return _add(kit, transaction, asker, shapes.ActionPropose(action=effect), terms, None), False


def propose_for(kit: Kit, transaction: Transaction, task: Task, request: shapes.ActionPropose) -> Action:
    """For a mission or its step, which stores the action's id in the same transaction and so needs no key."""
    terms = Terms(request=request.action.digest(request.receipt))
    if earlier := _from_before_a_restore(transaction, task.id, terms.request):
        make_known_to_task(transaction, earlier.id)
        record_action(transaction, earlier, "action.repeated")  # the step follows its action's events
        return earlier
    return _add(kit, transaction, Principal.of_task(task.id, task.project), request, terms, None)


def approval_of(reader: Reader, action: Action) -> shapes.Approval:
    terms = get_terms(reader, action.id)
    error = terms.callback.error if terms.callback else None
    return shapes.Approval(action=action, envelope=terms.envelope, callback_error=error)


def _repeat_of(reader: Reader, asker: Principal, key: str | None, request: str) -> Action | None:
    if key and (named := action_by_key(reader, asker.project, key)):
        _check_same(reader, named, request)
        return named
    earlier = last_action_like(reader, asker, request)
    if (
        earlier is None
        or earlier.decision == "deny"
        or (earlier.status == "cancelled" and earlier.asker_id != asker.id)
    ):
        return None
    if asker.task_id and earlier.performed_by == "hub":
        attempt = get_task(reader, asker.task_id).attempts[-1]
        # Keryx itself sent the agent back, and the agent may not remember what it did, nor the id that it chose.
        if earlier.created_at < attempt.started_at and (
            attempt.reason == "recovery" or (attempt.reason == "correction" and not key)
        ):
            return earlier
    # With no id, a retry cannot be told from a second wish. Acting twice is the worse mistake.
    is_open = earlier.status in OPEN
    return earlier if not key and (is_open or now() - earlier.updated_at < _RETRY_WINDOW) else None


def _from_before_a_restore(reader: Reader, task_id: str | None, request: str) -> Action | None:
    """A task that a restore has set back asks again for what it asked for after the backup."""
    forgotten = actions_unknown_to(reader, task_id) if task_id else []
    return next((each for each in forgotten if get_terms(reader, each.id).request == request), None)


def _check_same(reader: Reader, earlier: Action, request: str) -> None:
    if get_terms(reader, earlier.id).request != request:
        raise Conflict(f"conflict: this proposal_id was used for action {earlier.id}, with other arguments")


def _add(
    kit: Kit, transaction: Transaction, asker: Principal, request: shapes.ActionPropose, terms: Terms, key: str | None
) -> Action:
    judged = kit.judge.proposal(transaction, asker, request.action, request.receipt)
    ruling, declaration, began = judged.ruling, kit.gate.declaration_of(request.action), now()
    if ruling.decision == "needs_approval":
        _check_room(transaction, asker)
    seconds = [each for each in (ruling.expires_seconds, request.expires_seconds) if each is not None]
    lasts = timedelta(seconds=min(seconds)) if ruling.decision != "deny" else None
    action = Action(
        id=uuid.uuid4().hex[:12],
        decision=ruling.decision,
        status=_FIRST_STATUS[ruling.decision],
        reasons=ruling.reasons,
        proposal_id=request.proposal_id,
        project=asker.project,
        authenticated_principal=asker.name,
        asker_id=asker.id,
        token_ids=asker.token_ids,
        actor=request.actor,
        task_id=asker.task_id,
        action=request.action,
        digest=terms.request,
        context=request.context,
        receipt=request.receipt,
        snapshot=judged.receipt.judgement.result if judged.receipt else None,
        snapshot_of=judged.receipt.task_id if judged.receipt else None,
        performed_by=declaration.performed_by if declaration else "hub",
        approvals_needed=ruling.approvers,
        editable=tuple(terms.editable or (declaration.editable if declaration else ())),
        created_at=began,
        updated_at=began,
        expires_at=None if lasts is None else began + lasts,
    )
    choices = tuple(each for each in terms.choices if each != "edit" or action.editable)
    remind_at = None if lasts is None else began + lasts * 3 / 4
    add_action(transaction, action, terms.changed(remind_at=remind_at, choices=choices), key)
    return action


def _check_room(reader: Reader, asker: Principal) -> None:
    limit = MAX_WAITING_IN_TASK if asker.task_id else MAX_WAITING_IN_PROJECT
    if count_actions(reader, asker.project, ["waiting"], asker.task_id) >= limit:
        raise TooMany(
            f"{limit:,} actions of this {'task' if asker.task_id else 'project'} wait already, which is the limit"
        )
