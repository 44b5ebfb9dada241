"""The queries by which a restored database takes in what a newer one knows, or distrusts what it holds."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from keryx.actions.records import ACTED, Action
from keryx.core.events import JournalHead
from keryx.db.journal import last_pruned_entry
from keryx.db.schema import actions, events, oauth_grants, oauth_tokens, spent_keys, steps, tasks
from keryx.db.transaction import Reader, Transaction, has_row

_PAGE = 500


class StoredAction(NamedTuple):
    action: Action
    row: sa.RowMapping
    """Its other columns. Those that say who may read it still name a task that is gone, so no more agents may."""


def has_entry(reader: Reader, head: JournalHead) -> bool:
    return last_pruned_entry(reader) == head or has_row(reader, events, seq=head.seq, hash=head.hash)


def action_statuses(reader: Reader) -> dict[str, str]:
    return dict(reader.connection.execute(sa.select(actions.c.id, actions.c.status)).all())


def stored_actions(reader: Reader) -> Iterator[StoredAction]:
    """Oldest first."""
    query, after = sa.select(actions).order_by(actions.c.seq).limit(_PAGE), 0
    while page := reader.connection.execute(query.where(actions.c.seq > after)).all():
        for row in page:
            yield StoredAction(Action.model_validate_json(row.action), row._mapping)
        after = page[-1].seq


def keep_grants_also_in(transaction: Transaction, newer: Reader) -> None:
    """Each gets the tokens that it has there, since a refresh replaces them."""
    granted = set(transaction.connection.scalars(sa.select(oauth_grants.c.code_sha256)))
    for table in (oauth_grants, oauth_tokens):
        transaction.connection.execute(table.delete())
        for row in newer.connection.execute(sa.select(table)).mappings().all():
            if row["code_sha256"] in granted:
                transaction.connection.execute(table.insert(), dict(row))


def put_action(transaction: Transaction, stored: StoredAction, *, unknown_to_task: bool) -> None:
    """Adds or replaces it as it is. A key that another action has stays with that one."""
    action, key = stored.action, stored.row["replay_key"]
    row = {name: value for name, value in stored.row.items() if name not in ("seq", "unknown_to_task")}
    row |= {"status": action.status, "action": action.model_dump_json(), "replay_key": None}
    row["task_id"] = action.task_id or row["task_id"]
    if not transaction.connection.execute(actions.update().filter_by(id=action.id), row).rowcount:
        transaction.connection.execute(actions.insert(), row | {"unknown_to_task": unknown_to_task})
    if key and not has_row(transaction, actions, project=action.project, replay_key=key):
        transaction.connection.execute(actions.update().filter_by(id=action.id), {"replay_key": key})


def spend_keys_of_tasks_only_in(transaction: Transaction, newer: Reader) -> None:
    """Those of tasks and missions that acted. One that did not act may simply run again."""
    whole = sa.func.coalesce(steps.c.mission_id, actions.c.task_id)
    acted = (
        sa.select(tasks.c.project, tasks.c.idempotency_key, tasks.c.id.label("task_id"))
        .add_columns(actions.c.id.label("action_id"))
        .select_from(actions.outerjoin(steps, steps.c.task_id == actions.c.task_id).join(tasks, tasks.c.id == whole))
        .where(actions.c.status.in_(ACTED), tasks.c.idempotency_key.is_not(None))
    )
    for row in newer.connection.execute(sa.union_all(acted, sa.select(spent_keys))).mappings().all():
        key = {name: row[name] for name in ("project", "idempotency_key")}
        if not (has_row(transaction, tasks, **key) or has_row(transaction, spent_keys, **key)):
            transaction.connection.execute(spent_keys.insert(), dict(row))
