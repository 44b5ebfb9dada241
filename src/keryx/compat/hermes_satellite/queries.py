"""The queries on the requests of Hermes Satellite's clients."""

import sqlalchemy as sa

from keryx.compat.hermes_satellite.records import OPEN, Request
from keryx.core.errors import NotFound
from keryx.db.reach import Scope, in_reach
from keryx.db.schema import satellite_requests as requests
from keryx.db.schema import tasks
from keryx.db.transaction import Reader, Transaction


def get_request(reader: Reader, request_id: str, scope: Scope) -> Request:
    if found := _newest_requests(reader, [requests.c.id == request_id, in_reach(requests, scope)], 1):
        return found[0]
    raise NotFound(f"Task not found: {request_id[:100]}")


def list_requests(
    reader: Reader, scope: Scope, limit: int, *, status: str = "", session_id: str = "", with_session: bool = False
) -> list[Request]:
    """List the matching requests, newest first."""
    conditions = [in_reach(requests, scope)]
    if status:
        conditions.append(requests.c.status == status)
    if session_id:
        conditions.append(requests.c.session_id == session_id)
    if with_session:
        conditions.append(requests.c.session_id.is_not(None))
    return _newest_requests(reader, conditions, limit)


def requests_of_task(reader: Reader, task_id: str) -> list[Request]:
    """List a task's requests, oldest first."""
    return _newest_requests(reader, [requests.c.task_id == task_id], None)[::-1]


def open_request_of(reader: Reader, task_id: str) -> Request | None:
    """Return the task's open request. It has at most one, since a running task takes no reply."""
    return next(iter(_newest_requests(reader, [requests.c.task_id == task_id, requests.c.status.in_(OPEN)], 1)), None)


def callback_url_of(reader: Reader, request_id: str) -> str | None:
    """Return a request's callback address. It may hold a secret, so it is stored apart from the readable request."""
    return reader.connection.scalars(sa.select(requests.c.callback_url).where(requests.c.id == request_id)).first()


def is_id_taken(reader: Reader, wanted: str) -> bool:
    holders = sa.union(*(sa.select(table.c.id).where(table.c.id == wanted) for table in (tasks, requests)))
    return reader.connection.scalar(holders) is not None


def _newest_requests(reader: Reader, conditions: list[sa.ColumnElement[bool]], limit: int | None) -> list[Request]:
    query = sa.select(requests.c.request).where(*conditions).order_by(requests.c.created_at.desc()).limit(limit)
    return [Request.model_validate_json(row) for row in reader.connection.scalars(query)]


def add_request(transaction: Transaction, request: Request, project: str, callback_url: str | None) -> None:
    row = {"id": request.task_id, "project": project, "task_id": request.keryx_task_id, **_changeable(request)}
    transaction.connection.execute(
        requests.insert().values(**row, callback_url=callback_url, created_at=request.created_at)
    )


def save_request(transaction: Transaction, request: Request) -> None:
    transaction.connection.execute(
        requests.update().where(requests.c.id == request.task_id).values(_changeable(request))
    )


def _changeable(request: Request) -> dict[str, str | None]:
    return {"status": request.status, "session_id": request.session_id, "request": request.model_dump_json()}
