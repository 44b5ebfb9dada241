"""The queries on who has steered a task or vouched for its result. A step's count as its mission's."""

from collections.abc import Collection
from typing import Literal

import sqlalchemy as sa

from keryx.model.principal import GRANTS, Permission, Principal
from keryx.model.task import Task
from keryx.store._principals import unrevoked_principal
from keryx.store._schema import contributors
from keryx.store._transaction import Reader, Transaction


def revoked_contributors(reader: Reader, task: Task, permissions: Collection[Permission]) -> list[str]:
    """The names of those who used one of these permissions on it, and have lost it or that token since."""
    own = (contributors.c.task_id == (task.mission_id or task.id), contributors.c.permission.in_(permissions))
    rows = reader.connection.execute(sa.select(contributors).where(*own)).all()
    now = [(row, unrevoked_principal(reader, row.principal_id, row.token_ids.split())) for row in rows]
    return sorted({row.name for row, who in now if who is None or row.permission not in GRANTS[who.role]})


def note_steering(transaction: Transaction, task: Task, who: Principal) -> None:
    """Record that `who` has started it, replied to it, or had it tried or planned again."""
    _note_contribution(transaction, task, " ".join(["steered", who.id, *who.token_ids]), "submit", who)


def note_decision(transaction: Transaction, task: Task, what: Literal["acceptance", "review"], who: Principal) -> None:
    """Record whose decision on it stands, in place of any earlier one of that kind."""
    _note_contribution(transaction, task, f"{what} {task.id}", "decide", who)


def _note_contribution(transaction: Transaction, task: Task, part: str, permission: Permission, who: Principal) -> None:
    key = {"task_id": task.mission_id or task.id, "part": part}
    row = {"permission": permission, "name": who.name, "principal_id": who.id, "token_ids": " ".join(who.token_ids)}
    transaction.connection.execute(contributors.delete().filter_by(**key))
    transaction.connection.execute(contributors.insert(), {**key, **row, "project": task.project})
