"""The queries on the hubs that share a database."""

import sqlalchemy as sa

from keryx.db.schema import hubs
from keryx.db.transaction import Reader


def silent_hubs(reader: Reader, seconds: float) -> list[str]:
    return list(reader.connection.scalars(sa.select(hubs.c.id).where(hubs.c.seen_at < reader.clock() - seconds)))


def live_machines(reader: Reader, seconds: float) -> list[str]:
    return list(reader.connection.scalars(sa.select(hubs.c.machine).where(hubs.c.seen_at >= reader.clock() - seconds)))


def record_heartbeat(reader: Reader, hub: str, machine: str) -> None:
    """Note that a hub is alive. This takes no write lock, so a hub that waits for one is not taken for dead."""
    row = {"machine": machine, "seen_at": reader.clock()}
    if not reader.connection.execute(hubs.update().filter_by(id=hub), row).rowcount:
        reader.connection.execute(hubs.insert(), {"id": hub, **row})


def forget_hub(reader: Reader, hub: str, seconds: float) -> None:
    """Remove a silent hub's row, unless it has been heard from again."""
    reader.connection.execute(hubs.delete().where(hubs.c.id == hub, hubs.c.seen_at < reader.clock() - seconds))
