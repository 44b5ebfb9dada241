"""The queries on actions."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from keryx.access.queries import unrevoked_principal
from keryx.actions.records import ACTION_MOVES, UNCLAIMED, Action, ActionStatus, Answer, Terms, event_of_status
from keryx.core.errors import Conflict
from keryx.core.events import Event, EventData, EventKind
from keryx.core.principals import GRANTS, OPERATOR_SYSTEM, Principal
from keryx.core.records import now
from keryx.db.reach import Scope, in_reach, within_limits
from keryx.db.schema import actions
from keryx.db.transaction import Reader, Transaction, by_prefix

_AWAITS_DISMISSAL = actions.c.awaits_dismissal == sa.true()


def get_action(reader: Reader, action_id: str) -> Action:
    return Action.model_validate_json(_column_of(reader, actions.c.action, action_id))


def get_terms(reader: Reader, action_id: str) -> Terms:
    return Terms.model_validate_json(_column_of(reader, actions.c.terms, action_id))


def find_action(reader: Reader, prefix: str, principal: Principal) -> Action:
    """Find an action by its id or the start of it. A task's agent finds only that task's."""
    only = within_limits(actions, principal.reach)
    found = by_prefix(reader.connection, actions.c.action, prefix, principal.scope, only, principal.task_id)
    return Action.model_validate_json(found)


def asker_of(reader: Reader, action: Action) -> Principal | None:
    """Return who asked for the action, or None if they, their token or their right to ask was revoked."""
    if action.task_id:
        return Principal.of_task(action.task_id, action.project)
    asker = unrevoked_principal(reader, action.asker_id, action.token_ids)
    return asker if asker and "submit" in GRANTS[asker.role] else None


def without_revoked_approvals(reader: Reader, action: Action) -> Action:
    def is_revoked(answer: Answer) -> bool:
        person = unrevoked_principal(reader, answer.by_id, answer.token_ids)
        return person is None or "decide" not in GRANTS[person.role]

    answers = (each.changed(void=True) if is_revoked(each) else each for each in action.answers)
    return action.changed(answers=tuple(answers))


def action_by_key(reader: Reader, project: str, key: str) -> Action | None:
    return _latest_action(reader, actions.c.project == project, actions.c.replay_key == key)


def last_action_like(reader: Reader, principal: Principal, request: str) -> Action | None:
    """Find the principal's last action with these arguments.

    It goes by name, so that a retry with a new token cannot act twice.
    """
    own = (actions.c.project == principal.project) & (actions.c.principal == principal.name)
    return _latest_action(reader, actions.c.request == request, own)


def list_actions(
    reader: Reader,
    scope: Scope,
    statuses: Collection[ActionStatus] = (),
    task_id: str | None = None,
    before: str | None = None,
    limit: int | None = None,
    *,
    oldest_first: bool = False,
    offset: int = 0,
) -> list[Action]:
    query = sa.select(actions.c.seq).where(*_matching(scope, statuses, task_id))
    if before:
        query = query.where(actions.c.seq < sa.select(actions.c.seq).where(actions.c.id == before).scalar_subquery())
    return _page(reader, query, [actions.c.seq if oldest_first else actions.c.seq.desc()], offset, limit)


def waiting_actions(reader: Reader, scope: Scope, offset: int, limit: int) -> list[Action]:
    """List the actions that wait for a decision, the first to expire first."""
    query = sa.select(actions.c.seq).where(*_matching(scope, ["waiting"], None))
    return _page(reader, query, [actions.c.expires_at, actions.c.seq], offset, limit)


def count_expiring(reader: Reader, scope: Scope, by: datetime) -> int:
    """Count the waiting actions that expire by that time."""
    return _count(reader, *_matching(scope, ["waiting"], None), actions.c.expires_at <= by.timestamp())


def failed_actions(reader: Reader, scope: Scope, offset: int, limit: int) -> list[Action]:
    """List the actions that failed after an approval and that nobody has dismissed, oldest first."""
    query = sa.select(actions.c.seq).where(_AWAITS_DISMISSAL, in_reach(actions, scope))
    return _page(reader, query, [actions.c.seq], offset, limit)


def count_failed_actions(reader: Reader, scope: Scope) -> int:
    return _count(reader, _AWAITS_DISMISSAL, in_reach(actions, scope))


def awaits_dismissal(reader: Reader, action_id: str) -> bool:
    return bool(reader.connection.scalar(sa.select(actions.c.awaits_dismissal).filter_by(id=action_id)))


def _page(
    reader: Reader, numbers: sa.Select[int], order: Sequence[sa.ColumnElement[Any]], offset: int, limit: int | None
) -> list[Action]:
    """Read a page of actions. Only their numbers are sorted, which an index can give without the large rows."""
    chosen = numbers.order_by(*order).offset(offset or None).limit(limit).correlate(None)
    query = sa.select(actions.c.action).where(actions.c.seq.in_(chosen)).order_by(*order)
    return [Action.model_validate_json(row) for row in reader.connection.scalars(query)]


def _count(reader: Reader, *conditions: sa.ColumnElement[bool]) -> int:
    return reader.connection.scalars(sa.select(sa.func.count()).select_from(actions).where(*conditions)).one()


def count_actions(
    reader: Reader, scope: Scope, statuses: Collection[ActionStatus] = (), task_id: str | None = None
) -> int:
    return _count(reader, *_matching(scope, statuses, task_id))


def _column_of(reader: Reader, column: sa.Column[str], action_id: str) -> str:
    return reader.connection.scalars(sa.select(column).where(actions.c.id == action_id)).one()


def _latest_action(reader: Reader, *conditions: sa.ColumnElement[bool]) -> Action | None:
    query = sa.select(actions.c.action).where(*conditions).order_by(actions.c.seq.desc()).limit(1)
    found = reader.connection.scalar(query)
    return Action.model_validate_json(found) if found else None


def _matching(scope: Scope, statuses: Collection[ActionStatus], task_id: str | None) -> list[sa.ColumnElement[bool]]:
    return [
        in_reach(actions, scope),
        actions.c.status.in_(statuses) if statuses else sa.true(),
        actions.c.task_id == task_id if task_id else sa.true(),
    ]


def add_action(transaction: Transaction, action: Action, terms: Terms, key: str | None) -> None:
    effect = action.action
    transaction.connection.execute(
        actions.insert().values(
            id=action.id,
            project=action.project,
            principal=action.authenticated_principal,
            status=action.status,
            request=terms.request,
            task_id=action.task_id,
            replay_key=key,
            asker_id=action.asker_id,
            snapshot_of=action.snapshot_of,
            level=effect.parameters.get("level") if effect.target_system == OPERATOR_SYSTEM else None,
            expires_at=action.expires_at and action.expires_at.timestamp(),
            action=action.model_dump_json(),
            terms=terms.model_dump_json(),
        )
    )
    record_action(transaction, action, "action.proposed")
    record_action(transaction, action, event_of_status(action.status))


def save_action(
    transaction: Transaction, action: Action, kind: EventKind | None = None, by: str | None = None
) -> Action:
    """Store an action with an event, which is named after its status unless `kind` says otherwise."""
    current = get_action(transaction, action.id).status
    if action.status not in ACTION_MOVES.get(current, ()) and not (action.status == current and current in UNCLAIMED):
        raise Conflict(f"action {action.id} is {current}, and cannot become {action.status}")
    action = action.changed(updated_at=now())
    _update_action(
        transaction,
        action.id,
        status=action.status,
        action=action.model_dump_json(),
        expires_at=action.expires_at.timestamp() if action.expires_at else None,
        awaits_dismissal=current != "waiting" and _failed_its_approver(action),
    )
    record_action(transaction, action, kind or event_of_status(action.status), by)
    return action


def _failed_its_approver(action: Action) -> bool:
    """Whether an action that a person approved has come to nothing, and no person knows yet.

    What a task carries out itself is left to that task, whose verdict or landing tells of it.
    """
    if not action.answers or (action.result and action.result.settled_by):
        return False
    if action.performed_by == "hub":
        return action.status in ("failed", "denied", "expired")
    return action.status == "failed" and action.task_id is None


def dismiss_action(transaction: Transaction, action: Action, by: str) -> None:
    _update_action(transaction, action.id, awaits_dismissal=False)
    record_action(transaction, action, "action.dismissed", by)


def action_moved_by(reader: Reader, event: Event) -> Action | None:
    """Return the event's action, if the event records its move to the status that it still has."""
    action = get_action(reader, event.action_id) if event.action_id else None
    return action if action and event.kind == event_of_status(action.status) else None


def save_terms(transaction: Transaction, action_id: str, terms: Terms) -> None:
    _update_action(transaction, action_id, terms=terms.model_dump_json())


def free_key(transaction: Transaction, action_id: str) -> None:
    _update_action(transaction, action_id, replay_key=None)


def record_action(transaction: Transaction, action: Action, kind: EventKind, by: str | None = None) -> None:
    data: EventData = {"action": action.action.name[:140], "digest": action.digest, "receipt": action.receipt}
    transaction.record(kind, action.project, by or action.authenticated_principal, data, action.task_id, action.id)


def _update_action(transaction: Transaction, action_id: str, **values: str | float | None) -> None:
    transaction.connection.execute(actions.update().where(actions.c.id == action_id).values(**values))


def actions_unknown_to(reader: Reader, task_id: str) -> list[Action]:
    """List what the task asked for after the backup that it was restored from, oldest first."""
    query = sa.select(actions.c.action).filter_by(task_id=task_id, unknown_to_task=True).order_by(actions.c.seq)
    return [Action.model_validate_json(row) for row in reader.connection.scalars(query)]


def make_known_to_task(transaction: Transaction, action_id: str) -> None:
    transaction.connection.execute(actions.update().filter_by(id=action_id), {"unknown_to_task": False})
