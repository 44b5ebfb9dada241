"""The queries."""

import json
import time
from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa

from keryx.model.errors import Conflict, InvalidInput, NotFound
from keryx.model.event import Event, EventData
from keryx.model.principal import Principal
from keryx.model.record import now
from keryx.model.task import MOVES, Status, Task
from keryx.model.work import Work
from keryx.store._schema import events, principals, tasks, tokens

_SHORTEST_PREFIX = 4


class Reader:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def task(self, task_id: str) -> Task:
        return Task.model_validate_json(
            self.connection.scalars(sa.select(tasks.c.task).where(tasks.c.id == task_id)).one()
        )

    def work(self, task_id: str) -> Work:
        return Work.model_validate_json(
            self.connection.scalars(sa.select(tasks.c.work).where(tasks.c.id == task_id)).one()
        )

    def find_task(self, prefix: str, project: str | None) -> Task:
        """By its id or the start of it. A `project` of None searches them all."""
        query = sa.select(tasks.c.task).where(tasks.c.id >= prefix, tasks.c.id < prefix + "~", _within(project))
        found = self.connection.scalars(query.limit(2)).all() if len(prefix) >= _SHORTEST_PREFIX else []
        if not found:
            raise NotFound(f"there is no task {prefix[:40]!r}")
        if len(found) > 1:
            raise InvalidInput(f"more than one task begins with {prefix}")
        return Task.model_validate_json(found[0])

    def task_by_key(self, project: str, key: str) -> Task | None:
        found = self.connection.scalar(
            sa.select(tasks.c.task).where(tasks.c.project == project, tasks.c.idempotency_key == key)
        )
        return Task.model_validate_json(found) if found else None

    def tasks(
        self,
        project: str | None,
        statuses: Collection[Status] = (),
        before: str | None = None,
        limit: int | None = None,
    ) -> list[Task]:
        """Newest first."""
        query = sa.select(tasks.c.task).where(_within(project)).order_by(tasks.c.seq.desc()).limit(limit)
        if statuses:
            query = query.where(tasks.c.status.in_(statuses))
        if before:
            query = query.where(tasks.c.seq < sa.select(tasks.c.seq).where(tasks.c.id == before).scalar_subquery())
        return [Task.model_validate_json(row) for row in self.connection.scalars(query)]

    def events_of(self, task_id: str, after: int, limit: int) -> list[Event]:
        query = sa.select(events).where(events.c.task_id == task_id, events.c.seq > after).order_by(events.c.seq)
        rows = self.connection.execute(query.limit(limit)).mappings()
        return [
            Event.model_validate({**row, "at": datetime.fromtimestamp(row["at"], UTC), "data": json.loads(row["data"])})
            for row in rows
        ]

    def principal(self, project: str, name: str) -> Principal | None:
        query = sa.select(principals).where(principals.c.project == project, principals.c.name == name)
        row = self.connection.execute(query).mappings().first()
        return Principal.model_validate(dict(row)) if row else None

    def principal_of(self, token_sha256: str) -> Principal | None:
        row = self.connection.execute(_HOLDERS.where(tokens.c.sha256 == token_sha256)).mappings().first()
        return Principal.model_validate(dict(row)) if row else None

    def token_holders(self) -> list[Principal]:
        query = _HOLDERS.where(~principals.c.local).distinct().order_by(principals.c.project, principals.c.name)
        return [Principal.model_validate(dict(row)) for row in self.connection.execute(query).mappings()]


_HOLDERS = sa.select(principals).join(
    tokens, (tokens.c.project == principals.c.project) & (tokens.c.principal == principals.c.name)
)


def _within(project: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if project is None else tasks.c.project == project


class Transaction(Reader):
    """Every change to a task goes with its event."""

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.events: list[Event] = []

    def add_task(self, task: Task, work: Work, key: str | None, data: EventData) -> None:
        row = {"id": task.id, "project": task.project, "principal": task.submitted_by, "status": task.status}
        row |= {"task": task.model_dump_json(), "work": work.model_dump_json()}
        self.connection.execute(tasks.insert().values(**row, idempotency_key=key))
        self.record("task.submitted", task.project, task.submitted_by, data, task.id)

    def save(self, task: Task, kind: str, data: EventData, work: Work | None = None, by: str | None = None) -> Task:
        current: Status = self.connection.scalars(sa.select(tasks.c.status).where(tasks.c.id == task.id)).one()
        if task.status != current and task.status not in MOVES[current]:
            raise Conflict(f"task {task.id} is {current}, and cannot become {task.status}")
        task = task.changed(updated_at=now())
        row = {"status": task.status, "task": task.model_dump_json()} | (
            {"work": work.model_dump_json()} if work else {}
        )
        self.connection.execute(tasks.update().where(tasks.c.id == task.id).values(**row))
        self.record(kind, task.project, by or task.submitted_by, data, task.id)
        return task

    def record(self, kind: str, project: str, principal: str, data: EventData, task_id: str | None = None) -> None:
        at = now()
        row = {"kind": kind, "project": project, "principal": principal, "task_id": task_id}
        insert = events.insert().values(**row, at=at.timestamp(), data=json.dumps(data))
        seq = self.connection.scalars(insert.returning(events.c.seq)).one()
        self.events.append(Event.model_validate({**row, "seq": seq, "at": at, "data": data}))

    def add_principal(self, principal: Principal) -> None:
        self.connection.execute(principals.insert().values(**principal.model_dump()))

    def add_token(self, principal: Principal, sha256: str) -> None:
        row = {"sha256": sha256, "project": principal.project, "principal": principal.name}
        self.connection.execute(tokens.insert().values(**row, created_at=time.time()))

    def remove_tokens(self, project: str, name: str) -> int:
        return self.connection.execute(
            tokens.delete().where(tokens.c.project == project, tokens.c.principal == name)
        ).rowcount
