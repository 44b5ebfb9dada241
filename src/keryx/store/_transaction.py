"""A connection that reads, and a transaction that writes. Each feature's queries take one of the two."""

import json
import time
from collections.abc import Callable

import sqlalchemy as sa

from keryx.model.event import Event, EventData
from keryx.model.journal import Head, link
from keryx.model.record import now
from keryx.store._schema import events, journal_head


class Reader:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    @property
    def is_sqlite(self) -> bool:
        return self.connection.dialect.name == "sqlite"

    def clock(self) -> float:
        """Return the database's time, since the clocks of several hubs may differ."""
        if self.is_sqlite:
            return time.time()
        return float(self.connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())

    def head(self) -> Head:
        """Return the number and hash of the journal's last entry."""
        return Head(*self.connection.execute(sa.select(journal_head)).one())


class Transaction(Reader):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self.events: list[Event] = []
        self.after_commit: list[Callable[[], None]] = []

    def record(
        self,
        kind: str,
        project: str,
        principal: str,
        data: EventData,
        task_id: str | None = None,
        action_id: str | None = None,
    ) -> None:
        """Add an event to the journal."""
        at, head = now(), self.head()
        about = {"kind": kind, "project": project, "principal": principal, "task_id": task_id, "action_id": action_id}
        row = {**about, "seq": head.seq + 1, "at": at.timestamp(), "data": json.dumps(data)}
        chained = link(head.hash, row)
        self.connection.execute(events.insert(), {**row, "hash": chained})
        self.connection.execute(journal_head.update(), {"seq": row["seq"], "hash": chained})
        self.events.append(Event.model_validate({**row, "at": at, "data": data}))
