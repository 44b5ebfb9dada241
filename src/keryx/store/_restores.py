"""The queries by which a restored database takes in what a newer one knows, or distrusts what it holds."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from keryx.model.action import ACTED, Action
from keryx.model.journal import Head
from keryx.store._journal import last_pruned_entry
from keryx.store._schema import (
    actions,
    events,
    oauth_grants,
    oauth_tokens,
    spent_keys,
    steps,
    tasks,
    tokens,
    untrusted_restore,
    users,
)
from keryx.store._transaction import Reader, Transaction

_PAGE = 500


class StoredAction(NamedTuple):
    action: Action
    row: sa.RowMapping
    """Its other columns. Those that say who may read it still name a task that is gone, so no more agents may."""


def untrusted_restore_date(reader: Reader) -> str | None:
    """When the backup was taken, if the owner has yet to trust its restore."""
    return reader.connection.scalars(sa.select(untrusted_restore.c.taken_at)).first()


def has_entry(reader: Reader, head: Head) -> bool:
    return last_pruned_entry(reader) == head or _has(reader, events, seq=head.seq, hash=head.hash)


def has_task(reader: Reader, task_id: str) -> bool:
    return _has(reader, tasks, id=task_id)


def is_distrusted_token(reader: Reader, sha256: str) -> bool:
    return _has(reader, tokens, sha256=sha256, distrusted=True)


def is_distrusted_user(reader: Reader, project: str, name: str) -> bool:
    return _has(reader, users, project=project, name=name, distrusted=True)


def distrusted_holders(reader: Reader) -> list[tuple[str, str]]:
    """The project and name of each that has a distrusted token, password or grant."""
    names = (tokens.c.principal, users.c.name, oauth_grants.c.name)
    each = (sa.select(name.table.c.project, name).where(name.table.c.distrusted) for name in names)
    return sorted((project, name) for project, name in reader.connection.execute(sa.union(*each)))


def action_statuses(reader: Reader) -> dict[str, str]:
    return dict(reader.connection.execute(sa.select(actions.c.id, actions.c.status)).all())


def stored_actions(reader: Reader) -> Iterator[StoredAction]:
    """Oldest first."""
    query, after = sa.select(actions).order_by(actions.c.seq).limit(_PAGE), 0
    while page := reader.connection.execute(query.where(actions.c.seq > after)).all():
        for row in page:
            yield StoredAction(Action.model_validate_json(row.action), row._mapping)
        after = page[-1].seq


def actions_unknown_to(reader: Reader, task_id: str) -> list[Action]:
    """What the task asked for after the backup that it was restored from. Oldest first."""
    query = sa.select(actions.c.action).filter_by(task_id=task_id, unknown_to_task=True).order_by(actions.c.seq)
    return [Action.model_validate_json(row) for row in reader.connection.scalars(query)]


def _has(reader: Reader, table: sa.Table, **values: str | int) -> bool:
    return reader.connection.execute(sa.select(sa.true()).select_from(table).filter_by(**values)).first() is not None


def distrust_credentials(transaction: Transaction, taken_at: str) -> None:
    """Sessions, and the tokens that a hub renews as it starts, are removed. All other credentials are suspended."""
    transaction.connection.execute(tokens.delete().where((tokens.c.kind != "bearer") | (tokens.c.token_ids == "")))
    _mark_credentials(transaction, distrusted=True)
    transaction.connection.execute(untrusted_restore.insert(), {"taken_at": taken_at})


def trust_credentials(transaction: Transaction) -> None:
    _mark_credentials(transaction, distrusted=False)


def _mark_credentials(transaction: Transaction, *, distrusted: bool) -> None:
    transaction.connection.execute(untrusted_restore.delete())
    for table in (tokens, users, oauth_grants):
        transaction.connection.execute(table.update().values(distrusted=distrusted))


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
    if key and not _has(transaction, actions, project=action.project, replay_key=key):
        transaction.connection.execute(actions.update().filter_by(id=action.id), {"replay_key": key})


def make_known_to_task(transaction: Transaction, action_id: str) -> None:
    transaction.connection.execute(actions.update().filter_by(id=action_id), {"unknown_to_task": False})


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
        if not (_has(transaction, tasks, **key) or _has(transaction, spent_keys, **key)):
            transaction.connection.execute(spent_keys.insert(), dict(row))
