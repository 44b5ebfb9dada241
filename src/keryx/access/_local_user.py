"""Telling which user of this machine is at the other end of a connection. Only Linux says."""

from pathlib import Path

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"


def can_tell_users_apart() -> bool:
    return _TABLES[0].exists()


def users_connected(from_port: int, to_port: int) -> set[int]:
    """The ids of the users whose sockets lead from one port to the other."""
    rows = [line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines()[1:]]
    wanted = (f":{from_port:04X}", f":{to_port:04X}", _ESTABLISHED)
    return {int(row[7]) for row in rows if (row[1][-5:], row[2][-5:], row[3]) == wanted}
