"""Storing a proposal once, however often it is sent, and reading it back or waiting for its decision."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from keryx.actions.operations import (
    ACTION_GET,
    ACTION_LIST,
    ACTION_PROPOSE,
    ACTION_TOOLS,
    ActionGet,
    ActionList,
    ActionPage,
    ActionPropose,
    ActionTools,
    action_tools,
)
from keryx.actions.queries import (
    action_by_key,
    actions_unknown_to,
    add_action,
    count_actions,
    find_action,
    get_action,
    get_terms,
    last_action_like,
    list_actions,
    make_known_to_task,
    record_action,
)
from keryx.actions.records import OPEN, Action, ActionStatus, Decision, Effect, Terms
from keryx.actions.services import ActionServices, Judge
from keryx.core.errors import Conflict, InvalidInput, TooMany, Unauthenticated
from keryx.core.operations import Reloader, handles
from keryx.core.principals import Caller, Principal
from keryx.core.records import Nothing, Parameters, now
from keryx.db.store import Store
from keryx.db.transaction import Reader, Transaction
from keryx.db.waiters import Waiters

MAX_WAITING_IN_PROJECT = 10_000
MAX_WAITING_IN_TASK = 50
_RETRY_WINDOW = timedelta(seconds=60)
_FIRST_STATUS: dict[Decision, ActionStatus] = {"allow": "approved", "deny": "denied", "needs_approval": "waiting"}


@dataclass(frozen=True)
class Proposals:
    store: Store
    reloader: Reloader[ActionServices]

    @handles(ACTION_PROPOSE)
    def propose(self, caller: Caller, request: ActionPropose) -> Action:
        services, asker = self.reloader.reload(), caller.principal
        if interface := services.gate.interface_of.get(request.action.target_system):
            raise InvalidInput(f"the target system `{request.action.target_system}` is for {interface}")
        # A task has ids of its own: its agent cannot know which ones others have used.
        key = request.proposal_id and f"{asker.task_id or ''}/{request.proposal_id}"
        terms = Terms(request=request.action.digest(request.receipt))
        declaration = services.gate.declaration_of(request.action)
        services.gate.prepare()
        with self.store.write() as transaction:
            may_repeat = declaration is not None and declaration.is_read_only and not key
            if not may_repeat and (
                earlier := _repeat_of(services.judge, transaction, asker, key, terms.request)
                or _from_before_a_restore(transaction, asker.task_id, terms.request)
            ):
                make_known_to_task(transaction, earlier.id)
                services.judge.wait_for(transaction, earlier)
                return earlier
            if asker.task_id and not services.judge.last_attempt(transaction, asker.task_id).is_running:
                raise Unauthenticated("the attempt that this token was made for has ended")
            return add_proposal(services, transaction, asker, request, terms, key)


def propose_change(
    services: ActionServices, asker: Principal, effect: Effect, call: Parameters, still_holds: Callable[[Action], bool]
) -> tuple[Action, bool]:
    """Propose a tool's change, and return it with whether it is a repeat.

    `call` is kept, to work the change out again later.
    """
    terms = Terms(request=effect.digest(None), envelope=call)
    services.gate.prepare()
    with services.store.write() as transaction:
        earlier = _repeat_of(services.judge, transaction, asker, None, terms.request)
        if earlier and earlier.status != "failed" and (earlier.status != "succeeded" or still_holds(earlier)):
            return earlier, True
        return add_proposal(services, transaction, asker, ActionPropose(action=effect), terms, None), False


def propose_for(
    services: ActionServices, transaction: Transaction, task_id: str, project: str, request: ActionPropose
) -> Action:
    """Propose an action for a mission or its step.

    That stores the action's id in the same transaction, so it needs no key.
    """
    terms = Terms(request=request.action.digest(request.receipt))
    if earlier := _from_before_a_restore(transaction, task_id, terms.request):
        make_known_to_task(transaction, earlier.id)
        record_action(transaction, earlier, "action.repeated")  # the step follows its action's events
        return earlier
    return add_proposal(services, transaction, Principal.of_task(task_id, project), request, terms, None)


def _repeat_of(judge: Judge, reader: Reader, asker: Principal, key: str | None, request: str) -> Action | None:
    if key and (named := action_by_key(reader, asker.project, key)):
        require_same_request(reader, named, request)
        return named
    earlier = last_action_like(reader, asker, request)
    if (
        earlier is None
        or earlier.decision == "deny"
        or (earlier.status == "cancelled" and earlier.asker_id != asker.id)
    ):
        return None
    if asker.task_id and earlier.performed_by == "hub":
        attempt = judge.last_attempt(reader, asker.task_id)
        # Keryx itself sent the agent back, and the agent may not remember what it did, nor the id that it chose.
        if earlier.created_at < attempt.started_at and (
            attempt.reason == "recovery" or (attempt.reason == "correction" and not key)
        ):
            return earlier
    # With no id, a retry cannot be told from a second wish. Acting twice is the worse mistake.
    is_open = earlier.status in OPEN
    return earlier if not key and (is_open or now() - earlier.updated_at < _RETRY_WINDOW) else None


def _from_before_a_restore(reader: Reader, task_id: str | None, request: str) -> Action | None:
    """Find the same request among those that the task made after the backup from which it was restored."""
    forgotten = actions_unknown_to(reader, task_id) if task_id else []
    return next((each for each in forgotten if get_terms(reader, each.id).request == request), None)


def require_same_request(reader: Reader, earlier: Action, request: str) -> None:
    if get_terms(reader, earlier.id).request != request:
        raise Conflict(f"conflict: this proposal_id was used for action {earlier.id}, with other arguments")


def add_proposal(
    services: ActionServices,
    transaction: Transaction,
    asker: Principal,
    request: ActionPropose,
    terms: Terms,
    key: str | None,
) -> Action:
    judged = services.judge.proposal(transaction, asker, request.action, request.receipt)
    ruling, declaration, began = judged.ruling, services.gate.declaration_of(request.action), now()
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


@dataclass(frozen=True)
class ActionReading:
    store: Store
    reloader: Reloader[ActionServices]
    waiters: Waiters

    @handles(ACTION_GET)
    async def get(self, caller: Caller, request: ActionGet) -> Action:
        with self.store.read() as reader:
            action = find_action(reader, request.action_id, caller.principal)
        return await self.until_settled(action, request.wait_seconds)

    async def until_settled(self, action: Action, seconds: float) -> Action:
        """Wait until the action is decided and, if the hub carries it out, has an outcome."""
        if seconds <= 0 or not action.is_pending:
            return action

        def look() -> Action:
            with self.store.read() as reader:
                return get_action(reader, action.id)

        return await self.waiters.until(action.id, seconds, look, lambda latest: not latest.is_pending)

    @handles(ACTION_LIST)
    def list(self, caller: Caller, request: ActionList) -> ActionPage:
        reach, statuses = caller.principal.reach, [request.status] if request.status else []
        with self.store.read() as reader:
            task_id = (
                self.reloader.current.judge.task_named(reader, request.task_id, reach) if request.task_id else None
            )
            found = list_actions(reader, reach, statuses, task_id, request.before, request.limit + 1)
        page = tuple(found[: request.limit])
        return ActionPage(actions=page, next=page[-1].id if len(found) > request.limit else None)

    @handles(ACTION_TOOLS)
    def tools(self, caller: Caller, request: Nothing) -> ActionTools:
        return ActionTools(tools=action_tools(self.reloader.latest_usable().config, caller.principal.project))
